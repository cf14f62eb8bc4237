"""Leaderboard files and candidate files."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError
from lilymix.textfiles import read_json
from lilymix.vln.matterport.annotations import Query
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.vln.matterport.records import (
    ID_KEYS,
    finite_number,
    identifier,
    read_records,
    required,
    viewpoint_sequence,
)

PREDICTIONS = "predictions.json"
OBJECT_KEYS = ("predObjId", "pred_objid")
# REVERIE's own baseline writes this when no object is visible.
NO_OBJECT = "-1"


@dataclass(frozen=True)
class Prediction:
    instr_id: str
    path: tuple[str, ...]
    object_id: str | None = None


@dataclass(frozen=True)
class Candidates:
    """The paths that a search proposed for one instruction, best first."""

    instr_id: str
    paths: tuple[tuple[str, ...], ...]
    exploration: tuple[str, ...] = ()  # the walk that the search needed in order to find them
    scores: tuple[float, ...] | None = None  # the proposing model's
    object_ids: tuple[str, ...] | None = None  # the object that it chose at the end of each


def _by_instruction(path: str | Path, what: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    seen = set()
    for where, record in read_records(path, what):
        instr_id = identifier(required(record, where, *ID_KEYS), "instr_id", where)
        if instr_id in seen:
            raise LilymixError(f"{path}: instruction {instr_id} appears twice. Keep one.")
        seen.add(instr_id)
        yield instr_id, f"{path}, instruction {instr_id}", record


def _object_id(value: Any, where: str) -> str:
    return NO_OBJECT if value is None else identifier(value, "the predicted object", where)


def read_predictions(path: str | Path) -> dict[str, Prediction]:
    predictions = {}
    for instr_id, where, record in _by_instruction(path, "predictions"):
        objects = {_object_id(record[key], where) for key in OBJECT_KEYS if key in record}
        if len(objects) > 1:
            raise LilymixError(f"{where}: {' and '.join(OBJECT_KEYS)} disagree. Keep one.")
        if not objects and (misspelt := [key for key in record if "obj" in key.lower() and "pred" in key.lower()]):
            raise LilymixError(f"{where}: unknown key {misspelt[0]!r}. Name the object {' or '.join(OBJECT_KEYS)}.")
        viewpoints = viewpoint_sequence(required(record, where, "trajectory", "path"), where)
        predictions[instr_id] = Prediction(instr_id, viewpoints, min(objects, default=None))
    return predictions


def _one_each(values: Any, count: int, what: str, where: str) -> list[Any]:
    if not isinstance(values, list) or len(values) != count:
        raise LilymixError(f"{where}: {what} must hold one value for each of the {count} ranked_paths.")
    return values


def read_candidates(path: str | Path) -> dict[str, Candidates]:
    found = {}
    for instr_id, where, record in _by_instruction(path, "candidate paths"):
        ranked = required(record, where, "ranked_paths")
        if not isinstance(ranked, list) or not ranked:
            raise LilymixError(f"{where}: ranked_paths must list one or more paths.")
        scores, objects, explored = record.get("scores"), record.get("object_ids"), record.get("exploration_path")
        if scores is not None:
            scores = tuple(finite_number(s, "a score", where) for s in _one_each(scores, len(ranked), "scores", where))
        if objects is not None:
            objects = tuple(_object_id(o, where) for o in _one_each(objects, len(ranked), "object_ids", where))
        paths = tuple(viewpoint_sequence(steps, where) for steps in ranked)
        exploration = viewpoint_sequence(explored, where) if explored else ()
        found[instr_id] = Candidates(instr_id, paths, exploration, scores, objects)
    return found


def read_scores(path: str | Path) -> dict[str, tuple[float, ...]]:
    """Another model's score for every candidate: a list of `[instr_id, [score, ...]]`, as the original Lily writes."""
    rows = read_json(Path(path))
    if not isinstance(rows, list) or not all(
        isinstance(row, list) and len(row) == 2 and isinstance(row[1], list) for row in rows
    ):
        raise LilymixError(f"{path} is not a file of scores: it must be a JSON list of [instr_id, [score, ...]].")
    scores = {}
    for name, values in rows:
        instr_id = identifier(name, "instr_id", str(path))
        if instr_id in scores:
            raise LilymixError(f"{path}: instruction {instr_id} appears twice. Keep one.")
        scores[instr_id] = tuple(finite_number(value, "a score", f"{path}, instruction {instr_id}") for value in values)
    return scores


def path_from_start(graph: Graph, query: Query, names: Sequence[str], source: str) -> list[int]:
    """A predicted path as indices. It must begin at the instruction's start and follow edges."""
    where = f"{source}, instruction {query.instr_id}"
    if names[0] != query.start:
        raise LilymixError(f"{where}: the path begins at {names[0]}, but it must begin at the start, {query.start}.")
    return graph.path_indices(names, where)


def _steps(graph: Graph, query: Query, names: Sequence[str]) -> list[list[str | float]]:
    path = path_from_start(graph, query, names, "The prediction")
    headings = graph.headings(path, query.heading)
    return [[graph.viewpoints[node], round(heading, 4), 0.0] for node, heading in zip(path, headings, strict=True)]


def _leaderboard_id(name: str) -> int | str:
    return int(name) if name.removeprefix("-").isdecimal() and str(int(name)) == name else name


def predictions_json(predictions: Iterable[Prediction], queries: Sequence[Query], graphs: Graphs) -> str:
    """Predictions, in the order of their queries, as the R2R and REVERIE leaderboards take them."""
    records = []
    for prediction, query in zip(predictions, queries, strict=True):
        record: dict[str, Any] = {"instr_id": query.instr_id}
        record["trajectory"] = _steps(graphs[query.scan], query, prediction.path)
        if prediction.object_id is not None:
            record[OBJECT_KEYS[0]] = _leaderboard_id(prediction.object_id)
        records.append(record)
    return json.dumps(records)


def rxr_submission(predictions: Iterable[Prediction]) -> str:
    """JSON Lines with the keys of RxR's follower annotations, as its leaderboard takes them."""
    records = ({"instruction_id": _leaderboard_id(found.instr_id), "path": found.path} for found in predictions)
    return "".join(f"{json.dumps(record)}\n" for record in records)


def candidates_json(candidates: Iterable[Candidates], queries: Sequence[Query], graphs: Graphs) -> str:
    """Candidates, in the order of their queries, in the original's format with our scores and objects added."""
    records = []
    for entry, query in zip(candidates, queries, strict=True):
        record = {
            "instr_id": query.instr_id,
            "ranked_paths": [_steps(graphs[query.scan], query, path) for path in entry.paths],
            "exploration_path": entry.exploration,
            "scores": entry.scores,
            "object_ids": entry.object_ids,
        }
        records.append({key: value for key, value in record.items() if value is not None})
    return json.dumps(records)
