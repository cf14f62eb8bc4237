"""Decide the units in which a policy sees each domain, as fields of its configuration."""

from typing import Any

import numpy as np

from lilymix.fingerprints import digest
from lilymix.policy_data.steps import RobotSteps


def stored_encoding(steps: RobotSteps) -> dict[str, Any]:
    """`PolicyConfig` fields that use the statistics stored with the dataset, and actions as they were recorded."""
    records, action_width, state_width = steps.records, steps.actions.width, steps.states.width
    actions = [r.action_statistics.affine(steps.dataset.normalization_of(r.name), action_width) for r in records]
    states = [record.state_statistics.affine("gaussian") for record in records] if state_width else None
    return {
        "domains": steps.names,
        "action_width": action_width,
        "action_widths": [record.action_width for record in records],
        "action_statistics": as_config(actions),
        "state_width": state_width,
        "state_statistics": states and as_config(states),
        "history": steps.history,
        "goal": steps.goal and (steps.frames is not None or steps.features is not None),
        "has_camera": [record.primary_camera is not None for record in records],
    }


def published_encoding(steps: RobotSteps) -> dict[str, Any]:
    """`DiscretePolicyConfig` fields of Re-Mix as published: a free logit for each bin, and no word of the domain."""
    binning = "uniform" if steps.dataset.normalization == "bounds" else "gaussian"
    return stored_encoding(steps) | {"head": "free", "domain_embedding": False, "binning": binning}


def diffusion_encoding(steps: RobotSteps) -> dict[str, Any]:
    """`DiffusionPolicyConfig` fields. Domains with equal statistics count as one robot."""
    records, encoding = steps.records, stored_encoding(steps)
    units = [
        digest(r.action_statistics.to_dict(), r.state_statistics.to_dict(), steps.dataset.normalization_of(r.name))
        for r in records
    ]
    robots = {unit: number for number, unit in enumerate(dict.fromkeys(units))}

    def padded(values: np.ndarray) -> list[float]:
        return np.pad(values, (0, steps.actions.width - len(values))).tolist()

    return encoding | {
        "robots": [robots[unit] for unit in units],
        "action_minimum": [padded(record.action_statistics.minimum) for record in records],
        "action_maximum": [padded(record.action_statistics.maximum) for record in records],
        "state_widths": [min(record.state_width, steps.states.width) for record in records],
    }


def as_config(affines: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, list]:
    """Each domain's (offset, scale, mask) as a configuration stores them."""
    return {key: [affine[i].tolist() for affine in affines] for i, key in enumerate(("offset", "scale", "mask"))}
