"""The weights carry the audit's choice of episodes to every command that takes them."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.planted_faults import FAULTS, Robot
from lilymix import LeRobotSettings, export_lerobot
from lilymix.errors import LilymixError
from lilymix.imitation.export import export_mixture
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.imitation.policy_training import train_policy
from lilymix.imitation.rollouts import load_policy
from lilymix.imitation.selection import select_episodes
from lilymix.imitation.subset import make_subset
from lilymix.mixing.mixture_sampler import MixtureSampler
from lilymix.mixing.weights import MixtureWeights
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.audit import audit_robots
from tests.support.audits import filmed, waiting
from tests.support.operators import as_episodes, learn, pick_and_place
from tests.support.robots import built_dataset

ROBOT = Robot(pick_and_place(40), absolute=True, gripper=[2], driven=[0, 1])
LATE, WILD = [0, 1, 2, 3, 4], 5


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rng, mixed = np.random.default_rng(0), list(ROBOT.episodes[:20])
    mixed[:5] = [FAULTS["late"](*episode, ROBOT, rng) for episode in mixed[:5]]
    mixed[WILD] = mixed[WILD][0] + 1e6 * (np.arange(len(mixed[WILD][0])) == 9)[:, None], mixed[WILD][1]
    mixed[6] = waiting(mixed[6], 0, 19)  # with its own first step, which commands a rest, 20
    copies = [FAULTS["copy"](*episode, ROBOT, rng) for episode in ROBOT.episodes[20:30]]
    domains = {"copies": copies, "good": ROBOT.episodes[20:], "mixed": mixed}
    domains = {name: as_episodes(episodes) for name, episodes in domains.items()}
    return built_dataset(tmp_path_factory.mktemp("faulty"), domains, validation_fraction=0)


@pytest.fixture(scope="module")
def mix(dataset, tmp_path_factory):
    learn(dataset, folder := tmp_path_factory.mktemp("mix"))
    return folder


def trained_on(dataset, folder, **settings):
    args = PolicyTrainingConfig(str(folder), max_steps=1, hidden_size=8, disable_tqdm=True, **settings)
    train_policy(dataset.stored.path, args)
    return json.loads((folder / "lilymix.json").read_text())["data"]["training episodes"]


def test_the_prior_counts_kept_steps_and_the_reasons_say_what_was_left_out(dataset, mix):
    mixture = MixtureWeights.from_pretrained(mix)
    kept = {
        "copies": 0,
        "good": dataset.domains["good"].size(),
        "mixed": -1 + sum(len(a) for a, _ in ROBOT.episodes[6:20]),
    }
    shares = {name: steps / sum(kept.values()) for name, steps in kept.items()}
    assert {name: about["prior"] for name, about in mixture.domains.items()} == pytest.approx(shares)
    assert mixture.weights == pytest.approx(shares, abs=0.05)
    assert "Left out: 6 of 20 episodes (5 out of step, 1 wild value" in mixture.domains["mixed"]["reason"]
    assert "none of its training episodes is kept" in mixture.domains["copies"]["reason"]
    assert "steps late" in (mix / "report.html").read_text()


def test_a_policy_follows_the_weights_episodes_unless_told_otherwise(dataset, mix, tmp_path):
    assert trained_on(dataset, tmp_path, weights=str(mix)) == {"good": 20, "mixed": 14}
    assert np.max(load_policy(tmp_path).config.action_statistics["scale"]) < 5  # not inflated by the wild value
    assert trained_on(dataset, tmp_path, weights=str(mix), episodes="all") == {"good": 20, "mixed": 20}
    assert trained_on(dataset, tmp_path, weights="equal") == {"copies": 10, "good": 20, "mixed": 20}


def test_subsets_and_exports_follow_them_too(dataset, mix, tmp_path):
    kept = tuple(range(6, 20))
    assert make_subset(dataset.stored.path, mix, 1, tmp_path).dataset.domains["mixed"].episodes["train"].index == kept
    assert set(export_mixture(mix, "lerobot", dataset.stored.path, fraction=1)["mixed"]["episodes"]) == set(kept)
    assert export_mixture(mix, "datasets")["left_out_episodes"] == {"mixed": [*LATE, WILD]}
    assert "left_out_episodes" not in export_mixture(mix, "datasets", episodes="all")


def test_an_edited_table_overrules_the_audit(dataset, mix, tmp_path, cli):
    audit_robots(dataset, tmp_path / "audit")
    file = tmp_path / "audit/episodes.csv"
    file.write_text(
        file.read_text().replace("mixed,0,0,false", "mixed,0,0,TRUE").replace("good,3,3,true", "good,3,3,no")
    )
    flags = ["--weights", mix, "--fraction", 1, "--episodes", file, "--output_dir", tmp_path / "subset"]
    assert cli("mix", "subset", dataset.stored.path, *flags).code == 0
    assert trained_on(type(dataset)(tmp_path / "subset"), tmp_path / "policy") == {"good": 19, "mixed": 15}
    learn(dataset, tmp_path / "mix", episodes=str(file), max_steps=2)
    assert trained_on(dataset, tmp_path / "policy", weights=str(tmp_path / "mix")) == {"good": 19, "mixed": 15}
    file.write_text(file.read_text().lower().replace("true", "false"))
    with pytest.raises(LilymixError, match="No training episode"):
        learn(dataset, tmp_path / "mix", episodes=str(file))


@pytest.mark.parametrize("settings", [{"method": "paper"}, {"episodes": "all"}])
def test_the_audit_can_be_turned_off(dataset, tmp_path, settings):
    mixture = learn(dataset, tmp_path, max_steps=2, **settings)
    assert mixture.weights["copies"] > 0.1 and not any("episodes" in about for about in mixture.domains.values())


def test_a_subset_can_take_the_best_scored_episodes_first(dataset, mix, tmp_path):
    chosen = make_subset(dataset.stored.path, mix, 0.3, tmp_path, method="score").dataset.domains["good"]
    scores = np.array(MixtureWeights.from_pretrained(mix).domains["good"]["episodes"]["score"])
    assert set(chosen.episodes["train"].index) == set(np.argsort(-scores)[: len(chosen.episodes["train"])])


def test_a_subset_by_score_needs_scores(dataset, tmp_path):
    with pytest.raises(LilymixError, match="No episode has a score"):
        make_subset(dataset.stored.path, "size", 0.3, tmp_path, method="score")


def test_the_audit_follows_episodes_of_one_length_when_a_deleted_file_renumbers_them(tmp_path):
    episodes = [(action[:90], state[:90]) for action, state in ROBOT.episodes[:20]]
    for number in (3, 9):
        episodes[number] = FAULTS["late"](*episodes[number], ROBOT, None)
    table = audit_robots(built_dataset(tmp_path / "before", {"a": as_episodes(episodes)})).episodes
    rebuilt = built_dataset(tmp_path / "after", {"a": as_episodes(episodes[:3] + episodes[4:])})
    assert [row.source_episode for row in select_episodes(rebuilt, table).table.rows if not row.keep] == [8]


def test_training_reads_no_skipped_step_and_each_frame_is_still_its_steps(tmp_path):
    plain = pick_and_place(3, steps=40)
    dataset = built_dataset(
        tmp_path, {"a": filmed([plain[0], waiting(waiting(plain[1], 20, 25), 0, 15), plain[2]])}, validation_fraction=0
    )
    kept = select_episodes(dataset, audit_robots(dataset).episodes).kept
    whole, trimmed = (RobotSteps(each, horizon=2, image_size=32, scratch=tmp_path) for each in (dataset, kept))
    first = len(plain[0][0])
    assert kept.domains["a"].state_statistics.mean == pytest.approx(trimmed.states[trimmed.rows].mean(0), abs=1e-4)
    rows = np.r_[:first, first + 16 : first + 45, first + 60 : len(whole)]
    expected, batch = whole.__getitems__(rows), trimmed.__getitems__(np.arange(len(trimmed)))
    assert all(np.array_equal(batch[key], expected[key]) for key in expected)


def test_a_subset_carries_the_steps_to_skip(dataset, mix, tmp_path):
    subset = make_subset(dataset.stored.path, mix, 1, tmp_path).dataset
    assert subset.domains["mixed"].size() - len(RobotSteps(subset, domains=["mixed"])) == 20


@pytest.mark.parametrize(("trim", "cut"), [("pauses", np.r_[:16, 45:60]), ("ends", np.r_[:16]), ("none", [])])
def test_an_export_writes_the_steps_that_training_reads(tmp_path, trim, cut):
    plain = pick_and_place(3, steps=40)
    paused = waiting(waiting(plain[1], 20, 25), 0, 15)
    dataset = built_dataset(tmp_path, {"a": as_episodes([plain[0], paused, plain[2]])}, validation_fraction=0)
    audit_robots(dataset, tmp_path / "audit")
    settings = LeRobotSettings(trim=trim, environment_state=True, shift_actions=False)
    result = export_lerobot("size", dataset.stored.path, tmp_path / "out", settings, tmp_path / "audit")
    table = pd.read_parquet(result.path / "data")
    written = np.stack(table[table["episode_index"] == 1]["observation.state"])
    np.testing.assert_array_equal(written, np.delete(paused[1], cut, 0))
    assert result.steps == {"a": len(table)}


@pytest.mark.parametrize("edited", [False, True])
def test_a_sampler_draws_no_skipped_step(dataset, mix, tmp_path, edited):
    parts = {name: dataset.rows(name) for name in dataset.domains}
    if edited:
        audit_robots(dataset, tmp_path)
        (file := tmp_path / "episodes.csv").write_text(file.read_text().replace("mixed,", "2024-03-01,"))
    drawn = parts["mixed"].select(MixtureSampler(mix, parts, episodes=file if edited else None).kept["mixed"])
    assert (drawn[0]["episode_index"], drawn[0]["frame_index"]) == (6, 20)
    assert len(MixtureSampler(mix, parts, episodes="all").kept["mixed"]) == len(parts["mixed"])


def test_a_copy_survives_where_its_original_gets_no_weight(dataset, tmp_path):
    mixture = learn(dataset, tmp_path, max_steps=2, cap=["good=0"])
    assert all(mixture.domains["copies"]["episodes"]["keep"]) and mixture.weights["copies"] > 0.3


def test_ssp_drops_the_most_typical_episodes(tmp_path, cli):
    places = [*np.linspace(0, 0.01, 12), 3, -4, 5, -6]
    episodes = [{"action": np.full((5, 1), place), "state": np.arange(5.0)[:, None] + place} for place in places]
    dataset = built_dataset(tmp_path, {"a": episodes}, validation_fraction=0)
    flags = ["--method", "ssp", "--fraction", 0.25, "--output_dir", tmp_path / "subset"]
    assert cli("mix", "subset", dataset.stored.path, *flags).code == 0
    kept = type(dataset)(tmp_path / "subset").domains["a"].episodes["train"].index
    assert len(kept) == 4 and {5, 6}.isdisjoint(kept)
    assert "takes no weights" in cli("mix", "subset", dataset.stored.path, *flags, "--weights", "size").err
