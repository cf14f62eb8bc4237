"""Choose the steps that a policy does not train on."""

import numpy as np

from lilymix.errors import LilymixError
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.planning.duplicates import Key, duplicate_keys
from lilymix.robots.statistics import evenly_spaced

FEWEST_EPISODES = 6
MOST_EPISODES = 20
SCORED_STEPS = 2000
TAIL_SHARE = 0.2


def held_out_episodes(validation: np.ndarray, training: np.ndarray, extend: bool) -> np.ndarray:
    """The episodes of one domain that are held out: all of `validation`, and at least one.

    Signal needs several. With `extend`, the first of `training` make up their number, up to a quarter of the domain.
    """
    count = len(validation) + len(training)
    wanted = min(max(FEWEST_EPISODES, min(MOST_EPISODES, count // 6)), max(1, count // 4)) if extend else 1
    return np.concatenate([validation, training])[: max(wanted, len(validation))]


def split_steps(steps: RobotSteps, seed: int, extend: bool = True) -> tuple[RobotSteps, RobotSteps]:
    """The steps to train on, and an even sample of those held out. Of a lone episode, the end is held out."""
    held = np.zeros(len(steps), bool)
    for domain in range(len(steps.names)):
        episodes, rows = steps.domain_episodes(domain), steps.domain_rows(domain)
        if len(episodes) > 1:
            training = steps.episode_is_training[episodes]
            shuffled = np.random.default_rng([seed, domain]).permutation(episodes[training])
            rows = rows[np.isin(steps.row_episodes[rows], held_out_episodes(episodes[~training], shuffled, extend))]
        else:
            rows = rows[len(rows) - int(TAIL_SHARE * len(rows)) :]
        held[rows] = True
    align_duplicates(steps, held)
    scored = [evenly_spaced(rows[held[rows]], SCORED_STEPS) for rows in map(steps.domain_rows, range(len(steps.names)))]
    return steps.select(np.flatnonzero(~held)), steps.select(np.concatenate(scored), augment=False)


def align_duplicates(steps: RobotSteps, mask: np.ndarray) -> None:
    """Change the `mask` of held-out rows, so that an episode of several domains is treated as in the smallest."""
    decided: dict[Key, np.ndarray] = {}
    for domain, episodes in sorted(
        enumerate(map(steps.domain_episodes, range(len(steps.names)))), key=lambda d: len(d[1])
    ):
        for episode, key in zip(episodes, duplicate_keys(steps.episode_digests[e] for e in episodes), strict=True):
            held = mask[steps.episode_starts[episode] : steps.episode_ends[episode]]
            if len(first := decided.setdefault(key, held)) == len(held):
                held[:] = first
        if mask[steps.domain_rows(domain)].all():
            raise LilymixError(
                f"Every episode of {steps.names[domain]} is also in another domain, which holds it out. "
                "Build the dataset without that domain."
            )
