import datasets
import pytest

from lilymix.textfiles import read_json
from lilymix.vln.evaluation.scoring import score_file
from lilymix.vln.matterport.annotations import load_split
from tests.support.lily import save_tiny_bert
from tests.support.navigation import task_flags
from tests.support.tours import save_tiny_encoder

pytestmark = pytest.mark.slow


def test_run_r2r_goes_from_an_agent_to_a_ranked_leaderboard_file(python, task, tmp_path):
    flags = [*task_flags(task)[2:], "--model_name_or_path", task / "lily", "--max_steps", 2, "--eval_strategy", "no"]
    printed = python("examples/run_r2r.py", *flags, "--num_beams", 3, "--output_dir", tmp_path)
    assert "ranked, val_unseen (path selection, exploration not counted)" in printed
    ranked = tmp_path / "ranked" / "val_unseen" / "predictions.json"
    assert score_file(ranked, task / "R2R_val_unseen.json", task / "connectivity").scored == 8
    assert read_json(tmp_path / "ranking" / "config.json")["architectures"] == ["LilyForPathRanking"]


def test_run_reverie_needs_no_data(python, tmp_path):
    models = ["--encoder", save_tiny_encoder(tmp_path / "clip"), "--text_model", save_tiny_bert(tmp_path / "bert")]
    flags = ["--max_steps", 2, "--eval_strategy", "no", "--simulated_houses", 2]
    python("examples/run_reverie.py", *models, *flags, "--output_dir", tmp_path / "run")
    houses, walks = tmp_path / "run" / "houses", tmp_path / "run" / "walks" / "val_unseen" / "predictions.json"
    scores = score_file(walks, houses / "REVERIE_val_unseen.json", houses / "connectivity", houses / "BBoxes.json")
    assert scores.scored == scores.annotated > 0
    assert "rgspl" in scores.metrics


@pytest.mark.parametrize("name", ["r2r", "reverie"])
def test_a_dataset_script_builds_and_pushes(python, hub, task, tmp_path, name):
    python(f"dataset_scripts/{name}.py", task, "--output_dir", tmp_path / name, "--repo_id", f"lab/{name}-script")
    episodes = load_split(task, name, "val_unseen")
    assert load_split(f"lab/{name}-script", name, "val_unseen") == episodes
    rows = datasets.load_dataset(str(tmp_path / name), split="val_unseen")
    assert list(rows["instr_id"]) == [episode.instr_id for episode in episodes]
