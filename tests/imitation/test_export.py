import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, interleave_datasets
from hypothesis import given
from hypothesis import strategies as st

from lilymix import adopt_dataset
from lilymix.imitation.export import export_mixture
from lilymix.imitation.exports.octo import octo_mixture
from lilymix.imitation.subset import make_subset
from lilymix.mixing.weights import MixtureWeights
from tests.support.arm import arm_dataset
from tests.support.robots import built_dataset

WEIGHTS = {"careful": 0.75, "sloppy": 0.25, "random": 0.0}


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return arm_dataset(tmp_path_factory.mktemp("arm"))


@pytest.fixture
def weights_file(tmp_path):
    file = tmp_path / "weights.json"
    file.write_text(json.dumps({"weights": WEIGHTS}))
    return file


def exported(cli, *args):
    result = cli("mix", "export", *args)
    assert result.code == 0, result.err
    return json.loads(result.out)


def steps_by_operator(arm, episodes=None):
    """Counted in the LeRobot files themselves."""
    table = pq.read_table(arm.stored.path.parent / "arm" / "data" / "chunk-000").to_pydict()
    rows = zip(table["episode_index"], table["operator"], strict=True)
    return Counter(operator for episode, operator in rows if episodes is None or episode in episodes)


def as_octo_samples(mixture, sizes):
    products = {name: factor * sizes[name] for name, factor in mixture}
    return {name: product / sum(products.values()) for name, product in products.items()}


def test_interleave_datasets_takes_the_export_and_draws_by_the_weights(cli, weights_file):
    export = exported(cli, weights_file, "--format", "datasets")
    assert export["names"] == ["careful", "sloppy"]
    parts = [Dataset.from_dict({"domain": [name] * 1000}) for name in export["names"]]
    mixed = interleave_datasets(parts, export["probabilities"], seed=0, stopping_strategy="all_exhausted")
    assert np.mean(np.array(mixed["domain"]) == "careful") == pytest.approx(0.75, abs=0.03)


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(1, 10**8)), min_size=1).filter(lambda x: x[0][0]))
def test_octo_factors_give_the_weights_after_multiplication_by_size(domains):
    weights = MixtureWeights({str(index): weight for index, (weight, _) in enumerate(domains)}).weights
    sizes = {str(index): size for index, (_, size) in enumerate(domains)}
    mixture = octo_mixture(weights, sizes)
    assert as_octo_samples(mixture, sizes) == pytest.approx({name: p for name, p in weights.items() if p})
    assert max(factor for _, factor in mixture) == 1.0


def test_the_experts_mixture_comes_out_as_octo_lists_it(cli):
    factors = dict(exported(cli, "rtx-experts", "--format", "octo"))
    # RT_X_MIX in Octo's octo/data/oxe/oxe_dataset_mixes.py, where Bridge has the factor 1.
    listed = {"fractal20220817_data": 0.5409, "kuka": 0.8341, "taco_play": 2, "berkeley_cable_routing": 3, "toto": 1}
    assert {name: factors[name] / factors["bridge_dataset"] for name in listed} == pytest.approx(listed, rel=0.01)


def test_octo_sizes_count_every_split_of_the_source(arm, cli, weights_file):
    mixture = exported(cli, weights_file, "--format", "octo", "--dataset", arm.stored.path)
    assert as_octo_samples(mixture, steps_by_operator(arm)) == pytest.approx({"careful": 0.75, "sloppy": 0.25})


def test_octo_sizes_are_those_of_the_files_whatever_the_build_kept(tmp_path):
    steps = {"action": np.arange(40.0).reshape(20, 2), "state": np.ones((20, 1))}
    episodes = [{key: values + index for key, values in steps.items()} for index in range(12)]
    dataset = built_dataset(tmp_path, {"long": episodes, "short": episodes[:3]}, max_episodes=4)
    assert dict(export_mixture("equal", "octo", dataset.stored.path)) == pytest.approx({"long": 0.25, "short": 1})


def test_octo_sizes_come_from_the_weights_or_from_a_file(tmp_path):
    domains = {"a": {"size": 90, "all_steps": 100}, "b": {"size": 400}}
    weights = MixtureWeights({"a": 0.5, "b": 0.5}, domains)
    assert export_mixture(weights, "octo") == [("a", 1.0), ("b", 0.25)]
    (tmp_path / "sizes.json").write_text('{"a": 1000, "b": 100}')
    assert dict(export_mixture(weights, "octo", sizes=tmp_path / "sizes.json")) == pytest.approx({"a": 0.1, "b": 1})


def test_lerobot_episodes_are_the_sources_own_and_realise_the_weights(arm, cli, weights_file):
    (entry,) = exported(cli, weights_file, "--format", "lerobot", "--dataset", arm.stored.path).values()
    steps = steps_by_operator(arm, entry["episodes"])
    assert steps["careful"] == arm.domains["careful"].size() and steps["random"] == 0
    assert entry["shares"] == pytest.approx({name: count / steps.total() for name, count in steps.items()})
    assert entry["shares"]["careful"] == pytest.approx(0.75, abs=0.03)
    assert entry["held_out"] and set(entry["held_out"]).isdisjoint(entry["episodes"])


def test_a_subset_exports_the_episodes_that_it_holds(arm, cli, weights_file, tmp_path):
    subset = make_subset(arm.stored.path, weights_file, 0.15, tmp_path / "subset", seed=3)
    export = exported(cli, tmp_path / "subset", "--format", "lerobot")
    assert steps_by_operator(arm, export["arm"]["episodes"]) == +Counter(subset.kept)
    assert export == export_mixture(weights_file, "lerobot", arm.stored.path, fraction=0.15, seed=3)
    assert exported(cli, tmp_path / "subset", "--format", "datasets")["probabilities"] == [0.75, 0.25]
    assert "is a subset" in cli("mix", "export", tmp_path / "subset", "--format", "octo").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--format", "octo"], "not known for careful, sloppy"),
        (["--format", "lerobot"], "Add --dataset"),
        (["--format", "datasets", "--fraction", "0.5"], "only --format lerobot"),
    ],
)
def test_an_export_that_would_be_wrong_is_refused(cli, weights_file, flags, message):
    result = cli("mix", "export", weights_file, *flags)
    assert (result.code, result.out) == (1, "")
    assert message in result.err


def test_the_episodes_to_leave_out_follow_a_dataset_that_was_built_again(tmp_path):
    released = Path(__file__).parents[1] / "fixtures" / "v2"
    mix = shutil.copytree(released / "mix", tmp_path / "mix")
    before = export_mixture(mix, "datasets")
    assert before["left_out_episodes"] == {"careful": [0, 1], "sloppy": [6]}
    edited = shutil.copytree(released / "robots", tmp_path / "edited")
    for shard in edited.glob("data/sloppy/*.parquet"):
        rows = pd.read_parquet(shard).query("episode_index > 0")
        rows.assign(episode_index=rows.episode_index - 1, source_episode=rows.source_episode - 1).to_parquet(shard)
    adopt_dataset(edited, tmp_path / "robots")
    after = export_mixture(mix, "datasets")
    assert after == export_mixture(mix, "datasets", dataset=tmp_path / "robots")
    assert after["left_out_episodes"] == {"careful": [0, 1], "sloppy": [5]}
    assert after["left_out_digests"] == before["left_out_digests"]
