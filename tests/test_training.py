import json

import pytest
from transformers import TrainingArguments

from lilymix.errors import LilymixError
from lilymix.training import RunConfig, TrainingRun
from tests.support.hub import TOKEN


def make_run(folder, inputs=None, **settings):
    return TrainingRun(RunConfig(output_dir=str(folder), **settings), "lily", inputs)


def test_a_run_resumes_from_its_newest_whole_checkpoint_unless_something_changed(tmp_path):
    with make_run(tmp_path) as run:
        for step, state in [(9, "{}"), (10, "{}"), (11, '{"cut')]:
            (run.scratch / "main" / f"checkpoint-{step}").mkdir(parents=True)
            (run.scratch / "main" / f"checkpoint-{step}" / "trainer_state.json").write_text(state)
    for changed in (make_run(tmp_path, seed=1), make_run(tmp_path, {"dataset": "rebuilt"})):
        with changed as run:
            assert run.last_checkpoint() is None
    with make_run(tmp_path, logging_steps=1, dataloader_num_workers=1) as run:
        assert run.last_checkpoint().endswith("checkpoint-10")


def test_a_finished_run_is_reused_and_its_checkpoints_are_deleted(tmp_path):
    with make_run(tmp_path) as run:
        assert not run.finished
        (run.scratch / "optimizer.pt").write_text("state")
        (run.stage / "config.json").write_text("{}")
        run.commit()
    assert not run.scratch.exists()
    with make_run(tmp_path, seed=1) as interrupted:
        (interrupted.scratch / "optimizer.pt").write_text("state")
    with make_run(tmp_path) as run:
        assert run.finished
    assert (interrupted.scratch / "optimizer.pt").exists()
    with make_run(tmp_path, resume_from_checkpoint="elsewhere/checkpoint-1") as run:
        assert not run.finished


@pytest.mark.parametrize(
    ("settings", "same"),
    [
        ({"per_device_eval_batch_size": 3, "eval_accumulation_steps": 2}, True),
        ({"save_steps": 7, "torch_empty_cache_steps": 5, "activation_checkpointing": True}, True),
        ({"per_device_train_batch_size": 3}, False),
    ],
)
def test_only_what_changes_the_learning_starts_a_run_again(tmp_path, settings, same):
    first, second = make_run(tmp_path), make_run(tmp_path, **settings)
    assert (second.scratch == first.scratch, second.fingerprint == first.fingerprint) == (same, same)
    assert second.settings == settings


def test_checkpoints_from_which_the_best_is_chosen_are_part_of_the_learning(tmp_path):
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 5}
    assert make_run(tmp_path, save_steps=5, **best).scratch != make_run(tmp_path, save_steps=10, **best).scratch


def test_a_finished_run_leaves_another_runs_checkpoints_and_names_them(tmp_path, caplog):
    with make_run(tmp_path, seed=1) as interrupted:
        (interrupted.scratch / "trainer_state.json").write_text("{}")
    with caplog.at_level("INFO"), make_run(tmp_path) as run:
        (run.stage / "config.json").write_text("{}")
        run.commit()
    assert (interrupted.scratch / "trainer_state.json").exists() and str(interrupted.scratch) in caplog.text


def test_the_token_reaches_neither_trainer_nor_the_recorded_settings(tmp_path):
    run = make_run(tmp_path, push_to_hub=True, hub_token=TOKEN, learning_rate=0.5)
    assert run.settings == {"learning_rate": 0.5}
    arguments = run.arguments(max_steps=3)
    assert (arguments.push_to_hub, arguments.max_steps) == (False, 3)
    assert TOKEN not in json.dumps(vars(arguments), default=str)


def test_a_refused_push_stops_a_run_before_it_starts(hub, tmp_path):
    refused = make_run(tmp_path / "lily", push_to_hub=True, hub_model_id="others/lily")
    with pytest.raises(LilymixError, match="may not write"), refused:
        pytest.fail("training started")
    assert list(tmp_path.iterdir()) == []


def test_one_process_uses_one_of_several_gpus(tmp_path, monkeypatch):
    set_up = TrainingArguments.__post_init__

    def find_four_gpus(args):
        set_up(args)
        args._n_gpu = 4

    monkeypatch.setattr(TrainingArguments, "__post_init__", find_four_gpus)
    args = make_run(tmp_path, per_device_train_batch_size=8).arguments()
    assert (args.n_gpu, args.train_batch_size) == (1, 8)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", -1),
        ("data_seed", 2**32),
        ("learning_rate", float("nan")),
        ("num_train_epochs", float("inf")),
        ("gradient_accumulation_steps", 0),
        ("per_device_eval_batch_size", 0),
    ],
)
def test_a_number_out_of_range_is_named(tmp_path, name, value):
    with pytest.raises(LilymixError, match=f"{name} is {value}. It must be at least"):
        make_run(tmp_path, **{name: value})


def test_a_phase_without_evaluation_drops_what_depends_on_it(tmp_path):
    evaluated = {"eval_strategy": "steps", "eval_on_start": True, "load_best_model_at_end": True}
    run = make_run(tmp_path, lr_scheduler_type="reduce_lr_on_plateau", **evaluated)
    args = run.arguments("masked", **run.args.without_evaluation)
    assert (args.eval_strategy, args.eval_on_start, args.lr_scheduler_type) == ("no", False, "constant")


def test_a_given_checkpoint_is_for_the_first_phase_only(tmp_path):
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "checkpoint-1" / "trainer_state.json").write_text("{}")
    with make_run(tmp_path / "out", resume_from_checkpoint=str(tmp_path / "checkpoint-1")) as run:
        assert run.last_checkpoint("first") == str(tmp_path / "checkpoint-1")
        assert run.last_checkpoint("second") is run.arguments("second").resume_from_checkpoint is None
