"""The base of lilymix's trainers, which saves with a card and pushes privately, as the commands do."""

import copy
import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import HfApi
from transformers import TrainingArguments
from transformers.trainer import TRAINING_ARGS_NAME
from transformers.trainer_utils import TrainOutput

from lilymix.errors import LilymixError
from lilymix.gpu_trainer import GPUTrainer
from lilymix.hub.cards import RunRecord, model_kind, read_card_header, render_model_card, saved_files
from lilymix.hub.output import CARD, output_kind, replace_file
from lilymix.hub.permissions import follow_umask
from lilymix.hub.switch import files_in
from lilymix.hub.weights_file import SAVED_KIND, WEIGHTS_FILE
from lilymix.progress import held_out_metrics
from lilymix.textfiles import StrPath
from lilymix.training import (
    changed_settings,
    check_push_access,
    describe_model,
    forget_trainer_settings,
    newest_checkpoint,
    push_model,
    refuse_diverged,
)
from lilymix.workers import frozen_heap

logger = logging.getLogger(__name__)

_CARD_ENTRIES = ("language", "license")


class BaseTrainer(GPUTrainer):
    """A `Trainer` that finishes the job.

    `save_model` writes the model with a card and a record of the run, and no local path. `push_to_hub` publishes
    exactly those files, in a repository that is private unless `hub_private_repo` or `private` is False. With
    `push_to_hub=True`, access is checked before training and the model is pushed after it. Checkpoints stay at home,
    since they hold local paths and the arguments with their token.

    Args:
        record: What is known of the run before it starts: its data, the settings that the user gave, and notes.
    """

    def __init__(self, model: Any, args: TrainingArguments, *, record: RunRecord | None = None, **kwargs: Any) -> None:
        if args.push_to_hub and args.hub_strategy in ("checkpoint", "all_checkpoints"):
            logger.warning("Checkpoints hold local paths and are not pushed. The model is pushed when training ends.")
        if args.hub_private_repo is None:
            args.hub_private_repo = True  # loggers that publish follow it too
        self.record = record or RunRecord(settings=changed_settings(args))
        super().__init__(model=model, args=args, **kwargs)
        best = (args.metric_for_best_model or "").removeprefix("eval_")
        if best and isinstance(self.eval_dataset, dict) and not best.startswith(tuple(self.eval_dataset)):
            args.metric_for_best_model = f"{list(self.eval_dataset)[-1]}_{best}"  # each set prefixes its metrics

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        return super().evaluate(self._prepared(eval_dataset), *args, **kwargs)

    def predict(self, test_dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._prepared(test_dataset), *args, **kwargs)

    def examples_to_score(self, rows: datasets.Dataset) -> Any:
        """What `evaluate` and `predict` make of loaded rows."""
        return rows

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """`True` resumes from the newest whole checkpoint in `output_dir`, and starts afresh if there is none."""
        checkpoint = self.args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        if str(checkpoint).lower() == "true":
            checkpoint = newest_checkpoint(Path(self.args.output_dir))
        elif str(checkpoint).lower() in ("false", "none"):
            checkpoint = None
        with frozen_heap():
            output = super().train(checkpoint, *args, **kwargs)
        if self.args.push_to_hub:
            self.push_to_hub()
        return output

    def run_record(self) -> RunRecord:
        """The data, settings and results that the card shows."""
        return RunRecord(self.record.data, self.record.settings, self.results(), self.record.notes)

    def results(self) -> dict[str, Any]:
        metrics = {f"held-out {name}": value for name, value in self.kept_metrics().items()}
        return {"steps": self.state.global_step, **metrics}

    def kept_metrics(self) -> dict[str, float]:
        """The evaluation of the model as it is now, without `eval_`. It is empty if those weights were not scored."""
        state = self.state
        restored = self.args.load_best_model_at_end and state.best_model_checkpoint and not self.is_in_train
        step = state.best_global_step if restored else state.global_step
        metrics = {
            name: value
            for entry in state.log_history
            if entry["step"] == step
            for name, value in held_out_metrics(entry).items()
        }
        return dict(sorted(metrics.items()))  # as a checkpoint stores them, so that a resumed run writes the same card

    def save_results(self, folder: Path) -> None:
        """Write what the run made besides its model, into the staging folder."""

    def save_model(self, output_dir: StrPath | None = None, _internal_call: bool = False) -> None:
        if _internal_call:
            super().save_model(output_dir, _internal_call)
            return
        folder = Path(output_dir or self.args.output_dir)
        self._save_with_card(folder)
        if self.args.push_to_hub and self.is_world_process_zero():
            self._push(folder, self.args, "Model save")

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Save to `output_dir`, and push to `hub_model_id`, which by default is that folder's name.

        Of `Trainer`'s arguments for its own card, `language`, `license` and `tags` go into the header of ours.
        """
        args = self._hub_arguments(token, private)
        args.hub_revision = revision or args.hub_revision
        folder = Path(args.output_dir)
        self._save_with_card(folder, self._card_header(**kwargs))
        if not self.is_world_process_zero():
            return None
        if blocking:
            return self._push(folder, args, commit_message)
        return HfApi().run_as_future(self._push, folder, args, commit_message)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.is_world_process_zero():
            self.hub_model_id = check_push_access(self._hub_arguments(token, private))

    def create_model_card(self, **kwargs: Any) -> None:
        folder = Path(self.args.output_dir)
        if self.is_world_process_zero() and self._may_write_card(folder):
            card = render_model_card(self.model, folder.resolve().name, self.run_record(), self._card_header(**kwargs))
            replace_file(folder / CARD, card)

    def _prepared(self, given: Any) -> Any:
        return self.examples_to_score(given) if isinstance(given, datasets.Dataset) else given

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Nothing is pushed before training ends."""

    def _hub_arguments(self, token: str | None, private: bool | None) -> TrainingArguments:
        args = copy.copy(self.args)
        args.hub_token = token or args.hub_token
        args.hub_private_repo = args.hub_private_repo if private is None else private
        return args

    def _push(self, folder: Path, args: TrainingArguments, message: str | None) -> Any:
        refuse_diverged(self.model, "repository", self.args.learning_rate)
        self.callback_handler.on_push_begin(args, self.state, self.control)
        pushed = push_model(folder, args, message)
        return pushed.commit

    def _card_header(self, tags: str | Sequence[str] | None = None, **given: Any) -> dict[str, Any]:
        header = {name: given[name] for name in _CARD_ENTRIES if given.get(name)}
        if tags:
            header["tags"] = ["lilymix", model_kind(self.model), *([tags] if isinstance(tags, str) else tags)]
        return header

    def _save_with_card(self, folder: Path, header: Mapping[str, Any] | None = None) -> None:
        """Every process calls this, since a sharded model is gathered from all of them."""
        forget_trainer_settings(self.model)
        if not self.args.should_save:
            super().save_model(str(folder), _internal_call=True)
            return
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as temporary:
            stage = Path(temporary)
            super().save_model(temporary, _internal_call=True)
            (stage / TRAINING_ARGS_NAME).unlink()
            self.save_results(stage)
            describe_model(stage, folder.resolve().name, self.model, self.run_record(), header)
            staged = files_in(stage)
            had_weights = WEIGHTS_FILE in saved_files(folder)
            if (
                WEIGHTS_FILE in staged
                and (folder / WEIGHTS_FILE).exists()
                and not (had_weights or _saved_weights(folder))
            ):
                raise LilymixError(
                    f"{folder / WEIGHTS_FILE} was not saved by a trainer, and would be overwritten. Move it, or give "
                    "`save_model` another folder."
                )
            if not self._may_write_card(folder):
                del staged[CARD]
            follow_umask(staged.values(), stage)
            for name, file in staged.items():
                (folder / name).parent.mkdir(exist_ok=True)
                file.replace(folder / name)
            if had_weights and WEIGHTS_FILE not in staged:  # they were the replaced model's
                (folder / WEIGHTS_FILE).unlink(missing_ok=True)

    def _may_write_card(self, folder: Path) -> bool:
        """A README of the user's stays. Another kind of output needs its card, so nothing is saved over it."""
        ours = read_card_header(folder).get("lilymix")
        if ours and ours["kind"] != model_kind(self.model) and not _saved_weights(folder):
            raise LilymixError(f"{folder} holds {ours['kind']} output. Give `save_model` another folder.")
        return bool(ours) or not (folder / CARD).exists()


def check_arguments(args: Any, config: type) -> None:
    if not isinstance(args, config):
        raise LilymixError(
            f"This trainer takes a {config.__name__}, which has all the fields of {type(args).__name__}."
        )


def _saved_weights(folder: Path) -> bool:
    """Whether `MixtureWeights.save_pretrained` wrote here, as a program that saves both does."""
    return output_kind(folder) == SAVED_KIND
