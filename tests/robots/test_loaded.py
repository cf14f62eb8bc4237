"""Robot data as `load_dataset` returns it, and as users then change it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset, concatenate_datasets, load_dataset
from transformers import TrainingArguments

from lilymix import (
    DiffusionPolicy,
    DiffusionPolicyConfig,
    DiscretePolicy,
    DiscretePolicyConfig,
    GroupDROConfig,
    GroupDROTrainer,
    LilymixError,
    MixtureSampler,
    MixtureTrainer,
    RobotDataset,
)
from lilymix.robots.loaded import LoadedRobots
from tests.support.hub import USER

RELEASED = Path(__file__).parents[1] / "fixtures" / "v2"
NAMES = ("careful", "sloppy")


@pytest.fixture(scope="module")
def stored():
    return RobotDataset(RELEASED / "robots")


@pytest.fixture(scope="module")
def domains():
    return {name: load_dataset(str(RELEASED / "robots"), name) for name in NAMES}


@pytest.fixture
def args(tmp_path):
    return GroupDROConfig(str(tmp_path), max_steps=2, per_device_train_batch_size=4, use_cpu=True)


def actions(dataset, name, split="train"):
    return [action.tolist() for action, _ in dataset.episodes(name, split)]


def labelled(domains):
    return concatenate_datasets(
        [splits["train"].add_column("domain", [name] * len(splits["train"])) for name, splits in domains.items()]
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda domains: domains,
        lambda domains: {name: splits.shuffle(seed=0) for name, splits in domains.items()},
        lambda domains: {name: splits["train"].with_format("torch") for name, splits in domains.items()},
        lambda domains: labelled(domains).shuffle(seed=0),
        lambda domains: labelled(domains).map(lambda row: {"action": np.float64(row["action"]).tolist()}),
    ],
)
def test_the_episodes_are_the_stored_ones(stored, domains, change):
    loaded = LoadedRobots(change(domains))
    assert {name: actions(loaded, name) for name in loaded.domains} == {name: actions(stored, name) for name in NAMES}
    assert loaded.domain("careful").cameras == stored.domain("careful").cameras and not loaded.notes


def test_a_new_dataset_brings_its_names_and_shares_statistics_as_the_stored_one_does(artefacts):
    stored = RobotDataset(artefacts / "robots")
    loaded = LoadedRobots({name: load_dataset(str(artefacts / "robots"), name) for name in stored.domains})
    for name, domain in stored.domains.items():
        assert (loaded.domain(name).action_names, loaded.domain(name).fps) == (domain.action_names, domain.fps)
        np.testing.assert_allclose(loaded.domain(name).action_statistics.std, domain.action_statistics.std)
    assert stored.digest in loaded.name


def test_episodes_of_two_domains_with_the_same_numbers_stay_apart(stored, domains):
    parts = [splits["train"].remove_columns("source_episode") for splits in domains.values()]
    loaded = LoadedRobots({"both": concatenate_datasets(parts)})
    assert actions(loaded, "both") == actions(stored, "careful") + actions(stored, "sloppy")
    with pytest.raises(LilymixError, match="Leave out `shuffle`"):
        LoadedRobots({"both": concatenate_datasets(parts).shuffle(seed=0)})


def test_a_filter_that_breaks_episodes_leaves_their_whole_parts_and_says_so(stored, domains):
    rows = domains["careful"]["train"].filter(lambda step: step not in (5, 7), input_columns="frame_index")
    loaded = LoadedRobots({"careful": rows, "gone": rows.select([])})
    assert actions(loaded, "careful") == [
        part for whole in actions(stored, "careful") for part in (whole[:5], whole[8:])
    ]
    assert "11 episodes of careful have steps missing" in loaded.notes[0] and "gone has no" in loaded.notes[1]
    with pytest.raises(LilymixError, match="Filter whole episodes"):
        LoadedRobots(rows.filter(lambda step: step % 2, input_columns="frame_index"))


def test_what_cannot_be_read_as_episodes_is_named(domains):
    rows = domains["careful"]["train"]
    for changed, cause in [
        (rows.remove_columns("frame_index"), "lacks the column frame_index"),
        (rows.with_transform(lambda batch: batch), "Apply it with `map`"),
        (rows.to_iterable_dataset(), "without streaming"),
    ]:
        with pytest.raises(LilymixError, match=cause):
            MixtureTrainer(None, TrainingArguments("unused", use_cpu=True), changed)


def test_a_stored_reference_scores_loaded_steps_as_it_scores_the_stored_ones(domains, args):
    reversed_domains = dict(reversed(domains.items()))
    trainer = GroupDROTrainer(None, args, reversed_domains, reference=RELEASED / "mix" / "reference")
    batch = trainer.train_dataset.__getitems__([3])
    rows = domains["sloppy"]["train"][2:4]
    expected = trainer.reference_model(torch.tensor([rows["state"]]), None, "sloppy", torch.tensor(rows["action"][1:]))
    torch.testing.assert_close(trainer.reference_model(**batch).losses, expected.losses)
    trainer.train()
    assert list(trainer.mixture_weights().weights) == ["sloppy", "careful"]
    assert np.isfinite(trainer.evaluate()["eval_loss"])


def test_a_column_of_reference_losses_stays_with_its_steps(domains, args):
    rows = labelled(domains).map(lambda row: {"known": row["action"][0]}).shuffle(seed=0)
    trainer = GroupDROTrainer(DiscretePolicy(DiscretePolicyConfig(hidden_size=8)), args, rows, reference="known")
    steps = trainer.train_dataset
    np.testing.assert_array_equal(trainer.reference_losses, steps.__getitems__(range(len(steps)))["actions"][:, 0, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: DiscretePolicy(DiscretePolicyConfig(hidden_size=8, backbone="small", image_size=16, goal=True)),
        lambda: DiffusionPolicy(DiffusionPolicyConfig(hidden_size=8)),
    ],
)
def test_a_new_policy_is_fitted_in_place_and_loads_as_it_was_trained(domains, args, make):
    policy = make()
    trainer = MixtureTrainer(policy, args, domains, probabilities={"sloppy": 1, "careful": 3})
    trainer.train()
    trainer.save_model()
    loaded = type(policy).from_pretrained(args.output_dir)
    assert trainer.model is policy and loaded.config.domains == list(NAMES) and loaded.config.action_width == 3
    assert trainer.sampler.probabilities.tolist() == [0.75, 0.25]
    torch.testing.assert_close(loaded.state_dict(), policy.state_dict())
    torch.testing.assert_close(loaded.action_normalizer.scale, policy.action_normalizer.scale)


def test_a_new_proxy_takes_its_references_units_and_a_mismatch_is_refused(domains, args):
    reference = DiscretePolicy.from_pretrained(RELEASED / "mix" / "reference")
    proxy = DiscretePolicy(DiscretePolicyConfig(hidden_size=16))
    GroupDROTrainer(proxy, args, domains, reference=reference).train()
    assert proxy.config.action_statistics == reference.config.action_statistics
    other = MixtureTrainer(None, args, domains).model
    with pytest.raises(LilymixError, match="Give model=None"):
        GroupDROTrainer(other, args, domains, reference=reference)
    with pytest.raises(LilymixError, match="not 'a'"):
        GroupDROTrainer(None, args, {"a": domains["careful"], "b": domains["sloppy"]}, reference=reference)


def test_group_dro_asks_for_the_domains_of_a_concatenation(domains, args):
    both = concatenate_datasets([splits["train"] for splits in domains.values()])
    with pytest.raises(LilymixError, match="`domain` column"):
        GroupDROTrainer(None, args, both, reference=RELEASED / "mix" / "reference")
    trainer = GroupDROTrainer(None, args, labelled(domains), reference=RELEASED / "mix" / "reference")
    assert trainer.domain_names == list(NAMES)


def test_a_dataset_pushes_itself_privately_and_a_view_of_it_does_not(hub, stored):
    assert stored.push_to_hub(f"{USER}/robots").private
    assert RobotDataset(f"{USER}/robots").digest == stored.digest
    with pytest.raises(LilymixError, match="make_subset"):
        stored.select({"careful": stored.domain("careful").episodes}).push_to_hub(f"{USER}/part")


def test_domain_names_order_the_probabilities_and_loose_reference_losses_are_refused(domains, args):
    trainer = MixtureTrainer(None, args, domains, domain_names=["sloppy", "careful"], probabilities=[0.9, 0.1])
    assert trainer.shares_by_domain() == {"sloppy": 0.9, "careful": 0.1}
    rows = labelled(domains)
    with pytest.raises(LilymixError, match="as a column"):
        GroupDROTrainer(None, args, rows, reference=np.ones(len(rows)))


def test_a_split_by_rows_is_refused_and_a_split_by_episodes_is_scored(domains, args):
    rows = domains["careful"]["train"].remove_columns("image_top")
    for shuffle in (True, False):
        with pytest.raises(LilymixError, match="`filter` on episode_index"):
            MixtureTrainer(None, args, rows.train_test_split(0.2, shuffle=shuffle, seed=0))
    train, test = (rows.filter(lambda row, low=low: (row["episode_index"] < 8) == low) for low in (True, False))
    trainer = MixtureTrainer(None, args, {"train": train, "test": test})
    assert len(trainer.eval_dataset) == len(test)
    assert trainer.evaluate(test)["eval_loss"] == pytest.approx(trainer.evaluate()["eval_loss"])


def test_a_trainers_weights_sample_a_source_by_its_domains(artefacts, args):
    stored = RobotDataset(artefacts / "robots")
    domains = {name: load_dataset(str(artefacts / "robots"), name) for name in stored.domains}
    trainer = GroupDROTrainer(None, args, domains, reference=artefacts / "mix" / "reference")
    trainer.train()
    files = sorted(map(str, (artefacts / "sources" / "arm").glob("data/*/*.parquet")))
    sampler = MixtureSampler(trainer.mixture_weights(), {name: Dataset.from_parquet(files) for name in domains})
    assert {name: len(rows) for name, rows in sampler.kept.items()} == {n: d.size() for n, d in stored.domains.items()}
    with pytest.raises(LilymixError, match="split='train'"):
        MixtureSampler(trainer.mixture_weights(), domains)
    bare = {name: splits["train"].select_columns(["action"]) for name, splits in domains.items()}
    assert len(MixtureSampler(trainer.mixture_weights(), bare)) == sum(map(len, bare.values()))
