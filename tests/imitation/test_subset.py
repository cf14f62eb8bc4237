import json

import numpy as np
import pytest
from datasets import load_dataset

from lilymix.errors import LilymixError
from lilymix.imitation.export import export_mixture
from lilymix.imitation.named_weights import resolve_mixture, resolve_weights
from lilymix.imitation.subset import choose_episodes, make_subset
from lilymix.mixing.weights import MixtureWeights
from lilymix.robots.dataset import RobotDataset
from tests.support.arm import arm_dataset
from tests.support.folders import contents
from tests.support.robots import built_dataset, make_episodes

WEIGHTS = {"careful": 0.75, "sloppy": 0.25, "random": 0.0}


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return arm_dataset(tmp_path_factory.mktemp("arm"))


def test_the_command_keeps_whole_episodes_by_weight_and_all_of_their_validation(arm, cli, tmp_path):
    weights = tmp_path / "weights.json"
    weights.write_bytes(b'\xef\xbb\xbf{"weights": {"careful": 75, "sloppy": 25, "random": 0}}\r\n')
    folder = tmp_path / "subset"
    result = cli("mix", "subset", arm.stored.path, "--weights", weights, "--fraction", 0.2, "--output_dir", folder)
    assert result.code == 0, result.err

    subset = RobotDataset(folder)
    assert set(subset.domains) == {"careful", "sloppy"}
    assert subset.weights == WEIGHTS
    budget = 0.2 * sum(domain.size() for domain in arm.domains.values())
    for name, domain in subset.domains.items():
        assert abs(domain.size() - WEIGHTS[name] * budget) <= 30
        assert f"{domain.size():,}" in result.out
        rows, original = load_dataset(str(folder), name), arm.rows(name)
        kept = np.isin(original["episode_index"], rows["train"]["episode_index"])
        assert rows["train"].to_dict() == original.select(np.flatnonzero(kept)).to_dict()
        assert rows["validation"].to_dict() == arm.rows(name, "validation").to_dict()
        assert domain.action_statistics.to_dict() == arm.domains[name].action_statistics.to_dict()


def test_a_domain_of_one_long_episode_gets_its_weight_and_no_more(tmp_path, caplog):
    domains = {"many": make_episodes([10] * 100), "one": make_episodes([300], seed=1)}
    dataset, weights = built_dataset(tmp_path, domains), MixtureWeights({"many": 0.95, "one": 0.05})
    subset = make_subset(dataset.stored.path, weights, 1 / 3, tmp_path / "subset")
    assert subset.kept == {"many": 380, "one": 20}
    np.testing.assert_array_equal(subset.dataset.arrays("one")[0], domains["one"][0]["action"][:20])
    # LeRobot cannot take a part of an episode, and none of it is nearer to the weight than all of it.
    for listed in (
        export_mixture(weights, "lerobot", dataset.stored.path),
        export_mixture(tmp_path / "subset", "lerobot"),
    ):
        assert {name: entry["shares"] for name, entry in listed.items()} == {"many": {"many": 1.0}}
    assert "one gets 0.0% for 5.0%" in caplog.text


def test_a_subset_is_used_by_the_weights_that_it_carries(arm, tmp_path):
    subset = make_subset(arm.stored.path, MixtureWeights(WEIGHTS), 0.9, tmp_path / "subset")
    assert subset.kept == {"careful": subset.sizes["careful"], "sloppy": subset.sizes["sloppy"], "random": 0}
    assert subset.fraction < 0.9
    assert resolve_weights(subset.dataset) == {"careful": 0.75, "sloppy": 0.25}
    assert resolve_weights(subset.dataset, MixtureWeights(WEIGHTS)) == {"careful": 0.75, "sloppy": 0.25}
    assert resolve_weights(subset.dataset, "equal") == {"careful": 0.5, "sloppy": 0.5}
    assert resolve_weights(subset.dataset, "size")["careful"] == pytest.approx(
        subset.kept["careful"] / sum(subset.kept.values())
    )


def test_a_published_mixture_keeps_its_proportions_among_the_domains_at_hand(tmp_path, caplog):
    episodes = [{"action": np.arange(8.0).reshape(4, 2) + index, "state": np.ones((4, 1))} for index in range(3)]
    dataset = built_dataset(tmp_path, {"kuka": episodes, "toto": episodes})
    assert resolve_weights(dataset, "rtx-remix") == pytest.approx({"kuka": 12.07 / 31.37, "toto": 19.3 / 31.37})
    assert "lacks berkeley_autolab_ur5" in caplog.text


def test_the_seed_decides_the_episodes_and_smaller_subsets_lie_within_larger_ones(arm):
    def careful(fraction, seed):
        return set(choose_episodes(resolve_mixture(arm)[0], WEIGHTS, fraction, seed)["careful"].index)

    assert careful(0.1, 0) == careful(0.1, 0) != careful(0.1, 1)
    assert careful(0.05, 0) < careful(0.1, 0)


def test_a_second_subset_replaces_the_first_and_spares_the_users_files(arm, tmp_path):
    make_subset(arm.stored.path, "equal", 0.5, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    second = make_subset(arm.stored.path, MixtureWeights(WEIGHTS), 0.1, tmp_path)
    assert len(load_dataset(str(tmp_path), "careful", split="train")) == second.kept["careful"]
    assert len(list(tmp_path.rglob("*.parquet"))) == 4
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("spelling", ["same", "dots", "link"])
def test_a_subset_into_its_own_input_is_refused(arm, cli, tmp_path, spelling):
    folder = arm.stored.path
    (tmp_path / "link").symlink_to(folder)
    output = {"same": folder, "dots": folder / ".." / folder.name, "link": tmp_path / "link"}[spelling]
    before = contents(folder)
    result = cli("mix", "subset", folder, "--weights", "equal", "--fraction", 0.5, "--output_dir", output)
    assert result.code == 1 and "also an input" in result.err
    assert contents(folder) == before


def test_a_subset_does_not_replace_a_dataset_that_was_built(arm, tmp_path):
    subset = make_subset(arm.stored.path, "equal", 0.5, tmp_path).dataset
    before = contents(arm.stored.path)
    with pytest.raises(LilymixError, match="not a subset"):
        make_subset(subset.stored.path, "equal", 0.5, arm.stored.path)
    assert contents(arm.stored.path) == before


@pytest.mark.parametrize(
    ("weights", "fraction", "message"),
    [
        (WEIGHTS, 25, "a quarter is 0.25"),
        (WEIGHTS, 0, "above 0"),
        (WEIGHTS, "nan", "above 0"),
        ({"carefull": 1, "sloppy": 1, "random": 1}, 0.5, "Did you mean 'careful'"),
        ({"careful": 1, "sloppy": 1}, 0.5, "nothing about 'random'"),
        (WEIGHTS | {"random": -1}, 0.5, "at least 0"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arm, cli, tmp_path, weights, fraction, message):
    file, output = tmp_path / "weights.json", tmp_path / "subset"
    file.write_text(json.dumps({"weights": weights}))
    result = cli("mix", "subset", arm.stored.path, "--weights", file, "--fraction", fraction, "--output_dir", output)
    assert result.code == 1 and message in result.err
    assert not output.exists()


@pytest.mark.slow
def test_two_processes_write_one_subset(arm, torchrun, tmp_path):
    flags = ["--weights", "equal", "--fraction", 0.3, "--output_dir", tmp_path]
    assert torchrun("-m", "lilymix", "mix", "subset", arm.stored.path, *flags).count("Wrote ") == 1
    expected = choose_episodes(*resolve_mixture(arm, "equal"), 0.3)
    assert {name: domain.episodes["train"] for name, domain in RobotDataset(tmp_path).domains.items()} == expected
