"""Lily's pre-training step, against the original's way of running it and the machine's floor.

The weights and inputs are random. The defaults need a large GPU; on a CPU, try `--pairs 7 --repeats 1 --no_optimizer`.
"""

import argparse
import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.lily_baseline import pad_like_the_original, plain_loss
from lilymix.cuda_graphs import GraphedForward, Recorder, replaced
from lilymix.models.lily import LilyConfig, LilyForPreTraining

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WORDS = 32
# Tokens a node, feature width and visual classes.
SHAPES = {"regions": (101, 2048, 1601), "tours": (12, 512, 51)}
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float

    @property
    def seconds(self) -> float:
        """Process time on one CPU thread, which other programs disturb least; otherwise the wall clock."""
        return self.cpu if DEVICE.type == "cpu" and torch.get_num_threads() == 1 else self.wall


def timed(work: Callable[[], object], repeats: int, warm_ups: int = 0) -> Timing:
    def now() -> np.ndarray:
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return np.array([time.perf_counter(), time.process_time()])

    for _ in range(warm_ups):
        work()
    start = now()
    for _ in range(repeats):
        work()
    return Timing(*(now() - start) / repeats)


def peak_flop_rate() -> float:
    """Of a large bfloat16 matrix product on random numbers."""
    on_gpu = DEVICE.type == "cuda"
    matrix = torch.randn(*[8192 if on_gpu else 2048] * 2, device=DEVICE, dtype=torch.bfloat16)
    return 2 * len(matrix) ** 3 / timed(lambda: matrix @ matrix, 20 if on_gpu else 3, 1).seconds


def make_model(shape: str, blocks: int) -> LilyForPreTraining:
    """Lily base, or `blocks` sixths of its depth."""
    _, feature_size, classes = SHAPES[shape]
    config = LilyConfig(
        feature_size=feature_size,
        num_visual_classes=classes,
        num_hidden_layers=2 * blocks,
        visual_num_hidden_layers=blocks,
        cross_text_layers=list(range(blocks, 2 * blocks)),
        cross_visual_layers=list(range(blocks)),
    )
    with DEVICE:
        return LilyForPreTraining(config)


def make_batch(config: LilyConfig, pairs: int, node_tokens: int) -> Batch:
    """Paths of 4 to 7 nodes in turn. Every instruction differs and every pair is masked, as in the original."""
    tokens = (4 + torch.arange(pairs) % 4) * node_tokens
    places = torch.arange(int(tokens.max())).expand(pairs, -1)
    views = places < tokens[:, None]
    words = torch.arange(WORDS + 6) < WORDS - 6 + 4 * (torch.arange(pairs)[:, None] % 4)
    ids = torch.randint(config.vocab_size, words.shape) * words
    hidden = views & (places % 7 == 1)
    batch = {
        "input_ids": ids,
        "attention_mask": words.long(),
        "visual_features": torch.randn(*views.shape, config.feature_size),
        "visual_locations": torch.randn(*views.shape, 11),
        "node_ids": places // node_tokens,
        "visual_attention_mask": views.long(),
        "labels": torch.where(words & (torch.arange(WORDS + 6) % 7 == 1), ids, -100),
        "vision_mask": hidden,
        "vision_labels": torch.randn(int(hidden.sum()), config.num_visual_classes).softmax(-1),
        "ranking_labels": (torch.arange(pairs) == 0).long(),
        "judgment_labels": (torch.arange(pairs) == 0).long(),
    }
    return {name: tensor.to(DEVICE) for name, tensor in batch.items()}


def training_flop(model: LilyForPreTraining, batch: Batch) -> float:
    """The matrix arithmetic of the unpadded encoder, forward and backward."""
    config, lily = model.config, model.lily
    words, views = (batch[name].sum(1).double() for name in ("attention_mask", "visual_attention_mask"))

    def weights(*modules: torch.nn.Module) -> int:
        return sum(p.numel() for module in modules for p in module.parameters() if p.ndim == 2)

    products = (
        words * weights(lily.text_layers, *(layer.text for layer in lily.cross_layers))
        + views * weights(lily.visual_layers, lily.visual_embeddings.features, *(c.visual for c in lily.cross_layers))
        + 2 * words**2 * config.hidden_size * config.num_hidden_layers
        + 2 * views**2 * config.visual_hidden_size * config.visual_num_hidden_layers
        + 4 * words * views * config.cross_hidden_size * len(lily.cross_layers)
    )
    return 6 * float(products.sum())


def measure_step(
    model: LilyForPreTraining, loss: Callable[[], Tensor], bf16: bool, fused: bool, args: argparse.Namespace
) -> tuple[Timing, float]:
    """A step's time, and its peak bytes on a GPU or the bytes of activations that it keeps on a CPU."""
    optimizer = None if args.no_optimizer else torch.optim.AdamW(model.parameters(), 1e-6, fused=fused)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    def step() -> None:
        kept.clear()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            if DEVICE.type == "cuda":
                value = loss()
            else:
                with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                    value = loss()
        value.backward()
        if optimizer:
            optimizer.step()
        model.zero_grad()

    if DEVICE.type == "cuda":
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    timing = timed(step, args.repeats, args.warm_ups)
    return timing, torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else sum(kept.values())


def report_training(model: LilyForPreTraining, shape: str, floor: float, args: argparse.Namespace) -> None:
    batch = make_batch(model.config, args.pairs, SHAPES[shape][0])
    padded, flop = pad_like_the_original(batch, SHAPES[shape][0]), training_flop(model, batch)
    ways = {
        "baseline": (partial(plain_loss, model, padded), False, False),
        "ours, float32": (lambda: model(**batch).loss, False, True),
        "ours, bf16": (lambda: model(**batch).loss, True, True),
    }
    model.train()
    results = {name: measure_step(model, *way, args) for name, way in ways.items()}
    if DEVICE.type == "cuda":
        bucketed = model.bucket(batch)
        for name, compile_layers in {"ours, CUDA graphs": False, "ours, CUDA graphs, compiled": True}.items():
            if compile_layers and args.no_compile:
                continue
            graphed = GraphedForward(model, Recorder(model.device), compile_layers, torch.bfloat16)
            with replaced(model, "forward", graphed):
                results[name] = measure_step(model, lambda: model(**bucketed).loss, True, True, args)
    slow, large = results["baseline"]
    for name, (timing, memory) in results.items():
        print(
            f"| step, {shape} | {name} | {timing.wall:.4f} | {timing.cpu:.3f} | {slow.seconds / timing.seconds:.2f}x "
            f"| {memory / 2**30:.2f} GiB, {memory / large:.0%} | {flop / timing.seconds / floor:.0%} |",
            flush=True,
        )


def main() -> None:
    on_gpu = DEVICE.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=56)
    parser.add_argument("--blocks", type=int, default=6, help="Sixths of the base model's depth.")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--warm_ups", type=int, default=3 if on_gpu else 0)
    parser.add_argument("--no_optimizer", action="store_true", help="For few pairs, beside which it would dominate.")
    parser.add_argument("--no_compile", action="store_true", help="Leave out the way that takes a minute to start.")
    args = parser.parse_args()

    torch.manual_seed(0)
    floor = peak_flop_rate()
    machine = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}; {args.pairs} pairs, {args.blocks} of 6 blocks; floor {floor / 1e9:,.0f} bf16 GFLOP/s\n")
    print(f"| Work | Way | Wall s | CPU s | Speed-up | {'Peak memory' if on_gpu else 'Kept activations'} | Of floor |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for shape in args.shapes:
        model = make_model(shape, args.blocks)
        report_training(model, shape, floor, args)


if __name__ == "__main__":
    main()
