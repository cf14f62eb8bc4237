import pickle
import re
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from lilymix.models.lily.modeling_pretraining import PRETRAINING_TASKS
from lilymix.tours.language.route import Turn
from lilymix.vln.domains import open_domains
from lilymix.vln.pretraining_trainer import roc_auc, sample_losses
from lilymix.vln.samples.collator import PretrainingCollator
from lilymix.vln.samples.dataset import PretrainingDataset
from lilymix.vln.samples.negatives import RANKING_NEGATIVES, PairKind
from tests.support.frames import frames_table, write_tables
from tests.support.lily import tiny_lily, tiny_processor


@pytest.fixture(scope="module")
def domains(tours):
    return open_domains(tours)


def batch_of(domains, indices, tasks=PRETRAINING_TASKS, **settings):
    # Pickled, as a loader's worker gets them where processes are spawned.
    parts = PretrainingDataset(domains, np.ones(1), **settings), PretrainingCollator(tiny_processor(), tasks)
    dataset, collator = pickle.loads(pickle.dumps(parts))
    return collator([dataset[index] for index in indices])


@pytest.fixture(scope="module")
def batch(domains):
    return batch_of(domains, range(200))


def kinds_where(batch, sample, chosen):
    return Counter(PairKind(kind) for kind in batch["kinds"][(batch["sample_ids"] == sample) & chosen].tolist())


def test_eight_ranking_candidates_and_three_judgment_negatives_come_together(batch):
    complete = [sample for sample in range(200) if (batch["sample_ids"] == sample).sum() == 11]
    assert len(complete) > 100
    for sample in complete:
        assert kinds_where(batch, sample, batch["ranking_labels"] == 1) == {PairKind.TRUE: 1}
        assert kinds_where(batch, sample, batch["judgment_labels"] == 1) == {PairKind.TRUE: 1}
        assert kinds_where(batch, sample, batch["ranking_labels"] == 0) == dict.fromkeys(
            [PairKind.SHUFFLED_ROOMS, PairKind.SHUFFLED_NODES, PairKind.SWAPPED_NODES], 2
        ) | {PairKind.FLIPPED_TURN: 1}
        assert kinds_where(batch, sample, batch["judgment_labels"] == 0) == dict.fromkeys(
            [PairKind.SHUFFLED_TRANSITIONS, PairKind.SHUFFLED_NODES, PairKind.FOREIGN_NODES], 1
        )


def test_masks_fall_only_on_a_true_pair_that_is_no_candidate(batch):
    masked = batch["kinds"] == PairKind.MASKED
    assert torch.equal((batch["labels"] != -100).any(1), masked)
    assert torch.equal(batch["vision_mask"].any(1), masked)
    assert not (batch["input_ids"][~masked] == tiny_processor().tokenizer.mask_token_id).any()
    restored = torch.where(batch["labels"] != -100, batch["labels"], batch["input_ids"])
    assert torch.equal(restored[masked], batch["input_ids"][batch["kinds"] == PairKind.TRUE])


def test_a_masked_views_target_is_its_own_frames_classes(domains):
    frames = {}
    for video in domains[0].train:
        tour = domains[0].dataset.tour(video)
        classes = np.concatenate([tour.room_probs, tour.object_probs], axis=1) / 2
        frames |= dict(zip(map(bytes, tour.features.astype(np.float32)), classes, strict=True))
    batch = batch_of(domains, range(40), ["vision"])
    masked = batch["visual_features"][batch["vision_mask"]]
    unchanged = masked.any(1)
    expected = [frames[bytes(feature)] for feature in masked[unchanged].numpy()]
    np.testing.assert_allclose(batch["vision_labels"][unchanged], expected, atol=1e-3)


def test_a_negative_differs_from_its_true_pair_in_words_or_features_and_nothing_else(batch):
    true = torch.where(batch["kinds"] == PairKind.TRUE)[0][batch["sample_ids"]]
    negative = batch["kinds"] > PairKind.MASKED
    same = {name: (batch[name] == batch[name][true]).flatten(1).all(1) for name in tiny_processor().model_input_names}
    reworded = (batch["kinds"] == PairKind.SHUFFLED_ROOMS) | (batch["kinds"] == PairKind.FLIPPED_TURN)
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
        return roc_auc(scores[scored & (targets == 1)].numpy(), scores[scored & (targets == 0)].numpy())

    assert auc(clues) == pytest.approx(0.5, abs=0.07)
    # The classifier does find a leak: here every negative has lost the mask of one token.
    clues[targets == 0, -batch["attention_mask"].shape[1] - batch["node_ids"].shape[1] + 1] = 0
    assert auc(clues) > 0.7


def test_locations_hold_the_walks_turns(batch):
    next_step = batch["visual_locations"][batch["kinds"] == PairKind.TRUE][:, 0, 9:]
    turns = set(torch.rad2deg(-torch.atan2(*next_step.T)).round().tolist())
    assert {-90, 0, 90} <= turns
    assert all(abs(turn - 45 * round(turn / 45)) < 10 for turn in turns)


def test_the_words_turn_as_the_angles_do_in_mirrored_paths_too(domains):
    dataset, collator = PretrainingDataset(domains, np.ones(1)), PretrainingCollator(tiny_processor(), ["ranking"])
    samples = [dataset[index] for index in range(20)]
    assert {sample.mirrored[:2] for sample in samples} == set(product([True, False], repeat=2))
    whole = 0
    for sample in samples:
        pair = collator([sample])
        firsts = np.unique(pair["node_ids"][0][pair["visual_attention_mask"][0].bool()], return_index=True)[1]
        angles = -torch.atan2(*pair["visual_locations"][0, firsts, 9:].T)
        said = [event for event in sample.instruction.route.events if isinstance(event, Turn)]
        assert re.findall("left|right", sample.instruction.text) == [turn.direction for turn in said]
        # Two turns between the same two nodes show as their sum.
        assert np.cos(np.radians(sum(turn.degrees for turn in said)) - float(angles.sum())) > 0.9
        sides = ["right" if angle > 0 else "left" for angle in angles if abs(angle) > 0.5]
        if len(sides) == len(said):
            whole += 1
            assert sides == [turn.direction for turn in said]
            ends = [1 + (side == "right") for side in sides[:1] + sides[-1:]] or [0, 0]
            assert pair["turn_labels"][0].tolist() == [ends, ends]
        if len(sides) == len(said) == 1:
            assert pair["turn_labels"][pair["kinds"] == PairKind.FLIPPED_TURN].tolist() == [[[3 - ends[0]] * 2, ends]]
    assert whole >= 12


def test_a_sample_does_not_depend_on_its_batch(domains):
    model = tiny_lily()
    alone = torch.cat([sample_losses(model, batch_of(domains, [index])) for index in (3, 4, 5)])
    torch.testing.assert_close(alone, sample_losses(model, batch_of(domains, [3, 4, 5])))


def test_training_paths_are_fresh_and_held_out_ones_frozen_and_unseen(domains, batch):
    # Two paths can have the same plain words.
    true = batch["kinds"] == PairKind.TRUE
    assert len(batch["input_ids"][true].unique(dim=0)) > 190
    assert len(torch.cat([batch["input_ids"][true], batch["visual_features"][true].flatten(1)], 1).unique(dim=0)) == 200
    first, second = (batch_of(domains, range(20), held_out=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    held_out = {bytes(row) for video in domains[0].held_out for row in domains[0].dataset.tour(video).features}
    assert not held_out & set(map(bytes, batch["visual_features"].flatten(0, 1).half().numpy()))
    assert set(map(bytes, first["visual_features"][first["kinds"] != PairKind.MASKED, 1].half().numpy())) <= held_out


@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("language", {PairKind.MASKED}),
        ("ranking", {PairKind.TRUE, *RANKING_NEGATIVES}),
        ("judgment", {PairKind.TRUE, PairKind.SHUFFLED_TRANSITIONS, PairKind.SHUFFLED_NODES, PairKind.FOREIGN_NODES}),
    ],
)
def test_only_the_pairs_that_a_loss_needs_are_made(domains, task, kinds):
    assert set(batch_of(domains, range(8), [task])["kinds"].tolist()) == kinds


def test_a_lone_video_of_two_frames_trains_with_the_negatives_that_exist(tmp_path):
    (domain,) = open_domains(write_tables(tmp_path / "short", [frames_table(["kitchen", "office"])]))
    batch = batch_of([domain], [0])
    assert set(batch["kinds"].tolist()) == {
        PairKind.TRUE,
        PairKind.MASKED,
        PairKind.SHUFFLED_ROOMS,
        PairKind.SHUFFLED_NODES,
    }
    assert sample_losses(tiny_lily(), batch).isfinite().all()
    assert "scores are on training footage" in domain.note
