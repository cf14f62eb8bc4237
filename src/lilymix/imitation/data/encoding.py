"""Decide the units in which a policy sees each domain, as fields of its configuration."""

from typing import Any

import numpy as np

from lilymix.imitation.data.steps import RobotSteps


def stored_encoding(steps: RobotSteps) -> dict[str, Any]:
    """`PolicyConfig` fields that use the statistics stored with the dataset, and actions as they were recorded."""
    records, method = steps.records, steps.dataset.normalization
    action_width, state_width = steps.actions.shape[1], steps.states.shape[1]
    states = [record.state_statistics.affine("gaussian", state_width) for record in records] if state_width else None
    return {
        "domains": steps.names,
        "action_width": action_width,
        "action_widths": [record.action_width for record in records],
        "action_statistics": as_config([record.action_statistics.affine(method, action_width) for record in records]),
        "state_width": state_width,
        "state_statistics": states and as_config(states),
        "history": steps.history,
        "goal": steps.goal and (steps.frames is not None or steps.features is not None),
        "has_camera": [record.primary_camera is not None for record in records],
    }


def as_config(affines: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, list]:
    """Each domain's (offset, scale, mask) as a configuration stores them."""
    return {key: [affine[i].tolist() for affine in affines] for i, key in enumerate(("offset", "scale", "mask"))}
