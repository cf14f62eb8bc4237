import csv
import math
import re
from pathlib import Path

import pytest

from lilymix import LilyConfig, PredictionSettings, TaskData, predict, report_predictions
from lilymix.errors import LilymixError
from lilymix.textfiles import read_json
from lilymix.vln.evaluation.failures import first_wrong_step, outcome
from lilymix.vln.evaluation.plots import top_down_plot
from lilymix.vln.matterport.graphs import read_graph
from tests.support.navigation import task_values, write_graph, write_json, write_maze

TEXT = "=1+1 <script>alert(1)</script>"
WALKS = {
    "1_0": ["hub", "n1", "n2"],
    "1_1": ["hub", "e1", "hub", "n1", "n2"],
    "1_2": ["hub", "n1"],
    "1_3": ["hub", "n1", "n2", "n1"],
    "1_4": ["hub", "s1", "s2"],
}


@pytest.fixture
def files(task, tmp_path):
    record = {"path_id": 1, "scan": "house0123", "heading": 0, "path": WALKS["1_0"], "instructions": [TEXT] * 5}
    write_json(tmp_path / "R2R" / "R2R_val_unseen.json", [record])
    walks = write_json(tmp_path / "walks.json", [{"instr_id": name, "trajectory": w} for name, w in WALKS.items()])
    return walks, tmp_path / "R2R", task / "connectivity"


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_instruction_gets_its_outcome_and_first_wrong_step_worst_first(cli, files, tmp_path):
    flags = ["--annotations", files[1], "--connectivity", files[2], "--output_dir", tmp_path / "report"]
    result = cli("vln", "report", files[0], *flags)
    assert re.search(r"(?m)^walked past the goal +1 +20\.0%$", result.out)
    rows = read_rows(tmp_path / "report" / "episodes.csv")
    assert [(row["instr_id"], row["outcome"], row["first_wrong_step"], float(row["spl"])) for row in rows] == [
        ("1_4", "wrong turn", "1", 0),
        ("1_2", "stopped early", "2", 0),
        ("1_3", "walked past the goal", "3", 0),
        ("1_1", "success", "1", 50),
        ("1_0", "success", "", 100),
    ]
    page = (tmp_path / "report" / "report.html").read_text()
    assert re.findall(r"<b>(1_\d)</b>", page) == ["1_4", "1_2", "1_3"]
    assert "<h1>walks.json on R2R_val_unseen</h1>" in page
    for group in ("house0123", "6 to 9 m"):
        assert re.search(rf"{group}</td><td[^>]*>5</td>\s*<td[^>]*>40\.0</td><td[^>]*>30\.0<", page)


def test_an_instruction_stays_text(files, tmp_path):
    result = report_predictions(*files, tmp_path / "report")
    assert "<script>" not in result.report.read_text() and "&lt;script&gt;" in result.report.read_text()
    assert read_rows(result.episodes)[0]["instruction"] == f"'{TEXT}"


def test_bad_input_writes_nothing_and_a_users_file_is_kept(files, tmp_path):
    own = write_json(tmp_path / "mine" / "episodes.csv", "mine")
    with pytest.raises(LilymixError, match="not written by lilymix"):
        report_predictions(*files, own.parent)
    write_json(files[0], read_json(files[0])[1:])
    with pytest.raises(LilymixError, match="1_0"):
        report_predictions(*files, tmp_path / "report")
    assert read_json(own) == "mine" and not (tmp_path / "report").exists()
    assert sum(report_predictions(*files, tmp_path / "report", partial=True).outcomes.values()) == 4


def test_reverie_is_judged_by_where_the_target_can_be_seen(task, tmp_path):
    records = read_json(task / "REVERIE_val_unseen.json")
    walks = [{"instr_id": f"{r['id']}_0", "trajectory": r["path"], "predObjId": r["objId"]} for r in records]
    walks[0]["trajectory"] = ["hub", "n1"]
    file = write_json(tmp_path / "walks.json", walks)
    result = report_predictions(file, task, task / "connectivity", tmp_path / "report", task / "BBoxes.json")
    assert result.outcomes == {"success": 15, "stopped early": 1, "walked past the goal": 0, "wrong turn": 0}
    assert read_rows(result.episodes)[0]["rgs"] == "100.0"


def test_following_a_path_that_passes_its_own_goal_is_no_overshoot():
    assert outcome([0, 1, 2], [0, 1, 2, 3, 1], success=False, oracle_success=True) == "stopped early"
    assert first_wrong_step([0], [0]) is None


def test_a_plot_faces_where_the_agent_starts_and_has_one_scale_and_only_the_floor_of_its_paths(tmp_path):
    places = {"a": (0, 0, 0), "b": (0, 7, 0), "c": (3, 0, 0), "up": (0, 0, 3), "over": (1, 1, 3)}
    graph = read_graph(write_graph(tmp_path, "s", places, [("a", "b"), ("a", "c"), ("up", "over")]))
    plot = top_down_plot(graph, [0, 2], [0, 1], [1], heading=0)
    assert (plot.metre, plot.true_path, plot.walk[1]) == (30, [(105, 255), (105, 45)], (195, 255))
    assert len(plot.edges) == 2
    facing_c = top_down_plot(graph, [0, 2], [0, 1], [1], heading=math.pi / 2)
    assert (facing_c.walk, facing_c.true_path[1]) == ([(255, 195), (255, 105)], (45, 195))  # ahead, and to the left


def test_the_title_names_the_agent_that_predicted(task, tmp_path):
    agent = Path(__file__).parents[1] / "fixtures" / "v2" / "agent"
    config = LilyConfig.from_pretrained(agent)
    data = TaskData(**task_values(write_maze(tmp_path, config.feature_size, config.encoder_name)))
    walks = predict(data, PredictionSettings(str(agent), str(tmp_path / "walks"))).files[0]
    page = report_predictions(walks, data.annotations, data.connectivity, tmp_path / "report").report.read_text()
    assert "<h1>agent on R2R_val_unseen</h1>" in page and "Protocol: single run." in page


@pytest.mark.slow
def test_every_failure_is_drawn_with_its_first_wrong_step_and_can_be_filtered(files, tmp_path, page):
    page.goto(report_predictions(*files, tmp_path / "report").report.as_uri())
    assert page.locator("figure .facing").count() == page.locator("figure").count() == 3
    past = page.locator("figure", has_text="1_3")
    assert [step.get_attribute("class") for step in past.locator(".walk polyline").all()] == [None, None, "wrong"]
    assert page.locator("figure", has_text="1_2").locator("rect").get_attribute("fill") == "#b0003a"
    page.get_by_label("Wrong turn").check()
    assert page.locator("figure:visible b").all_inner_texts() == ["1_4"]


def test_scoring_and_reporting_import_no_model_library(python, files, tmp_path):
    script = """
import sys
from lilymix import report_predictions, score_file
print(score_file(*sys.argv[1:4]).scored, report_predictions(*sys.argv[1:]).metrics["sr"])
assert not {"torch", "transformers", "datasets", "matplotlib"} & set(sys.modules)
"""
    assert python("-c", script, *files, tmp_path / "report").split() == ["5", "40.0"]
