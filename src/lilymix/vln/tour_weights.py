"""Re-Mix for tour datasets: learn how often pre-training should draw from each."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lilymix.mixing.group_dro_trainer import GroupDROTrainer
from lilymix.mixing.weights import MixtureWeights
from lilymix.models.lily import LilyForPreTraining
from lilymix.progress import show_progress
from lilymix.tours.tour import Tour
from lilymix.training import TrainingRun
from lilymix.vln.domains import TourDomain
from lilymix.vln.pretraining_trainer import sample_losses
from lilymix.vln.samples.dataset import PretrainingDataset
from lilymix.vln.samples.pairs import Sample

logger = logging.getLogger(__name__)

# A source at least this continuous starts at its full share, and none starts under this part of its share.
FULL_CONTINUITY, MIN_PRIOR_SCALE = 0.5, 0.02
MEASURED_VIDEOS = 64


def continuity(tour: Tour, rng: np.random.Generator) -> np.ndarray:
    """For each kept frame: 1 if the next one resembles it more than a random one of the video does, else -1 (or 0).

    The mean is near 1 for a walk and 0 for frames in random order.
    """
    features = tour.features[[row for visit in tour.visits for row in visit.frames]].astype(np.float32)
    count = len(features)
    if count < 3:
        return np.zeros(0)
    others = (np.arange(count - 1) + rng.integers(2, count, count - 1)) % count
    to_next, to_other = (np.square(features[:-1] - rows).sum(1) for rows in (features[1:], features[others]))
    return np.sign(to_other - to_next)


def domain_continuity(domain: TourDomain) -> float:
    rng = np.random.default_rng(0)
    videos = rng.permutation(len(domain.train))[:MEASURED_VIDEOS]
    signs = np.concatenate([[], *(continuity(domain.dataset.tour(domain.train[index]), rng) for index in videos)])
    return float(signs.mean()) if len(signs) else 0.0


def learn_tour_weights(
    run: TrainingRun,
    start: LilyForPreTraining,
    dataset: PretrainingDataset,
    collator: Callable[[Sequence[Sample]], Mapping[str, Any]],
    schedule: dict[str, float],
    train: Callable[[str, LilyForPreTraining], object],
) -> MixtureWeights:
    """Train a reference on the mixture by size, then a proxy by group DRO against it; both begin as `start`.

    Instructions are written from the paths, so they fit a shuffled video as well as a walk, and the losses alone
    hardly tell the two apart. The weights therefore start from each source's size times its continuity.

    Args:
        schedule: The proxy's steps, learning rate and checkpoints.
        train: Trains a model on the mixture by size, as the phase of the given name.
    """
    sizes = np.array([len(domain.train) for domain in dataset.domains])
    continuities = np.array([domain_continuity(domain) for domain in dataset.domains])
    prior = sizes * np.clip(continuities / FULL_CONTINUITY, MIN_PRIOR_SCALE, 1.0)

    logger.info("Training the reference on the mixture by size")
    reference = copy.deepcopy(start)
    train("reference", reference)

    logger.info("Training the proxy, which moves the weights")
    proxy = GroupDROTrainer(
        copy.deepcopy(start),
        run.arguments("proxy", **schedule, **run.args.without_evaluation),
        # Other paths than the reference's, or what it memorised would count as excess loss.
        replace(dataset, seed=dataset.seed + 1),
        reference=reference,
        prior=prior,
        loss_fn=sample_losses,
        data_collator=collator,
        **dataset.mixture,
    )
    show_progress(proxy, "Training the proxy")
    proxy.train(resume_from_checkpoint=run.last_checkpoint("proxy"))
    learned = proxy.mixture_weights()
    details = {
        domain.name: {
            **learned.domains[domain.name],
            "size": int(sizes[index]),
            "continuity": float(continuities[index]),
            "prior": float(prior[index] / prior.sum()),
        }
        for index, domain in enumerate(dataset.domains)
    }
    return replace(learned, domains=details)
