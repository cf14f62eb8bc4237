"""Re-ranking an instruction's 30 candidates: one pair at a time, against `Ranker`, against the machine's floor.

Weights and features are random, since speed does not depend on them. Each time includes making the inputs.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import BertTokenizer

from lilymix.devices import autocast, default_device, fast_dtype
from lilymix.models.lily import LilyConfig, LilyForPathRanking, LilyProcessor
from lilymix.vln.agents.ranking import Ranker
from lilymix.vln.environment import Environment
from lilymix.vln.features.store import open_features
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.predictions import Candidates

SIDE, WORDS = 7, 32


def grid_environment(folder: Path, rng: np.random.Generator) -> Environment:
    cells = np.array([(x, y) for x in range(SIDE) for y in range(SIDE)])
    records = [
        {
            "image_id": str(number),
            "included": True,
            "pose": [1, 0, 0, 2 * int(x), 0, 1, 0, 2 * int(y), 0, 0, 1, 0, 0, 0, 0, 1],
            "unobstructed": (np.abs(cells - (x, y)).sum(1) == 1).tolist(),
        }
        for number, (x, y) in enumerate(cells)
    ]
    (folder / "grid_connectivity.json").write_text(json.dumps(records))
    with h5py.File(folder / "views.hdf5", "w") as file:
        for number in range(len(cells)):
            file[f"grid_{number}"] = rng.normal(size=(36, 512)).astype(np.float32)
    return Environment(Graphs(folder), open_features(folder / "views.hdf5", "random"))


def timed(work: Callable[[], object], device: torch.device, repeats: int) -> tuple[float, float]:
    """Wall and process seconds of one call. On a GPU, an untimed call comes first."""
    if device.type != "cpu":
        work()
        torch.accelerator.synchronize()
    wall, process = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return (time.perf_counter() - wall) / repeats, (time.process_time() - process) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instructions", type=int, default=8)
    parser.add_argument("--views_per_node", type=int, default=36)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()

    rng, device = np.random.default_rng(0), default_device()
    dtype = fast_dtype(device)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(1000))]
    processor = LilyProcessor(BertTokenizer(vocab={word: number for number, word in enumerate(words)}))
    model = LilyForPathRanking(LilyConfig(views_per_node=args.views_per_node)).to(device).eval()
    with tempfile.TemporaryDirectory() as folder:
        env = grid_environment(Path(folder), rng)
        graph = env.graphs["grid"]
    start = SIDE * SIDE // 2
    paths = [path for end in range(SIDE * SIDE) if len(path := graph.shortest_path(start, end)) >= 4][:30]
    names = tuple(tuple(map(str, path)) for path in paths)
    texts = [" ".join(rng.choice(words[5:], WORDS - 2)) for _ in range(args.instructions)]
    queries = [Query(str(number), "grid", str(start), 0.0, text) for number, text in enumerate(texts)]
    candidates = {query.instr_id: Candidates(query.instr_id, names) for query in queries}

    @torch.no_grad()
    def one_at_a_time(precision: torch.dtype) -> list[float]:
        with autocast(device, precision):
            nodes = ((q, env.path_nodes(graph, path, 0.0, args.views_per_node)[0]) for q in queries for path in paths)
            return [model(**processor(query.instruction, [own]).to(device)).logits.item() for query, own in nodes]

    def ours() -> list[list[float]]:
        with autocast(device, dtype):
            return Ranker(model, processor, env).score(queries, candidates)

    with FlopCounterMode(display=False) as counter:
        ours()
    matrix = torch.randn(*[2048 if device.type == "cpu" else 8192] * 2, device=device).to(dtype)
    timed(lambda: matrix @ matrix, device, 1)
    products = counter.get_total_flops() / (2 * len(matrix) ** 3)
    rows = {
        "one pair at a time, float32": timed(lambda: one_at_a_time(torch.float32), device, args.repeats),
        f"one pair at a time, {dtype}": timed(lambda: one_at_a_time(dtype), device, args.repeats),
        f"Ranker, {dtype}": timed(ours, device, args.repeats),
        "floor: its FLOP as one matrix product": tuple(
            products * t for t in timed(lambda: matrix @ matrix, device, 10)
        ),
    }
    print(f"Lily base on {device}, {torch.get_num_threads()} threads, {args.views_per_node} views a node")
    print(
        "| Method | Wall s an instruction | CPU s an instruction | Speed-up (wall) | Speed-up (CPU) |\n"
        + "|---" * 5
        + "|"
    )
    base_wall, base_process = next(iter(rows.values()))
    for name, (wall, process) in rows.items():
        each = f"{wall / len(queries):.3f} | {process / len(queries):.3f}"
        print(f"| {name} | {each} | {base_wall / wall:.1f} | {base_process / process:.1f} |")


if __name__ == "__main__":
    main()
