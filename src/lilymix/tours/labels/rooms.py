"""Smooth the frames' room probabilities into visits: runs of neighbouring frames in one room."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lilymix.tours.labels.filters import OUTDOOR
from lilymix.tours.labels.vocabulary import Vocabulary
from lilymix.tours.motion.heading import MAX_UNSEEN_SECONDS
from lilymix.tours.motion.turns import WALK_SECONDS
from lilymix.tours.schema import MOVING, STANDING

SWITCH_COST = 2.0  # nats; a room between two others must gain twice this
SHORT_VISIT_SECONDS = 2.0  # a shorter visit is more often a view through a door, and costs 1 nat more
SHORT_VISIT_COST = 1.0
PROBABILITY_FLOOR = 0.005  # bounds one frame's log probability
MIN_ROOM_PROBABILITY = 0.3  # where no room keeps this much, on geometric average, the room has no name
MIN_DOUBT = 0.1
MIN_ROOM_ODDS = 1.5  # nor where the likeliest does not lead the next by this factor
NO_NAME = -1


@dataclass(frozen=True)
class Stay:
    """A visit's kept rows, and the index of its room's label or NO_NAME."""

    rows: np.ndarray
    label: int


def split_stretches(cut_ids: np.ndarray, drop_reasons: np.ndarray, fps: float) -> np.ndarray:
    """(T,) stretch ids that also rise where the camera goes outdoors, or no frame is kept for over 2 s.

    Args:
        cut_ids: (T,) one higher after each cut.
        drop_reasons: (T,) None on a kept frame.
    """
    kept = np.flatnonzero(~drop_reasons.astype(bool))
    outdoors = np.cumsum(drop_reasons == OUTDOOR)[kept]
    breaks = (np.diff(outdoors) > 0) | ((np.diff(kept) - 1) / fps > MAX_UNSEEN_SECONDS)
    starts = np.diff(cut_ids, prepend=cut_ids[:1]) != 0
    starts[kept[1:][breaks & (np.diff(cut_ids[kept]) == 0)]] = True
    return np.cumsum(starts)


def find_visits(
    room_probs: np.ndarray, rows: np.ndarray, motions: np.ndarray, fps: float, rooms: Vocabulary
) -> list[Stay]:
    """Split the kept rows of one stretch into visits. The room changes only where the camera may have moved.

    Args:
        room_probs: (N, labels) of those N `rows`.
        motions: (N,).
        fps: Sampled frames per second. Each is weighted by its duration, so the rate does not change the smoothing.
    """
    kinds = np.array(rooms.kinds)
    by_kind = synonym_log_probs(room_probs, kinds)
    # A sure frame of a walk speaks against a room without a name, or a fast walk would have no names at all.
    doubt = (1 - np.exp(by_kind.max(axis=1)) * (motions != STANDING)).clip(MIN_DOUBT, MIN_ROOM_PROBABILITY)
    unnamed = np.log(doubt)[:, None]
    log_probs = np.hstack([by_kind, unnamed]) * min(1 / fps, 2)
    walks = (motions == MOVING).sum() / fps >= WALK_SECONDS
    can_switch = walks & ((motions != STANDING) | (np.diff(rows, prepend=rows[:1]) > 1))
    path = viterbi(log_probs, SWITCH_COST, math.ceil(SHORT_VISIT_SECONDS * fps), SHORT_VISIT_COST, can_switch)
    stays = []
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(path)) + 1, len(rows)]):
        synonyms = np.flatnonzero(np.unique(kinds, return_inverse=True)[1] == path[start])
        evidence = np.exp(by_kind[start:stop]).sum(axis=0)
        sure = len(synonyms) and evidence[path[start]] >= MIN_ROOM_ODDS * np.delete(evidence, path[start]).max()
        label = synonyms[room_probs[start:stop, synonyms].sum(axis=0).argmax()] if sure else NO_NAME
        stays.append(Stay(rows[start:stop], int(label)))
    return stays


def synonym_log_probs(room_probs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """(T, labels) -> (T, kinds) log probabilities.

    Synonyms are averaged. Added up, a room would win by having more names.
    """
    merged = np.stack([room_probs[:, kinds == kind].mean(axis=1, dtype=float) for kind in np.unique(kinds)], axis=1)
    return np.log((merged / merged.sum(axis=1, keepdims=True)).clip(min=PROBABILITY_FLOOR))


def viterbi(
    log_probs: np.ndarray, switch_cost: float, shortest: int, short_cost: float, can_switch: np.ndarray
) -> np.ndarray:
    """(T, K) -> (T,) the likeliest labels, by semi-Markov Viterbi decoding.

    Every change of label costs `switch_cost`, and every run of under `shortest` frames `short_cost` more. A run starts
    only at a frame that (T,) `can_switch` marks.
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
        best[stop] = totals[option, label] - switch_cost if stop == count or can_switch[stop] else -np.inf
        last_run[stop] = near[option - 1] if option else opened[label], label
    path, stop = np.zeros(count, int), count
    while stop:
        start, label = last_run[stop]
        path[start:stop], stop = label, start
    return path
