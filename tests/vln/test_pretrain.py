import json
import math
from functools import partial

import datasets
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor

from benchmarks.lily_turns import preferred
from lilymix import CaptionEncoder, FinetuningConfig, NavigationDataset, Navigator, PredictionSettings, predict
from lilymix.errors import LilymixError
from lilymix.models.lily import LilyForPreTraining
from lilymix.models.lily.modeling_pretraining import PRETRAINING_TASKS
from lilymix.vln import pretraining_trainer
from lilymix.vln.checkpoints.for_finetuning import init_for_finetuning
from lilymix.vln.checkpoints.initialization import new_lily
from lilymix.vln.domains import open_domains
from lilymix.vln.matterport.predictions import read_predictions
from lilymix.vln.pretrain import pretrain
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.pretraining_trainer import LilyTrainer
from tests.support import navigation
from tests.support.folders import contents
from tests.support.frames import make_pan, write_tables, write_tours
from tests.support.lily import save_tiny_bert, save_tiny_lily
from tests.support.processes import ROOT

QUICK = {"max_steps": 4, "eval_steps": 2, "eval_samples": 4, "per_device_train_batch_size": 4, "disable_tqdm": True}


def run(tours, folder, start, **settings):
    return pretrain(
        tours, PretrainingConfig(output_dir=str(folder), init_from=start and str(start), **QUICK | settings)
    )


def flags(**settings):
    return [part for name, value in (QUICK | settings).items() for part in (f"--{name}", value)]


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture
def trainers(monkeypatch):
    """Every LilyTrainer that trains during the test."""
    found, train = [], LilyTrainer.train
    monkeypatch.setattr(LilyTrainer, "train", lambda self, **kwargs: found.append(self) or train(self, **kwargs))
    return found


def test_training_lowers_the_loss_and_the_saved_model_is_the_trained_one(tours, start, tmp_path, trainers):
    result = run(tours, tmp_path, start, max_steps=30, eval_steps=15, eval_samples=16, learning_rate=5e-3)

    (trainer,) = trainers
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    for task in PRETRAINING_TASKS:
        assert logs[-1][f"{task}_loss"] > 0
        assert 0 <= logs[-1][f"{task}_accuracy"] <= 1 and 0 <= result.metrics[f"{task}_accuracy"] <= 1
    assert logs[-1]["loss"] == pytest.approx(sum(v for k, v in logs[-1].items() if k.endswith("_loss")), rel=0.02)
    assert result.best_loss < result.first_loss - 0.5
    assert {"judgment_auc_shuffled_transitions", "judgment_auc_foreign_nodes"} < result.metrics.keys()

    before = LilyForPreTraining.from_pretrained(start)
    assert not [name for name, old in before.named_parameters() if old.equal(trainer.model.get_parameter(name))]
    inputs = AutoProcessor.from_pretrained(tmp_path)(pairs=datasets.load_dataset(str(tours), split="test")[:3])
    expected = trainer.model.eval().lily(**inputs)
    torch.testing.assert_close(dict(AutoModel.from_pretrained(tmp_path)(**inputs)), dict(expected), rtol=0, atol=1e-6)
    assert not any(str(tours.parent).encode() in content for content in contents(tmp_path).values())


def test_the_best_checkpoint_is_kept_not_the_last(tours, start, tmp_path, trainers, monkeypatch):
    step = LilyTrainer.training_step

    def corrupt(self, model, *args):
        if self.state.global_step == 2:
            model.language_head.decoder.bias.data[0] = 30
        return step(self, model, *args)

    monkeypatch.setattr(LilyTrainer, "training_step", corrupt)
    result = run(tours, tmp_path, start)
    losses = [entry["eval_loss"] for entry in trainers[0].state.log_history if "eval_loss" in entry]
    assert result.first_loss == losses[0]
    assert result.best_loss == losses[1] < losses[2] - 10
    assert weights(tmp_path)["language_head.decoder.bias"][0] < 1


@pytest.mark.parametrize(
    ("switch", "task", "head"),
    [
        ("masked_language", "language", "language_head.transform.bias"),
        ("masked_vision", "vision", "vision_head.decoder.bias"),
        ("ranking", "ranking", "ranking_head.weight"),
        ("judgment", "judgment", "judgment_head.weight"),
    ],
)
def test_each_loss_can_be_switched_off(tours, start, tmp_path, switch, task, head):
    result = run(tours, tmp_path, start, max_steps=2, weight_decay=0.0, **{switch: False})
    assert {name for name in result.metrics if name.endswith("_loss")} == {
        f"{other}_loss" for other in PRETRAINING_TASKS if other != task
    }
    assert weights(tmp_path)[head].equal(weights(start)[head])


def test_accumulation_and_interruption_do_not_change_the_result(tours, start, tmp_path, monkeypatch):
    sgd = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0.0}
    whole = run(tours, tmp_path / "whole", start, **sgd)
    halves = sgd | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    unbroken = run(tours, tmp_path / "unbroken", start, **halves)
    step, steps = LilyTrainer.training_step, []

    def interrupt_once(self, *args):
        steps.append(self.state.global_step)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr(LilyTrainer, "training_step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run(tours, tmp_path / "parts", start, **halves)
    resumed = run(tours, tmp_path / "parts", start, **halves)

    assert steps[7:] == [2, 2, 3, 3]
    assert resumed.first_loss == pytest.approx(whole.first_loss)
    assert resumed.best_loss == unbroken.best_loss
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "unbroken"), rtol=0, atol=0)
    # Halves add up their gradients in another order, and steps this large magnify float32's rounding.
    assert resumed.best_loss == pytest.approx(whole.best_loss, rel=1e-5)
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"))
    assert run(tours, tmp_path / "parts", start, **halves) == resumed
    assert len(steps) == 11


@pytest.mark.parametrize("size", ["small", pytest.param("base", marks=pytest.mark.slow)])
def test_a_new_model_of_each_size_trains_from_the_command(tours, tmp_path, cli, monkeypatch, size):
    if size == "base":
        narrow = dict.fromkeys(["visual_hidden_size", "visual_intermediate_size", "cross_hidden_size"], 16)
        monkeypatch.setattr("lilymix.vln.checkpoints.for_pretraining.new_lily", partial(new_lily, **narrow))
    bert = save_tiny_bert(tmp_path / "bert")
    done = cli(
        "vln", "pretrain", "--dataset", tours, *flags(output_dir=tmp_path / "lily", model_size=size, text_model=bert)
    )
    assert done.code == 0, done.err
    assert "Held-out loss" in done.out and str(tmp_path / "lily") in done.out
    config = json.loads((tmp_path / "lily" / "config.json").read_text())
    assert (config["encoder_name"], config["feature_size"], config["num_visual_classes"]) == ("synthetic", 16, 17)
    assert config["hidden_size"] == {"small": 64, "base": 96}[size]
    assert weights(tmp_path / "lily")["lily.visual_embeddings.feature_mean"].abs().max() > 0.01


def test_what_pretraining_taught_walks_at_once_and_carries_into_finetuning_whole(task, tmp_path):
    tours = write_tours(tmp_path / "tours", encoder=navigation.ENCODER)
    run(tours, tmp_path / "lily", task / "lily", max_steps=2)
    data = navigation.task_data(task)
    assert predict(data, PredictionSettings(str(tmp_path / "lily"), str(tmp_path / "walks"))).protocol == "single run"
    walk, _ = navigation.step_through(
        Navigator.from_pretrained(tmp_path / "lily"),
        data.open_environment(True),
        data.load_split("val_unseen")[0].query,
    )
    assert walk == list(next(iter(read_predictions(tmp_path / "walks/val_unseen/predictions.json").values())).path)

    args = FinetuningConfig(str(tmp_path / "agent"), model_name_or_path=str(tmp_path / "lily"))
    agent, _, notes = init_for_finetuning(args, NavigationDataset.from_task(data))
    pretrained = weights(tmp_path / "lily")
    assert not notes and all(value.equal(pretrained[name]) for name, value in agent.state_dict().items())


def test_a_model_that_was_not_taught_to_walk_refuses_to(task, tmp_path):
    tours = write_tours(tmp_path / "tours", encoder=navigation.ENCODER)
    result = run(tours, tmp_path / "lily", task / "lily", max_steps=2, walking=False)
    assert "walking_loss" not in result.metrics and not [name for name in weights(tmp_path / "lily") if "map_" in name]
    with pytest.raises(ValueError, match="without walking"):
        LilyForPreTraining.from_pretrained(tmp_path / "lily").navigator(None)
    with pytest.raises(LilymixError, match="ranks paths and cannot search"):
        predict(navigation.task_data(task), PredictionSettings(str(tmp_path / "lily"), str(tmp_path / "walks")))


def test_walking_alone_is_learned(tours, tmp_path):
    others = dict.fromkeys(["masked_language", "masked_vision", "ranking", "judgment"], False)
    bert = str(save_tiny_bert(tmp_path / "bert"))
    result = run(
        tours, tmp_path / "lily", None, text_model=bert, max_steps=40, eval_steps=40, eval_samples=16, **others
    )
    assert [name for name in result.metrics if name.endswith("_loss")] == ["walking_loss"]
    assert result.metrics["walking_accuracy"] > 0.45  # there are five options on average


def test_tours_become_captions_in_the_words_of_the_task(tours, tmp_path):
    bert = str(save_tiny_bert(tmp_path / "bert"))
    run(tours, tmp_path / "lily", None, text_model=bert, caption_model=bert, max_steps=2)
    config, encoder = LilyForPreTraining.from_pretrained(tmp_path / "lily").config, CaptionEncoder(bert)
    assert (config.encoder_name, config.feature_size) == (encoder.name, encoder.feature_size)

    (domain,) = open_domains(tours, bert)
    tour = domain.dataset.tour(domain.train[0])
    rooms = [visit.room for visit in tour.visits]
    likeness = tour.features[[visit.key for visit in tour.visits]] @ encoder.embed(rooms).T
    assert [rooms[best] for best in likeness.argmax(0)] == rooms


def test_a_new_model_that_is_not_taught_to_rank_gives_no_random_ranking(tours, tmp_path):
    run(tours, tmp_path / "lily", None, text_model=str(save_tiny_bert(tmp_path / "bert")), max_steps=2, ranking=False)
    assert not weights(tmp_path / "lily")["ranking_head.weight"].any()


def test_a_model_for_other_features_gets_new_ends_and_the_card_says_so(tours, tmp_path):
    start = save_tiny_lily(tmp_path / "start", encoder_name="regions", num_visual_classes=5)
    result = run(tours, tmp_path / "lily", start, max_steps=2)
    old, new = (weights(folder)["lily.visual_embeddings.features.weight"] for folder in (start, tmp_path / "lily"))
    assert old.shape == new.shape and (old - new).abs().mean() > 0.1
    assert len(result.notes) == 2
    card = (tmp_path / "lily" / "README.md").read_text()
    assert "input projection is new" in card and "masked-vision head is new" in card


@pytest.mark.parametrize(
    ("videos", "size", "settings", "steps"),
    [
        (3874, "base", {}, 242_125),
        (3874, "small", {}, 50_000),
        (5, "small", {}, 600),
        (100, "base", {"gradient_accumulation_steps": 4}, 1563),
        (5, "small", {"num_train_epochs": 8}, 5),
        (3874, "base", {"max_steps": 7}, 7),
    ],
)
def test_the_budget_follows_the_paper_the_data_and_the_model(tmp_path, videos, size, settings, steps):
    assert PretrainingConfig(output_dir=str(tmp_path), **settings).steps_for([150] * videos, size) == steps


def test_base_trains_in_bfloat16_on_a_cpu_that_has_it_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    default, told = (PretrainingConfig(output_dir=str(tmp_path), use_cpu=True, bf16=bf16) for bf16 in (None, False))
    assert default.schedule(10, "base")["bf16"]
    assert "bf16" not in default.schedule(10, "small") | told.schedule(10, "base")


def test_a_few_short_clips_get_a_short_run(tmp_path):
    assert PretrainingConfig(output_dir=str(tmp_path)).steps_for([20] * 5, "small") == 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            ["--no_ranking", "--no_judgment", "--no_masked_vision", "--no_masked_language", "--no_walking"],
            "Leave at least one on",
        ),
        (["--learn_weights"], "at least two"),
        (["--learning_rate", "-1"], "above 0"),
        (["--model_size", "small"], "its own size"),
        (["--metric_for_best_model", "ranking_acc"], "Did you mean 'ranking_accuracy'"),
        (["--bf16_full_eval"], "would round the saved model"),
        (["--init_from", "nowhere"], "nowhere does not exist"),
        (["--dataset", "nowhere"], "nowhere does not exist"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tours, start, tmp_path, cli, arguments, cause):
    done = cli("vln", "pretrain", "--dataset", tours, *flags(output_dir=tmp_path / "lily", init_from=start), *arguments)
    assert done.code != 0 and cause in done.err and "Traceback" not in done.err
    assert not (tmp_path / "lily").exists()


def test_flags_replace_the_datasets_of_a_config_file(tmp_path, cli):
    (tmp_path / "run.yaml").write_text(f"dataset: [from-file]\noutput_dir: {tmp_path / 'lily'}\n")
    assert "from-file does not exist" in cli("vln", "pretrain", "--config", tmp_path / "run.yaml").err
    assert "given does not exist" in cli("vln", "pretrain", "--config", tmp_path / "run.yaml", "--dataset", "given").err


def test_a_dataset_without_a_path_is_refused(start, tmp_path):
    one_room = write_tables(tmp_path / "lounge", [make_pan()])
    with pytest.raises(LilymixError, match="a walk in one uncut stretch"):
        run(one_room, tmp_path / "lily", start)


def test_a_diverged_run_saves_no_model(tours, start, tmp_path, monkeypatch):
    monkeypatch.setattr(pretraining_trainer, "_eval_metrics", lambda _: {"loss": math.nan})
    with pytest.raises(LilymixError, match="diverged"):
        run(tours, tmp_path / "lily", start, max_steps=2)
    assert contents(tmp_path / "lily") == {}


@pytest.mark.slow
def test_two_processes_give_the_result_of_one(tours, start, tmp_path, torchrun):
    settings = {"optim": "sgd", "learning_rate": 0.1, "eval_samples": 5, "judgment": False, "init_from": start}
    pair = flags(**settings, output_dir=tmp_path / "two", per_device_train_batch_size=2, dataloader_num_workers=1)
    torchrun("-m", "lilymix", "vln", "pretrain", "--dataset", tours, *pair)
    del settings["init_from"]
    alone = run(tours, tmp_path / "one", start, **settings)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"))
    results = json.loads((tmp_path / "two" / "lilymix.json").read_text())["results"]
    assert results["held-out loss"] == pytest.approx(alone.best_loss, rel=1e-5)


@pytest.mark.slow
def test_the_example_script(tours, start, tmp_path, python):
    out = python("examples/run_pretraining.py", "--dataset", tours, *flags(output_dir=tmp_path, init_from=start))
    assert "ranking" in out and "judgment" in out
    assert not weights(tmp_path)["ranking_head.weight"].equal(weights(start)["ranking_head.weight"])


def test_a_stored_dataset_without_picture_hashes_pretrains(tmp_path):
    stored = ROOT / "tests" / "fixtures" / "v1"
    result = run(stored / "youtube-vln", tmp_path, stored / "lily", max_steps=2)
    assert result.steps == 2 and math.isfinite(result.best_loss)
    assert not weights(tmp_path)["judgment_head.weight"].equal(weights(stored / "lily")["judgment_head.weight"])


@pytest.mark.slow
def test_a_new_small_lily_learns_to_prefer_an_instruction_to_its_left_right_swap(tmp_path):
    tours = write_tours(tmp_path / "tours", videos=12)
    settings = {"max_steps": 220, "eval_strategy": "no", "per_device_train_batch_size": 8, "walking": False}
    run(tours, tmp_path / "lily", None, text_model=str(save_tiny_bert(tmp_path / "bert")), **settings)
    right = preferred(tmp_path / "lily", write_tours(tmp_path / "unseen", videos=30, seed=1))
    assert len(right) > 80 and right.mean() >= 0.9, right.mean()
