"""Merge away false visits: rooms that a pan sweeps past, and labels that flicker at bare walls and doors."""

import numpy as np

from lilymix.tours.labels.rooms import Visits
from lilymix.tours.labels.vocabulary import Vocabulary
from lilymix.tours.motion.turns import ABOUT_TURN_DEGREES

PAN_DEGREES_PER_SECOND = 20.0
MAX_PAN_SECONDS = 5.0
MAX_SHORT_VISIT_SECONDS = 3.0
TURNING_BACK_DEGREES = 90.0
MIN_ROOM_PROBABILITY = 0.5  # the probability that some frame of a short visit must give its room


def merge_panned_visits(
    visits: Visits, headings: np.ndarray, stretch_ids: np.ndarray, fps: float, rooms: Vocabulary
) -> Visits:
    """Join two visits of one room, with all between them, if the camera only panned from one to the other.

    A pan lasts up to 5 s and turns one way at 20 degrees a second or more. A walk out and back has to stop turning.

    Args:
        headings: (T,) degrees, unwrapped.
        stretch_ids: (T,).
    """
    labels, ids, runs = visits.labels.copy(), visits.ids.copy(), _runs(visits)
    rates = np.diff(headings) * fps
    for first, before in enumerate(runs):
        for last in range(first + 2, len(runs)):
            start, end = before[-1], runs[last][0]
            if (end - start - 1) / fps > MAX_PAN_SECONDS or stretch_ids[start] != stretch_ids[end]:
                break
            pans = (rates[start:end] * np.sign(rates[start]) >= PAN_DEGREES_PER_SECOND).all()
            if pans and rooms.kinds[labels[start]] == rooms.kinds[labels[end]]:
                rows = np.concatenate(runs[first : last + 1])
                labels[rows], ids[rows] = labels[start], ids[start]
    return _renumbered(labels, ids)


def merge_short_visits(
    visits: Visits,
    room_probs: np.ndarray,
    headings: np.ndarray,
    measured: np.ndarray,
    stretch_ids: np.ndarray,
    fps: float,
    rooms: Vocabulary,
) -> Visits:
    """Merge a visit of up to 3 s into the one before it, if the camera turned by 90 degrees at most and either

    - no frame gives its room a probability of 0.5, as when a bare wall fills the view; or
    - it returns to the room just left and then goes on into the same next room, as happens on the way to a door.

    A short visit with a confident frame stays, and so do two bedrooms on either side of a landing.

    Args:
        room_probs: (T, labels).
        headings: (T,) degrees, unwrapped.
        measured: (T,) whether the step to each frame was measured.
        stretch_ids: (T,).
    """
    labels, ids, runs = visits.labels.copy(), visits.ids.copy(), _runs(visits)
    kinds = np.array(rooms.kinds)
    for index in range(1, len(runs) - 1):
        run, start, end = runs[index], runs[index - 1][-1], runs[index + 1][0]
        if (end - start - 1) / fps > MAX_SHORT_VISIT_SECONDS or stretch_ids[start] != stretch_ids[end]:
            continue
        if not measured[start + 1 : end + 1].all() or np.ptp(headings[start : end + 1]) > TURNING_BACK_DEGREES:
            continue
        own, same_room_around = kinds[labels[run[0]]], kinds[labels[start]] == kinds[labels[end]]
        uncertain = room_probs[run][:, kinds == own].sum(axis=1).max() < MIN_ROOM_PROBABILITY
        left = runs[max(index - 2, 0)][-1]
        returns = index > 1 and kinds[labels[left]] == own and stretch_ids[left] == stretch_ids[start]
        # Out of one bedroom and across the landing into the next has the same labels, but takes an about-turn.
        since = runs[index - 1][0]
        straight = measured[since + 1 : end].all() and np.ptp(headings[since : end + 1]) < ABOUT_TURN_DEGREES
        if same_room_around and returns and straight:
            rows = np.concatenate(runs[index : index + 2])
        elif uncertain and not same_room_around:  # between two bedrooms, an uncertain landing still keeps them apart
            rows = run
        else:
            continue
        labels[rows], ids[rows] = labels[start], ids[start]
    return _renumbered(labels, ids)


def _runs(visits: Visits) -> list[np.ndarray]:
    kept = np.flatnonzero(visits.ids >= 0)
    return np.split(kept, np.flatnonzero(np.diff(visits.ids[kept])) + 1) if len(kept) else []


def _renumbered(labels: np.ndarray, ids: np.ndarray) -> Visits:
    ids[ids >= 0] = np.unique(ids[ids >= 0], return_inverse=True)[1]
    return Visits(labels, ids)
