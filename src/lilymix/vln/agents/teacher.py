"""The right action at each decision of a walk: along the true path, or back towards the goal from anywhere."""

import numpy as np

from lilymix.models.lily.losses_lily import IGNORE
from lilymix.vln.agents.examples import Lesson
from lilymix.vln.agents.walks import Walk


def follow_true_path(start: Walk, lesson: Lesson) -> list[tuple[Walk, int]]:
    """Imitation: each decision on the true path with its action, as far as the walk's rules allow."""
    decisions: list[tuple[Walk, int]] = []
    walk = start
    for node in lesson.path[1:]:
        if node not in walk.options:
            return decisions
        decisions.append((walk, walk.options.index(node)))
        walk = walk.move(decisions[-1][1])
    return [*decisions, (walk, 0)]


def expert_action(walk: Walk, lesson: Lesson) -> int:
    """Stop at the goal; elsewhere take the allowed move with the shortest way to it."""
    here, goal = walk.path[-1], lesson.path[-1]
    if here == goal:
        return 0
    if len(walk.options) == 1:
        return IGNORE
    moves = walk.options[1:]
    return 1 + int(np.argmin(walk.graph.distances[here, moves] + walk.graph.distances[moves, goal]))


def correct_walk(end: Walk, lesson: Lesson) -> list[tuple[Walk, int]]:
    """Learning from one's own rollouts (DAgger): each decision of a finished walk with the expert's action."""
    walks = [end]
    while walks[-1].before is not None:
        walks.append(walks[-1].before[0])
    return [(walk, expert_action(walk, lesson)) for walk in reversed(walks)]


def object_label(walk: Walk, lesson: Lesson) -> int:
    """The target's place among the objects in sight, wherever it is in sight."""
    in_sight = () if walk.objects is None else walk.objects.object_ids
    return in_sight.index(lesson.object_id) if lesson.object_id in in_sight else IGNORE
