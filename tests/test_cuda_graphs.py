"""What CUDA graphs and `torch.compile` need of a training step, shown on the CPU. tests/gpu runs the real graphs."""

import copy

import pytest
import torch
from torch._subclasses import FakeTensorMode

from lilymix.cuda_graphs import GraphedForward, map_tensors, replaced
from lilymix.errors import LilymixError
from lilymix.models.lily.buckets_lily import round_up
from tests.support.steps import STEPS, Rerunner, discrete_policy, loss_and_gradients, pretraining


@pytest.fixture(scope="module", params=STEPS)
def step(request, tmp_path_factory):
    """A model, its batches in their buckets, and what it gives on the batches as they were."""
    model, batches = STEPS[request.param](tmp_path_factory.mktemp("step"))
    return model, list(map(model.bucket, batches)), loss_and_gradients(model, batches)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-5)


def test_a_step_compiles_as_one_graph_and_gives_the_eager_loss_and_gradients(step):
    model, batches, expected = step
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True, dynamic=False)
    assert_same(loss_and_gradients(model, batches, compiled), expected)


@pytest.mark.parametrize("name", ["pretraining", "map_agent"])
def test_a_bucket_may_have_room_for_more_tokens_than_its_rows_hold(name, tmp_path, monkeypatch):
    monkeypatch.setattr("lilymix.models.lily.buckets_lily.LEAST_TOKENS", 16384)
    model, (batch, *_) = STEPS[name](tmp_path)
    bucketed = model.bucket(batch)
    assert bucketed["capacity"].views > bucketed["visual_attention_mask"].numel()
    assert_same(loss_and_gradients(model, [bucketed]), loss_and_gradients(model, [batch]))


def run_without_values(model, batch):
    with FakeTensorMode() as fake:
        weights = {name: fake.from_tensor(x) for name, x in [*model.named_parameters(), *model.named_buffers()]}
        loss = torch.func.functional_call(model.train(), weights, kwargs=map_tensors(batch, fake.from_tensor)).loss
        loss.backward()
    return {name for name, weight in weights.items() if weight.grad is not None}


def test_a_step_reads_no_value_on_the_host(step):
    model, batches, expected = step
    assert run_without_values(model, batches[0]) == expected.keys() - {"losses"}


def test_a_batch_without_its_bucket_would_be_read(tmp_path):
    model, batches = pretraining(tmp_path)
    with pytest.raises(RuntimeError, match="nonzero"):
        run_without_values(model, batches[0])


@pytest.mark.parametrize("kept", [1, 900], ids=["replayed", "too large for graphs"])
def test_passes_on_shared_buffers_accumulate_the_eager_gradients(step, kept):
    model, batches, expected = step
    graphed = GraphedForward(model, Rerunner(kept), compile_layers=False)
    with replaced(model, "forward", graphed):
        assert_same(loss_and_gradients(model, batches), expected)
        recorded = dict(graphed.passes)
        assert_same(loss_and_gradients(model, batches), expected)
    assert graphed.passes == recorded and bool(recorded) == (kept == 1)
    assert "forward" not in vars(model)


def test_replays_in_mixed_precision_follow_the_weights_as_autocast_does(tmp_path):
    model, batches = pretraining(tmp_path)
    batches = list(map(model.bucket, batches))
    with replaced(model, "forward", torch.autocast("cpu", torch.bfloat16)(model.forward)):
        graphed = GraphedForward(model, Rerunner(), compile_layers=False, dtype=torch.bfloat16)
        for _ in range(2):
            expected = loss_and_gradients(model, batches)
            with replaced(model, "forward", graphed):
                assert_same(loss_and_gradients(model, batches), expected)
            torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert {flat.dtype for passes in graphed.passes.values() for flat, _ in passes.gradients} == {
        torch.bfloat16,
        torch.float32,
    }


def test_weights_that_are_frozen_in_mid_run_get_no_more_gradients(tmp_path):
    model, batches = discrete_policy(tmp_path)
    with replaced(model, "forward", GraphedForward(model, Rerunner(), compile_layers=False)):
        model.encoder.requires_grad_(False)
        frozen = loss_and_gradients(model, batches)
        model.encoder.requires_grad_(True)
        assert loss_and_gradients(model, batches).keys() - frozen.keys() == {
            name for name, _ in model.encoder.named_parameters("encoder")
        }


def test_a_loss_that_calls_the_model_twice_is_refused(tmp_path):
    model, batches = discrete_policy(tmp_path)
    with replaced(model.train(), "forward", GraphedForward(model, Rerunner(), compile_layers=False)):
        loss = model(**batches[0]).loss + model(**batches[1]).loss
        with pytest.raises(LilymixError, match="cuda_graphs"):
            loss.backward()


def test_a_copy_made_during_training_is_a_plain_model(tmp_path):
    model, batches = discrete_policy(tmp_path)
    with replaced(model.train(), "forward", GraphedForward(model, Rerunner(), compile_layers=False)):
        average = copy.deepcopy(model)
    assert average.forward.__self__ is average
    assert_same(loss_and_gradients(average, batches), loss_and_gradients(model, batches))


def test_buckets_are_few_and_waste_little():
    sizes = {count: round_up(count, least=512, digits=4) for count in range(32769)}
    assert len(set(sizes.values())) == 32
    assert all(count <= size <= max(count + 512, 1.125 * count) for count, size in sizes.items())
