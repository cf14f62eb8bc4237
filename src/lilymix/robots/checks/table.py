"""The audit's checks, in the order in which they are made."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from lilymix.errors import LilymixError
from lilymix.robots.checks import cameras, copies, dimensions, jumps, pace, recording, sessions, timing, waits
from lilymix.robots.checks.check import Check
from lilymix.textfiles import check_names

_TEN_OF_THE_TASK: dict[str, Any] = {"among": "task", "fewest": 10, "needs": ("state",)}

_TABLE = [
    Check("failed", "Its source records it as a failure.", recording.find_failures, "drop", among="recorded"),
    Check(
        "no_success",
        "Its source has a success flag that no episode raises.",
        recording.find_no_success,
        "note",
        among="recorded",
    ),
    Check("not_finite", "It holds NaN or infinity.", recording.find_non_finite, "drop", among="recorded"),
    Check(
        "wild_value",
        "One value is far beyond any that the robot can take.",
        recording.find_wild_values,
        "drop",
        threshold=200,
        among="recorded",
    ),
    Check(
        "zeroed",
        "All its actions are zero, or an array of the robot's pose is.",
        recording.find_zeroed,
        "drop",
        threshold=0.05,
        among="recorded",
    ),
    Check(
        "other_units",
        "Its numbers are many times larger or smaller than the others'.",
        sessions.find_other_units,
        threshold=sessions.OTHER_UNITS,
        among="recorded",
    ),
    Check("padding", "It ends in rows of zeros.", recording.find_padding, "trim"),
    Check(
        "stale_first_frame",
        "Its first picture or state is from before the episode began.",
        waits.find_stale_first_frames,
        "trim",
        threshold=2.5,
    ),
    Check("wait", "Nothing moves at its start or its end.", waits.find_waits, "trim", threshold=0.5),
    Check("pause", "Nothing moves for over a second.", waits.find_pauses, "trim", threshold=1),
    Check("wrap", "An angle wraps round, or a quaternion changes sign.", recording.find_wraps, "note"),
    Check(
        "dead_camera",
        "A camera is blank or unreadable, or stands still while the robot moves.",
        cameras.find_dead_cameras,
        "drop",
        threshold=0.25,
    ),
    Check(
        "dead_sensor",
        "A state keeps one value while it is told to move, or a target does while its state moves.",
        dimensions.find_dead_sensors,
        "drop",
        threshold=0.2,
        needs=("response",),
    ),
    Check(
        "reset",
        "The scene is put back in one step, so it holds several takes.",
        jumps.find_resets,
        "drop",
        threshold=4,
        needs=("state",),
    ),
    Check(
        "out_of_step",
        "Its motion begins before the actions that command it.",
        timing.find_out_of_step,
        "drop",
        threshold=2.5,
        needs=("response",),
    ),
    Check(
        "opposed",
        "A target moves one way while its state moves the other.",
        dimensions.find_opposed,
        "drop",
        threshold=-0.6,
        needs=("response",),
    ),
    Check(
        "unrelated",
        "Its actions do not match its motion at any lag.",
        timing.find_unrelated,
        "drop",
        threshold=0.45,
        needs=("response",),
    ),
    Check("motionless", "Nothing moves in it at all.", waits.find_motionless),
    Check(
        "latency",
        "Its motion follows its actions sooner or later than the others' does.",
        timing.find_other_latency,
        threshold=1.75,
        needs=("response",),
    ),
    Check("jump", "A value leaps where the others' do not.", jumps.find_jumps, threshold=4, fewest=10),
    Check(
        "unused_camera",
        "A camera shows nothing in all episodes of a task, or in most while another works.",
        cameras.find_unused_cameras,
        threshold=0.25,
    ),
    Check(
        "slow_camera",
        "A camera repeats its picture while the robot moves.",
        cameras.find_slow_cameras,
        threshold=0.6,
        needs=("state",),
    ),
    Check(
        "video_lag",
        "Its pictures change before or after its state does.",
        cameras.find_video_lag,
        threshold=0.2,
        needs=("state",),
    ),
    Check("swapped_cameras", "Two cameras have changed places.", cameras.find_swapped_cameras, threshold=2),
    Check(
        "wrong_task",
        "The robot moves as it does in another task.",
        sessions.find_wrong_tasks,
        threshold=2,
        needs=("state",),
    ),
    Check(
        "moved_zero",
        "A joint's whole course is shifted against the others'.",
        sessions.find_moved_zeros,
        threshold=0.25,
        **_TEN_OF_THE_TASK,
    ),
    Check("offset", "A target stays far from its state.", dimensions.find_offsets, threshold=12, **_TEN_OF_THE_TASK),
    Check(
        "stuck",
        "A dimension rests where nearly all others move it.",
        dimensions.find_stuck,
        threshold=0.9,
        among="task",
        fewest=10,
    ),
    Check(
        "flipped",
        "A gripper or a relative action runs the other way than usual.",
        dimensions.find_flipped,
        threshold=-0.3,
        among="task",
        fewest=10,
    ),
    Check(
        "cut_short",
        "It is short, and ends in a state from which others go on.",
        pace.find_cut_short,
        threshold=0.8,
        **_TEN_OF_THE_TASK,
    ),
    Check("fast", "It covers the usual way in far less time.", pace.find_fast, threshold=1.5, **_TEN_OF_THE_TASK),
    Check(
        "slow",
        "It takes long, and is slow or goes a long way round.",
        pace.find_slow,
        threshold=1.45,
        **_TEN_OF_THE_TASK,
    ),
    Check(
        "hesitant",
        "The robot stands still far more than usual, even without the steps to skip.",
        pace.find_hesitant,
        threshold=1.4,
        **_TEN_OF_THE_TASK,
    ),
    Check(
        "copy",
        "It repeats another episode or a part of one, exactly or but for noise.",
        copies.find_copies,
        "drop",
        threshold=0.03,
        among="all",
    ),
]
CHECKS: dict[str, Check] = {check.name: check for check in _TABLE}


def choose_checks(
    drop: Iterable[str] = (), skip: Iterable[str] = (), checks: Mapping[str, Check] = CHECKS
) -> dict[str, Check]:
    """The `checks` without those in `skip`, and with those in `drop` dropping the episodes that they find.

    ```python
    from lilymix import choose_checks

    checks = choose_checks(drop=["cut_short"], skip=["pause"])
    ```
    """
    dropping, skipped = _names(drop, checks, "--drop"), _names(skip, checks, "--skip")
    for name in dropping:
        if name in skipped:
            raise LilymixError(f"{name} is given to both --drop and --skip. Choose one.")
    return {
        name: replace(check, effect="drop") if name in dropping else check
        for name, check in checks.items()
        if name not in skipped
    }


def _names(given: Iterable[str], checks: Mapping[str, Check], flag: str) -> list[str]:
    """Reports write `cut short` for `cut_short`, and a list may come with commas."""
    texts = [given] if isinstance(given, str) else given
    names = ["_".join(name.replace("-", " ").lower().split()) for text in texts for name in text.split(",") if name]
    check_names(names, checks, "check", flag)
    return names
