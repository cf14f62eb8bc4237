"""Name a video's rooms: the encoder scores every frame, and a stronger, slower model checks a few of each visit.

The encoder errs alike on frames that look alike, so a checked frame's correction is passed on to its neighbours.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import log_softmax, softmax

from lilymix.tours.encoder import ImageEncoder
from lilymix.tours.labels.filters import OUTDOOR
from lilymix.tours.labels.rooms import NO_NAME, Stay, find_visits, split_stretches
from lilymix.tours.labels.settling import settle_names
from lilymix.tours.labels.vocabulary import RARE_ROOMS, ROOM_DESCRIPTIONS, Vocabulary

SECONDS_PER_CHECK, SECONDS_PER_UNNAMED_CHECK = 12.0, 4.0

_RARE_ROOM_COST = 1.0  # nats
_LOG_FLOOR = -6.0
_ENCODER_WEIGHT, _CHECK_WEIGHT = 0.25, 0.85  # of their log probabilities, in a checked frame
_NEIGHBOURS = 6  # checked frames that correct a frame
_FEATURE_DISTANCE = 0.3  # the cosine distance over which a correction fades
_CHECK_NOISE = 0.05
_MAX_ROUNDS = 12

# From M rows to their (M, labels) room log probabilities, and (M,) whether each is outdoors.
RoomCheck = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class RoomLabels:
    drop_reasons: np.ndarray  # (T,) those given, and OUTDOOR where the check found that
    stretch_ids: np.ndarray  # (T,)
    room_probs: np.ndarray  # (T, labels)
    stays: list[Stay]


def room_log_probs(encoder: ImageEncoder, features: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """(N, F) features -> (N, labels)."""
    logits = encoder.class_logits(features, room_prompts(labels))
    rare = np.array([label.lower() in RARE_ROOMS for label in labels])
    return log_softmax(logits - _RARE_ROOM_COST * rare, axis=1).clip(min=_LOG_FLOOR)


def room_prompts(labels: Sequence[str]) -> list[list[str]]:
    return [
        [f"a photo of {words}" for words in ROOM_DESCRIPTIONS.get(label.lower(), [f"a {label}"])] for label in labels
    ]


def name_rooms(
    log_probs: np.ndarray,
    features: np.ndarray,
    drop_reasons: np.ndarray,
    cut_ids: np.ndarray,
    motions: np.ndarray,
    fps: float,
    rooms: Vocabulary,
    check: RoomCheck | None,
    detected: Sequence[set[str]] | None = None,
) -> RoomLabels:
    """Find the visits, check frames of those that need it, and find them again, until every visit is checked.

    Args:
        log_probs: (T, labels) the encoder's.
        features: (T, F) the encoder's.
        cut_ids: (T,) one higher after each cut.
        detected: For each frame, the classes that the detector found; None without a detector.
    """
    unit = features.astype(np.float32)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(min=1e-12)
    reasons, corrections = drop_reasons.copy(), np.zeros_like(log_probs)
    checked = np.zeros(len(reasons), bool)

    def ask(rows: np.ndarray) -> None:
        while check and len(rows := rows[~checked[rows] & ~reasons[rows].astype(bool)]):
            theirs, outdoors = check(rows)
            checked[rows], reasons[rows[outdoors]] = True, OUTDOOR
            corrections[rows] = _CHECK_WEIGHT * theirs + (_ENCODER_WEIGHT - 1) * log_probs[rows]
            rows = _beside(rows[outdoors], drop_reasons)

    # The encoder takes a covered terrace for a room, so each outdoor stretch is followed to its door.
    ask(_beside(np.flatnonzero(reasons == OUTDOOR), drop_reasons))
    # A tour often opens at the front door. Indoors, its first frame is too untypical to name a room by.
    first = np.flatnonzero(~reasons.astype(bool))[:1]
    if check and len(first) and check(first)[1][0]:
        ask(first)
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        stretch_ids, kept = split_stretches(cut_ids, reasons, fps), np.flatnonzero(~reasons.astype(bool))
        probs, stays = softmax(log_probs, axis=1), []
        for rows in np.split(kept, np.flatnonzero(np.diff(stretch_ids[kept])) + 1) if len(kept) else ():
            probs[rows] = softmax(log_probs[rows] + _spread(corrections[rows], unit[rows], checked[rows]), axis=1)
            stays += find_visits(probs[rows], rows, motions[rows], fps, rooms)
        # A visit that is a whole stretch is on no path, and a slide show has hundreds of them.
        counts = np.bincount([stretch_ids[stay.rows[0]] for stay in stays])
        worthwhile = (s for s in stays if counts[stretch_ids[s.rows[0]]] > 1 or len(s.rows) / fps > 3)
        wanted = [row for stay in worthwhile for row in _frames_to_check(stay, unit, checked, fps)]
        if check is None or not wanted or not rounds_left:
            break
        ask(np.array(wanted))
    by_stretch = (list(group) for _, group in groupby(stays, key=lambda stay: stretch_ids[stay.rows[0]]))
    settled = [
        stay for group in by_stretch for stay in settle_names(group, rooms.labels, probs, motions, detected, fps)
    ]
    return RoomLabels(reasons, stretch_ids, probs, settled)


def _beside(rows: np.ndarray, drop_reasons: np.ndarray) -> np.ndarray:
    """The frames next to these, passing over those that were dropped for something else, such as a person."""
    seen = np.flatnonzero(~drop_reasons.astype(bool) | (drop_reasons == OUTDOOR))
    places = np.searchsorted(seen, rows)
    return seen[np.unique(np.concatenate([places - 1, places + 1]).clip(0, len(seen) - 1))]


def _frames_to_check(stay: Stay, unit: np.ndarray, checked: np.ndarray, fps: float) -> list[int]:
    """The most typical frame of each part of the visit that has no checked one."""
    seconds = SECONDS_PER_UNNAMED_CHECK if stay.label == NO_NAME else SECONDS_PER_CHECK
    parts = np.array_split(stay.rows, min(math.ceil(len(stay.rows) / fps / seconds), len(stay.rows)))
    return [int(rows[(unit[rows] @ unit[rows].sum(axis=0)).argmax()]) for rows in parts if not checked[rows].any()]


def _spread(corrections: np.ndarray, unit: np.ndarray, checked: np.ndarray) -> np.ndarray:
    """(N, labels) for every frame, by Gaussian-process regression on the checked frames nearest in time."""
    known = np.flatnonzero(checked)
    count, spread = min(_NEIGHBOURS, len(known)), np.zeros_like(corrections)
    firsts = (np.searchsorted(known, np.arange(len(unit))) - count // 2).clip(0, len(known) - count)
    for first in np.unique(firsts) if count else ():
        near, rows = known[first : first + count], slice(*np.searchsorted(firsts, [first, first + 1]))
        among, towards = (np.exp((unit[part] @ unit[near].T - 1) / _FEATURE_DISTANCE) for part in (near, rows))
        spread[rows] = towards @ np.linalg.solve(among + _CHECK_NOISE * np.eye(count), corrections[near])
    return spread
