import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lilymix.errors import LilymixError
from lilymix.textfiles import read_json
from lilymix.vln.builders import build_annotations
from lilymix.vln.evaluation.scoring import score_file
from lilymix.vln.evaluation.walk_metrics import dynamic_time_warping, r2r_metrics
from lilymix.vln.matterport.annotations import load_split
from lilymix.vln.matterport.graphs import Graphs
from lilymix.vln.matterport.predictions import read_candidates, read_predictions
from lilymix.vln.metrics import load_metric
from tests.support.navigation import write_graph, write_json, write_rxr

REAL = {
    "r2r_val_unseen_random_agent.json": ("r2r/R2R_val_unseen.json", []),
    "r2r_val_unseen_llm_agent_100.json": ("r2r/variants/R2R_val_unseen_instr.json", ["--partial"]),
    "reverie_v1_val_seen_noisy_agent.json": ("reverie_v1/REVERIE_val_seen.json", ["--bboxes", "reverie_v1/BBox"]),
}


@pytest.mark.parametrize("name", REAL)
def test_the_command_reproduces_other_evaluators(cli, navigation_data, monkeypatch, name):
    monkeypatch.chdir(navigation_data)
    annotations, flags = REAL[name]
    result = cli(
        "vln",
        "score",
        f"predictions/{name}",
        "--annotations",
        annotations,
        "--connectivity",
        "connectivity",
        "--json",
        *flags,
    )
    expected, scores = read_json("predictions/expected.json")[name]["scores"], json.loads(result.out)
    digits = 2 if "llm" in name else 4
    assert {metric: round(scores[metric], digits) for metric in expected} == expected


def test_metrics_of_a_detour_by_hand(tmp_path):
    write_graph(tmp_path, "s")
    graph = Graphs(tmp_path)["s"]
    walk, true_path = (
        graph.path_indices(["hub", "e1", "hub", "n1", "n2"], ""),
        graph.path_indices(["hub", "n1", "n2"], ""),
    )
    ndtw = 100 * math.exp(-4 / 9)
    expected = {"tl": 16, "ne": 0, "osr": 100, "sr": 100, "spl": 50, "ndtw": ndtw, "sdtw": ndtw, "cls": 50}
    assert r2r_metrics(graph, walk, true_path) == pytest.approx(expected)
    assert dynamic_time_warping(np.array([[1.0, 9], [9, 2], [9, 3]])) == 6


def test_exactly_three_metres_is_a_failure(tmp_path):
    write_graph(tmp_path, "s", {"a": (0, 0, 0), "b": (3, 0, 0)}, [("a", "b")])
    assert r2r_metrics(Graphs(tmp_path)["s"], [0], [0, 1])["sr"] == 0


def perfect(task, name="R2R"):
    return [
        {"instr_id": f"{record.get('id', record['path_id'])}_0", "trajectory": [[v, 0, 0] for v in record["path"]]}
        for record in read_json(task / f"{name}_val_unseen.json")
    ]


def score(task, tmp_path, records, name="R2R", **settings):
    file = write_json(tmp_path / "predictions.json", records)
    return score_file(file, task / f"{name}_val_unseen.json", task / "connectivity", **settings)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda records: records.pop(0), r"1 of the 8 instructions are missing \(85_0\)"),
        (lambda records: records.append(records[0]), "85_0 appears twice"),
        (lambda records: records[0]["trajectory"].pop(0), "85_0: the path begins at n1"),
        (lambda records: records[0]["trajectory"].pop(1), "85_0: the step from hub to n2 is no edge"),
        (lambda records: records[0]["trajectory"].append(["attic", 0, 0]), "85_0: 'attic' is not a viewpoint"),
        (lambda records: records[0].update(trajectory=[]), "85_0: a path must"),
        (lambda records: records.append(records[0] | {"instr_id": "9_9"}), r"not in the annotations \(9_9\)"),
        (lambda records: records[0].update(predObjID=3), "predObjId or pred_objid"),
    ],
)
def test_a_bad_prediction_names_its_instruction(task, tmp_path, corrupt, message):
    records = perfect(task)
    corrupt(records)
    with pytest.raises(LilymixError, match=message):
        score(task, tmp_path, records)


def test_partial_scores_the_overlap(task, tmp_path):
    records = perfect(task)[:2]
    records[0]["trajectory"] = [["hub"], ["hub", "hub"]]
    scores = score(task, tmp_path, records, partial=True)
    assert (scores.scored, scores.annotated, scores.metrics["sr"], scores.metrics["tl"]) == (2, 8, 50, 4)


def test_a_fourth_instruction_may_be_left_out(task, tmp_path):
    record = read_json(task / "R2R_val_unseen.json")[0] | {"instructions": list("abcd")}
    annotations = write_json(tmp_path / "a.json", [record])
    for count in (3, 4):
        records = [{"instr_id": f"85_{i}", "trajectory": record["path"]} for i in range(count)]
        assert score_file(write_json(tmp_path / "p.json", records), annotations, task / "connectivity").scored == count


@pytest.mark.parametrize(("key", "spell", "merged"), [("predObjId", int, True), ("pred_objid", str, False)])
def test_reverie_reads_both_object_spellings_and_both_box_forms(task, tmp_path, key, spell, merged):
    for name, objects in read_json(task / "BBoxes.json").items():
        write_json(tmp_path / "BBox" / f"{name}.json", {name.split("_")[1]: objects})
    records = [record | {key: spell(record["instr_id"].split("_")[1])} for record in perfect(task, "REVERIE")]
    for record in records[:4]:
        record[key] = None
    for record in records[:2]:
        record["trajectory"].append(record["trajectory"][1])
    scores = score(task, tmp_path, records, "REVERIE", bboxes=task / "BBoxes.json" if merged else tmp_path / "BBox")
    assert scores.metrics == {"tl": 8.5, "osr": 100, "sr": 87.5, "spl": 87.5, "rgs": 75, "rgspl": 75}


def test_reverie_is_never_scored_without_its_boxes(task, tmp_path):
    with pytest.raises(LilymixError, match="--bboxes"):
        score(task, tmp_path, perfect(task, "REVERIE"), "REVERIE")
    other = write_json(tmp_path / "boxes.json", {"elsewhere_hub": {}})
    with pytest.raises(LilymixError, match="no bounding boxes for building house"):
        score(task, tmp_path, perfect(task, "REVERIE"), "REVERIE", bboxes=other)


def test_a_test_split_cannot_be_scored(task, tmp_path):
    file = write_json(tmp_path / "p.json", [{"instr_id": "93_0", "trajectory": ["hub"]}])
    with pytest.raises(LilymixError, match="has no goal"):
        score_file(file, task / "R2R_test.json", task / "connectivity", partial=True)


@pytest.mark.slow
def test_the_evaluate_modules(task, tmp_path):
    reference = {"scan": "house0123", "path": ["hub", "n1", "n2"]}
    connectivity = str(task / "connectivity")
    r2r = load_metric("r2r", cache_dir=str(tmp_path)).compute(
        predictions=[reference["path"], ["hub"]], references=[reference] * 2, connectivity=connectivity
    )
    assert (r2r["sr"], r2r["ne"]) == (50, 4)
    reverie = load_metric("reverie", cache_dir=str(tmp_path)).compute(
        predictions=[{"path": reference["path"], "object_id": object_id} for object_id in "12"],
        references=[reference | {"object_id": "1"}] * 2,
        connectivity=connectivity,
        bboxes=str(task / "BBoxes.json"),
    )
    assert (reverie["sr"], reverie["rgs"]) == (100, 50)


def test_predictions_saved_on_windows_score_as_clean_ones(task, tmp_path):
    records = perfect(task)
    records[0]["trajectory"] = records[0]["trajectory"][:1]
    padded = [record | {"instr_id": f" {record['instr_id']} "} for record in records]
    saved = tmp_path / "saved.json"
    saved.write_bytes(f"\n{json.dumps(padded, indent=2)}  \n\n".replace("\n", "\r\n").encode("utf-8-sig"))
    scores = score_file(saved, task / "R2R_val_unseen.json", task / "connectivity")
    assert scores == score(task, tmp_path, records) and scores.metrics["sr"] == 87.5


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["hub", "n1", "", " "]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("hub"), inner),
    max_leaves=8,
)
KEYS = ["instr_id", "trajectory", "predObjId", "ranked_paths", "exploration_path", "scores", "object_ids"]


@given(st.lists(st.fixed_dictionaries({}, optional=dict.fromkeys(KEYS, JSON)) | JSON, max_size=2))
@pytest.mark.parametrize("read", [read_predictions, read_candidates])
def test_any_json_is_read_whole_or_refused_with_the_files_name(tmp_path_factory, read, records):
    file = write_json(tmp_path_factory.getbasetemp() / "any.json", records)
    try:
        found = read(file)
    except LilymixError as error:
        assert "any.json" in str(error)
    else:
        assert len(found) == len(records)


def test_every_faulty_graph_and_box_file_is_named_at_once(tmp_path):
    record = {"heading": 0, "path": ["hub"], "instruction": "Find it.", "objId": 1}
    annotations = write_json(tmp_path / "a.json", [record | {"instr_id": scan, "scan": scan} for scan in "xyz"])
    predictions = write_json(tmp_path / "p.json", [{"instr_id": scan, "trajectory": ["hub"]} for scan in "xyz"])
    for scan in "xyz":
        write_json(tmp_path / "boxes" / f"{scan}_hub.json", {"hub": {}} if scan == "y" else [])
    write_graph(tmp_path / "graphs", "x")
    write_graph(tmp_path / "graphs", "y").write_text("[")
    files = predictions, annotations, tmp_path / "graphs", tmp_path / "boxes"
    with pytest.raises(LilymixError, match=r"2 faults:\n.*y_connectivity.json is not valid.*\n.*no z_connectivity"):
        score_file(*files)
    for scan in "yz":
        write_graph(tmp_path / "graphs", scan)
    with pytest.raises(LilymixError, match=r"2 faults:\n.*x_hub.*\n.*z_hub"):
        score_file(*files)


def test_the_predicted_split_is_found_in_a_folder_or_a_built_dataset(task, tmp_path):
    records = perfect(task)
    records[0]["trajectory"] = ["hub"]
    expected = score(task, tmp_path, records)
    build_annotations("r2r", task, tmp_path / "built")
    # R4R's ids look like R2R's. This smaller file has the same ones, for paths that start elsewhere.
    folder = shutil.copytree(task, tmp_path / "annotations", ignore=shutil.ignore_patterns("lily"))
    reversed_paths = [r | {"path": r["path"][::-1], "heading": 0} for r in read_json(task / "R2R_val_unseen.json")]
    write_json(folder / "R4R_val_unseen.json", reversed_paths)
    for annotations in (folder, tmp_path / "built"):
        assert score_file(tmp_path / "predictions.json", annotations, task / "connectivity") == expected
    with pytest.raises(LilymixError, match=r"1 of the 8 instructions are missing \(85_0\)"):
        score_file(write_json(tmp_path / "p.json", records[1:]), folder, task / "connectivity")
    with pytest.raises(LilymixError, match=r"none of the instructions \(9_9\).*R2R_train\.json"):
        score_file(write_json(tmp_path / "p.json", [records[0] | {"instr_id": "9_9"}]), folder, task / "connectivity")
    with pytest.raises(LilymixError, match=r"holds neither files such as R2R_val_unseen\.json"):
        score_file(tmp_path / "p.json", task / "connectivity", task / "connectivity")


def test_r4r_needs_every_instruction_and_ndtw_tells_a_shortcut_from_the_path(task, tmp_path):
    path = ["hub", "e1", "e2", "e1", "hub", "n1"]
    record = {"path_id": 0, "scan": "house0123", "heading": 0, "path": path, "instructions": list("abcdefghi")}
    write_json(tmp_path / "R4R_val_unseen.json", [record])

    def scored(walk, count=range(9)):
        records = [{"instr_id": f"0_{number}", "trajectory": walk} for number in count]
        return score_file(write_json(tmp_path / "p.json", records), tmp_path, task / "connectivity").metrics

    assert (scored(path)["ndtw"], scored(path)["spl"]) == (100, 20)
    assert (scored(["hub", "n1"])["ndtw"], scored(["hub", "n1"])["spl"]) == (
        pytest.approx(100 / math.e ** (16 / 18)),
        100,
    )
    with pytest.raises(LilymixError, match=r"missing \(0_3\)"):
        scored(path, {*range(9)} - {3})


def test_rxr_is_scored_in_the_languages_that_were_predicted(task, tmp_path):
    write_rxr(task, tmp_path)
    english = [episode for episode in load_split(tmp_path, "rxr", "val_unseen") if episode.language == "en-IN"]
    lines = [json.dumps({"instruction_id": int(episode.instr_id), "path": episode.path}) for episode in english]
    (tmp_path / "submission.jsonl").write_text("\r\n".join(lines) + "\r\n\r\n")
    scores = score_file(tmp_path / "submission.jsonl", tmp_path, task / "connectivity")
    assert (scores.scored, scores.annotated, scores.metrics["ndtw"]) == (8, 8, 100)
    (tmp_path / "submission.jsonl").write_text("\n".join(lines)[:-5])
    with pytest.raises(LilymixError, match="line 8 is not valid JSON"):
        score_file(tmp_path / "submission.jsonl", tmp_path, task / "connectivity")
