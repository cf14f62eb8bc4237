import numpy as np
import pytest
import torch

from lilymix import LilyForPreTraining, LilyProcessor, LilyTrainer, PretrainingConfig, PretrainingDataset
from lilymix.errors import LilymixError
from tests.support.lily import save_tiny_lily, tiny_lily, tiny_processor, unmoved_parameters


@pytest.fixture(scope="module")
def splits(tours):
    return [PretrainingDataset.from_tours(tours, split) for split in ("train", "test")]


@pytest.fixture
def args(tmp_path):
    return PretrainingConfig(str(tmp_path / "out"), max_steps=2, per_device_train_batch_size=2, weight_decay=0.0)


@pytest.mark.parametrize("given", ["folder", "loaded object", "new object"])
def test_every_parameter_moves_and_the_saved_folder_is_whole(start, splits, args, given):
    model = {"folder": start, "loaded object": LilyForPreTraining.from_pretrained(start), "new object": tiny_lily()}
    processor = tiny_processor() if given == "new object" else None
    trainer = LilyTrainer(model=model[given], args=args, train_dataset=splits[0], processing_class=processor)
    assert trainer.train().global_step == 2
    trainer.save_model()
    assert unmoved_parameters(tiny_lily(), LilyForPreTraining.from_pretrained(args.output_dir)) == []
    assert LilyProcessor.from_pretrained(args.output_dir).tokenizer.vocab == tiny_processor().tokenizer.vocab


def test_evaluation_adds_the_users_metrics_to_its_own(start, splits, args):
    def compute_metrics(prediction):
        (scores, logits, leads), labels = prediction.predictions, prediction.label_ids
        assert scores.shape == (64, 5, 3) and logits.shape == labels.shape == (64, 8)
        assert (labels[:, 0] == 1).all() and (labels[:, 1:4] == -100).all() and (labels[:, 4:7] == 0).any(0).all()
        assert leads.shape == (64,) and 0 < np.isnan(leads).sum() < 32
        return {"mine": float(scores[:, :, 0].sum(1).mean())}

    trainer = LilyTrainer(start, args, splits[0], eval_dataset={"unseen": splits[1]}, compute_metrics=compute_metrics)
    metrics = trainer.evaluate()
    assert metrics["eval_unseen_mine"] == metrics["eval_unseen_loss"] > 0
    assert 0 < metrics["eval_unseen_judgment_auc_foreign_nodes"] < 1
    assert 0 < metrics["eval_unseen_turn_accuracy"] < 1


def test_compute_loss_returns_the_models_outputs_on_request(start, splits, args):
    trainer = LilyTrainer(start, args.replace(masked_vision=False), splits[0])
    batch = next(iter(trainer.get_train_dataloader()))
    loss, outputs = trainer.compute_loss(trainer.model, batch, return_outputs=True)
    assert outputs.task_scores[:, :, 2].tolist() == [[1, 0, 1, 1, 1]] * 2
    assert len(outputs.ranking_logits) == len(batch["input_ids"])
    torch.testing.assert_close(trainer.compute_loss(trainer.model, batch), loss)


def test_a_stored_model_is_fitted_to_the_datas_features(splits, args, tmp_path):
    other = save_tiny_lily(tmp_path / "other", encoder_name="regions", feature_size=10)
    config = LilyTrainer(other, args, splits[0]).model.config
    assert (config.encoder_name, config.feature_size) == ("synthetic", 16)


def test_bad_input_is_named(tours, splits, args):
    with pytest.raises(LilymixError, match="processing_class"):
        LilyTrainer(tiny_lily(), args, splits[0])
    with pytest.raises(LilymixError, match="Give caption_model to its `from_tours`"):
        LilyTrainer(tiny_lily(), args.replace(caption_model="bert"), splits[0])
    with pytest.raises(LilymixError, match="Valid names: train, test"):
        PretrainingDataset.from_tours(tours, "validation")
