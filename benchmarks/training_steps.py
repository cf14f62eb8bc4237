"""Whole steps of our trainers, with drawing the batches, clipping, the optimiser and the logs.

The models have their real sizes and random weights, and the data are generated. Flags that are not listed go to the
trainer's config, as in `--cuda_graphs false --per_device_train_batch_size 32`.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import HfArgumentParser, PrinterCallback, Trainer, TrainerCallback

from benchmarks.lily_speed import peak_flop_rate
from lilymix import (
    DiffusionPolicy,
    DiffusionPolicyConfig,
    FinetuningConfig,
    LilyConfig,
    LilyForNavigation,
    LilyForPreTraining,
    LilyTrainer,
    NavigationDataset,
    NavigationTrainer,
    PretrainingConfig,
    PretrainingDataset,
    TaskData,
)
from lilymix.imitation.diffusion_trainer import DiffusionTrainer
from lilymix.mixing.sampler import keep_batch
from lilymix.training import RunConfig
from lilymix.vln.checkpoints.initialization import SMALL
from lilymix.vln.matterport.graphs import Graphs
from tests.support.frames import OBJECTS, ROOMS, write_tours
from tests.support.lily import tiny_processor
from tests.support.navigation import task_values, write_graph, write_json

SIDE = 12


def pretraining(folder: Path, sizes: dict, args: PretrainingConfig) -> Trainer:
    dataset = PretrainingDataset.from_tours(write_tours(folder / "tours", videos=40, feature_size=512))
    with args.device:
        model = LilyForPreTraining(
            LilyConfig(**sizes, num_visual_classes=len(ROOMS) + len(OBJECTS), use_map=args.walking)
        )
    return LilyTrainer(model, args, dataset, processing_class=tiny_processor())


def write_building(folder: Path) -> None:
    """A grid with R2R's numbers: about four neighbours, paths of 5 to 7 viewpoints, and 29 words on average."""
    rng = np.random.default_rng(0)
    cells = {f"v{x}-{y}": np.array([x, y, 0]) for x in range(SIDE) for y in range(SIDE)}
    positions = {name: (2 * cell + rng.uniform(-0.5, 0.5, 3)).tolist() for name, cell in cells.items()}
    pairs = itertools.combinations(cells, 2)
    edges = {(a, b) for a, b in pairs if np.abs(cells[a] - cells[b]).max() == 1 and rng.random() < 0.6}
    write_graph(folder / "connectivity", "grid", positions, edges)
    with h5py.File(folder / "views.hdf5", "w") as views:
        views.attrs["encoder"] = "random"
        for name in cells:
            views[f"grid_{name}"] = rng.normal(size=(36, 512)).astype(np.float32)
    graph = Graphs(folder / "connectivity")["grid"]
    ends = (pair for pair in rng.integers(len(cells), size=(5000, 2)).tolist() if graph.distances[*pair] < np.inf)
    paths = [path for path in itertools.starmap(graph.shortest_path, ends) if 5 <= len(path) <= 7]
    records = [
        {
            "scan": "grid",
            "path_id": number,
            "path": [graph.viewpoints[node] for node in path],
            "heading": rng.uniform(0, 6),
            "instructions": [" ".join(rng.choice(["left", "right", "turn", "the"], 3 + int(rng.gamma(5, 5.2))))],
        }
        for number, path in enumerate(paths)
    ]
    write_json(folder / "R2R_train.json", records)


def map_agent(folder: Path, sizes: dict, args: FinetuningConfig) -> Trainer:
    write_building(folder)
    with args.device:
        model = LilyForNavigation(LilyConfig(**sizes, use_map=True))
    dataset = NavigationDataset.from_task(TaskData(**task_values(folder)))
    return NavigationTrainer(model, args, dataset, processing_class=tiny_processor())


class RandomSteps(torch.utils.data.Dataset):
    def __init__(self, config: DiffusionPolicyConfig, count: int) -> None:
        self.columns = {
            "state": torch.randn(count, config.history, config.state_width),
            "actions": torch.randn(count, config.horizon, config.action_width),
            "domain_ids": torch.zeros(count, dtype=torch.long),
        }

    def __len__(self) -> int:
        return len(self.columns["state"])

    def __getitems__(self, indices: list[int]) -> dict[str, torch.Tensor]:
        rows = torch.tensor(indices)
        return {name: column[rows] for name, column in self.columns.items()}


def diffusion_policy(folder: Path, sizes: dict, args: RunConfig, denoiser: str) -> Trainer:
    config = DiffusionPolicyConfig(denoiser=denoiser, horizon=16)
    steps = RandomSteps(config, 10_000)
    domains = np.zeros(len(steps), int)
    return DiffusionTrainer(DiffusionPolicy(config), args, steps, domains=domains, data_collator=keep_batch)


POLICY_FLAGS = ["--per_device_train_batch_size", "256"]
TRAINERS = {
    "pretraining": (pretraining, PretrainingConfig, []),
    "map_agent": (map_agent, FinetuningConfig, []),
    "mlp_policy": (lambda *given: diffusion_policy(*given, "mlp"), RunConfig, POLICY_FLAGS),
    "unet_policy": (lambda *given: diffusion_policy(*given, "unet"), RunConfig, POLICY_FLAGS),
}


class Stopwatch(TrainerCallback):
    """Waits for the device only at the start, after the warm-up and at the end, so that host and device overlap."""

    def __init__(self, trainer: Any, steps: tuple[int, ...]) -> None:
        self.trainer = trainer
        self.steps = steps
        self.times: list[float] = []
        self.shapes: list[int] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step in self.steps:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())
            self.shapes.append(len(self.trainer.graphed.passes) if self.trainer.graphed else 0)

    on_train_begin = on_step_end


def step_flop(trainer: Trainer, batch: dict) -> int:
    """The matrix arithmetic of a plain step, which pads nothing and encodes each distinct instruction once."""
    with FlopCounterMode(display=False) as counter:
        trainer.compute_loss(trainer.model.train(), trainer._prepare_inputs(batch)).backward()
    return counter.get_total_flops()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("trainer", choices=TRAINERS)
    parser.add_argument("--small", action="store_true", help="The small Lily, for a CPU.")
    parser.add_argument("--warm_ups", type=int, default=300, help="Steps in which most shapes are met and recorded.")
    parser.add_argument("--steps", type=int, default=200)
    options, flags = parser.parse_known_args()
    make, config_class, defaults = TRAINERS[options.trainer]
    last = options.warm_ups + options.steps

    with tempfile.TemporaryDirectory() as folder:
        fixed = f"--output_dir {folder} --max_steps {last} --eval_strategy no --save_strategy no --disable_tqdm true"
        (args,) = HfArgumentParser(config_class).parse_args_into_dataclasses([*fixed.split(), *defaults, *flags])
        torch.manual_seed(0)
        trainer = make(Path(folder), SMALL if options.small else {}, args)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(watch := Stopwatch(trainer, (0, options.warm_ups, last)))
        loss = trainer.train().training_loss
        warming, seconds = np.diff(watch.times)
        print(f"{options.trainer} {' '.join(flags)}: batch {trainer.args.train_batch_size}, loss {loss:.3f}")
        print(f"  {1000 * seconds / options.steps:.1f} ms a step, after {options.warm_ups} steps in {warming:.1f} s")
        if torch.cuda.is_available():
            memory = torch.cuda.max_memory_reserved() / 2**30
            print(f"  {watch.shapes[1]} shapes recorded by then, {watch.shapes[2]} at the end; {memory:.1f} GiB")
        if options.trainer == "pretraining":
            flop = np.mean(
                [step_flop(trainer, batch) for batch in itertools.islice(trainer.get_train_dataloader(), 16)]
            )
            print(f"  {flop / 1e12:.2f} TFLOP a step, {flop * options.steps / seconds / peak_flop_rate():.0%} of peak")


if __name__ == "__main__":
    main()
