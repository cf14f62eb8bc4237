"""Other models' scores of the same candidates, read and checked so that a ranker can add them to its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RECORD_FILE, RunRecord
from lilymix.vln.matterport.predictions import Candidates, read_scores

SCORES = "scores.json"


def paths_digest(entries: Sequence[Candidates]) -> str:
    """The original's format of scores names no path, so the record beside our own says which ones they belong to."""
    return digest({entry.instr_id: entry.paths for entry in entries})


def other_scores(
    entries: Sequence[Candidates], source: str, search_weight: float, files: Sequence[tuple[str, float]]
) -> list[np.ndarray]:
    """For each of the `entries` of the candidate file `source`, the weighted sum of the files' and the search's scores.

    Added to a ranker's logits, they make a product of experts.
    """
    models: list[tuple[str, Mapping[str, Sequence[float] | None], float]] = []
    for name, weight in files:
        models.append((name, read_scores(name), weight))
        ours = Path(name).name == SCORES and Path(name).with_name(RECORD_FILE).is_file()
        if ours and RunRecord.load(Path(name).parent).data.get("paths") != paths_digest(entries):
            raise LilymixError(f"{name} scores other paths than those of {source}. Have its model rank that file.")
    if search_weight:
        models.append((source, {entry.instr_id: entry.scores for entry in entries}, search_weight))
    found = [np.zeros(len(entry.paths)) for entry in entries]
    for name, scores, weight in models:
        for entry, total in zip(entries, found, strict=True):
            if len(values := scores.get(entry.instr_id) or ()) != len(entry.paths):
                raise LilymixError(
                    f"{name} has no score for each of the {len(entry.paths)} candidates "
                    f"of instruction {entry.instr_id}."
                )
            total += weight * np.asarray(values)
    return found
