"""Join the outcomes of all seeds into the content of weights.json."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.imitation.exports.octo import recorded_steps
from lilymix.imitation.remix.reasons import explain
from lilymix.imitation.remix.run import RemixInputs, SeedResult
from lilymix.imitation.selection import EpisodeSelection
from lilymix.mixing.bounds import bound_weights
from lilymix.mixing.episode_choice import describe_contents
from lilymix.mixing.weights import MixtureWeights


def summarize(
    problem: RemixInputs,
    outcomes: list[SeedResult],
    selection: EpisodeSelection,
    within: Mapping[str, Mapping[str, float]],
    bounds: tuple[np.ndarray, np.ndarray],
    record: RunRecord,
) -> MixtureWeights:
    """The weights are the mean over seeds, within the floors and caps. Histories are the first seed's.

    `within` holds the weights of each domain's episodes.
    """
    names = problem.steps.names
    starts = np.mean([outcome.start for outcome in outcomes], 0)
    learned = np.array([outcome.weights for outcome in outcomes])
    try:
        bounded = np.array([bound_weights(row, *bounds) for row in learned])
    except LilymixError as error:
        dropped = ", ".join(name for name, weight in zip(names, learned.min(0), strict=True) if not weight)
        raise LilymixError(
            f"Nothing goes to {dropped}. {error} The training is kept, and a run with other bounds reuses it."
        ) from error
    weights, domains = bounded.mean(0), _describe_selection(selection)
    for index, name in enumerate(names):
        # Seeds can disagree, so a domain is described by the one that is most like the result.
        differs = abs(bounded[:, index] - weights[index]) + ((bounded[:, index] > 0) != (weights[index] > 0))
        outcome = outcomes[differs.argmin()]
        way = problem.prior[index], starts[index], learned[:, index].mean(), weights[index]
        about = domains[name]
        about["reason"] = f"{explain(outcome, index, *way)} {about['reason']}".strip()
        about |= dict(zip(("prior", "guarded_weight", "learned_weight"), map(float, way[:3]), strict=True))
        about |= _describe(outcome, index)
        if within.get(name):
            about["episode_weights"] = dict(within[name])
        if len(outcomes) > 1:
            about |= {"seed_weights": bounded[:, index].tolist(), "weight_std": float(bounded[:, index].std(ddof=1))}

    reference, proxy = outcomes[0].reference, outcomes[0].proxy
    curves = reference.by_domain(reference.losses).T
    history = {
        **({"steps": proxy.steps, "weights": dict(zip(names, proxy.history.T.tolist(), strict=True))} if proxy else {}),
        "reference_steps": reference.steps,
        "reference_losses": {name: list(map(_number, curve)) for name, curve in zip(names, curves, strict=True)},
    }
    shares = dict.fromkeys(domains, 0.0) | dict(zip(names, weights.tolist(), strict=True))
    return MixtureWeights(shares, domains, history, record.public())


def _describe_selection(selection: EpisodeSelection) -> dict[str, dict[str, Any]]:
    domains, recorded = {}, recorded_steps(selection.whole)
    for name, domain in selection.whole.domains.items():
        summary, kept = selection.table.summary(name), selection.kept.domains.get(name)
        reason = f"Left out: {summary}." if summary else ""
        domains[name] = {
            "source": domain.source,
            "size": domain.full_size,
            "kept_size": round(domain.full_size * selection.kept_share(name)),
            "all_steps": round(recorded[name]),
            "prior": 0.0,
            "finding": "no_episodes",
            "reason": reason if kept else f"No weight: none of its training episodes is kept. {reason}",
        } | ({"episodes": selection.table.columns(name)} if name in selection.table.by_domain else {})
        domains[name] |= describe_contents(selection.whole, name)
    return domains


def _describe(outcome: SeedResult, index: int) -> dict[str, Any]:
    reference, signal = outcome.reference, outcome.signals[index]
    checkpoint, origins = outcome.checkpoints[index], reference.trial.config.action_origins
    about = {
        "finding": outcome.verdicts[index].finding.value,
        "signal": signal.nats.value,
        "signal_interval": [_number(signal.nats.low), _number(signal.nats.high)],
        "signal_factor": outcome.verdicts[index].factor,
        "held_out_episodes": signal.episodes,
        "delta_dimensions": sum(origin >= 0 for origin in origins[index]) if origins else 0,
        "reference_step": reference.steps[checkpoint],
        "blind_loss": _number(reference.by_domain(reference.blind)[index]),
        "reference_loss": _number(reference.by_domain(reference.losses[checkpoint])[index]),
    }
    if proxy := outcome.proxy:
        measures = {"proxy_weight": proxy.weights, "proxy_loss": proxy.losses, "excess_loss": proxy.excess_losses}
        return about | {key: _number(values[index]) for key, values in measures.items()}
    fit = outcome.fits[index]
    gap = [_number(fit.gap.low), _number(fit.gap.high)]
    return about | {"target_loss": _number(fit.loss), "target_gap_interval": gap}


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
