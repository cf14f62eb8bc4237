"""Re-Mix for one seed: the reference, the guard against junk, and the proxy."""

import logging
from dataclasses import dataclass

import numpy as np

from lilymix.errors import LilymixError
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.methods import METHODS
from lilymix.imitation.remix.frozen_features import FrozenFeatures
from lilymix.imitation.remix.phases import Trial
from lilymix.imitation.remix.proxy import ProxyResult, train_proxy
from lilymix.imitation.remix.reference import Reference, train_reference
from lilymix.imitation.remix.signals import Finding, Signal, Verdict, guard_against_junk, measure_signal
from lilymix.imitation.remix.target import TargetFit, fit_target
from lilymix.mixing.bounds import bound_weights
from lilymix.models.policy import DiscretePolicyConfig
from lilymix.policy_data.holdout import split_steps
from lilymix.policy_data.steps import RobotSteps
from lilymix.training import TrainingRun

logger = logging.getLogger(__name__)

LEAST_DRAWN = 0.01
# A reference that was stopped sooner has had no chance to find a signal.
FEWEST_REFERENCE_STEPS = 100


@dataclass(frozen=True)
class RemixInputs:
    """What all seeds share. `args` are resolved, `prior` is (D,), and `tasks` are each domain's task texts."""

    run: TrainingRun
    args: LearnConfig
    steps: RobotSteps
    frozen: FrozenFeatures | None
    prior: np.ndarray
    tasks: list[frozenset[str]]
    with_target: "RemixInputs | None" = None
    """The same with a target task's domains after the others."""


@dataclass(frozen=True)
class SeedResult:
    """One seed's result. `checkpoints` (D,) index the reference's steps; `start` (D,) is the prior after the guard.

    From there, the `proxy` run or, given a target task, each domain's `fits` to it give the `weights` (D,).
    """

    reference: Reference
    common_checkpoint: int
    checkpoints: np.ndarray
    signals: list[Signal]
    verdicts: list[Verdict]
    start: np.ndarray
    proxy: ProxyResult | None
    fits: list[TargetFit]
    weights: np.ndarray


def remix(problem: RemixInputs, seed: int) -> SeedResult:
    args = problem.args
    method = METHODS[args.method]
    reference = train_reference(_trial(problem, seed))

    signals = [measure_signal(reference, domain, tasks) for domain, tasks in enumerate(problem.tasks)]
    verdicts = [Verdict(Finding.NOT_JUDGED)] * len(signals)
    lag_scales = np.ones(len(signals))
    if method.guards and _trained_enough(args):
        verdicts = [guard_against_junk(signal, signals, args.signal_power) for signal in signals]
        lag_scales = np.array([verdict.lag_scale for verdict in verdicts])
    start = problem.prior * [verdict.factor for verdict in verdicts]
    if not start.any():
        raise LilymixError(
            f"No domain of {problem.steps.dataset.name} has signal: on held-out episodes, the reference cannot tell "
            "a step's action from that of another step. No weights were written. Check that each action belongs to "
            "its step, and that the policies see what the demonstrator saw."
        )
    start /= start.sum()

    common, checkpoints = method.checkpoints(reference.by_domain(reference.losses), start)
    if problem.with_target:
        fits = fit_target(_trial(problem.with_target, seed), start > 0)
        fitted = start * [fit.factor for fit in fits]
        return SeedResult(reference, common, checkpoints, signals, verdicts, start, None, fits, fitted / fitted.sum())
    proxy = train_proxy(reference, checkpoints, start, lag_scales, reference.steps[common])
    return SeedResult(reference, common, checkpoints, signals, verdicts, start, proxy, [], proxy.weights)


def _trial(problem: RemixInputs, seed: int) -> Trial:
    args = problem.args.replace(seed=seed)
    method = METHODS[args.method]
    training, held_out = split_steps(problem.steps, seed, extend=method.guards)
    fields = method.encoding(training) | {"num_bins": args.num_bins}
    if problem.frozen is None:
        fields |= {"backbone": args.backbone}
    else:
        fields |= {"frozen_features": problem.frozen.values.shape[1], "feature_statistics": problem.frozen.statistics}
    config = DiscretePolicyConfig(**fields, image_size=args.image_size, hidden_size=args.hidden_size)

    shares = np.array([record.full_size for record in problem.steps.records], np.float64) ** method.size_power
    least = np.full(len(shares), min(LEAST_DRAWN, 1 / len(shares)))
    shares = bound_weights(shares / shares.sum(), least, np.ones(len(shares)))
    return Trial(problem.run, args, f"seed-{seed}", config, training, held_out, shares)


def _trained_enough(args: LearnConfig) -> bool:
    if args.max_steps < FEWEST_REFERENCE_STEPS:
        logger.warning("A reference of under %d steps cannot judge signal, so none is judged.", FEWEST_REFERENCE_STEPS)
    return args.max_steps >= FEWEST_REFERENCE_STEPS
