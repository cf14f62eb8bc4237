"""Smooth the frames' room probabilities into visits: runs of neighbouring frames in one room."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lilymix.tours.labels.vocabulary import Vocabulary

SWITCH_COST = 2.0  # nats; a room between two others must gain twice this
SHORT_VISIT_SECONDS = 2.0  # a shorter visit is more often a view through a door, and costs 1 nat more
SHORT_VISIT_COST = 1.0
PROBABILITY_FLOOR = 0.005  # bounds one frame's log probability
MAX_GAP_SECONDS = 10.0  # of dropped frames after which a bedroom may well be another bedroom


@dataclass(frozen=True)
class Visits:
    """Per frame, (T,) each: the index of its room label and of its visit, both -1 on a dropped frame."""

    labels: np.ndarray
    ids: np.ndarray


def find_visits(
    room_probs: np.ndarray, kept: np.ndarray, stretch_ids: np.ndarray, fps: float, rooms: Vocabulary
) -> Visits:
    """Smooth the labels of the kept frames, never across a cut or over 10 s of dropped frames.

    Args:
        room_probs: (T, labels).
        kept: (T,) bool.
        stretch_ids: (T,).
        fps: Sampled frames per second. Each is weighted by its duration, so the rate does not change the smoothing.
    """
    labels, ids = np.full((2, len(kept)), -1)
    rows = np.flatnonzero(kept)
    if not len(rows):
        return Visits(labels, ids)
    kinds = np.array(rooms.kinds)
    log_probs = synonym_log_probs(room_probs, kinds) * min(1 / fps, 2)
    breaks = (np.diff(stretch_ids[rows]) != 0) | ((np.diff(rows) - 1) / fps > MAX_GAP_SECONDS)
    count = 0
    for run in np.split(rows, np.flatnonzero(breaks) + 1):
        path = viterbi(log_probs[run], SWITCH_COST, math.ceil(SHORT_VISIT_SECONDS * fps), SHORT_VISIT_COST)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(path)) + 1, len(run)]):
            visit = run[start:stop]
            synonyms = np.flatnonzero(kinds == np.unique(kinds)[path[start]])
            labels[visit] = synonyms[room_probs[visit][:, synonyms].sum(axis=0, dtype=np.float32).argmax()]
            ids[visit] = count
            count += 1
    return Visits(labels, ids)


def synonym_log_probs(room_probs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """(T, labels) -> (T, kinds) log probabilities.

    Synonyms are averaged. Added up, a room would win by having more names.
    """
    merged = np.stack([room_probs[:, kinds == kind].mean(axis=1, dtype=float) for kind in np.unique(kinds)], axis=1)
    return np.log((merged / merged.sum(axis=1, keepdims=True)).clip(min=PROBABILITY_FLOOR))


def viterbi(log_probs: np.ndarray, switch_cost: float, shortest: int, short_cost: float) -> np.ndarray:
    """(T, K) -> (T,) the likeliest labels, by semi-Markov Viterbi decoding.

    Every change of label costs `switch_cost`, and every run of under `shortest` frames `short_cost` more.
    """
    count, labels = log_probs.shape
    sums = np.vstack([np.zeros(labels), log_probs.cumsum(axis=0)])
    best = np.zeros(count + 1)  # of the first t frames, having paid for the change that follows them
    last_run = np.zeros((count + 1, 2), int)  # its start and label
    opening, opened = np.full(labels, -np.inf), np.zeros(labels, int)  # each label's best start that is far enough back
    for stop in range(1, count + 1):
        if stop >= shortest:
            candidate = best[stop - shortest] - sums[stop - shortest]
            opened[candidate > opening] = stop - shortest
            opening = np.maximum(opening, candidate)
        near = np.arange(max(stop - shortest + 1, 0), stop)
        totals = sums[stop] + np.vstack([opening, best[near, None] - sums[near] - short_cost])
        option, label = divmod(int(totals.argmax()), labels)
        best[stop] = totals[option, label] - switch_cost
        last_run[stop] = near[option - 1] if option else opened[label], label
    path, stop = np.zeros(count, int), count
    while stop:
        start, label = last_run[stop]
        path[start:stop], stop = label, start
    return path
