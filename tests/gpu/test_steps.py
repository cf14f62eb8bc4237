"""Training steps that are replayed from real CUDA graphs, against float32 on the CPU."""

import pytest
import torch

from lilymix.cuda_graphs import GraphedForward, Recorder, replaced
from tests.support.lily import tiny_lily
from tests.support.steps import HEADS, STEPS, loss_and_gradients, pretraining

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]


def replayed(model, batches, bf16, compile_layers=False):
    model.cuda()
    forward = torch.autocast("cuda", torch.bfloat16, enabled=bf16)(model.forward)
    with replaced(model, "forward", forward):
        graphed = GraphedForward(
            model, Recorder(model.device), compile_layers, torch.bfloat16 if bf16 else torch.float32
        )
        with replaced(model, "forward", graphed):
            found = loss_and_gradients(model, list(map(model.bucket, batches)))
    assert graphed.passes
    return found


def relative_error(found, expected):
    found, expected = (torch.cat([each[name].flatten() for name in expected]) for each in (found, expected))
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(("bf16", "compile_layers"), [(False, False), (True, False), (True, True)])
def test_a_replayed_step_gives_the_cpus_loss_and_gradients(name, bf16, compile_layers, tmp_path):
    model, batches = STEPS[name](tmp_path)
    expected = loss_and_gradients(model, batches)
    with torch.autocast("cpu", torch.bfloat16):
        rounding = relative_error(loss_and_gradients(model, batches), expected)
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = replayed(model, batches, bf16, compile_layers)
    assert found.keys() == expected.keys()
    torch.testing.assert_close(found["losses"], expected["losses"], rtol=0.03 if bf16 else 1e-4, atol=0)
    assert relative_error(found, expected) < (3 * rounding if bf16 else 1e-3)


def test_each_replay_draws_new_dropout_and_a_seed_repeats_it(tmp_path):
    _, (batch, *_) = pretraining(tmp_path)
    runs = []
    for _ in range(2):
        model = tiny_lily(hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1, **HEADS)
        runs.append(replayed(model, [batch] * 3, bf16=True)["losses"])
    assert len(runs[0].unique()) == 3
    torch.testing.assert_close(*runs)
