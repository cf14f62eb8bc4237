"""A Trainer's progress as one bar, in place of the dictionaries that it prints."""

import sys
from collections.abc import Mapping
from typing import Any

from tqdm.auto import tqdm
from transformers import ProgressCallback, Trainer, TrainerCallback

_TIMINGS = ("runtime", "per_second", "time")


def held_out_metrics(logs: Mapping[str, float]) -> dict[str, float]:
    """The metrics of an evaluation without `eval_`, leaving out how long it took."""
    return {
        name.removeprefix("eval_"): value
        for name, value in logs.items()
        if name.startswith("eval_") and not name.endswith(_TIMINGS)
    }


def show_progress(trainer: Trainer, description: str) -> None:
    """The loggers of `report_to` still get everything, and so does the terminal under `disable_tqdm`."""
    if trainer.pop_callback(ProgressCallback) is not None:
        trainer.add_callback(_Bar(description))


class _Bar(TrainerCallback):
    def __init__(self, description: str) -> None:
        self.description = description
        self.bar: tqdm | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.bar = tqdm(total=state.max_steps, initial=state.global_step, desc=self.description, unit=" steps")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if self.bar is not None and "loss" in logs:
            self.bar.set_postfix_str(f"loss {logs['loss']:.3f}", refresh=False)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **kwargs: Any) -> None:
        shown = [f"{name} {value:.3g}" for name, value in held_out_metrics(metrics).items()]
        if self.bar is not None and shown:
            self.bar.write(f"Held out, step {state.global_step}: {', '.join(shown)}", file=sys.stderr)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
