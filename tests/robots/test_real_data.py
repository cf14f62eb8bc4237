"""Every real dataset of the shared test inputs, against its own files read in the plainest way."""

import io

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lilymix.robots.domain import SPLITS
from lilymix.robots.readers.rlds.tfrecord import index_records, read_example
from tests.support.robot_formats import build, plan

# EpisodeList, steps, action width, kind, and the dimensions that are binary grippers.
EXPECTED = {
    "aggr_dataset": (19, 2280, 7, "relative", []),
    "bctraj_10train_1valid": (11, 1320, 7, "relative", []),
    "lerobot_v20_gr1": (5, 2096, 44, "absolute", []),
    "lerobot_v21_cr5": (81, 18039, 7, "relative", [6]),
    "lerobot_v21_g1": (100, 35965, 26, "absolute", []),
    "lerobot_v30_pusht": (3, 420, 2, "absolute", []),
    "lerobot_v30_rebot": (1, 871, 7, "absolute", []),
    "lerobot_v30_so101": (4, 1492, 6, "absolute", []),
    "rlds_berkeley_ur5": (2, 28, 7, "relative", []),
    "rlds_bridge": (25, 250, 7, "relative", []),
}


@pytest.fixture(scope="module")
def dataset(shared_data, tmp_path_factory):
    return build(shared_data / "robots", tmp_path_factory.mktemp("real") / "robots", image_size=64)


def source_actions(root, name):
    if name.startswith("lerobot"):
        tables = [pq.read_table(path, columns=["action"]) for path in sorted((root / name).glob("data/*/*.parquet"))]
        return np.concatenate([np.stack(table["action"].to_numpy()) for table in tables])
    if name.startswith("rlds"):
        (path,) = (root / name).rglob("*-train.tfrecord*")
        parts = ["/world_vector", "/rotation_delta", "/gripper_closedness_action"] if "ur5" in name else [""]
        episodes = []
        for example in (read_example(path, *record) for record in index_records(path)):
            steps = len(example["steps/is_first"].int64_list.value)
            episodes.append(
                np.hstack([np.reshape(example[f"steps/action{p}"].float_list.value, (steps, -1)) for p in parts])
            )
        return np.concatenate(episodes)
    with h5py.File(root / f"hdf5_franka/{name}.hdf5", locking=False) as file:
        return np.concatenate([file[f"data/demo_{number}/actions"] for number in range(len(file["data"]))])


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_and_actions_are_the_sources(dataset, shared_data, name):
    domain = dataset.domains[name]
    action = np.concatenate([dataset.arrays(name, split)[0] for split in SPLITS])
    source = np.concatenate([np.repeat(e.source, e.steps) for e in domain.episodes.values() if len(e)])
    grippers = np.flatnonzero(domain.action_statistics.binary).tolist()
    assert (len(set(source)), *action.shape, domain.action_kind, grippers) == EXPECTED[name]
    expected = source_actions(shared_data / "robots", name).astype(np.float32)
    np.testing.assert_array_equal(action[np.argsort(source, kind="stable")], expected)


def test_what_is_odd_about_them(dataset):
    domains = dataset.domains
    gr1, bridge = domains["lerobot_v20_gr1"], domains["rlds_bridge"]
    assert (int((~gr1.action_statistics.live).sum()), gr1.cameras_left_out) == (25, ("image_egoview",))
    assert (bridge.primary_camera, len(bridge.episodes["validation"])) == ("image_0", 2)
    assert "repeats 25 training episodes" in " ".join(bridge.findings)
    assert domains["aggr_dataset"].episodes["validation"].source == (10,)
    assert domains["lerobot_v21_g1"].action_names[0] == "kLeftShoulderPitch"
    assert domains["lerobot_v21_g1"].repeats_state == tuple(range(26))
    assert domains["lerobot_v30_so101"].repeats_state == tuple(range(6))
    assert all(state in (None, dimension) for dimension, state in enumerate(gr1.repeats_state))
    assert next(dataset.tables("lerobot_v30_so101"))["task"][0].as_py().startswith("Pick the orange cube")


def test_row_i_is_frame_i_under_wall_clock_timestamps(dataset, shared_data):
    episodes = dataset.domains["lerobot_v21_cr5"].episodes["validation"]
    video = f"robots/lerobot_v21_cr5/videos/chunk-000/observation.images.top/episode_{episodes.source[0]:06d}.mp4"
    with av.open(str(shared_data / video)) as container:
        frames = np.float32(
            [f.to_ndarray(width=64, height=64, format="rgb24", interpolation="AREA") for f in container.decode(video=0)]
        )
    cells = [
        cell for table in dataset.tables("lerobot_v21_cr5", "validation") for cell in table["image_top"].to_pylist()
    ]
    stored = np.float32([Image.open(io.BytesIO(cell["bytes"])) for cell in cells[: episodes.steps[0]]])
    errors = {shift: np.square(stored - np.roll(frames, shift, axis=0))[1:-1].mean() for shift in (-1, 0, 1)}
    assert min(errors, key=errors.get) == 0


def test_the_presets_that_have_real_files(shared_data, tmp_path):
    sources = [shared_data / "robots/rlds_bridge", shared_data / "robots/rlds_berkeley_ur5"]
    dataset = build(sources, tmp_path / "out", preset=["auto"], validation_fraction=0)
    action, state = dataset.arrays("rlds_bridge")
    assert action.shape == (25 * 9, 7) and set(action[:, 6]) == {0, 1}
    np.testing.assert_allclose(action[:8, :6], np.diff(state[:9, :6], axis=0), atol=1e-7)
    assert list(dataset.domains["rlds_bridge"].cameras) == ["image_0"]
    raw = source_actions(shared_data / "robots", "rlds_berkeley_ur5").astype(np.float32)
    np.testing.assert_array_equal(dataset.arrays("rlds_berkeley_ur5")[0][:, :6], np.delete(raw, [13, 27], 0)[:, :6])
    assert plan(sources[0], preset=["auto"]).action_statistics.binary.tolist() == [False] * 6 + [True]
