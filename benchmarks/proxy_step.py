"""The speed of a `mix learn` proxy step against its baseline and its floor, and how long it waits for data.

python -m benchmarks.proxy_step [--batch_size 64] [--steps 20]
python -m benchmarks.proxy_step --source ../shared/data/robots/lerobot_v21_cr5 --backbone none --batch_size 256
"""

import argparse
import copy
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState
from transformers import PrinterCallback, TrainerCallback

from benchmarks.folders import DATA, OUTPUT
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.remix.scoring import training_precision
from lilymix.mixing.group_dro_trainer import GroupDROTrainer
from lilymix.mixing.mixture_trainer import MixtureTrainer
from lilymix.mixing.sampler import keep_batch
from lilymix.models.policy import DiscretePolicy, DiscretePolicyConfig
from lilymix.policy_data.deltas import delta_encoding
from lilymix.policy_data.frames import FrameReader
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.build import build_robots
from lilymix.robots.settings import RobotsSettings

FOLDER = OUTPUT / "proxy_step"
WARM_UP = 2


def clocks() -> np.ndarray:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return np.array([time.perf_counter(), time.process_time()])


class StepTimes(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[np.ndarray] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(clocks())


class Resident(torch.utils.data.Dataset):
    """Serves one batch that is already on the device."""

    def __init__(self, batch: dict[str, torch.Tensor], size: int) -> None:
        self.batch, self.size = batch, size

    def __len__(self) -> int:
        return self.size

    def __getitems__(self, indices: list[int]) -> dict[str, torch.Tensor]:
        return dict(self.batch)


def time_steps(kind: type[MixtureTrainer], policy: DiscretePolicy, args: LearnConfig, data: Any, **more: Any) -> list:
    """Wall and CPU seconds of each step after the warm-up. The steps are dealt to three domains in turn."""
    times, domains = StepTimes(), np.arange(len(data)) % 3
    trainer = kind(copy.deepcopy(policy), args, data, domains=domains, data_collator=keep_batch, **more)
    trainer.add_callback(times)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return list(np.diff(times.ends[WARM_UP - 1 :], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=DATA / "robots" / "rlds_bridge")
    parser.add_argument("--backbone", default="resnet50", help="A timm model, or `none` for the state alone.")
    parser.add_argument("--image_size", type=int, default=224)
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=2, help="The paths take turns this many times.")
    parser.add_argument("--compile_layers", action="store_true", help="As a run of 2,000 steps does on a GPU.")
    options = parser.parse_args()
    camera = options.backbone != "none"
    settings = RobotsSettings(no_images=not camera, num_proc=1)
    dataset = build_robots([str(options.source)], FOLDER / f"{options.source.name}-{options.backbone}", settings)
    scratch, size = tempfile.TemporaryDirectory(), options.image_size if camera else None
    steps = RobotSteps(dataset, history=2, image_size=size, scratch=Path(scratch.name), goal=camera, augment=True)
    if camera:  # a dataset of real size is decoded at every draw
        steps.frames = FrameReader(dataset, steps.parts, options.image_size, Path(scratch.name), cache=False)

    def arguments(**changes: Any) -> LearnConfig:
        AcceleratorState._reset_state(reset_partial_state=True)  # Accelerate keeps the first precision that it meets
        args = LearnConfig(
            output_dir=scratch.name,
            max_steps=WARM_UP + options.steps,
            per_device_train_batch_size=options.batch_size,
            train_backbone=camera,
            dro_step_size=0.2,
            save_strategy="no",
            disable_tqdm=True,
            compile_layers=options.compile_layers,
        ).resolved(dataset)
        for name, value in changes.items():
            setattr(args, name, value)
        return args

    args = arguments()
    backbone = options.backbone if camera else None
    fields = {"backbone": backbone, "image_size": options.image_size, "hidden_size": args.hidden_size}
    policy = DiscretePolicy(DiscretePolicyConfig(**delta_encoding(steps), **fields)).to(args.device)
    batch = steps.__getitems__(np.arange(options.batch_size) % len(steps))
    resident = Resident({name: values.to(args.device) for name, values in batch.items()}, len(steps))
    stored, local = np.zeros(len(steps)), {"dataloader_num_workers": 0, "dataloader_pin_memory": False}
    float32 = {"bf16": False, "mixed_precision": "no", "cuda_graphs": False}
    paths = {
        "floor: plain training": (MixtureTrainer, local, resident, {}),
        "ours: stored reference": (GroupDROTrainer, local, resident, {"reference": stored}),
        "ours, fed from the dataset": (GroupDROTrainer, {}, steps, {"reference": stored}),
        "baseline: float32, live reference": (GroupDROTrainer, local | float32, resident, {"reference": policy}),
    }
    samples: dict[str, list] = {name: [] for name in (*paths, "reference pass, once per example")}
    for _ in range(options.rounds):
        for name, (kind, changes, examples, more) in paths.items():
            samples[name] += time_steps(kind, policy, arguments(**changes), examples, **more)
        for _ in range(options.steps):
            start = clocks()
            with torch.no_grad(), training_precision(args):
                policy(**resident.batch)
            samples["reference pass, once per example"].append(clocks() - start)

    medians = {name: np.median(values, axis=0) for name, values in samples.items()}
    print(f"{args.device}, {torch.get_num_threads()} threads, bf16 {args.bf16}, batch {options.batch_size}")
    print(f"{'median step':36}{'wall ms':>10}{'CPU ms':>10}")
    for name, (wall, cpu) in medians.items():
        print(f"{name:36}{1000 * wall:10.1f}{1000 * cpu:10.1f}")
    floor, ours, fed, baseline, _ = medians.values()
    for name, (wall, cpu) in {
        "baseline / ours": baseline / ours,
        "ours / floor": ours / floor,
        "share spent waiting for data": 1 - ours / fed,
    }.items():
        print(f"{name:36}{wall:10.3f}{cpu:10.3f}")
    scratch.cleanup()


if __name__ == "__main__":
    main()
