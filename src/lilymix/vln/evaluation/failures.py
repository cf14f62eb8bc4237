"""Where a walk left the true path, and what kind of failure it was."""

from collections.abc import Sequence
from itertools import zip_longest

SUCCESS, STOPPED_EARLY, WALKED_PAST, WRONG_TURN = "success", "stopped early", "walked past the goal", "wrong turn"
OUTCOMES = {
    SUCCESS: "It stopped at the goal.",
    STOPPED_EARLY: "It stopped on the true path, short of the goal.",
    WALKED_PAST: "It came where stopping would have succeeded, and went on.",
    WRONG_TURN: "It stopped off the true path, and never reached the goal.",
}


def first_wrong_step(walk: Sequence[int], true_path: Sequence[int]) -> int | None:
    """Counted from 1, with stopping as a step. None if the walk is the true path."""
    return next((step for step, (taken, true) in enumerate(zip_longest(walk, true_path)) if taken != true), None)


def outcome(walk: Sequence[int], true_path: Sequence[int], success: bool, oracle_success: bool) -> str:
    if success:
        return SUCCESS
    # An R4R path may itself pass its goal and come back, so a walk that follows it has not overshot.
    if oracle_success and first_wrong_step(walk, true_path) != len(walk):
        return WALKED_PAST
    return STOPPED_EARLY if walk[-1] in true_path else WRONG_TURN
