"""Sets of demonstrations by people, as episodes that a benchmark can alter and build again."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.folders import DATA, OUTPUT
from benchmarks.planted_faults import Robot, Steps
from lilymix.robots.build import build_robots
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import Domain
from lilymix.robots.settings import RobotsSettings

SOURCES = {
    "cr5": "robots/lerobot_v21_cr5",
    "g1": "robots/lerobot_v21_g1",
    "so101": "so101_bimanual",
    "pusht": "pusht/human.hdf5",
    "other_goal": "pusht/other_goal.hdf5",
}
DATASETS = ("cr5", "pusht", "g1", "so101")


@dataclass(frozen=True)
class HumanData:
    domain: Domain
    task: str
    robot: Robot

    def build(
        self, episodes: Sequence[Steps], folder: Path, parts: Sequence[str] = (), **settings: Any
    ) -> RobotDataset:
        """Write `episodes` as a LeRobot dataset, and build it with a domain for each of their `parts`."""
        write_lerobot(self, episodes, parts or ["all"] * len(episodes), folder / "source")
        settings = {"split_by": ["part"], "overwrite": True, **settings}
        return build_robots(folder / "source", folder / "robots", RobotsSettings(**settings))


@functools.cache
def load(name: str, output: Path = OUTPUT) -> HumanData:
    settings = RobotsSettings(no_images=True, validation_fraction=0)
    dataset = build_robots(f"{name}={DATA / SOURCES[name]}", output / "human" / name, settings)
    domain, episodes = dataset.domains[name], dataset.episodes(name)
    if name == "cr5":
        robot = Robot(episodes, absolute=False, gripper=[6], driven=list(range(6)))
    elif name == "g1":
        hands = [dimension for dimension, text in enumerate(domain.action_names) if "Hand" in text]
        robot = Robot(episodes, absolute=True, gripper=hands, driven=list(range(hands[0])))
    elif name == "so101":
        robot = Robot(episodes, absolute=True, gripper=[5, 11], driven=list(range(5)))
    else:  # PushT has no gripper, so one of its two axes gets stuck or flipped
        robot = Robot(episodes, absolute=True, gripper=[1], driven=[0, 1], angles=[4] if name == "pusht" else [])
    return HumanData(domain, next(dataset.tables(name))["task"][0].as_py(), robot)


def thirds(count: int) -> list[str]:
    """They are consecutive, so they differ by whatever drifted during the recording."""
    return [("first", "second", "third")[3 * number // count] for number in range(count)]


def write_lerobot(data: HumanData, episodes: Sequence[Steps], parts: Sequence[str], folder: Path) -> None:
    lengths = [len(action) for action, _ in episodes]
    columns = {"episode_index": np.repeat(np.arange(len(episodes)), lengths), "part": np.repeat(parts, lengths)}
    features = {}
    for key, names, values in zip(
        ("action", "observation.state"),
        (data.domain.action_names, data.domain.state_names),
        map(np.concatenate, zip(*episodes, strict=True)),
        strict=True,
    ):
        columns[key] = pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), values.shape[1])
        features[key] = {"dtype": "float32", "shape": [values.shape[1]], "names": names}
    for subfolder in ("data/chunk-000", "meta"):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    table = pa.table(columns | {"task": [data.task] * sum(lengths)})
    pq.write_table(table, folder / "data/chunk-000/file-000.parquet", row_group_size=50_000)
    (folder / "meta/info.json").write_text(json.dumps({"fps": data.domain.fps or 10, "features": features}))
