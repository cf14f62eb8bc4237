"""Our trainers on their GPU path, with a stand-in for the recorder, learn what they learn without it."""

import copy

import numpy as np
import pytest
import torch

from lilymix import (
    FinetuningConfig,
    GroupDROConfig,
    GroupDROTrainer,
    LilyTrainer,
    NavigationDataset,
    NavigationTrainer,
    PretrainingConfig,
    PretrainingDataset,
    TaskData,
)
from lilymix.gpu_trainer import GPUTrainer
from lilymix.models.policy import DiscretePolicy, DiscretePolicyConfig
from tests.support.frames import write_tours
from tests.support.lily import tiny_lily, tiny_processor
from tests.support.navigation import task_values, write_task
from tests.support.steps import Rerunner

# Adam would blow up the rounding of a gradient that is all but zero.
SETTINGS = {"max_steps": 3, "per_device_train_batch_size": 2, "optim": "sgd", "learning_rate": 0.1, "warmup_steps": 0}


def pretraining(folder):
    tours = write_tours(folder / "tours", videos=3, test_videos=1)
    train, test = (PretrainingDataset.from_tours(tours, split) for split in ("train", "test"))
    args = PretrainingConfig(str(folder / "out"), gradient_accumulation_steps=2, eval_steps=2, **SETTINGS)
    return lambda: LilyTrainer(tiny_lily(), copy.copy(args), train, test, tiny_processor())


def map_agent(folder):
    dataset = NavigationDataset.from_task(TaskData(**task_values(write_task(folder), "reverie")))
    args = FinetuningConfig(str(folder / "out"), rollout_share=1.0, **SETTINGS)
    return lambda: NavigationTrainer(folder / "lily", copy.copy(args), dataset)


def proxy(folder):
    rng = np.random.default_rng(0)
    steps = [{"state": rng.normal(size=(1, 7)).tolist(), "actions": rng.normal(size=7).tolist()} for _ in range(4)]
    model = DiscretePolicy(DiscretePolicyConfig(hidden_size=8, history=1))
    args = GroupDROConfig(str(folder / "out"), use_cpu=True, **SETTINGS)
    return lambda: GroupDROTrainer(copy.deepcopy(model), args, steps, domains=list("aabb"), reference=[20, 20, 30, 30])


@pytest.mark.parametrize("trainers", [pretraining, map_agent, proxy])
def test_replayed_steps_train_the_same_model(trainers, tmp_path, monkeypatch):
    make = trainers(tmp_path)
    plain = make()
    loss = plain.train().training_loss

    recorder = Rerunner()
    monkeypatch.setattr(GPUTrainer, "_recorder", lambda _: recorder)
    monkeypatch.setattr(GPUTrainer, "_compiles_layers", lambda _: False)
    replayed = make()
    assert replayed.train().training_loss == pytest.approx(loss, rel=1e-4)
    torch.testing.assert_close(replayed.model.state_dict(), plain.model.state_dict(), rtol=1e-3, atol=1e-5)
    assert recorder.recordings >= 2
    assert "forward" not in vars(replayed.model) and replayed.args.logging_nan_inf_filter


@pytest.mark.parametrize("trainers", [pretraining, map_agent])
def test_steps_are_replayed_by_default_until_a_layer_has_a_hook(trainers, tmp_path):
    trainer = trainers(tmp_path)()
    assert trainer._wants_graphs()
    list(trainer.model.modules())[-1].register_forward_hook(lambda *_: None)
    assert not trainer._wants_graphs()
    trainer.args.cuda_graphs = True
    assert trainer._wants_graphs()


class OwnTrainer(GroupDROTrainer):
    pass


class OwnLayer(torch.nn.Identity):
    pass


@pytest.mark.parametrize(
    "customise",
    [
        lambda trainer: setattr(trainer, "__class__", OwnTrainer),
        lambda trainer: trainer.model.add_module("own", OwnLayer()),
        lambda trainer: setattr(trainer, "loss_fn", lambda model, inputs: model(**inputs).losses),
    ],
    ids=["trainer", "layer", "loss"],
)
def test_steps_with_the_users_own_code_run_plainly_by_default(customise, tmp_path):
    trainer = proxy(tmp_path)()
    assert not trainer._wants_graphs()  # its config has no flag to switch them off
    trainer.args.cuda_graphs = None
    assert trainer._wants_graphs()
    customise(trainer)
    assert not trainer._wants_graphs()
