"""Action labels: teacher forcing along the true path, and DAgger's shortest-path expert from any state."""

import numpy as np

from lilymix.models.lily.losses_lily import IGNORE
from lilymix.vln.agents.dataset import NavigationExample
from lilymix.vln.agents.state import AgentState


def teacher_forcing(start: AgentState, example: NavigationExample) -> list[tuple[AgentState, int]]:
    """Each state on the true path with its action, as far as the agent's options allow."""
    decisions: list[tuple[AgentState, int]] = []
    state = start
    for node in example.path[1:]:
        if node not in state.options:
            return decisions
        decisions.append((state, state.options.index(node)))
        state = state.move(decisions[-1][1])
    return [*decisions, (state, 0)]


def expert_action(state: AgentState, example: NavigationExample) -> int:
    """Stop at the goal; elsewhere take the allowed move with the shortest way to it."""
    here, goal = state.path[-1], example.path[-1]
    if here == goal:
        return 0
    if len(state.options) == 1:
        return IGNORE
    moves = state.options[1:]
    return 1 + int(np.argmin(state.graph.distances[here, moves] + state.graph.distances[moves, goal]))


def dagger_labels(end: AgentState, example: NavigationExample) -> list[tuple[AgentState, int]]:
    """Each state of the agent's own finished rollout, with the expert's action."""
    states = [end]
    while states[-1].previous is not None:
        states.append(states[-1].previous[0])
    return [(state, expert_action(state, example)) for state in reversed(states)]


def object_label(state: AgentState, example: NavigationExample) -> int:
    """The target's index among the visible objects, wherever it is visible."""
    visible = () if state.objects is None else state.objects.object_ids
    return visible.index(example.object_id) if example.object_id in visible else IGNORE
