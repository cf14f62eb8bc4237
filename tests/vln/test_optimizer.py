import copy

import pytest
import torch

from lilymix import LilyTrainer, PretrainingConfig
from lilymix.vln.optimizer import MuonWithAdamW
from tests.support.lily import tiny_lily


def test_a_resumed_optimiser_takes_the_same_steps(tmp_path):
    args = PretrainingConfig(str(tmp_path), learning_rate=0.01)

    def step(model, optimizer):
        optimizer.zero_grad()
        sum(weight.sin().sum() for weight in model.parameters()).backward()
        optimizer.step()

    model = tiny_lily()
    step(model, optimizer := MuonWithAdamW(model, args))
    for group in optimizer.param_groups:
        group["lr"] = 0.002  # as a scheduler does
    twin = copy.deepcopy(model)
    (resumed := MuonWithAdamW(twin, args)).load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(model, optimizer)
    step(twin, resumed)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert len(optimizer.state) == len(list(model.parameters())) > len(optimizer.param_groups[0]["params"]) > 0


@pytest.mark.parametrize(("given", "used"), [({}, MuonWithAdamW), ({"optim": "adamw_torch"}, torch.optim.AdamW)])
def test_an_optimiser_that_the_user_names_is_kept(start, tours, tmp_path, given, used):
    assert type(LilyTrainer(start, PretrainingConfig(str(tmp_path), **given), tours).create_optimizer()) is used
