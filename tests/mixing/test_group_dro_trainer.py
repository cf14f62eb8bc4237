import copy
import signal
import subprocess
import sys

import datasets
import numpy as np
import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, GPT2Config, GPT2LMHeadModel

from lilymix.errors import LilymixError
from lilymix.mixing.group_dro_trainer import GroupDROTrainer
from lilymix.mixing.inputs import load_model
from lilymix.mixing.losses import is_noisy_in_training
from tests.support.lily import save_tiny_bert
from tests.support.mixing import NAMES, Regressor, dro_config, outcome, regression_examples, regression_trainer
from tests.support.processes import ROOT


def trained(trainer, **kwargs):
    trainer.train(**kwargs)
    return trainer


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return trained(regression_trainer(tmp_path_factory.mktemp("plain"), logging_steps=4))


def test_training_is_the_published_algorithm_written_out(tmp_path):
    trainer = regression_trainer(tmp_path, per_device_train_batch_size=50, lr_scheduler_type="constant")
    model = copy.deepcopy(trainer.model)
    examples, domains, reference = regression_examples()
    prior = np.array([0.75, 0.225, 0.025])
    alpha, alphas = prior, []
    for step in range(12):
        rows = trainer.sampler.batch(step)
        losses = model(**torch.utils.data.default_collate([examples[row] for row in rows]))["losses"]
        excess = np.maximum(losses.detach().numpy() - reference[rows], 0)
        alpha = alpha * np.exp(0.2 * np.array([excess[domains[rows] == d].mean() for d in range(3)]))
        alpha = 0.95 * alpha / alpha.sum() + 0.05 * prior
        alphas.append(alpha)
        model.zero_grad()
        sum(alpha[d] * losses[domains[rows] == d].mean() for d in range(3)).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    trainer.train()

    assert list(trainer.mixture_weights().weights.values()) == pytest.approx(np.mean(alphas, 0), abs=1e-6)
    torch.testing.assert_close(trainer.model.state_dict(), model.state_dict())


def test_a_policy_in_lerobots_convention_trains_as_any_model(plain, tmp_path):
    class Policy(Regressor):
        def forward(self, batch, reduction="mean"):
            assert batch["task"][0] == "push"
            losses = super().forward(batch["observation.state"], batch["action"].float())["losses"]
            return losses if reduction == "none" else losses.mean(), {}

    examples, domains, reference = regression_examples()
    examples = [{"observation.state": each["x"], "action": each["labels"], "task": "push"} for each in examples]
    torch.manual_seed(0)
    trainer = GroupDROTrainer(
        Policy(), dro_config(tmp_path), examples, domains=domains, domain_names=NAMES, reference=reference
    )
    np.testing.assert_allclose(outcome(trained(trainer)), outcome(plain), atol=1e-5)
    assert trainer.evaluate(examples[:8])["eval_loss"] > 0


def test_accumulation_changes_nothing(plain, tmp_path):
    trainer = trained(regression_trainer(tmp_path, per_device_train_batch_size=4, gradient_accumulation_steps=4))
    np.testing.assert_allclose(outcome(trainer), outcome(plain), atol=1e-5)


@pytest.mark.parametrize("length", [{"max_steps": 12}, {"max_steps": -1, "num_train_epochs": 2}])
def test_a_resumed_run_repeats_the_whole_one_even_with_dropout(tmp_path, length):
    settings = {"dropout": 0.3, "save_strategy": "steps", "save_steps": 5, "optim": "adamw_torch", **length}
    settings |= {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2}
    whole = trained(regression_trainer(tmp_path, **settings))
    resumed = trained(regression_trainer(tmp_path, **settings), resume_from_checkpoint=str(tmp_path / "checkpoint-5"))
    np.testing.assert_array_equal(outcome(resumed), outcome(whole))


@pytest.mark.slow
def test_a_killed_run_resumed_by_two_processes_equals_one_process(plain, tmp_path, torchrun):
    command = [sys.executable, "-m", "tests.support.mixing", str(tmp_path), "1", "8"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == -signal.SIGKILL
    checkpoint = str(tmp_path / "checkpoint-5")

    alone = trained(regression_trainer(tmp_path / "alone"), resume_from_checkpoint=checkpoint)
    torchrun(ROOT / "tests/support/mixing.py", tmp_path, 2, 0, checkpoint)

    np.testing.assert_allclose(outcome(alone), outcome(plain), atol=1e-6)
    for rank in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"outcome-{rank}.npy"), outcome(plain), atol=1e-5)


def test_loader_workers_change_nothing(plain, tmp_path):
    trainer = trained(regression_trainer(tmp_path, dataloader_num_workers=1))
    np.testing.assert_array_equal(outcome(trainer), outcome(plain))


def test_weights_and_losses_reach_the_loggers(plain):
    last = [line for line in plain.state.log_history if "loss" in line][-1]
    assert {name: last[f"mean_weight/{name}"] for name in NAMES} == pytest.approx(plain.mixture_weights().weights)
    assert sum(last[f"weight/{name}"] for name in NAMES) == pytest.approx(1)
    assert 0 < last["excess_loss/large"] < last["domain_loss/large"]


def test_dropout_is_not_mistaken_for_excess_loss(tmp_path):
    examples, domains, _ = regression_examples()
    model = Regressor(dropout=0.5)
    args = dro_config(tmp_path, learning_rate=0.0)
    trainer = trained(GroupDROTrainer(model, args, examples, domains=domains, reference=copy.deepcopy(model)))
    assert list(trainer.mixture_weights().weights.values()) == pytest.approx([0.75, 0.225, 0.025], abs=1e-9)


def test_only_models_with_training_noise_pay_for_a_second_pass():
    attention = torch.nn.MultiheadAttention(4, 1, dropout=0.1)
    assert [is_noisy_in_training(m) for m in (Regressor(), Regressor(0.1), attention)] == [False, True, True]


def test_a_reference_model_and_its_stored_losses_agree(tmp_path):
    examples, domains, _ = regression_examples()
    reference, model = Regressor(), Regressor()
    stored = reference(**torch.utils.data.default_collate(examples))["losses"].detach().numpy()
    live, cached = (
        trained(GroupDROTrainer(copy.deepcopy(model), dro_config(tmp_path), examples, domains=domains, reference=given))
        for given in (reference, stored)
    )
    np.testing.assert_allclose(outcome(live), outcome(cached), atol=1e-5)


def test_more_domains_than_slots_get_the_weights_of_a_full_batch(tmp_path):
    domains = np.repeat(np.arange(20), 3)
    examples = [{"x": torch.zeros(4), "labels": 1.0 if domain < 5 else 0.8} for domain in domains]
    model = Regressor()
    torch.nn.init.zeros_(model.layers[-1].weight), torch.nn.init.zeros_(model.layers[-1].bias)
    last = {}
    for slots in (4, 20):
        args = dro_config(tmp_path, learning_rate=0.0, per_device_train_batch_size=slots, max_steps=150)
        trainer = trained(GroupDROTrainer(model, args, examples, domains=domains, reference=np.zeros(60)))
        last[slots] = trainer.domain_weights.log_weights.exp().numpy()
    assert last[20][0] > 2 * last[20][-1]
    np.testing.assert_allclose(last[4], last[20], rtol=0.05)


def test_a_stock_classifier_moves_weight_to_the_domain_it_can_learn(tmp_path):
    rng = np.random.default_rng(0)
    tokens = rng.integers(0, 8, (400, 4))
    learnable = np.arange(400) < 200
    dataset = datasets.Dataset.from_dict(
        {
            "input_ids": tokens,
            "labels": np.where(learnable, tokens[:, 0] % 2, rng.integers(0, 2, 400)),
            "domain": np.where(learnable, "rule", "noise"),
            "reference_loss": np.where(learnable, 0.0, np.log(2)),
        }
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = BertForSequenceClassification(BertConfig(vocab_size=8, **sizes))
    before = copy.deepcopy(model.state_dict())
    args = dro_config(tmp_path, optim="adamw_torch", learning_rate=1e-3, max_steps=30)

    trainer = trained(GroupDROTrainer(model, args, dataset, reference="reference_loss"))

    assert trainer.mixture_weights().weights["rule"] > 0.65
    assert all(not torch.equal(value, before[name]) for name, value in model.named_parameters())
    assert trainer.evaluate(dataset)["eval_loss"] == pytest.approx(np.log(2), abs=0.05)


def test_a_model_that_is_given_by_name_takes_no_kernel_from_the_hub(tmp_path):
    assert not load_model(save_tiny_bert(tmp_path / "bert")).use_kernels


def test_a_causal_model_is_scored_on_the_next_token(tmp_path):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)).eval()
    tokens = torch.randint(0, 8, (3, 5), generator=torch.Generator().manual_seed(0))
    trainer = GroupDROTrainer(model, dro_config(tmp_path), list(tokens), domains=[0, 0, 1], reference=[0, 0, 0])
    batch = {"input_ids": tokens, "labels": tokens}
    torch.testing.assert_close(trainer.example_losses(model, batch).mean(), model(**batch).loss)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": np.full(200, np.nan)}, "Example 0 has no finite reference loss"),
        ({"reference": np.zeros(3)}, "200 examples"),
        ({"prior": [1, 1]}, "`prior` needs one finite number"),
        ({"prior": [1, 1, 1], "probabilities": [1, 1, 0]}, "'tiny' has a prior but is never drawn"),
        ({"loss_fn": lambda model, batch: model(**batch)["loss"]}, "Do not reduce the loss"),
    ],
)
def test_bad_arguments_are_named(tmp_path, change, message):
    examples, domains, reference = regression_examples()
    arguments = {"domains": domains, "domain_names": NAMES, "reference": reference} | change
    with pytest.raises(LilymixError, match=message):
        GroupDROTrainer(Regressor(), dro_config(tmp_path), examples, **arguments).train()


def test_several_gpus_without_a_launcher_leave_the_batch_whole(tmp_path):
    args = dro_config(tmp_path, per_device_train_batch_size=8)
    args._n_gpu = 4
    examples, domains, reference = regression_examples()
    trainer = GroupDROTrainer(Regressor(), args, examples, domains=domains, reference=reference)
    assert (trainer.args.n_gpu, trainer.sampler.batch_size) == (1, 8)
