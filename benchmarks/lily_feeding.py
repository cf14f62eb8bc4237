"""How long Lily's pre-training step waits for batches that are drawn from a built dataset."""

import argparse
import itertools
import tempfile
import time
from dataclasses import replace

import torch

from benchmarks.lily_speed import timed
from lilymix.vln.checkpoints.for_pretraining import init_for_pretraining
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.pretraining_trainer import LilyTrainer
from lilymix.vln.samples.dataset import PretrainingDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="A folder that `tours build` wrote.")
    parser.add_argument("--model_size", choices=["small", "base"], default="base")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--workers", type=int, nargs="+", default=[-1], help="-1 is `vln pretrain`'s default.")
    args = parser.parse_args()

    dataset = PretrainingDataset.from_tours(args.dataset)
    with tempfile.TemporaryDirectory() as folder:
        config = PretrainingConfig(output_dir=folder, model_size=args.model_size)
        config = replace(config, **config.schedule(args.steps + 1, args.model_size), eval_strategy="no")
        model, processor, _ = init_for_pretraining(config, dataset.domains)
        optimizer = torch.optim.AdamW(model.to(config.device).parameters(), config.learning_rate, fused=True)

        print("| Workers | Drawing a batch, CPU s | Step on a ready batch, wall s | The same, CPU s | Waiting |")
        print("|---:|---:|---:|---:|---:|")
        for workers in args.workers:
            chosen = config if workers < 0 else replace(config, dataloader_num_workers=workers)
            print(
                measure(LilyTrainer(model, chosen, dataset, processing_class=processor), optimizer, args.steps),
                flush=True,
            )


def measure(trainer: LilyTrainer, optimizer: torch.optim.Optimizer, steps: int) -> str:
    def step(batch: dict[str, torch.Tensor]) -> None:
        with trainer.accelerator.autocast():
            loss = trainer.compute_loss(trainer.model.train(), trainer._prepare_inputs(batch))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    batches, waited = iter(trainer.get_train_dataloader()), 0.0
    first = trainer._prepare_inputs(next(batches))
    floor = timed(lambda: step(first), max(steps // 4, 1), warm_ups=1)

    def feed_and_step() -> None:
        nonlocal waited
        start = time.perf_counter()
        batch = next(batches)
        waited += time.perf_counter() - start
        step(batch)

    fed = timed(feed_and_step, steps)
    indices = itertools.count()
    size = trainer.args.train_batch_size
    drawing = timed(lambda: trainer.data_collator([trainer.train_dataset[next(indices)] for _ in range(size)]), 20)
    return (
        f"| {trainer.args.dataloader_num_workers} | {drawing.cpu:.3f} | {floor.wall:.3f} | {floor.cpu:.3f} "
        f"| {waited / (fed.wall * steps):.1%} |"
    )


if __name__ == "__main__":
    main()
