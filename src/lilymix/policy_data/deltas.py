"""Score absolute action targets as deltas from the state, each domain on its own scale.

An absolute target mostly repeats the state, so a policy that merely echoes its input would look well trained.
"""

from typing import Any

import numpy as np

from lilymix.policy_data.encoding import as_config, stored_encoding
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.relevance import relevant_states
from lilymix.robots.statistics import Moments, Statistics

SAMPLE_RUNS = 200
RUN_LENGTH = 250
OUTLIER_SHARE = 0.005
ROUNDING = 1e-5


def subtract_origins(actions: np.ndarray, states: np.ndarray, origins: np.ndarray) -> np.ndarray:
    deltas, origins = actions.astype(np.float64), origins[: actions.shape[1]]
    deltas[:, origins >= 0] -= states[:, origins[origins >= 0]]
    return deltas


def delta_encoding(steps: RobotSteps) -> dict[str, Any]:
    """`PolicyConfig` fields with each domain's origins, statistics and relevant states, from the rows of `steps`."""
    encoding, origins, affines = stored_encoding(steps), [], []
    for domain, record in enumerate(steps.records):
        rows = sample_runs(steps.domain_rows(domain))
        (actions, states), binary = steps.domain_values(domain, rows), record.action_statistics.binary
        origins.append(np.full(steps.actions.width, -1))
        if states.shape[1]:
            bounds = np.flatnonzero(np.diff(steps.row_episodes[rows])) + 1
            relevant = relevant_states(list(zip(np.split(actions, bounds), np.split(states, bounds), strict=True)))
            seen = encoding["state_statistics"]["mask"][domain]
            seen[: len(relevant)] = (seen[: len(relevant)] & relevant).tolist()
            origins[-1][: record.action_width] = [-1 if state is None else state for state in record.repeats_state]
        deltas = subtract_origins(actions, states, origins[-1])
        live = Statistics.from_moments(Moments.of(deltas)).live & (deltas.std(0) > ROUNDING * actions.std(0))
        # An angle that wraps round once would otherwise squeeze every other step into one bin.
        tamed = deltas.clip(*np.quantile(deltas, [OUTLIER_SHARE, 1 - OUTLIER_SHARE], axis=0))
        tamed = np.where(tamed.std(0) > ROUNDING * deltas.std(0), tamed, deltas)
        offset = np.where(binary & live, 0.0, tamed.mean(0))
        scale, padding = np.where(live & ~binary, tamed.std(0), 1.0), (0, steps.actions.width - len(live))
        affines.append((np.pad(offset, padding), np.pad(scale, padding, constant_values=1.0), np.pad(live, padding)))
    return encoding | {
        "action_origins": np.array(origins).tolist(),
        "action_statistics": as_config(affines),
    }


def sample_runs(rows: np.ndarray) -> np.ndarray:
    """Evenly spaced runs of `rows`. Single rows would say nothing of what happens within an episode."""
    if len(rows) <= SAMPLE_RUNS * RUN_LENGTH:
        return rows
    starts = np.linspace(0, len(rows) - RUN_LENGTH, SAMPLE_RUNS).astype(np.int64)
    return rows[(starts[:, None] + np.arange(RUN_LENGTH)).ravel()]
