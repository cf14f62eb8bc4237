import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from lilymix.errors import LilymixError
from lilymix.models.lily.modeling_pretraining import TASKS
from lilymix.vln.domains import open_domains
from lilymix.vln.pretraining_trainer import area_under_curve, sample_losses
from lilymix.vln.samples.batches import PretrainingSamples, held_out_samples
from lilymix.vln.samples.examples import Kind
from tests.support.frames import frames_table, make_frames, write_tables, write_tours
from tests.support.lily import tiny_lily, tiny_processor


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    return open_domains(write_tours(tmp_path_factory.mktemp("batches") / "tours"))


def samples_of(domains, tasks=TASKS, seed=0):
    return PretrainingSamples(domains, np.zeros(1000, int), tiny_processor(), tasks, seed)


@pytest.fixture(scope="module")
def batch(domains):
    return samples_of(domains).__getitems__(range(200))


def kinds_where(batch, sample, chosen):
    return Counter(Kind(kind) for kind in batch["kinds"][(batch["sample_ids"] == sample) & chosen].tolist())


def test_seven_ranking_candidates_and_three_judgment_negatives_come_together(batch):
    complete = [sample for sample in range(200) if (batch["sample_ids"] == sample).sum() == 10]
    assert len(complete) > 100
    for sample in complete:
        assert kinds_where(batch, sample, batch["ranking_labels"] == 1) == {Kind.TRUE: 1}
        assert kinds_where(batch, sample, batch["judgment_labels"] == 1) == {Kind.TRUE: 1}
        assert kinds_where(batch, sample, batch["ranking_labels"] == 0) == dict.fromkeys(
            [Kind.SHUFFLED_ROOMS, Kind.SHUFFLED_NODES, Kind.SWAPPED_NODES], 2
        )
        assert kinds_where(batch, sample, batch["judgment_labels"] == 0) == dict.fromkeys(
            [Kind.SHUFFLED_TRANSITIONS, Kind.SHUFFLED_NODES, Kind.FOREIGN_NODES], 1
        )


def test_masks_fall_only_on_a_true_pair_that_is_no_candidate(batch):
    masked = batch["kinds"] == Kind.MASKED
    assert torch.equal((batch["labels"] != -100).any(1), masked)
    assert torch.equal(batch["vision_mask"].any(1), masked)
    assert not (batch["input_ids"][~masked] == tiny_processor().tokenizer.mask_token_id).any()
    restored = torch.where(batch["labels"] != -100, batch["labels"], batch["input_ids"])
    assert torch.equal(restored[masked], batch["input_ids"][batch["kinds"] == Kind.TRUE])


def test_a_hidden_views_target_is_its_own_frames_classes(domains):
    samples = samples_of(domains, ["vision"])
    frames = {}
    for video in domains[0].train:
        tour = domains[0].dataset.tour(video)
        classes = np.concatenate([tour.room_probs, tour.object_probs], axis=1) / 2
        frames |= dict(zip(map(bytes, tour.features.astype(np.float32)), classes, strict=True))
    batch = samples.__getitems__(range(40))
    hidden = batch["visual_features"][batch["vision_mask"]]
    left_in_sight = hidden.any(1)
    expected = [frames[bytes(feature)] for feature in hidden[left_in_sight].numpy()]
    np.testing.assert_allclose(batch["vision_labels"][left_in_sight], expected, atol=1e-3)


def test_a_negative_differs_from_its_true_pair_in_words_or_features_and_nothing_else(batch):
    true = torch.where(batch["kinds"] == Kind.TRUE)[0][batch["sample_ids"]]
    negative = batch["kinds"] > Kind.MASKED
    same = {name: (batch[name] == batch[name][true]).flatten(1).all(1) for name in tiny_processor().model_input_names}
    reworded = batch["kinds"] == Kind.SHUFFLED_ROOMS
    assert (same["visual_locations"] & same["node_ids"] & same["visual_attention_mask"])[negative].all()
    assert torch.equal(same["input_ids"][negative], ~reworded[negative])
    assert torch.equal(same["visual_features"][negative], reworded[negative])


@pytest.mark.parametrize("labels", ["ranking_labels", "judgment_labels"])
def test_a_classifier_on_locations_and_masks_scores_chance(batch, labels):
    names = ["visual_locations", "node_ids", "visual_attention_mask", "attention_mask"]
    clues = torch.cat([batch[name].flatten(1).float() for name in names], dim=1)
    targets = batch[labels]
    fitted, scored = (targets >= 0) & (batch["sample_ids"] < 100), (targets >= 0) & (batch["sample_ids"] >= 100)

    def auc(clues):
        torch.manual_seed(0)
        classifier = torch.nn.Sequential(torch.nn.Linear(clues.shape[1], 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
        optimizer = torch.optim.Adam(classifier.parameters(), 0.01)
        for _ in range(100):
            optimizer.zero_grad()
            logits = classifier(clues[fitted])[:, 0]
            torch.nn.functional.binary_cross_entropy_with_logits(logits, targets[fitted].float()).backward()
            optimizer.step()
        scores = classifier(clues).detach()[:, 0]
        return area_under_curve(scores[scored & (targets == 1)].numpy(), scores[scored & (targets == 0)].numpy())

    assert auc(clues) == pytest.approx(0.5, abs=0.07)
    # The classifier does find a leak: here every negative has lost the mask of one token.
    clues[targets == 0, -batch["attention_mask"].shape[1] - batch["node_ids"].shape[1] + 1] = 0
    assert auc(clues) > 0.7


def test_locations_hold_the_walks_turns(batch):
    next_step = batch["visual_locations"][batch["kinds"] == Kind.TRUE][:, 0, 9:]
    turns = set(torch.rad2deg(-torch.atan2(*next_step.T)).round().tolist())
    assert {-90, 0, 90} <= turns <= {-90, -45, 0, 45, 90}


def test_a_sample_does_not_depend_on_its_batch(domains):
    samples, model = samples_of(domains), tiny_lily()
    copy = pickle.loads(pickle.dumps(samples))  # as a loader's worker gets it where processes are spawned
    together = sample_losses(model, samples.__getitems__([3, 4, 5]))
    torch.testing.assert_close(torch.cat([sample_losses(model, copy[index]) for index in (3, 4, 5)]), together)


def test_training_paths_are_fresh_and_held_out_ones_frozen_and_unseen(domains, batch):
    assert len(batch["input_ids"][batch["kinds"] == Kind.TRUE].unique(dim=0)) == 200
    first, second = (
        held_out_samples(domains, np.ones(1), 20, tiny_processor(), TASKS).__getitems__(range(20)) for _ in range(2)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    held_out = {bytes(row) for video in domains[0].held_out for row in domains[0].dataset.tour(video).features}
    assert not held_out & set(map(bytes, batch["visual_features"].flatten(0, 1).half().numpy()))
    assert set(map(bytes, first["visual_features"][first["kinds"] != Kind.MASKED, 1].half().numpy())) <= held_out


@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("language", {Kind.MASKED}),
        ("ranking", {Kind.TRUE, Kind.SHUFFLED_ROOMS, Kind.SHUFFLED_NODES, Kind.SWAPPED_NODES}),
        ("judgment", {Kind.TRUE, Kind.SHUFFLED_TRANSITIONS, Kind.SHUFFLED_NODES, Kind.FOREIGN_NODES}),
    ],
)
def test_only_the_pairs_that_a_loss_needs_are_made(domains, task, kinds):
    assert set(samples_of(domains, [task]).__getitems__(range(8))["kinds"].tolist()) == kinds


def test_a_lone_video_of_two_frames_trains_with_the_negatives_that_exist(tmp_path):
    (domain,) = open_domains(write_tables(tmp_path / "short", [frames_table(["kitchen", "office"])]))
    batch = samples_of([domain])[0]
    assert set(batch["kinds"].tolist()) == {Kind.TRUE, Kind.MASKED, Kind.SHUFFLED_ROOMS, Kind.SHUFFLED_NODES}
    assert sample_losses(tiny_lily(), batch).isfinite().all()
    assert "scores are on training footage" in domain.note


def test_without_a_test_split_videos_are_held_out_and_one_room_videos_left_out(tmp_path):
    tables = [make_frames(f"house{index}") for index in range(4)] + [make_frames("lounge", rooms=["kitchen"])]
    (domain,) = open_domains(write_tables(tmp_path / "tours", tables))
    assert len(domain.held_out) == 1
    assert sorted(domain.train + domain.held_out) == ["house0", "house1", "house2", "house3"]
    assert "1 of its 4 videos" in domain.note


def test_a_video_held_out_by_one_dataset_is_not_trained_on_through_another(domains, tmp_path):
    more = write_tours(tmp_path / "more", videos=10, test_videos=1)
    first, second = open_domains([f"a={domains[0].source}", more])
    assert first == replace(domains[0], name="a", source=first.source, dataset=first.dataset)
    assert len(second.train) == 7 and not set(second.train) & set(first.held_out)


def test_a_held_out_video_is_known_under_another_name_and_a_namesake_is_not_it(tmp_path):
    held, kept = make_frames("held"), make_frames("kept")
    first = write_tables(tmp_path / "a", [kept], [held])
    namesake = make_frames("held", rooms=["kitchen", "office"])
    tables = {"b": renamed(held[2:], "excerpt"), "c": held, "d": namesake}
    others = [write_tables(tmp_path / name, [table]) for name, table in tables.items()]
    domains = open_domains([first, *others])
    assert [domain.train for domain in domains] == [("kept",), (), (), ("held",)]
    assert "show held-out footage" in domains[1].note


def renamed(table, video_id):
    return table.set_column(0, "video_id", pa.repeat(video_id, len(table)))


@pytest.mark.parametrize("lacking", ["a", "b", "ab"])
def test_without_hashes_a_held_out_video_is_known_by_its_features_or_id(tmp_path, lacking):
    def write(name, *splits):
        drop = ["picture_hashes"] if name in lacking else []
        return write_tables(tmp_path / name, *([table.drop_columns(drop) for table in split] for split in splits))

    held = make_frames("held")
    other_settings = held.set_column(8, "features", held["features"][::-1])
    second = write("b", [renamed(held, "renamed"), other_settings, make_frames("own")], [make_frames("tested")])
    assert open_domains([write("a", [make_frames("kept")], [held]), second])[1].train == ("own",)


@pytest.mark.parametrize("tours", [1, 2])
def test_without_a_test_split_a_video_and_its_excerpt_stay_on_one_side(tmp_path, tours):
    tables = [make_frames(name) for name in "ab"[:tours]]
    tables += [renamed(table[3:], f"{name}-excerpt") for name, table in zip("ab", tables, strict=False)]
    (domain,) = open_domains(write_tables(tmp_path / "tours", tables))
    others = ("b", "b-excerpt") if tours == 2 else ()
    assert {domain.train, domain.held_out} == {("a", "a-excerpt"), others} and domain.train


def test_datasets_that_hold_out_all_of_each_other_are_refused(tmp_path):
    one, two = make_frames("one"), make_frames("two")
    with pytest.raises(LilymixError, match="held out by another"):
        open_domains([write_tables(tmp_path / "a", [one], [two]), write_tables(tmp_path / "b", [two], [one])])


def test_datasets_that_cannot_be_mixed_are_refused(domains, tmp_path):
    other = write_tours(tmp_path / "tours", videos=2, test_videos=0, encoder="another")
    with pytest.raises(LilymixError, match="both called 'tours'"):
        open_domains([domains[0].source, other])
    with pytest.raises(LilymixError, match="differ in encoder"):
        open_domains([domains[0].source, f"other={other}"])
