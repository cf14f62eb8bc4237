import numpy as np
import pytest
from PIL import Image

from lilymix.policy_data.deltas import delta_encoding
from lilymix.policy_data.holdout import held_out_episodes, split_steps
from lilymix.policy_data.steps import RobotSteps
from tests.support.operators import steer
from tests.support.robots import built_dataset, frame_code, frame_number, make_episodes

BOTH = ("train", "validation")


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    domains = {"seen": make_episodes([6] * 4, cameras=["top"]), "narrow": make_episodes([10], 2, 1, seed=1)}
    return built_dataset(tmp_path_factory.mktemp("numbered"), domains)


@pytest.fixture(scope="module")
def encodings(tmp_path_factory):
    domains = {
        "deltas": steer(8, 0.1, seed=0),
        "targets": steer(8, 0.1, seed=0, absolute=True),
        "copies": [episode | {"action": episode["state"]} for episode in steer(8, 0.1, seed=0)],
        "noise": steer(8, None, seed=0, absolute=True),
    }
    return built_dataset(tmp_path_factory.mktemp("encodings"), domains)


def test_history_and_chunks_stop_at_the_ends_of_an_episode(numbered):
    actions, states = numbered.arrays("seen")
    batch = RobotSteps(numbered, domains=["seen"], history=2, horizon=3).__getitems__([6, 10])
    np.testing.assert_array_equal(batch["state"], states[[[6, 6], [9, 10]]])
    np.testing.assert_array_equal(batch["actions"], actions[[[6, 7, 8], [10, 11, 11]]])
    assert batch["action_is_real"].tolist() == [[True] * 3, [True, True, False]]


def test_a_narrow_domain_is_padded_with_zeros(numbered):
    steps = RobotSteps(numbered)
    example = steps[int(np.argmax(steps.domains == steps.names.index("narrow")))]
    assert example["actions"].tolist() == [[*numbered.arrays("narrow")[0][0].tolist(), 0]]
    assert example["state"][0, 1:].tolist() == [0, 0, 0]


def test_each_step_has_its_own_frames_and_a_fixed_goal_from_later_in_its_episode(numbered, tmp_path):
    steps = RobotSteps(numbered, BOTH, ["seen"], history=2, image_size=48, scratch=tmp_path, goal=True)
    sources = [number for split in BOTH for number in numbered.domains["seen"].episodes[split].source]
    order = np.random.default_rng(0).permutation(24)
    pixels = steps.__getitems__(order)["pixel_values"].permute(0, 1, 3, 4, 2).numpy()
    for row, frames in zip(order, pixels, strict=True):
        first, step = frame_code(sources[row // 6], 0, 0), row % 6
        before, now, goal = (frame_number(Image.fromarray(frame)) - first for frame in frames)
        assert (before, now) == (max(step - 1, 0), step)
        assert min(step + 1, 5) <= goal <= 5
    np.testing.assert_array_equal(steps[order[0]]["pixel_values"].permute(0, 2, 3, 1), pixels[0])


def test_every_encoding_of_one_dataset_has_the_same_statistics(encodings):
    steps = RobotSteps(encodings, BOTH, ["deltas", "targets", "copies", "noise"])
    assert [note.split()[3] for note in steps.notes] == ["copies"]
    encoding = delta_encoding(steps)
    assert encoding["action_origins"] == [[-1, -1], [0, 1], [0, 1], [0, 1]]
    np.testing.assert_allclose(encoding["action_statistics"]["scale"][:3], 0.071, rtol=0.1)


def test_statistics_ignore_held_out_episodes(encodings):
    steps = RobotSteps(encodings, BOTH)
    training, held_out = split_steps(steps, seed=0)
    before = delta_encoding(training)
    steps.actions._arrays[2][held_out.rows] = 1e6
    assert delta_encoding(training) == before
    assert not set(steps.row_episodes[training.rows]) & set(steps.row_episodes[held_out.rows])
    assert steps.episode_is_training[steps.row_episodes[training.rows]].all()


def test_shuffled_targets_are_not_taken_for_targets(tmp_path):
    # Subtracting the state from an unrelated action would make the result predictable from the state.
    rng, states = np.random.default_rng(0), np.split(np.sin(np.arange(400)[:, None] / [3, 5]), 4)
    domains = {
        "crossed": [{"action": state[:, ::-1] + 0.1, "state": state} for state in states],
        "shuffled": [{"action": rng.permutation(state), "state": state} for state in states],
    }
    assert delta_encoding(RobotSteps(built_dataset(tmp_path, domains)))["action_origins"] == [[1, 0], [-1, -1]]


@pytest.mark.parametrize("drifting", [False, True])
def test_the_policies_do_not_see_noise_that_widens_a_state(tmp_path, drifting):
    rng, episodes = np.random.default_rng(0), steer(40, 0.1, seed=0)
    for episode in episodes:
        noise = rng.normal(size=(40, 250))
        episode["state"] = np.hstack([noise.cumsum(0) if drifting else noise, episode["state"]])
    (seen,) = delta_encoding(RobotSteps(built_dataset(tmp_path, {"wide": episodes})))["state_statistics"]["mask"]
    assert seen[-2:] == [True, True] and sum(seen) <= 4


def test_the_kind_of_action_that_the_user_gave_is_followed(tmp_path):
    copies = [episode | {"action": episode["state"]} for episode in steer(4, 0.1, seed=0)]
    rng = np.random.default_rng(0)
    loose = [episode | {"action": episode["state"] + rng.normal(0, 3, (40, 2))} for episode in copies]
    domains = {"copies": copies, "loose": loose, "untold": loose}
    dataset = built_dataset(tmp_path, domains, action_kind=["copies=relative", "loose=absolute"])
    steps = RobotSteps(dataset)
    assert delta_encoding(steps)["action_origins"] == [[-1, -1], [0, 1], [-1, -1]]
    np.testing.assert_array_equal(steps.actions[steps.domain_rows(0)], dataset.arrays("copies")[0])


def test_the_end_of_a_lone_episode_is_held_out(numbered):
    training, held_out = split_steps(RobotSteps(numbered, BOTH, ["narrow"]), seed=0)
    assert (training.rows.tolist(), held_out.rows.tolist()) == (list(range(8)), [8, 9])


@pytest.mark.parametrize(("count", "held"), [(2, 1), (10, 2), (27, 6), (500, 20)])
def test_the_held_out_episodes_start_with_the_validation_split(count, held):
    assert held_out_episodes(np.arange(1), np.arange(1, count), extend=True).tolist() == list(range(held))
