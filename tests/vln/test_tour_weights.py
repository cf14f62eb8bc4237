import json

import pytest

from lilymix.errors import LilymixError
from lilymix.mixing.weights import MixtureWeights
from lilymix.vln.pretrain import pretrain
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.pretraining_trainer import LilyTrainer
from lilymix.vln.samples.dataset import PretrainingDataset
from tests.support.folders import contents
from tests.support.frames import make_pan, write_tables, write_tours


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return [write_tours(folder / "walks", seed=1), write_tours(folder / "scrambled", seed=2, shuffled=True)]


@pytest.fixture(scope="module")
def train(start):
    def run(sources, folder, **settings):
        quick = {"max_steps": 2, "eval_steps": 20, "eval_samples": 4, "per_device_train_batch_size": 4}
        args = PretrainingConfig(output_dir=str(folder), init_from=str(start), disable_tqdm=True, **quick | settings)
        return pretrain(sources, args)

    return run


@pytest.fixture
def drawn(monkeypatch):
    """The domain of every training sample that is drawn."""
    names, sample = [], PretrainingDataset.__getitem__

    def record(self, index):
        if not self.held_out:
            names.append(self.domains[self.domain_ids[index]].name)
        return sample(self, index)

    monkeypatch.setattr(PretrainingDataset, "__getitem__", record)
    return names


@pytest.mark.slow
def test_a_source_in_random_order_loses_weight(sources, train, tmp_path, drawn):
    result = train(sources, tmp_path, learn_weights=True, weight_steps=20)
    learned = MixtureWeights.from_pretrained(tmp_path)
    assert learned.sizes == {"scrambled": 6, "walks": 6}
    assert learned.domains["walks"]["continuity"] > 0.6 and abs(learned.domains["scrambled"]["continuity"]) < 0.15
    assert result.weights == pytest.approx(learned.weights)
    assert result.weights["scrambled"] < 0.2
    assert len(set(learned.history["weights"]["walks"])) > 1
    assert drawn[:80].count("scrambled") == 40 and drawn[-8:].count("scrambled") <= 2


@pytest.mark.slow
def test_two_honest_sources_keep_about_their_shares(sources, train, tmp_path):
    result = train(
        [sources[0], write_tours(tmp_path / "more", seed=3)], tmp_path / "lily", learn_weights=True, weight_steps=8
    )
    assert result.weights["more"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_learning_resumes_after_its_finished_phases(sources, train, tmp_path, monkeypatch):
    settings = {"learn_weights": True, "weight_steps": 3}
    train(sources, tmp_path / "a" / "lily", **settings)
    step = LilyTrainer.training_step

    def interrupt(self, *args):
        if self.args.output_dir.endswith("main"):
            raise KeyboardInterrupt
        return step(self, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LilyTrainer, "training_step", interrupt)
        train(sources, tmp_path / "b" / "lily", **settings)
    train(sources[::-1], tmp_path / "b" / "lily", **settings)
    assert contents(tmp_path / "b" / "lily") == contents(tmp_path / "a" / "lily")


def test_a_weights_file_decides_the_draws_and_an_edit_redoes_the_run(sources, train, tmp_path, drawn):
    file = tmp_path / "weights.json"
    for percent in (25, 0):
        file.write_text(json.dumps({"weights": {"walks": 100 - percent, "scrambled": percent}}))
        drawn.clear()
        assert train(sources, tmp_path / "lily", weights=str(file)).weights["scrambled"] == percent / 100
        assert len(drawn) == 8 and drawn.count("scrambled") == 8 * percent / 100


def test_weights_are_not_deleted_by_the_run_that_reads_them(sources, train, tmp_path):
    (tmp_path / "weights.json").write_text('{"weights": {"walks": 1, "scrambled": 1}}')
    with pytest.raises(LilymixError, match="also an input"):
        train(sources, tmp_path, weights=str(tmp_path / "weights.json"))


def test_a_misspelt_domain_lists_the_valid_ones(sources, train, tmp_path):
    (tmp_path / "weights.json").write_text('{"weights": {"walk": 1, "scrambled": 1}}')
    with pytest.raises(LilymixError, match="scrambled, walks"):
        train(sources, tmp_path / "lily", weights=str(tmp_path / "weights.json"))


def test_a_source_with_no_path_gets_no_weight(sources, train, tmp_path):
    stills = write_tables(tmp_path / "stills", [make_pan()])
    result = train([stills, sources[0]], tmp_path / "lily", learn_weights=True, weight_steps=2)
    assert result.weights == {"stills": 0, "walks": 1}
    assert "stills has no video with a walk" in result.notes[0]
