"""The model that pre-training starts from, fitted to the datasets."""

import logging
from collections.abc import Sequence

import numpy as np

from lilymix.hub.locations import model_revision, public_name
from lilymix.models.lily import LilyForPreTraining, LilyProcessor
from lilymix.tours.instructions import draw_instruction
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import sample_trajectory
from lilymix.vln.checkpoints.initialization import (
    TEXT_MODELS,
    adapt_to_features,
    centre_features,
    fit_to_captions,
    load_lily,
    new_lily,
    resize_vision_head,
    zero_ranking_head,
)
from lilymix.vln.checkpoints.small_model import (
    init_language_head,
    init_turns_and_order,
    init_visual_projection,
)
from lilymix.vln.domains import TourDomain
from lilymix.vln.pretraining_config import PretrainingConfig

logger = logging.getLogger(__name__)

MEASURED_VIDEOS, MEASURED_FRAMES, MEASURED_INSTRUCTIONS = 64, 256, 256


def starting_model(args: PretrainingConfig) -> str:
    """The Lily, or for a new one the text model."""
    return args.init_from or args.text_model or TEXT_MODELS[args.size]


def starting_point(args: PretrainingConfig) -> dict[str, str]:
    """For a card."""
    start = starting_model(args)
    return {"started from": f"{public_name(start)} (revision {model_revision(start)})"}


def init_for_pretraining(
    args: PretrainingConfig, domains: Sequence[TourDomain]
) -> tuple[LilyForPreTraining, LilyProcessor, list[str]]:
    """A new or stored Lily that takes the datasets' features and classes, with notes on what was replaced."""
    dataset = domains[0].dataset
    classes = len(dataset.rooms) + len(dataset.objects)
    rng = np.random.default_rng(0)
    videos = [(domain, video) for domain in domains for video in domain.train]
    measured = [videos[index] for index in rng.permutation(len(videos))[:MEASURED_VIDEOS]]
    tours = [domain.dataset.tour(video) for domain, video in measured]
    features, class_probs = map(np.concatenate, zip(*(_sample_frames(tour, rng) for tour in tours), strict=True))

    def draw_texts() -> list[str]:
        return [
            draw_instruction(sample_trajectory(tours[index], rng), measured[index][0].dataset.templates, rng).text
            for index in rng.integers(len(tours), size=MEASURED_INSTRUCTIONS)
        ]

    if args.init_from is None:
        texts = draw_texts()
        fitted = {"feature_size": dataset.feature_size, "encoder_name": dataset.encoder, "num_visual_classes": classes}
        model, processor = new_lily(args.size, args.text_model, texts, use_map=args.walking, **fitted)
        centre_features(model, features)
        if args.size == "small":
            if not fit_to_captions(model, processor, texts, args.text_model):
                init_visual_projection(model, processor, features, class_probs, [*dataset.rooms, *dataset.objects])
            init_turns_and_order(model, processor)
            init_language_head(model, np.concatenate(processor.tokenize(texts)))
        if not args.ranking:
            zero_ranking_head(model)
        return model, processor, []

    model, processor = load_lily(args.init_from, use_map=args.walking)
    model.config.original_inputs = False
    same_width = model.config.feature_size == dataset.feature_size
    encoder = dataset.encoder or (model.config.encoder_name if same_width else None)
    if notes := adapt_to_features(model, dataset.feature_size, encoder):
        centre_features(model, features)
        fit_to_captions(model, processor, draw_texts())
    if model.config.num_visual_classes != classes:
        notes.append(
            f"The starting model predicted {model.config.num_visual_classes} visual classes and the data have "
            f"{classes}, so the last layer of its masked-vision head is new."
        )
        logger.warning("%s", notes[-1])
        resize_vision_head(model, classes)
    return model, processor, notes


def _sample_frames(tour: Tour, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Features (M, F) and classes (M, C) of kept frames. Objects count half, as instructions name rooms more often."""
    rows = rng.permutation(np.concatenate([visit.frames for visit in tour.visits]))[:MEASURED_FRAMES]
    return tour.features[rows], np.concatenate([tour.room_probs[rows], tour.object_probs[rows] / 2], axis=1)
