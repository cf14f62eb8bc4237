"""A converted checkpoint against a plain reading of the original's data loader and model."""

import math
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch

from lilymix import FinetuningConfig, FinetuningData, LilyConfig, PredictionSettings, TaskData, finetune, predict
from lilymix.textfiles import read_json
from lilymix.vln.convert import convert_checkpoint
from tests.support.lily import tiny_tokenizer
from tests.support.navigation import POSITIONS, write_graph, write_json
from tests.support.vilbert import CONFIG, Vilbert
from tests.vln.features.test_store import encoded, write_lmdb

TEXT = "Leave the kitchen and turn left. " * 10 + "Stop in the office."
TOKENIZER = tiny_tokenizer(texts=[TEXT])  # its size decides the random weights, so our wording must not
HEADING = 1.0
LONG = ["hub", "e1", "e2", "e1", "hub", "s1", "hub", "n1", "n2"]
PATHS = [["hub", "e1", "e2", "e2"], ["hub", "e1", "e2"], [*LONG, "n2"], ["hub", "hub"], ["hub", "w1"] * 20]


def regions(viewpoint):
    rng, count = np.random.default_rng(list(POSITIONS).index(viewpoint)), 104 if viewpoint == "e1" else 3
    corners = np.sort(rng.uniform(0, 600, (count, 2, 2)), axis=1).reshape(count, 4)
    values = {"features": 5 * rng.normal(size=(count, 10)), "boxes": corners, "cls_prob": rng.random((count, 7))}
    return values | {"featureHeading": rng.uniform(0, 6, count), "featureElevation": rng.uniform(-1, 1, count)}


def original_score(model, path):
    ids = TOKENIZER(TEXT)["input_ids"]
    ids = torch.tensor([ids[:59] + ids[-1:]])
    headings = [HEADING, *(math.atan2(*np.subtract(POSITIONS[b], POSITIONS[a])[:2]) for a, b in pairwise(path))]
    tokens = []
    for node, (name, heading, following) in enumerate(
        zip(path[:8], headings, headings[1:] + headings[-1:], strict=False)
    ):
        seen = regions(name)
        rows = zip(seen["features"], seen["boxes"] / 600, seen["featureHeading"], seen["featureElevation"], strict=True)
        for feature, box, own, elevation in [(seen["features"].mean(0), (0, 0, 1, 1), 0, 0), *rows][:101]:
            angles = [wave(a) for a in (own - heading, elevation, own - following) for wave in (math.sin, math.cos)]
            tokens.append((feature, [*box, (box[2] - box[0]) * (box[3] - box[1]), *angles], node))
    features, locations, nodes = (torch.tensor(np.array([column])) for column in zip(*tokens, strict=True))
    inputs = ids, torch.ones_like(ids), features.float(), locations.float(), nodes, torch.ones_like(nodes)
    return model(*inputs)["ranking_logits"].item()


@pytest.fixture
def original(tmp_path):
    """The scores that the original gives. Its checkpoint is converted, and its data lie beside it."""
    # Deeper, random weights would give every path nearly the same score.
    shallow = {"num_hidden_layers": 1, "v_num_hidden_layers": 1, "t_biattention_id": [1], "v_biattention_id": [1]}
    model = Vilbert(CONFIG | shallow | {"vocab_size": len(TOKENIZER)})
    scores = [original_score(model, path) for path in PATHS]
    torch.save(model.weights, tmp_path / "best_unseen.bin")
    TOKENIZER.save_pretrained(tmp_path / "tokenizer")
    config = write_json(tmp_path / "config.json", model.config)
    convert_checkpoint(tmp_path / "best_unseen.bin", config, tmp_path / "lily", tmp_path / "tokenizer")
    records = {
        f"s-{name}".encode(): {"image_w": 600, "image_h": 600} | {k: encoded(v) for k, v in regions(name).items()}
        for name in POSITIONS
    }
    write_lmdb(tmp_path / "regions.lmdb", {key: pickle.dumps(record) for key, record in records.items()})
    write_graph(tmp_path, "s")
    record = {"path_id": 1, "scan": "s", "heading": HEADING, "path": PATHS[1], "instructions": [TEXT]}
    write_json(tmp_path / "R2R_val_unseen.json", [record])
    return scores


def write_beams(folder, paths):
    beams = [{"instr_id": "1_0", "ranked_paths": [[[name, 0.5, 0.0] for name in path] for path in paths]}]
    return str(write_json(folder / "beams.json", beams))


def test_a_converted_checkpoint_scores_candidates_as_the_original_with_nothing_set(original, tmp_path, monkeypatch):
    monkeypatch.setattr("lilymix.vln.predict.size_of", lambda config: "base")
    monkeypatch.setattr("lilymix.vln.predict.fast_dtype", lambda device: torch.bfloat16)
    data = TaskData("r2r", str(tmp_path), str(tmp_path), str(tmp_path / "regions.lmdb"))
    settings = PredictionSettings(
        str(tmp_path / "lily"), str(tmp_path / "out"), candidates=write_beams(tmp_path, PATHS)
    )
    ((_, scores),) = read_json(predict(data, settings).files[1])
    assert scores == pytest.approx(original, abs=2e-5)
    assert abs(original[0] - original[1]) > 1e-3


def test_a_ranker_that_is_trained_here_ranks_with_the_inputs_that_it_was_trained_on(original, tmp_path):
    files = str(tmp_path), str(tmp_path), str(tmp_path / "regions.lmdb")
    data = FinetuningData("r2r", *files, train_split="val_unseen", candidates=write_beams(tmp_path, PATHS[:4]))
    settings = {"head": "ranking", "max_steps": 1, "eval_strategy": "no", "per_device_train_batch_size": 1}
    finetune(data, FinetuningConfig(str(tmp_path / "ranker"), model_name_or_path=str(tmp_path / "lily"), **settings))
    assert not LilyConfig.from_pretrained(tmp_path / "ranker").original_inputs
    assert "input projection is new" not in (tmp_path / "ranker" / "README.md").read_text()
