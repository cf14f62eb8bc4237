"""An episode that several domains hold is never both trained on and held out."""

import pytest

from lilymix.errors import LilymixError
from lilymix.imitation import policy_training
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.policy_data.holdout import align_duplicates, split_steps
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.domain import SPLITS
from lilymix.robots.planning.duplicates import SplitAssignments
from tests.support.folders import contents
from tests.support.robot_formats import build, write_robomimic
from tests.support.robots import built_dataset, make_episodes

EPISODES = make_episodes([4] * 40)
DOMAINS = {"all": EPISODES, "best": EPISODES[:3:-2], "other": make_episodes([4] * 10, seed=1)}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return built_dataset(tmp_path_factory.mktemp("duplicates"), DOMAINS, validation_fraction=0.25)


def rows_of(*arrays):
    return {row.tobytes() for array in arrays for row in array}


def test_a_build_puts_twins_in_one_split_and_says_so(dataset):
    train, validation = (rows_of(*(dataset.arrays(name, split)[0] for name in DOMAINS)) for split in SPLITS)
    assert not train & validation and len(train | validation) == 4 * 50
    assert [sum(map(len, domain.episodes.values())) for domain in dataset.domains.values()] == [40, 18, 10]
    assert all(domain.size("validation") for domain in dataset.domains.values())
    assert "Episodes of all are in other domains too: 18 in best" in (dataset.stored.path / "README.md").read_text()


def test_adding_or_removing_a_source_with_twins_gives_what_a_fresh_build_gives(tmp_path):
    files = {name: write_robomimic(tmp_path / f"{name}.hdf5", episodes) for name, episodes in DOMAINS.items()}
    for step, names in enumerate([["all", "other"], list(DOMAINS), ["all", "other"]]):
        sources = [str(files[name]) for name in names]
        build(sources, tmp_path / "again" / "robots", overwrite=True)
        build(sources, tmp_path / str(step) / "robots")
        assert contents(tmp_path / "again") == contents(tmp_path / str(step))


@pytest.mark.parametrize("seed", range(3))
def test_mix_learn_trains_on_no_twin_of_what_it_scores(dataset, seed):
    training, held_out = split_steps(RobotSteps(dataset, SPLITS), seed)
    assert not rows_of(training.actions[training.rows]) & rows_of(held_out.actions[held_out.rows])
    assert set(training.domains) == set(held_out.domains) == {0, 1, 2}


def test_cotraining_keeps_the_targets_validation_out_of_the_mixture(tmp_path):
    prior, target = (built_dataset(tmp_path / name, {name: DOMAINS[name]}) for name in ("all", "best"))
    args = PolicyTrainingConfig(output_dir=str(tmp_path / "policy"), cotrain=str(target.stored.path))
    _, joined, weights, _ = policy_training._mixture(prior.stored.path, args)
    parts = policy_training._read(joined, list(weights), None, args, tmp_path)
    trained, scored = (rows_of(steps.actions[steps.rows]) for steps in parts)
    assert not trained & scored and scored >= rows_of(target.arrays("best", "validation")[0])


def test_a_domain_with_nothing_left_to_train_on_is_named(dataset):
    sides = SplitAssignments()
    sides.align("large", [b"a", b"b", b"c"], {0})
    held_out, finding = sides.align("small", [b"a"], set())
    assert held_out == set() and "Leave it out" in finding
    steps = RobotSteps(dataset, SPLITS, ["all", "best"])
    with pytest.raises(LilymixError, match="Every episode of best"):
        align_duplicates(steps, steps.episode_domains[steps.row_episodes] == 1)


def test_episodes_that_differ_only_in_their_pictures_do_not_all_follow_one():
    sides = SplitAssignments()
    sides.align("day", [b"same"] * 4, {0})
    assert sides.align("night", [b"same"] * 6, {5})[0] == {0, 5}
