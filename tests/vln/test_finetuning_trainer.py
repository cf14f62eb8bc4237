import copy

import pytest
import torch

from lilymix import FinetuningConfig, LilyForNavigation, NavigationDataset, NavigationTrainer, TaskData
from lilymix.errors import LilymixError
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.predict import PredictionSettings, predict
from tests.support.lily import tiny_lily, tiny_processor, unmoved_parameters
from tests.support.navigation import WORDS, task_values, write_json


@pytest.fixture
def args(tmp_path):
    return FinetuningConfig(str(tmp_path / "out"), max_steps=2, warmup_steps=0, weight_decay=0.0, eval_steps=2)


@pytest.fixture(scope="module")
def data(task):
    return TaskData(**task_values(task))


def candidate_file(task, split, folder):
    episodes = load_split(task, "r2r", split)
    records = [{"instr_id": e.instr_id, "ranked_paths": [e.path[:1], e.path]} for e in episodes]
    return str(write_json(folder / f"{split}.json", records))


def unmoved_by_training(trainer):
    before = copy.deepcopy(trainer.model)
    assert trainer.train().global_step == 2
    return unmoved_parameters(before, trainer.model)


def test_every_parameter_that_navigation_uses_moves(task, args):
    reverie = TaskData(**task_values(task, "reverie"))
    trainer = NavigationTrainer(
        model=task / "lily", args=args.replace(rollout_share=1.0), train_dataset=NavigationDataset.from_task(reverie)
    )
    # Words never attend to views, so the text stream ends at its keys and values, and nothing is pooled.
    unused = ("lily.text_layers.1.", "lily.cross_layers.0.text.", "lily.text_pooler.", "lily.visual_pooler.")
    expected = [name for name, _ in trainer.model.named_parameters() if name.startswith(unused)]
    expected = [name for name in expected if "text.query_key_value" not in name]
    assert trainer.model.object_head is not None and trainer.model.map_head is not None
    assert [name for name in unmoved_by_training(trainer) if not is_softmax_shift(name)] == expected


def is_softmax_shift(name):
    """A bias that is added to all the logits of a softmax, and so has no gradient but for rounding."""
    return name.endswith(("object_head.score.2.bias", "object_head.score.3.bias", "ranking_head.bias"))


def test_every_parameter_of_the_ranker_moves_and_it_selects_paths(task, data, args, tmp_path):
    train, unseen = (
        NavigationDataset.from_task(data, split, candidate_file(task, split, tmp_path))
        for split in ("train", "val_unseen")
    )
    trainer = NavigationTrainer(task / "lily", args.replace(head="ranking"), train, eval_dataset=unseen)
    assert all(map(is_softmax_shift, unmoved_by_training(trainer)))
    trainer.save_model()
    settings = PredictionSettings(args.output_dir, str(tmp_path), candidates=str(tmp_path / "val_unseen.json"))
    expected = {f"eval_{name}": value for name, value in predict(data, settings).metrics.items()}
    assert expected.items() < trainer.evaluate().items()


def test_evaluation_adds_the_users_metrics_to_the_official_ones(data, args):
    def compute_metrics(prediction):
        pairs = list(zip(prediction.predictions, prediction.label_ids, strict=True))
        assert all(found.instr_id == episode.instr_id for found, episode in pairs)
        return {"arrived": 100 * sum(found.path[-1] == episode.path[-1] for found, episode in pairs) / len(pairs)}

    splits = {split: NavigationDataset.from_task(data, split) for split in ("train", "val_unseen")}
    model, processor = tiny_lily(LilyForNavigation, words=WORDS), tiny_processor(WORDS)
    trainer = NavigationTrainer(model, args, splits["train"], splits, processor, compute_metrics=compute_metrics)
    metrics = trainer.evaluate()
    assert trainer.model is model
    assert all(metrics[f"eval_{split}_arrived"] == metrics[f"eval_{split}_sr"] for split in splits)
    assert len(trainer.predict(splits["val_unseen"]).predictions) == 8


def test_compute_loss_returns_the_models_outputs_on_request(task, data, args):
    trainer = NavigationTrainer(task / "lily", args.replace(rollout_share=0.0), NavigationDataset.from_task(data))
    batch = next(iter(trainer.get_train_dataloader()))
    loss, outputs = trainer.compute_loss(trainer.model, batch, return_outputs=True)
    assert len(outputs.logits) == 32 * 3  # two moves and a stop for each instruction
    torch.testing.assert_close(trainer.compute_loss(trainer.model, batch), loss)


def test_a_model_without_a_decision_head_and_a_ranker_without_candidates_are_refused(task, data, args):
    dataset = NavigationDataset.from_task(data)
    for model, head in (tiny_lily(), "navigation"), (task / "lily", "ranking"):
        with pytest.raises(LilymixError, match="Give a LilyForNavigation, or"):
            NavigationTrainer(model, args.replace(head=head), dataset, processing_class=tiny_processor())
