import gzip
import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForMultipleChoice, AutoModelForSequenceClassification

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.models.lily import LilyForNavigation, LilyForPathRanking
from lilymix.textfiles import read_json
from lilymix.vln.agents.collator import PathCollator
from lilymix.vln.agents.search import Agent
from lilymix.vln.checkpoints.initialization import load_lily, zero_ranking_head
from lilymix.vln.evaluation.scoring import ScoreResult, score_file
from lilymix.vln.finetuning import finetune
from lilymix.vln.finetuning_config import FinetuningConfig
from lilymix.vln.finetuning_trainer import NavigationTrainer
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.predictions import read_candidates, read_predictions
from lilymix.vln.predict import PredictionSettings, predict
from lilymix.vln.task_data import FinetuningData
from tests.support.folders import contents
from tests.support.lily import save_tiny_bert
from tests.support.navigation import task_data, task_flags, task_values, write_json, write_rxr

QUICK = {
    "learning_rate": 5e-3,
    "per_device_train_batch_size": 16,
    "feature_dropout": 0.0,
    "disable_tqdm": True,
    "eval_steps": 0.5,
    "logging_strategy": "no",
}


def train(task, output, data=None, start=None, **settings):
    args = FinetuningConfig(str(output), model_name_or_path=str(start or task / "lily"), **QUICK | settings)
    return finetune(data or task_data(task), args)


def run(task, model, output, data=None, **settings):
    return predict(data or task_data(task), PredictionSettings(str(model), str(output), **settings))


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def agent(task, tmp_path_factory):
    return train(task, tmp_path_factory.mktemp("agent"), max_steps=240, rollout_share=0.15)


@pytest.fixture(scope="module")
def found(task, agent, tmp_path_factory):
    """Candidate files for each split."""
    folder = tmp_path_factory.mktemp("search")
    splits = ("train", "val_unseen", "test")
    return {split: str(run(task, agent.output_dir, folder, split=split, num_beams=9).files[1]) for split in splits}


@pytest.fixture(scope="module")
def ranker(task, agent, found, tmp_path_factory):
    data = task_data(task, candidates=found["train"], eval_candidates=found["val_unseen"])
    settings = {"head": "ranking", "max_steps": 150, "masked_share": 0.02, "views_per_node": 1}
    return train(
        task, tmp_path_factory.mktemp("ranker"), data, agent.output_dir, per_device_train_batch_size=8, **settings
    )


def test_the_agent_learns_to_follow_instructions_in_unseen_buildings(task, agent):
    assert agent.metrics["spl"] == 100
    assert type(AutoModelForMultipleChoice.from_pretrained(agent.output_dir)) is LilyForNavigation
    before, after = weights(task / "lily"), weights(agent.output_dir)
    for name in ("text_embeddings.words", "text_layers.0.block.expand", "visual_embeddings.features"):
        assert (before[f"lily.{name}.weight"] - after[f"lily.{name}.weight"]).abs().max() > 0.02
    assert RunRecord.load(agent.output_dir).results == agent.metrics
    assert str(task) not in (agent.output_dir / "README.md").read_text()


def test_the_ranker_learns_to_pick_the_described_path(task, ranker, found, tmp_path):
    assert ranker.metrics["sr"] == 100
    assert type(AutoModelForSequenceClassification.from_pretrained(ranker.output_dir)) is LilyForPathRanking
    # Reversed, so that the search's own order cannot give the answer.
    records = [
        {"instr_id": r["instr_id"], "ranked_paths": r["ranked_paths"][::-1]} for r in read_json(found["val_unseen"])
    ]
    candidates = str(write_json(tmp_path / "reversed.json", records))
    assert run(task, ranker.output_dir, tmp_path, candidates=candidates).metrics == ranker.metrics


@pytest.mark.slow
def test_the_commands_train_predict_and_score_reverie(cli, task, tmp_path):
    flags = task_flags(task, "reverie")
    quick = [word for key, value in QUICK.items() for word in (f"--{key}", value)]
    trained = cli(
        "vln",
        "finetune",
        *flags,
        *quick,
        "--model_name_or_path",
        task / "lily",
        "--max_steps",
        450,
        "--rollout_share",
        0.15,
        "--output_dir",
        tmp_path / "agent",
    )
    assert trained.code == 0, trained.err
    for split in ("val_unseen", "test"):
        result = cli(
            "vln",
            "predict",
            *flags,
            "--model_name_or_path",
            tmp_path / "agent",
            "--output_dir",
            tmp_path,
            "--split",
            split,
        )
        assert result.code == 0, result.err
    files = (tmp_path / "val_unseen" / "predictions.json", task / "REVERIE_val_unseen.json")
    assert score_file(*files, task / "connectivity", task / "BBoxes.json").metrics["rgspl"] == 100
    first = read_json(tmp_path / "test" / "predictions.json")[0]
    assert (first["instr_id"], first["predObjId"], first["trajectory"][-1]) == ("93_1_0", 1, ["n2", 0.0, 0.0])


@pytest.mark.slow
def test_an_agent_learns_to_follow_rxr_paths_that_are_not_the_shortest(task, tmp_path):
    data = task_data(task, annotations=str(write_rxr(task, tmp_path)), task="rxr")
    metrics = train(task, tmp_path / "agent", data, max_steps=250, metric_for_best_model="ndtw").metrics
    assert metrics["tl"] > 15  # the shortest way is 8 m, and the true path 16


def test_predictions_do_not_depend_on_the_true_path(task, agent, found, tmp_path):
    write_json(
        tmp_path / "R2R_val_unseen.json", [r | {"path": ["hub"]} for r in read_json(task / "R2R_val_unseen.json")]
    )
    blind = run(task, agent.output_dir, tmp_path, task_data(task, annotations=str(tmp_path)), num_beams=9)
    assert blind.metrics == {}
    assert read_json(blind.files[1]) == read_json(found["val_unseen"])


def test_an_interrupted_prediction_keeps_its_finished_pieces(task, agent, tmp_path, monkeypatch):
    settings, seen, navigate = {"split": "train", "batch_size": 2}, [], Agent.navigate
    whole = run(task, agent.output_dir, tmp_path / "whole", **settings)

    def failing_navigate(self, queries):
        seen.extend(queries)
        if len(seen) == 20:
            raise KeyboardInterrupt
        return navigate(self, queries)

    monkeypatch.setattr(Agent, "navigate", failing_navigate)
    monkeypatch.setattr("lilymix.vln.predict.INSTRUCTIONS_PER_PIECE", 16)
    with pytest.raises(KeyboardInterrupt):
        run(task, agent.output_dir, tmp_path, **settings)
    assert not list(tmp_path.glob("**/pieces"))
    settings["batch_size"] = 3
    assert run(task, agent.output_dir, tmp_path, **settings).files[0].read_text() == whole.files[0].read_text()
    assert len(seen) == 20 + 84 - 16  # only the first piece was finished


def test_counting_the_exploration_keeps_success_and_costs_spl(task, ranker, found, tmp_path):
    result = run(task, ranker.output_dir, tmp_path, candidates=found["val_unseen"], count_exploration=True)
    assert (result.metrics["sr"], result.protocol) == (100, "path selection, exploration counted")
    assert result.metrics["spl"] < 15


def test_another_models_scores_can_overrule_the_ranker(task, ranker, found, tmp_path):
    candidates = read_candidates(found["test"])
    other = write_json(tmp_path / "other.json", [[name, [0] * 8 + [1]] for name in candidates])
    settings = {"split": "test", "candidates": found["test"], "fuse": [str(other)]}
    chosen = read_predictions(run(task, ranker.output_dir, tmp_path, fuse_weights=[1000], **settings).files[0])
    assert [p.path for p in chosen.values()] == [entry.paths[-1] for entry in candidates.values()]
    write_json(other, [[name, [0]] for name in candidates])
    with pytest.raises(LilymixError, match="each of the 9 candidates of instruction 93_0"):
        run(task, ranker.output_dir, tmp_path, **settings)


def test_scores_of_other_candidates_are_not_fused(task, ranker, found, tmp_path):
    scores = str(run(task, ranker.output_dir, tmp_path / "first", split="test", candidates=found["test"]).files[1])
    fused = run(task, ranker.output_dir, tmp_path / "same", split="test", candidates=found["test"], fuse=[scores])
    assert read_json(fused.files[0]) == read_json(tmp_path / "first" / "test" / "predictions.json")
    turned = [entry | {"ranked_paths": entry["ranked_paths"][::-1]} for entry in read_json(found["test"])]
    other = str(write_json(tmp_path / "turned.json", turned))
    with pytest.raises(LilymixError, match="scores other paths than those of"):
        run(task, ranker.output_dir, tmp_path / "other", split="test", candidates=other, fuse=[scores])


def test_a_model_that_never_learned_to_rank_is_refused_until_it_does(task, found, tmp_path):
    model, processor = load_lily(task / "lily")
    model.config.encoder_name = "one-hot"
    zero_ranking_head(model)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "lily")
    with pytest.raises(LilymixError, match="never learned to rank"):
        run(task, tmp_path / "lily", tmp_path / "ranked", candidates=found["val_unseen"])
    data = task_data(task, candidates=found["train"])
    train(task, tmp_path / "ranker", data, tmp_path / "lily", head="ranking", max_steps=4, eval_strategy="no")
    scores = read_json(run(task, tmp_path / "ranker", tmp_path / "ranked", candidates=found["val_unseen"]).files[1])
    assert len(set(scores[0][1])) > 1


def test_other_features_get_a_new_projection_in_training_and_an_error_in_prediction(task, agent, tmp_path):
    shutil.copy(task / "views.hdf5", tmp_path)
    with h5py.File(tmp_path / "views.hdf5", "r+") as file:
        del file.attrs["encoder"]
    data = task_data(task, features=str(tmp_path / "views.hdf5"), encoder="equally-wide")
    with pytest.raises(LilymixError, match=r"from one-hot, but .* from equally-wide"):
        run(task, agent.output_dir, tmp_path / "walks", data)
    train(task, tmp_path / "new", data, agent.output_dir, max_steps=1, learning_rate=0.0, eval_strategy="no")
    assert "input projection is new" in (tmp_path / "new" / "README.md").read_text()
    before, after = weights(agent.output_dir), weights(tmp_path / "new")
    changed = {name.split(".")[2] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"features", "feature_mean", "feature_scale"}


def test_the_masked_stage_trains_the_encoder_on_words_and_views(task, found, tmp_path, monkeypatch):
    batches, masked = [], PathCollator.masked
    monkeypatch.setattr(PathCollator, "masked", lambda *args: batches.append(masked(*args)) or batches[-1])
    more = {"augmented": [str(task / "R2R_val_unseen.json")], "augmented_candidates": [found["val_unseen"]]}
    data = task_data(task, feature_size=12, candidates=found["train"], **more)
    for name, share in [("without", 0), ("with", 2)]:
        train(task, tmp_path / name, data, head="ranking", max_steps=1, masked_share=share, eval_strategy="no")
    assert batches[0]["vision_labels"].shape == (batches[0]["vision_mask"].sum(), 4)
    assert (batches[0]["labels"] >= 0).any(1).all()
    name = "lily.text_layers.0.block.expand.weight"
    assert not torch.equal(weights(tmp_path / "with")[name], weights(tmp_path / "without")[name])
    assert RunRecord.load(tmp_path / "with").data["training instructions"] == 84 + 8


@pytest.mark.parametrize(
    ("head", "fatal_call"),
    [("navigation", 6), *(pytest.param("ranking", call, marks=pytest.mark.slow) for call in (4, 10))],
)
def test_an_interrupted_run_resumes_to_the_same_model(task, found, tmp_path, monkeypatch, head, fatal_call):
    files = {"candidates": found["train"], "eval_candidates": found["val_unseen"]} if head == "ranking" else {}
    data = task_data(task, **files)
    settings = {"head": head, "max_steps": 8, "save_steps": 2, "rollout_share": 0.7, "per_device_train_batch_size": 4}
    settings["masked_share"] = 0.5 if files else 0
    train(task, tmp_path / "whole", data, **settings)
    calls, step = [], NavigationTrainer.training_step

    def failing_step(*args, **kwargs):
        calls.append(None)
        if len(calls) == fatal_call:
            raise KeyboardInterrupt
        return step(*args, **kwargs)

    monkeypatch.setattr(NavigationTrainer, "training_step", failing_step)
    with pytest.raises(KeyboardInterrupt):
        train(task, tmp_path / "resumed", data, **settings)
    assert not (tmp_path / "resumed" / "config.json").exists()
    train(task, tmp_path / "resumed", data, **settings)
    assert len(calls) == (12 if files else 8) + 2
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "whole"), atol=0, rtol=0)


@pytest.mark.parametrize("head", ["navigation", "ranking"])
def test_both_heads_train_in_bfloat16_with_accumulation_and_workers(task, found, tmp_path, head):
    reverie = FinetuningData(**task_values(task, "reverie"))
    data = task_data(task, candidates=found["train"]) if head == "ranking" else reverie
    settings = {
        "head": head,
        "max_steps": 1,
        "warmup_steps": 0,
        "eval_strategy": "no",
        "optim": "sgd",
        "max_grad_norm": 0,
    }
    settings |= {"rollout_share": 0.0, "masked_share": 0.0, "learning_rate": 0.1, "views_per_node": 1}
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "dataloader_num_workers": 1}
    train(task, tmp_path / "plain", data, per_device_train_batch_size=4, **settings)
    train(task, tmp_path / "fast", data, bf16=True, **split, **settings)
    name = "lily.visual_embeddings.features.weight"
    plain, fast = (weights(tmp_path / run)[name] - weights(task / "lily")[name] for run in ("plain", "fast"))
    assert 0 < (fast - plain).norm() < 0.1 * plain.norm()


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"head": "ranking"}, "needs --candidates"),
        ({"train_split": "test"}, {}, "has no goal"),
        ({"train_split": "val_unseen"}, {}, "is in val_unseen, which is scored"),
        ({"eval_split": "valunseen"}, {}, "Valid names: test, train, val_unseen"),
        ({"features": "absent.hdf5"}, {}, "absent.hdf5 does not exist"),
        ({"task": "reverie"}, {}, "--bboxes"),
        ({"task": "r4r", "bboxes": "BBox"}, {}, "R4R has no objects"),
        ({"languages": ["hi"]}, {}, "R2R has one language"),
        ({}, {"metric_for_best_model": "rgs"}, "Valid names: tl, ne, osr"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(task, tmp_path, changes, settings, message):
    with pytest.raises(LilymixError, match=message):
        train(task, tmp_path / "out", task_data(task, **changes), **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({"load_best_model_at_end": True}, 2), ({"metric_for_best_model": "ne"}, 1), ({"metric_for_best_model": "sr"}, 2)],
)
def test_the_checkpoint_that_is_best_by_the_chosen_metric_is_kept(task, tmp_path, monkeypatch, settings, kept):
    seen = []

    def rising_scores(predictions, episodes, graphs, boxes):
        return ScoreResult(dict.fromkeys(["ne", "sr", "spl"], len(seen)), 1, 1)

    def noting_evaluate(trainer, *args, **kwargs):
        seen.append(trainer.model.action_head.kinds.weight.detach().clone())
        return evaluate(trainer, *args, **kwargs)

    evaluate = NavigationTrainer.evaluate
    monkeypatch.setattr(NavigationTrainer, "evaluate", noting_evaluate)
    monkeypatch.setattr("lilymix.vln.finetuning_trainer.score_predictions", rising_scores)
    train(task, tmp_path, max_steps=4, save_steps=0.5, max_walk_steps=1, **settings)
    saved = weights(tmp_path)["action_head.kinds.weight"]
    assert [torch.equal(saved, weight) for weight in seen[:2]] == [kept == 1, kept == 2]


@pytest.mark.parametrize("eval_strategy", ["steps", "no"])
@pytest.mark.parametrize("head", ["navigation", "ranking"])
def test_a_diverged_run_saves_no_model(task, tmp_path, head, eval_strategy):
    files = {}
    for flag, split in ("candidates", "train"), ("eval_candidates", "val_unseen"):
        episodes = load_split(task_data(task).annotations, "r2r", split)
        records = [{"instr_id": e.instr_id, "ranked_paths": [e.path, e.path[:1]]} for e in episodes]
        files[flag] = str(write_json(tmp_path / f"{split}.json", records))
    data = task_data(task, **files if head == "ranking" else {})
    with pytest.raises(LilymixError, match="diverged"):
        train(task, tmp_path / "out", data, head=head, eval_strategy=eval_strategy, max_steps=4, learning_rate=1e30)
    assert not (tmp_path / "out" / "model.safetensors").exists()


def test_a_data_seed_of_zero_fixes_the_order_of_the_instructions(task, tmp_path):
    settings = {"max_steps": 2, "eval_strategy": "no", "rollout_share": 0.0, "data_seed": 0}
    draws = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NavigationTrainer, "train", lambda trainer, **_: draws.append(list(trainer.train_dataset)))
        for seed in (1, 2):
            train(task, tmp_path / str(seed), seed=seed, **settings)
    assert draws[0] == draws[1] != []


def test_scored_instructions_are_not_trained_on_through_another_file(task, tmp_path):
    more = write_json(
        tmp_path / "more.json", read_json(task / "R2R_train.json")[:1] + read_json(task / "R2R_val_unseen.json")
    )
    folder = train(task, tmp_path / "agent", task_data(task, augmented=[str(more)]), max_steps=1).output_dir
    extra = len(read_json(more)[0]["instructions"])
    assert RunRecord.load(folder).data["training instructions"] == len(load_split(task, "r2r", "train")) + extra


@pytest.mark.parametrize(("eval_split", "extra"), [("val_unseen", 1), ("val_seen", 9)])
def test_other_instructions_in_unseen_buildings_are_not_trained_on(task, tmp_path, eval_split, extra):
    seen, unseen = (read_json(shutil.copy(task / f"R2R_{split}.json", tmp_path)) for split in ("train", "val_unseen"))
    write_json(tmp_path / "R2R_val_seen.json", [seen[0] | {"instructions": ["Walk."]}])
    more = write_json(tmp_path / "more.json", [r | {"instructions": ["Find the lamp."]} for r in [seen[0], *unseen]])
    data = task_data(task, annotations=str(tmp_path), augmented=[str(more)], eval_split=eval_split)
    folder = train(task, tmp_path / "agent", data, max_steps=1).output_dir
    assert RunRecord.load(folder).data["training instructions"] == len(seen) + extra


@pytest.mark.parametrize(
    ("name", "settings", "kept"),
    [
        ("r2r", {}, "spl"),
        ("rxr", {}, "ndtw"),
        ("rxr", {"load_best_model_at_end": True, "save_steps": 0.5}, "ndtw"),
        ("rxr", {"metric_for_best_model": "spl"}, "spl"),
    ],
)
def test_the_tasks_own_metric_chooses_the_checkpoint(task, tmp_path, monkeypatch, name, settings, kept):
    chosen = []
    monkeypatch.setattr(NavigationTrainer, "train", lambda own, **_: chosen.append(own.args.metric_for_best_model))
    data = task_data(task, task=name, annotations=str(write_rxr(task, tmp_path) if name == "rxr" else task))
    train(task, tmp_path / "agent", data, max_steps=2, max_walk_steps=1, **settings)
    assert chosen == [kept]


def test_rxr_is_learned_and_scored_in_english_and_submitted_whole(task, tmp_path):
    data = task_data(task, task="rxr", annotations=str(write_rxr(task, tmp_path)))
    agent = train(task, tmp_path / "agent", data, max_steps=1, max_walk_steps=2).output_dir
    assert RunRecord.load(agent).data["training instructions"] == 84
    assert len(read_json(run(task, agent, tmp_path / "walks", data).files[0])) == 8
    both_languages = task_data(task, task="rxr", annotations=str(tmp_path), languages=["en", "te"])
    assert len(both_languages.load_split("train")) == 2 * 84

    records = list(
        map(json.loads, gzip.decompress((tmp_path / "rxr_val_unseen_guide.jsonl.gz").read_bytes()).splitlines())
    )
    blind = "\n".join(json.dumps(record | {"path": ["hub"]}) for record in records)
    (tmp_path / "rxr_test_standard_public_guide.jsonl").write_text(blind)
    walks, submission = run(task, agent, tmp_path / "walks", data, split="test_standard").files
    assert list(map(json.loads, submission.read_text().splitlines())) == [
        {"instruction_id": record["instruction_id"], "path": list(walk.path)}
        for record, walk in zip(records, read_predictions(walks).values(), strict=True)
    ]


def test_a_changed_text_model_is_trained_from_again(task, tmp_path):
    found, bert = [], save_tiny_bert(tmp_path / "bert", hidden_size=128)
    for _ in range(2):
        args = FinetuningConfig(str(tmp_path / "agent"), text_model=str(bert), max_steps=1, eval_strategy="no")
        found.append(weights(finetune(task_data(task), args).output_dir)["lily.text_embeddings.words.weight"].clone())
        changed = {name: value.flip(0) for name, value in weights(bert).items()}
        save_file(changed, bert / "model.safetensors", {"format": "pt"})
    assert not torch.equal(*found)


def test_no_other_kind_of_model_or_predictions_is_replaced(task, agent, found, tmp_path):
    folder = shutil.copytree(agent.output_dir, tmp_path / "agent")
    reverie = FinetuningData(**task_values(task, "reverie"))
    with pytest.raises(LilymixError, match="holds r2r-navigation output"):
        train(task, folder, task_data(task, candidates=found["train"]), head="ranking", eval_strategy="no")
    with pytest.raises(LilymixError, match="holds r2r-navigation output"):
        train(task, folder, reverie)
    run(task, folder, tmp_path / "walks")
    finder = train(task, tmp_path / "finder", reverie, max_steps=1, eval_strategy="no")
    with pytest.raises(LilymixError, match="holds r2r-predictions output"):
        run(task, finder.output_dir, tmp_path / "walks", reverie)
    assert contents(folder) == contents(agent.output_dir)


def test_an_agent_searches_for_longer_on_reverie_only(task, agent, tmp_path):
    brief = {"max_steps": 1, "eval_strategy": "no"}
    reverie = FinetuningData(**task_values(task, "reverie"))
    finder = train(task, tmp_path / "finder", reverie, start=agent.output_dir, **brief)
    follower = train(task, tmp_path / "follower", start=finder.output_dir, **brief)
    configs = [read_json(each.output_dir / "config.json") for each in (agent, finder, follower)]
    assert [config["stop_threshold"] for config in configs] == [0.2, 0.5, 0.2]


def test_prediction_overwrites_neither_a_users_file_nor_its_own_input(task, agent, ranker, found, tmp_path):
    own = write_json(tmp_path / "val_unseen" / "predictions.json", "mine")
    with pytest.raises(LilymixError, match="not written by lilymix"):
        run(task, agent.output_dir, tmp_path)
    assert read_json(own) == "mine"
    searched = run(task, agent.output_dir, tmp_path, split="test", num_beams=2).files[1]
    with pytest.raises(LilymixError, match="is an input"):
        run(task, ranker.output_dir, tmp_path, split="test", candidates=str(searched))
    with pytest.raises(LilymixError, match=r"candidates\.json, which this run would not write again"):
        run(task, agent.output_dir, tmp_path, split="test")
    assert searched.exists()
    with pytest.raises(LilymixError, match="no candidates for instruction 85_0"):
        run(task, ranker.output_dir, tmp_path / "other", candidates=found["test"])


@pytest.mark.slow
def test_two_processes_train_and_predict_as_one_does(task, torchrun, tmp_path):
    settings = {"max_steps": 4, "rollout_share": 0.0, "optim": "sgd"}
    one = train(task, tmp_path / "one", per_device_train_batch_size=8, **settings)
    flags = [word for key, value in (QUICK | settings).items() for word in (f"--{key}", value)]
    common = [*task_flags(task), "--output_dir", tmp_path / "two", "--model_name_or_path"]
    torchrun("-m", "lilymix", "vln", "finetune", *common, task / "lily", *flags, "--per_device_train_batch_size", 4)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(one.output_dir), atol=1e-5, rtol=0)
    torchrun("-m", "lilymix", "vln", "predict", *common, one.output_dir, "--split", "train", "--batch_size", 1)
    alone = run(task, one.output_dir, tmp_path / "alone", split="train", batch_size=1)
    assert read_json(tmp_path / "two" / "train" / "predictions.json") == read_json(alone.files[0])
    assert np.isfinite(list(RunRecord.load(tmp_path / "two").results.values())).all()


@pytest.mark.slow
def test_two_processes_share_gradients_in_the_masked_stage_and_after_it(task, found, torchrun, tmp_path):
    settings = {"head": "ranking", "max_steps": 2, "masked_share": 1.0, "optim": "sgd", "eval_strategy": "no"}
    settings["learning_rate"] = 0.1
    train(task, tmp_path / "one", task_data(task, candidates=found["train"]), per_device_train_batch_size=4, **settings)
    flags = [word for key, value in (QUICK | settings).items() for word in (f"--{key}", value)]
    flags += ["--candidates", found["train"], "--model_name_or_path", task / "lily", "--output_dir", tmp_path / "two"]
    torchrun("-m", "lilymix", "vln", "finetune", *task_flags(task), *flags, "--per_device_train_batch_size", 2)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-5, rtol=0)
