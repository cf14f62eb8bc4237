"""Re-Mix for one seed: the reference, the verdicts on signal, and the proxy."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from lilymix.errors import LilymixError
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.remix.checkpoints import best_checkpoints, last_before_overfitting
from lilymix.imitation.remix.frozen_features import FrozenFeatures
from lilymix.imitation.remix.phases import Trial
from lilymix.imitation.remix.proxy import ProxyResult, train_proxy
from lilymix.imitation.remix.reference import Reference, train_reference
from lilymix.imitation.remix.signals import measure_signal
from lilymix.imitation.remix.target import TargetFit, fit_target
from lilymix.imitation.remix.verdicts import (
    FEWEST_EPISODES,
    FEWEST_STEPS,
    Evidence,
    Finding,
    SignalVerdict,
    judge,
    score_scale,
)
from lilymix.mixing.bounds import bound_weights
from lilymix.models.policy import DiscretePolicyConfig
from lilymix.policy_data.deltas import delta_encoding, roughness
from lilymix.policy_data.encoding import stored_encoding
from lilymix.policy_data.holdout import MOST_FOLDS, split_steps
from lilymix.policy_data.steps import RobotSteps
from lilymix.training import TrainingRun

logger = logging.getLogger(__name__)

PAPER_STEP_SIZE = 0.2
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
    """One seed's result. `checkpoints` (D,) index the reference's steps; `start` (D,) is the prior scaled by signal.

    The weights move on from there by the `proxy` run or, given a target task, by each domain's `fits` to it.
    """

    reference: Reference
    common_checkpoint: int
    checkpoints: np.ndarray
    evidence: list[Evidence]
    verdicts: list[SignalVerdict]
    start: np.ndarray
    proxy: ProxyResult | None
    fits: list[TargetFit]


def remix(problem: RemixInputs, seed: int) -> SeedResult:
    args = problem.args
    reference = train_reference(_trial(problem, seed, fold=0))
    curves = reference.by_domain(reference.losses)
    evidence = _evidence(problem, [reference])
    if args.method == "paper":
        verdicts, start = [SignalVerdict(Finding.NOT_JUDGED)] * len(evidence), problem.prior
        common = last_before_overfitting(curves)
        checkpoints, step_size = np.full(len(evidence), common), PAPER_STEP_SIZE
    else:
        evidence = _cross_validated(problem, seed, reference, evidence)
        verdicts = _verdicts(problem, evidence)
        start = problem.prior * [verdict.factor for verdict in verdicts]
        start /= start.sum()
        common, checkpoints = best_checkpoints(curves, start)
        # Excess losses, and the noise in them, grow with what there is to learn.
        step_size = PAPER_STEP_SIZE / max(1.0, *(domain.signal.nats.value for domain in evidence))
    if problem.with_target:
        fits = fit_target(_trial(problem.with_target, seed, fold=0), start > 0)
        return SeedResult(reference, common, checkpoints, evidence, verdicts, start, None, fits)
    step_size = step_size if args.dro_step_size is None else args.dro_step_size
    scales = np.array(list(map(score_scale, evidence, verdicts)))
    proxy = train_proxy(reference, checkpoints, start, scales, reference.steps[common], step_size)
    return SeedResult(reference, common, checkpoints, evidence, verdicts, start, proxy, [])


def _trial(problem: RemixInputs, seed: int, fold: int) -> Trial:
    args, paper = problem.args.replace(seed=seed), problem.args.method == "paper"
    training, held_out = split_steps(problem.steps, seed, fold, extend=not paper)
    fields: dict[str, Any] = stored_encoding(training) if paper else delta_encoding(training)
    if paper:
        binning = "uniform" if problem.steps.dataset.normalization == "bounds" else "gaussian"
        fields |= {"head": "free", "domain_embedding": False, "binning": binning}
    if problem.frozen is None:
        fields |= {"backbone": args.backbone}
    else:
        fields |= {"frozen_features": problem.frozen.values.shape[1], "feature_statistics": problem.frozen.statistics}
    fields |= {"num_bins": args.num_bins}
    config = DiscretePolicyConfig(**fields, image_size=args.image_size, hidden_size=args.hidden_size)

    sizes = np.array([record.full_size for record in problem.steps.records], np.float64)
    # The root lets the reference learn enough of a small domain to judge it.
    shares = sizes if paper else np.sqrt(sizes)
    least = np.full(len(sizes), min(LEAST_DRAWN, 1 / len(sizes)))
    shares = bound_weights(shares / shares.sum(), least, np.ones(len(sizes)))
    return Trial(problem.run, args, f"seed-{seed}-fold-{fold}", config, training, held_out, shares)


def _evidence(problem: RemixInputs, folds: list[Reference]) -> list[Evidence]:
    steps, trial = problem.steps, folds[0].trial
    rough = roughness(trial.training, trial.config.to_dict())
    evidence = []
    for index, record in enumerate(steps.records):
        sees_camera = problem.args.images and record.primary_camera is not None
        sees_state = problem.args.state and record.state_width > 0
        had_camera = bool(record.cameras or record.cameras_left_out)
        evidence.append(
            Evidence(
                record.name,
                measure_signal(folds, index),
                record.size(),
                robot=(record.robot, record.action_width, record.state_width, round(record.fps or 0), sees_camera),
                tasks=problem.tasks[index] or frozenset([f"of {record.robot}"] if record.robot else []),
                roughness=float(rough[index]),
                constant=not any((trial.config.action_statistics or {})["mask"][index]),
                camera_left_out=not sees_camera and (had_camera or not sees_state),
                frozen_features_only=not sees_state and problem.frozen is not None,
            )
        )
    return evidence


def _cross_validated(problem: RemixInputs, seed: int, first: Reference, evidence: list[Evidence]) -> list[Evidence]:
    """Add folds while more held-out episodes could still change a verdict."""
    folds, counts = [first], np.bincount(problem.steps.episode_domains)
    while len(folds) < MOST_FOLDS and problem.args.max_steps >= FEWEST_REFERENCE_STEPS:
        if not any(_needs_fold(domain, count, evidence) for domain, count in zip(evidence, counts, strict=True)):
            break
        logger.info("Cross-validating small domains: fold %d of at most %d.", len(folds) + 1, MOST_FOLDS)
        folds.append(train_reference(_trial(problem, seed, len(folds))))
        evidence = _evidence(problem, folds)
    return evidence


def _needs_fold(domain: Evidence, episodes: int, evidence: list[Evidence]) -> bool:
    if domain.signal.episodes >= min(episodes, FEWEST_EPISODES):
        return False
    if not any(other.signal.is_shown for other in evidence):
        return True
    best = max(other.signal.nats.value for other in evidence if other.robot == domain.robot)
    in_doubt = not domain.signal.is_shown or domain.signal.nats.value < best / 2
    return in_doubt and episodes >= FEWEST_EPISODES and domain.size >= FEWEST_STEPS


def _verdicts(problem: RemixInputs, evidence: list[Evidence]) -> list[SignalVerdict]:
    if problem.args.max_steps < FEWEST_REFERENCE_STEPS:
        logger.warning("A reference of under %d steps cannot judge signal, so none is judged.", FEWEST_REFERENCE_STEPS)
        return [SignalVerdict(Finding.NOT_JUDGED)] * len(evidence)
    if not any(domain.signal.is_shown for domain, share in zip(evidence, problem.prior, strict=True) if share > 0):
        causes = ["Check that each action belongs to its step"]
        if any(domain.lacks_observations for domain in evidence):
            causes.append("let the policies see the camera (and try --train_backbone)")
        if not all(domain.is_enough for domain in evidence):
            causes.append("add episodes")
        raise LilymixError(
            f"No domain of {problem.steps.dataset.name} has signal: on held-out episodes, the reference predicts no "
            f"domain's actions better than a blind guess. No weights were written. {', or '.join(causes)}."
        )
    return [judge(domain, evidence, problem.args.signal_power) for domain in evidence]
