"""Join the outcomes of all seeds into the content of weights.json."""

import math
from typing import Any

import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.imitation.export import recorded_steps
from lilymix.imitation.remix.reasons import explain
from lilymix.imitation.remix.run import RemixInputs, SeedResult
from lilymix.mixing.bounds import bound_weights
from lilymix.mixing.weights import MixtureWeights


def summarize(
    problem: RemixInputs, outcomes: list[SeedResult], floors: np.ndarray, caps: np.ndarray, record: RunRecord
) -> MixtureWeights:
    """The weights are the mean over seeds. Histories are the first seed's."""
    names = problem.steps.names
    learned = np.array([outcome.learned.probabilities(names) for outcome in outcomes])
    try:
        bounded = np.array([bound_weights(row, floors, caps) for row in learned])
    except LilymixError as error:
        dropped = ", ".join(name for name, weight in zip(names, learned.min(0), strict=True) if not weight)
        raise LilymixError(
            f"Nothing goes to {dropped}. {error} The training is kept, and a run with other bounds reuses it."
        ) from error
    weights = bounded.mean(0)
    domains, recorded = {}, recorded_steps(problem.steps.dataset)
    for index, name in enumerate(names):
        # Seeds can disagree, so a domain is described by the one that is most like the result.
        differs = abs(bounded[:, index] - weights[index]) + ((bounded[:, index] > 0) != (weights[index] > 0))
        typical = int(differs.argmin())
        about = _describe(problem, outcomes[typical], index, recorded[name])
        evidence, verdict = outcomes[typical].evidence, outcomes[typical].verdicts[index]
        peer_signal = next((other.signal.nats.value for other in evidence if other.name == verdict.peer), 0.0)
        starts = np.mean([outcome.start[index] for outcome in outcomes])
        path = problem.prior[index], starts, learned[:, index].mean(), weights[index]
        about["reason"] = explain(evidence[index], verdict, peer_signal, *path)
        if len(outcomes) > 1:
            about |= {"seed_weights": bounded[:, index].tolist(), "weight_std": float(bounded[:, index].std(ddof=1))}
        domains[name] = about
    reference = outcomes[0].reference
    curves = reference.by_domain(reference.losses).T
    history = outcomes[0].learned.history | {
        "reference_steps": reference.steps,
        "reference_losses": {name: list(map(_number, curve)) for name, curve in zip(names, curves, strict=True)},
    }
    return MixtureWeights(dict(zip(names, weights.tolist(), strict=True)), domains, history, record.public())


def _describe(problem: RemixInputs, outcome: SeedResult, index: int, all_steps: float) -> dict[str, Any]:
    record, reference, signal = problem.steps.records[index], outcome.reference, outcome.evidence[index].signal
    checkpoint, origins = outcome.checkpoints[index], reference.trial.config.action_origins
    proxy = outcome.learned.domains[record.name]
    return {
        "source": record.source,
        "size": record.full_size,
        "all_steps": round(all_steps),
        "prior": float(problem.prior[index]),
        "finding": outcome.verdicts[index].finding.value,
        "signal": signal.nats.value,
        "signal_interval": [_number(signal.nats.low), _number(signal.nats.high)],
        "signal_factor": outcome.verdicts[index].factor,
        "held_out_episodes": signal.episodes,
        "roughness": outcome.evidence[index].roughness,
        "delta_dimensions": sum(origin >= 0 for origin in origins[index]) if origins else 0,
        "reference_step": reference.steps[checkpoint],
        "blind_loss": _number(reference.by_domain(reference.blind)[index]),
        "reference_loss": _number(reference.by_domain(reference.losses[checkpoint])[index]),
        "proxy_loss": proxy["proxy_loss"],
        "excess_loss": proxy["excess_loss"],
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
