"""Time and peak memory of the commands at a usual size and at ten times that size.

python -m benchmarks.ten_times                        # everything
python -m benchmarks.ten_times --parts tours robots

Each command runs as a user would run it, start-up included, with empty caches. `mix learn` on state keeps its default
length, which grows with the data. Other training has a fixed length, so its rows show what the data's size adds.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks import human_data, planted_faults
from benchmarks.folders import DATA, OUTPUT
from benchmarks.measuring import measure
from benchmarks.robots_build import EPISODE_STEPS, WIDTH, write_lerobot, write_pan
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.robots.build import build_robots
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS
from lilymix.robots.settings import RobotsSettings
from lilymix.textfiles import read_json
from lilymix.tours.schema import HASHES
from lilymix.vln.matterport.graphs import Graphs
from tests.support.frames import ROOMS, make_frames, write_tables
from tests.support.navigation import write_graph
from tests.support.robot_formats import write_rlds
from tests.support.tours import save_tiny_action_model

FEATURE_SIZE, DOMAINS, VIEWPOINTS = 512, 4, 20
Run = Callable[..., None]


def write_videos(folder: Path, count: int) -> None:
    """Videos of about 400 frames, near the paper's mean at 1 fps. Twenty are made, and repeated as other footage."""
    made = [make_frames(str(seed), feature_size=FEATURE_SIZE, rooms=list(ROOMS) * 6) for seed in range(20)]
    tables = []
    for index in range(count):
        table = made[index % len(made)]
        hashes = np.random.default_rng(index).integers(2**64, size=(len(table), 5), dtype=np.uint64)
        table = table.drop_columns(HASHES).append_column(HASHES, pa.array(list(hashes)))
        tables.append(table.set_column(0, "video_id", pa.repeat(f"{index:05}", len(table))))
    write_tables(folder, tables[count // 20 :], tables[: count // 20], feature_size=FEATURE_SIZE)


def write_operators(folder: Path, steps: int) -> None:
    """Operators who all turn the state by one matrix, each with more tremor than the last."""
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    (folder / "sources").mkdir()
    for domain in range(DOMAINS):
        with h5py.File(folder / "sources" / f"operator_{domain}.hdf5", "w") as file:
            for number in range(steps // DOMAINS // EPISODE_STEPS):
                state = rng.normal(size=(EPISODE_STEPS, WIDTH)).astype(np.float32)
                action = state @ turn + rng.normal(0, 0.2 * (1 + domain), state.shape)
                file[f"data/demo_{number}/actions"], file[f"data/demo_{number}/obs/joint_pos"] = action, state
    build_robots(folder / "sources", folder / "robots")


def write_demonstrations(folder: Path, name: str, count: int, every: int) -> None:
    """Real episodes at every `every`th step, each moved along a ramp of its own. One in ten then gets a fault."""
    data, rng, episodes = human_data.load(name), np.random.default_rng(0), []
    spread = np.where(np.isin(range(data.domain.state_width), data.robot.driven), data.robot.spread(1), 0)
    for number in rng.integers(len(data.robot.episodes), size=count):
        action, state = (part[::every] for part in data.robot.episodes[number])
        ramp = np.linspace(*rng.normal(0, 0.3, (2, len(spread))) * spread, len(state))
        episodes.append((action + ramp[:, : action.shape[1]], state + ramp))
    faults = [*planted_faults.FAULTS.values()]
    episodes[::10] = [rng.choice(faults)(*episode, data.robot, rng) for episode in episodes[::10]]
    data.build(episodes, folder)


def write_domains(folder: Path, count: int, wide: int = WIDTH) -> None:
    """A file for each domain, of four short episodes. The last has `wide` states."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for domain in range(count):
        with h5py.File(folder / f"task_{domain}.hdf5", "w") as file:
            for number in range(4):
                state = rng.normal(size=(50, wide if domain == count - 1 else WIDTH)).astype(np.float32)
                file[f"data/demo_{number}/actions"], file[f"data/demo_{number}/obs/state"] = state[:, :WIDTH], state


def write_records(folder: Path, steps: int, width: int) -> None:
    numbers = np.random.default_rng(0).standard_normal((400, 2, steps, width), np.float32)
    write_rlds(
        folder, {"train": [{"steps/action": a, "steps/observation/state": s} for a, s in numbers]}, per_shard=100
    )


def write_camera(folder: Path, steps: int) -> None:
    write_lerobot(folder / "source", steps // EPISODE_STEPS // 2, (640, 480))
    build_robots([f"{name}={folder / 'source'}" for name in "ab"], folder / "robots", RobotsSettings())


def write_navigation(folder: Path, times: int) -> None:
    """R2R with each path repeated under other ids, and random features for all 90 buildings."""
    with tarfile.open(DATA / "navigation.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    (folder / "R2R").mkdir()
    for name in ("R2R_train.json", "R2R_val_unseen.json"):
        records = read_json(folder / "navigation" / "r2r" / name)
        copies = [record | {"path_id": record["path_id"] + 10**5 * copy} for copy in range(times) for record in records]
        (folder / "R2R" / name).write_text(json.dumps(copies))
    graphs, rng = Graphs(folder / "navigation" / "connectivity"), np.random.default_rng(0)
    with h5py.File(folder / "views.hdf5", "w") as file:
        file.attrs["encoder"] = "random"
        for scan in graphs.files:
            for name in graphs[scan].viewpoints:
                file[f"{scan}_{name}"] = rng.normal(size=(36, FEATURE_SIZE)).astype(np.float16)


def write_skyboxes(folder: Path, buildings: int, viewpoints: int = VIEWPOINTS) -> None:
    """Soft textures on faces of Matterport's size."""
    rng = np.random.default_rng(0)
    places = {f"place{number}": (number, 0, 0) for number in range(viewpoints)}
    for scan in map("building{}".format, range(buildings)):
        write_graph(folder / "connectivity", scan, places, list(pairwise(places)))
        (images := folder / "scans" / scan).mkdir(parents=True)
        for name, face in product(places, range(6)):
            patches = Image.fromarray(rng.integers(0, 256, (24, 24, 3), dtype=np.uint8))
            patches.resize((1024, 1024)).save(images / f"{name}_skybox{face}_sami.jpg")


def write_houses(folder: Path, count: int) -> None:
    folder.mkdir()
    for seed in range(count):
        write_tour(make_house(seed), folder / f"house_{seed}.mp4")


def tours(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_videos, folder / "youtube-vln", videos := 400 * times))
    length = "--max_steps 50 --eval_steps 50 --eval_samples 64"
    run(f"{videos:,} videos", "vln pretrain", f"--dataset youtube-vln --output_dir lily {length}")


def robots(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_operators, folder, steps := 100_000 * times))
    size = f"{steps:,} steps"
    run(size, "mix learn", "robots --output_dir mix")
    print(read_json(folder / "mix" / "weights.json")["weights"], file=sys.stderr)
    run(size, "mix subset", "robots --weights mix --fraction 0.25 --output_dir quarter")
    run(size, "policy train", "robots --weights mix --max_steps 200 --output_dir policy")


def audit(run: Run, folder: Path, times: int) -> None:
    for name, count, every in (("g1", 270 * times, 1), ("pusht", 5_000 * times, 4)):
        measure(partial(write_demonstrations, folder / name, name, count, every))
        steps = sum(
            own.size(split) for own in RobotDataset(folder / name / "robots").domains.values() for split in SPLITS
        )
        size = f"{count:,} episodes of {name}, {steps:,} steps"
        run(size, "robots audit", f"{name}/robots --output_dir {OUTPUT.resolve()}/audit-{name}")


def domains(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_domains, folder / "sources", count := 100 * times, 4096))
    size = f"{count:,} domains, one with 4,096 states"
    run(size, "robots build", "sources --state obs/state --output_dir robots")
    run(size, "robots inspect", "robots")
    run(size, "robots audit", "robots")
    run(size, "mix subset", "robots --weights size --fraction 0.5 --output_dir half")
    run(size, "policy train", "robots --max_steps 20 --eval_strategy no --output_dir policy")


def camera(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_camera, folder, steps := 2_000 * times))
    size = f"{steps:,} steps with a camera"
    run(size, "mix learn", "robots --method paper --max_steps 200 --output_dir mix")
    run(size, "policy train", "robots --max_steps 20 --eval_strategy no --output_dir policy")
    left = sum(file.stat().st_size for file in (*folder.glob("cache/**/*"), *folder.glob(".[mp]*/**/frames-*")))
    print(f"| frames left in caches: {left / 1e6:.0f} MB |", flush=True)


def navigation(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_navigation, folder, times))
    size, graphs = "R2R" if times == 1 else f"{times} x R2R", "--connectivity navigation/connectivity"
    data = f"--task r2r --annotations R2R {graphs} --features views.hdf5"
    run(size, "vln finetune", f"{data} --max_steps 50 --eval_strategy no --output_dir agent")
    run(size, "vln predict", f"{data} --model_name_or_path agent --output_dir walks")
    run(size, "vln score", f"walks/val_unseen/predictions.json --annotations R2R/R2R_val_unseen.json {graphs}")


def panoramas(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_skyboxes, folder, times))
    size = f"{times * VIEWPOINTS} viewpoints, {VIEWPOINTS} to a building"
    run(size, "vln features", "scans --connectivity connectivity --output_dir features")


def turns(run: Run, folder: Path, times: int) -> None:
    measure(partial(write_houses, folder / "videos", videos := 4 * times))
    run(f"{videos} videos", "actions train", "videos --output_dir actions")


def robot_shapes(run: Run, folder: Path, times: int) -> None:
    """What the limits bound: a record's size, an action's width and a camera's pixels."""
    shapes = (
        [(EPISODE_STEPS, WIDTH)] if times == 1 else [(EPISODE_STEPS * times, WIDTH), (EPISODE_STEPS, WIDTH * times)]
    )
    for number, (steps, width) in enumerate(shapes):
        measure(partial(write_records, folder / f"rlds-{number}", steps, width))
        size = f"400 RLDS records of {steps:,} steps, {width} wide"
        run(size, "robots build", f"rlds-{number} --output_dir out-{number}")
    frame = scaled((640, 480), times)
    measure(partial(write_lerobot, folder / "camera", 8, frame))
    run(f"2,000 frames of {frame[0]}x{frame[1]}", "robots build", "camera --output_dir out")


def tour_shapes(run: Run, folder: Path, times: int) -> None:
    frame = scaled((1280, 720), times)
    measure(partial(write_pan, folder / "pan.mp4", *frame))
    measure(partial(save_tiny_action_model, folder / "actions"))
    run(f"10 s of {frame[0]}x{frame[1]}", "tours build", "pan.mp4 --action_model actions")


def scaled(size: tuple[int, int], times: int) -> tuple[int, int]:
    """A frame with `times` the pixels, and even sides."""
    width, height = (2 * round(side * times**0.5 / 2) for side in size)
    return width, height


PARTS = {
    part.__name__: part
    for part in (tours, robots, audit, domains, camera, navigation, panoramas, turns, robot_shapes, tour_shapes)
}


def run_in(folder: Path, size: str, command: str, arguments: str) -> None:
    argv = [sys.executable, "-m", "lilymix", *command.split(), *arguments.split()]
    caches = {name: str(folder / "cache") for name in ("HF_DATASETS_CACHE", "HF_ASSETS_CACHE")}
    work = partial(subprocess.run, argv, cwd=folder, env=os.environ | caches, stdout=sys.stderr, check=True)
    wall, cpu, peak = measure(work)
    print(f"| `{command}` | {size} | {wall:.0f} | {cpu:.0f} | {peak:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10])
    arguments = parser.parse_args()
    OUTPUT.mkdir(exist_ok=True)
    print("| Command | Data | Wall s | CPU s | Peak MB |\n|---|---|---:|---:|---:|", flush=True)
    for part in arguments.parts:
        for times in arguments.times:
            with tempfile.TemporaryDirectory(dir=OUTPUT) as name:
                folder = Path(name).resolve()
                PARTS[part](partial(run_in, folder), folder, times)


if __name__ == "__main__":
    main()
