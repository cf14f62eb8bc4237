"""How the state answers the actions: for each episode, its commands beside those that its motion implies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.signals import aligned, changes, correlations, deviations, rows_at

_MOST_LAG = 15
_FITTED_STEPS = 40_000
_FEWEST_FITTED = 10
_RELIABLE = 0.5
_SMOOTHED_SECONDS = 0.3


@dataclass(frozen=True)
class Response:
    """For each episode, `commands` (T, D) and those that its motion implies, `implied` (T, D), both standardised.

    A command is an action dimension, or its change if it is a target. Only those that the motion explains are kept:
    `dimensions` (D,) are those of the action, and `states` (D,) the state dimension that answers each the most.
    """

    dimensions: np.ndarray
    states: np.ndarray
    commands: list[np.ndarray]
    implied: list[np.ndarray]
    by_targets: bool
    """The actions are targets for these states. Otherwise the relation is a fitted one, which may not hold in
    another part of the workspace, or for a base that faces another way."""

    @cached_property
    def deviations(self) -> np.ndarray:
        """(2, N, D) of each episode's `commands`, and of its `implied` ones."""
        return np.array([list(map(deviations, episodes)) for episodes in (self.commands, self.implied)])


def fit_response(peers: Peers) -> Response | None:
    """None if the state does not show what the actions do."""
    if not len(peers.pose):
        return None
    actions, states = peers.targets
    if (followed := np.isin(states, peers.pose)).any():
        return _of_targets(peers, actions[followed], states[followed])
    return _of_inverse_model(peers) if len(peers) >= _FEWEST_FITTED else None


def _of_targets(peers: Peers, actions: np.ndarray, states: np.ndarray) -> Response:
    """Both are smoothed, since the steps of a slow arm are no larger than its sensors' noise."""
    window = peers.layout.steps(_SMOOTHED_SECONDS)

    # Where frames are missing, target and state leap at one step, which would outweigh their true lag. So such a
    # step repeats the one before it.
    usual_top = np.median([speed.max() for speed in peers.speeds])
    steady = [np.maximum.accumulate(np.arange(len(speed)) * ~_leaps(speed, usual_top)) for speed in peers.speeds]

    def motions(episodes: list[np.ndarray], dimensions: np.ndarray) -> list[np.ndarray]:
        pairs = zip(episodes, steady, strict=True)
        return [uniform_filter1d(rows_at(changes(values[:, dimensions]), steps).T, window).T for values, steps in pairs]

    implied = motions(peers.states, states)
    # An arm that is used in few episodes has its scale from those.
    scale = np.quantile(list(map(deviations, implied)), 0.9, axis=0)
    # A joint that hardly moves shows mostly how it gives way, and must not count like the others.
    reach = np.quantile(peers.state_rotations.ranges[:, states], 0.9, axis=0)
    scale = np.maximum(scale * np.maximum(1, 0.2 * np.median(reach) / reach.clip(1e-12)), 1e-12).astype(np.float32)
    commands = [(values / scale).clip(-8, 8) for values in motions(peers.actions, actions)]
    # q and -q are one rotation, so a target and its state may have been given opposite signs.
    for block in peers.action_rotations.blocks:
        columns = (actions >= block.start) & (actions < block.stop)
        for command, action, state in zip(commands, peers.actions, peers.states, strict=True):
            command[:, columns] *= -1 if (action[:, actions[columns]] * state[:, states[columns]]).sum() < 0 else 1
    return Response(actions, states, commands, [(values / scale).clip(-8, 8) for values in implied], by_targets=True)


def _leaps(speed: np.ndarray, usual_top: float) -> np.ndarray:
    return speed > 2 * np.maximum(usual_top, np.maximum(np.roll(speed, 1), np.roll(speed, -1)))


def _of_inverse_model(peers: Peers) -> Response | None:
    """A linear model of the action that each motion of the state usually answers."""
    sample = np.random.default_rng(0).permutation(len(peers))
    sample = sample[: max(_FEWEST_FITTED, np.searchsorted(np.cumsum(peers.lengths[sample]), _FITTED_STEPS))]
    motions = _Standard([peers.velocities[episode] for episode in sample])
    commands = _Standard([_both_forms(peers.actions[episode]) for episode in sample])
    reach = min(_MOST_LAG, int(np.median(peers.lengths)) // 4)

    def fit(lag: int, trusted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model, and (episodes, 2 A) how well it does."""
        pairs = [aligned(u, v, lag) for u, v in zip(commands.sample, motions.sample, strict=True)]
        u, v = (np.concatenate([pairs[episode][part] for episode in trusted]) for part in (0, 1))
        model = np.linalg.solve(v.T @ v + (0.01 * len(v) + 1) * np.eye(v.shape[1]), v.T @ u).astype(np.float32)
        return model, np.array([correlations(u, (model.T @ v.T).T) for u, v in pairs])

    def quality(fits: np.ndarray) -> np.ndarray:
        return (np.maximum(*np.split(fits, 2, axis=-1)).clip(0) ** 2).mean(-1)

    # Fitted on some episodes and judged on all, since a wide state can fit anything.
    trusted = np.arange(len(sample))[::2]
    lags = sorted(range(-reach, reach + 1), key=abs)
    lag = max(lags, key=lambda lag: np.quantile(quality(fit(lag, trusted)[1]), 0.7))
    for _ in range(2):
        trusted = np.argsort(-quality(fit(lag, trusted)[1]))[: max(5, len(sample) // 3)]
    model, fits = fit(lag, trusted)
    usual = np.quantile(fits, 0.7, axis=0)
    width = len(peers.layout.action_names)
    columns = np.arange(width) + width * (usual[width:] > usual[:width])
    if not len(columns := columns[usual[columns] > max(_RELIABLE, 0.7 * usual.max())]):
        return None
    model = model[:, columns]
    implied = [(model.T @ motions.apply(velocity).T).T for velocity in peers.velocities]
    # The scale is the motion's, whatever junk the actions hold.
    scale = np.quantile(list(map(deviations, implied)), 0.8, axis=0).clip(1e-6).astype(np.float32)
    return Response(
        columns % width,
        peers.pose[abs(model).argmax(0)],
        [commands.apply(_both_forms(action), columns) / scale for action in peers.actions],
        [np.divide(values, scale, out=values) for values in implied],
        by_targets=False,
    )


def _both_forms(action: np.ndarray) -> np.ndarray:
    return np.hstack([action, changes(action)])


class _Standard:
    """Puts columns on the scale that they have in a typical episode of a sample, and clips wild values."""

    def __init__(self, sample: list[np.ndarray]) -> None:
        self.centre = np.median([values.mean(0) for values in sample], axis=0)
        scale = np.quantile([values.std(0) for values in sample], 0.8, axis=0)
        self.scale = np.where(scale > 1e-9, scale, np.inf).astype(np.float32)
        self.sample = [self.apply(values) for values in sample]

    def apply(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        standard = values[:, columns] - self.centre[columns]
        standard /= self.scale[columns]
        return standard.clip(-8, 8, out=standard)


def response_of(peers: Peers) -> Response:
    """For a check that `needs` one."""
    response = peers.once(fit_response)
    assert response is not None
    return response
