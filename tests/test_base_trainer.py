"""From `load_dataset` through a trainer to the Hub and back, with nothing of ours but the trainer and its config."""

import json
import shutil

import pytest
import torch
from datasets import Dataset, concatenate_datasets, load_dataset
from transformers import AutoConfig, AutoModel, GPT2Config, GPT2LMHeadModel, TrainingArguments

from lilymix import (
    FinetuningConfig,
    GroupDROConfig,
    GroupDROTrainer,
    LilymixError,
    LilyTrainer,
    MixtureTrainer,
    MixtureWeights,
    NavigationTrainer,
    PretrainingConfig,
    push_folder,
)
from tests.support.hub import USER
from tests.support.navigation import write_example_inputs
from tests.support.probe import python_snippets
from tests.support.processes import ROOT

QUICK = {"max_steps": 2, "per_device_train_batch_size": 2, "use_cpu": True}


def published(hub, name, *local_folders):
    """The repository's files, after checking that it is private and tells nothing about this machine."""
    files = hub.files(f"{USER}/{name}")
    assert hub.repos["model", f"{USER}/{name}"].private
    assert not [file for file in files if "checkpoint" in file or file.endswith(".bin")]
    assert not [file for file, content in files.items() for folder in local_folders if bytes(folder) in content]
    for snippet in python_snippets(files["README.md"].decode()):
        assert f'"{USER}/{name}"' in snippet
        exec(snippet, {})
    return files


def assert_same_weights(loaded, trained):
    for name, tensor in loaded.state_dict().items():
        torch.testing.assert_close(tensor, trained.state_dict()[name])


def test_tours_go_through_a_filter_and_a_trainer_to_the_hub(hub, artefacts, tmp_path):
    frames = load_dataset(str(artefacts / "youtube-vln"), "frames").filter(lambda row: row["video_id"] == "house_1")
    args = PretrainingConfig(str(tmp_path / "lily"), eval_samples=2, push_to_hub=True, **QUICK)
    trainer = LilyTrainer(str(artefacts / "lily"), args, frames)
    trainer.train()
    record = json.loads(published(hub, "lily", tmp_path, artefacts)["lilymix.json"])
    assert_same_weights(AutoModel.from_pretrained(f"{USER}/lily"), trainer.model.lily)
    assert record["data"]["dataset youtube-vln"]["training videos"] == 1
    assert record["results"]["held-out loss"] == pytest.approx(trainer.evaluate()["eval_loss"])
    by_command = json.loads((artefacts / "lily" / "lilymix.json").read_text())
    assert record["data"].keys() == by_command["data"].keys()
    assert not any("projection is new" in note for note in record["notes"])


def test_robots_go_through_a_filter_and_two_trainers_to_the_hub(hub, artefacts, tmp_path):
    domains = {
        name: load_dataset(str(artefacts / "robots"), name).filter(lambda row: row["frame_index"] < 20)
        for name in ("careful", "sloppy")
    }
    policy = AutoModel.from_config(AutoConfig.for_model("discrete-policy", hidden_size=8))
    reference = MixtureTrainer(policy, TrainingArguments(str(tmp_path / "reference"), **QUICK), domains)
    reference.train()
    reference.push_to_hub()
    published(hub, "reference", tmp_path, artefacts)
    assert_same_weights(AutoModel.from_pretrained(f"{USER}/reference"), policy)

    args = GroupDROConfig(str(tmp_path / "proxy"), save_steps=1, dro_step_size=0.5, **QUICK)
    trainer = GroupDROTrainer(None, args, domains, reference=f"{USER}/reference")
    trainer.train()
    trainer.push_to_hub(license="mit")
    card = published(hub, "proxy", tmp_path, artefacts)["README.md"].decode()
    assert_same_weights(AutoModel.from_pretrained(f"{USER}/proxy"), trainer.model)
    assert MixtureWeights.from_pretrained(f"{USER}/proxy").weights == trainer.mixture_weights().weights
    assert "| dro_step_size | 0.5 |" in card and "license: mit" in card and "careful: " in card
    settings = json.loads((tmp_path / "proxy" / "lilymix.json").read_text())["settings"]
    assert settings.keys() == {"dro_step_size", "save_steps", *QUICK}


def test_navigation_goes_through_a_filter_and_a_trainer_to_the_hub(hub, artefacts, tmp_path):
    houses = artefacts / "sources" / "navigation"
    r2r = load_dataset(str(artefacts / "r2r")).filter(lambda _, index: index < 4, with_indices=True)
    files = {"connectivity": houses / "connectivity", "features": houses / "views.hdf5"}
    args = FinetuningConfig(str(tmp_path / "agent"), max_walk_steps=3, eval_steps=2, **QUICK)
    with pytest.raises(LilymixError, match="Give the trainer connectivity, features"):
        NavigationTrainer(artefacts / "lily", args, r2r)
    trainer = NavigationTrainer(artefacts / "lily", args, r2r, **files)
    trainer.train()
    trainer.push_to_hub()
    record = json.loads(published(hub, "agent", tmp_path, artefacts)["lilymix.json"])
    assert_same_weights(AutoModel.from_pretrained(f"{USER}/agent"), trainer.model.lily)
    assert record["data"]["training instructions"] == 4
    assert record["results"]["spl"] == trainer.evaluate()["eval_spl"]
    assert trainer.evaluate(r2r["val_unseen"])["eval_spl"] == record["results"]["spl"]
    both = NavigationTrainer(
        artefacts / "lily", args, r2r["train"], {n: r2r[n] for n in ("val_seen", "val_unseen")}, **files
    )
    both.train()
    assert both.state.best_metric == both.kept_metrics()["val_unseen_spl"]
    leaky = NavigationTrainer(
        artefacts / "lily", args, concatenate_datasets(list(r2r.values())), r2r["val_unseen"], **files
    )
    assert not {example.query.instr_id for example in leaky.train_dataset.examples} & set(r2r["val_unseen"]["instr_id"])


def language_model():
    return GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1))


def texts():
    tokens = {"a": [[1, 2, 3, 4]] * 3, "b": [[5, 6, 7, 1]] * 5}
    return {name: Dataset.from_dict({"input_ids": rows, "labels": rows}) for name, rows in tokens.items()}


@pytest.fixture
def language_trainer(tmp_path):
    language_model().save_pretrained(tmp_path / "start")

    def make(**settings):
        args = GroupDROConfig(str(tmp_path / "proxy"), **QUICK | settings)
        return GroupDROTrainer(str(tmp_path / "start"), args, texts(), reference=str(tmp_path / "start"))

    return make


def test_any_model_is_pushed_with_its_weights_and_its_folder_pushes_the_same(hub, language_trainer, tmp_path):
    trainer = language_trainer(push_to_hub=True, save_steps=1, hub_token=hub.environment(tmp_path)["HF_TOKEN"])
    assert isinstance(trainer.model, GPT2LMHeadModel) and trainer.domain_sizes.tolist() == [3, 5]
    assert not torch.equal(trainer.model.lm_head.weight, trainer.reference_model.lm_head.weight)
    trainer.train()
    files = published(hub, "proxy", tmp_path)
    assert {"weights.json", "generation_config.json"} < files.keys()
    (tmp_path / "proxy" / "notes.txt").write_text("mine")
    assert set(push_folder(tmp_path / "proxy", f"{USER}/again").files) == files.keys()
    MixtureTrainer(trainer.model, trainer.args, texts()).push_to_hub()
    assert published(hub, "proxy", tmp_path).keys() == files.keys() - {"weights.json"}


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def forward(self, x):
        return {"losses": self.line(x)[:, 0] ** 2}


def test_a_plain_module_is_pushed_as_its_state(hub, tmp_path):
    rows = Dataset.from_dict({"x": [[1.0], [2.0]], "domain": ["a", "b"], "known": [0.0, 0.0]})
    trainer = GroupDROTrainer(Regression(), GroupDROConfig(str(tmp_path / "line"), **QUICK), rows, reference="known")
    trainer.train()
    trainer.push_to_hub(blocking=False).result()
    assert published(hub, "line", tmp_path).keys() == {"README.md", "lilymix.json", "model.safetensors", "weights.json"}


def test_a_public_repository_takes_a_push_only_on_request(hub, language_trainer):
    trainer = language_trainer()
    trainer.train()
    trainer.push_to_hub(private=False)
    assert not hub.repos["model", f"{USER}/proxy"].private
    for push in (trainer.push_to_hub, lambda: language_trainer(push_to_hub=True)):
        with pytest.raises(LilymixError, match="is public"):
            push()
    language_trainer(push_to_hub=True, hub_private_repo=False).train()


def test_saving_leaves_the_users_files_alone(language_trainer, tmp_path):
    trainer = language_trainer()
    trainer.train()
    folder = tmp_path / "proxy"
    (folder / "README.md").write_text("mine")
    (folder / "weights.json").write_text('{"weights": {"mine": 1}}')
    with pytest.raises(LilymixError, match="was not saved by a trainer"):
        trainer.save_model()
    (folder / "weights.json").rename(tmp_path / "mine.json")
    trainer.save_model()
    trainer.save_model()
    assert (folder / "README.md").read_text() == "mine"
    assert MixtureWeights.from_pretrained(folder).weights.keys() == {"a", "b"}


@pytest.mark.parametrize("weights_first", [True, False])
def test_the_weights_and_the_model_can_be_saved_to_one_folder_again_and_again(language_trainer, weights_first):
    trainer = language_trainer()
    trainer.train()
    folder = trainer.args.output_dir
    saves = [lambda: trainer.mixture_weights().save_pretrained(folder), trainer.save_model]
    for save in (saves if weights_first else saves[::-1]) * 2:
        save()
    assert MixtureWeights.from_pretrained(folder).weights == trainer.mixture_weights().weights
    MixtureTrainer(trainer.model, trainer.args, texts()).save_model()
    with pytest.raises(LilymixError, match="has no weights"):
        MixtureWeights.from_pretrained(folder)


def test_plain_training_arguments_are_refused_by_name(tmp_path):
    with pytest.raises(LilymixError, match="takes a GroupDROConfig"):
        GroupDROTrainer(language_model(), TrainingArguments(str(tmp_path)), texts(), reference=language_model())


def test_resuming_passes_over_a_checkpoint_that_was_cut_off(language_trainer, tmp_path):
    settings = {"max_steps": 3, "save_steps": 1, "resume_from_checkpoint": True}
    first = language_trainer(**settings)
    first.train()
    (tmp_path / "proxy" / "checkpoint-3" / "trainer_state.json").write_text("{")
    marker = tmp_path / "proxy" / "checkpoint-1" / "trainer_state.json"
    marker.unlink()
    second = language_trainer(**settings)
    second.train()
    assert not marker.exists()
    assert second.mixture_weights().weights == pytest.approx(first.mixture_weights().weights)


@pytest.mark.slow
def test_the_page_on_trainers_works_as_written(hub, artefacts, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(artefacts, tmp_path / "work"))
    write_example_inputs(tmp_path / "work", artefacts)
    for snippet in python_snippets((ROOT / "docs" / "trainers.md").read_text()):
        exec(snippet.replace("max_steps=100", "max_steps=2"), {})
    assert {name for _, name in hub.repos} == {f"{USER}/my-lily", f"{USER}/proxy"}
    assert (tmp_path / "work" / "my-agent" / "README.md").is_file()


LAUNCHED = """
import sys
from datasets import load_dataset
from lilymix import GroupDROConfig, GroupDROTrainer

domains = {name: load_dataset(f"{sys.argv[1]}/robots", name) for name in ("careful", "sloppy")}
args = GroupDROConfig(sys.argv[2], max_steps=2, use_cpu=True, push_to_hub=True)
assert args.world_size == 2
GroupDROTrainer(None, args, domains, reference=f"{sys.argv[1]}/mix/reference").train()
"""


@pytest.mark.slow
def test_two_processes_push_one_model(hub, artefacts, tmp_path, torchrun):
    (tmp_path / "train.py").write_text(LAUNCHED)
    torchrun(tmp_path / "train.py", artefacts, tmp_path / "proxy")
    assert "weights.json" in published(hub, "proxy", tmp_path, artefacts)
