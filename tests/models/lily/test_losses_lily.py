import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.lily_baseline import pad_like_the_original, plain_loss
from benchmarks.lily_speed import make_batch
from lilymix.models.lily.losses_lily import judgment_loss, ranking_loss, turn_loss
from tests.support.lily import random_path, tiny_lily, tiny_processor

MEMBERS = torch.tensor([0, 0, 0, 0, 0, 1, 1, 2]) == torch.arange(3)[:, None]
LOGITS = torch.tensor([1.0, 2.0, -1.0, 0.5, 9.0, 3.0, -2.0, 4.0])
LABELS = torch.tensor([1, 0, 0, 0, -100, 1, 0, 1])


def test_ranking_is_cross_entropy_within_each_sample():
    first, second = (-LOGITS[part].log_softmax(0)[0] for part in (slice(0, 4), slice(5, 7)))
    expected = torch.tensor([[first, 0, 1], [second, 1, 1], [0, 0, 0]])
    torch.testing.assert_close(ranking_loss(LOGITS, LABELS, MEMBERS), expected)


def test_a_tie_is_not_a_correct_ranking():
    assert ranking_loss(torch.zeros(8), LABELS, MEMBERS)[0].tolist() == pytest.approx([math.log(4), 0, 1])


def test_judgment_weighs_the_positive_by_the_count_of_negatives():
    first = functional.binary_cross_entropy_with_logits(LOGITS[:4], LABELS[:4].float(), pos_weight=torch.tensor(3.0))
    second = functional.binary_cross_entropy_with_logits(LOGITS[5:7], LABELS[5:7].float())
    expected = torch.tensor([[first, (1 + 1 / 3) / 2, 1], [second, 1, 1], [0, 0, 0]])
    torch.testing.assert_close(judgment_loss(LOGITS, LABELS, MEMBERS), expected)


@torch.no_grad()
def test_heads_on_masked_positions_give_the_losses_of_heads_on_all():
    model, rng = tiny_lily(), np.random.default_rng(0)
    inputs = tiny_processor()(text="Leave the kitchen and stop.", paths=[random_path(rng), random_path(rng)])
    labels = torch.full_like(inputs.input_ids, -100)
    labels[0, 2], labels[0, 4], labels[1, 3] = 30, 40, 50
    vision_mask = torch.zeros(2, 9, dtype=torch.bool)
    vision_mask[1, [1, 6]] = True
    classes = torch.tensor(rng.dirichlet(np.ones(17), 2), dtype=torch.float32)

    plain = model(**inputs)
    out = model(**inputs, labels=labels, vision_mask=vision_mask, vision_labels=classes, sample_ids=torch.arange(2))

    words = [functional.cross_entropy(plain.language_logits[row], labels[row]) for row in range(2)]
    views = functional.kl_div(plain.vision_logits[vision_mask].log_softmax(-1), classes, reduction="batchmean")
    assert (len(out.language_logits), len(out.vision_logits)) == (3, 2)
    torch.testing.assert_close(
        out.task_scores[:, :, 0], torch.tensor([[words[0], 0, 0, 0, 0], [words[1], views, 0, 0, 0]])
    )
    torch.testing.assert_close(out.loss, (sum(words) + views) / 2)


def test_the_packed_step_has_the_loss_and_gradients_of_the_padded_baseline():
    model = tiny_lily()
    batch = {name: tensor.cpu() for name, tensor in make_batch(model.config, pairs=5, node_tokens=3).items()}
    ours, plain = model(**batch).loss, plain_loss(model, pad_like_the_original(batch, node_tokens=3))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.parameters()) for loss in (ours, plain)))


def test_the_turn_loss_reads_none_left_or_right_from_two_units_and_skips_unlabelled_pairs():
    left, right, none = [9.0, -9], [-9.0, 9], [-9.0, -9]
    units = torch.tensor([[left + right, none + none]] * 3)
    labels = torch.tensor([[[1, 2], [0, 0]], [[-100] * 2] * 2, [[2, 2], [0, 0]]])
    scores = turn_loss(units, labels, torch.tensor([[1, 1, 0], [0, 0, 1], [0, 1, 0]], dtype=torch.bool))
    torch.testing.assert_close(scores, torch.tensor([[0, 1, 1], [18 / 4, 0.75, 1], [0, 0, 0]]), atol=1e-3, rtol=0)
