"""The model that fine-tuning starts from, fitted to the task's features."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from lilymix.models.lily import LilyConfig, LilyForPreTraining, LilyPreTrainedModel, LilyProcessor
from lilymix.vln.agents.examples import Lesson
from lilymix.vln.agents.world import World
from lilymix.vln.checkpoints.initialization import adapt_to_features, centre_features, load_lily, new_lily, new_linear
from lilymix.vln.finetuning_config import FinetuningConfig

logger = logging.getLogger(__name__)

CENTRING_VIEWPOINTS = 500


def starting_model(
    cls: Any, args: FinetuningConfig, world: World, lessons: Sequence[Lesson]
) -> tuple[Any, LilyProcessor, list[str]]:
    """A `cls` that takes the world's features, its processor, and notes on what is new in it."""
    views = world.views
    if args.model_name_or_path is None:
        size = args.model_size or ("small" if args.use_cpu else "base")
        model, processor = new_lily(size, args.text_model, feature_size=views.feature_size, encoder_name=views.encoder)
        notes = [f"It started as a new {size} Lily, without pre-training on tours."]
        logger.info("Starting from a new %s Lily. --model_name_or_path starts from a pre-trained one.", size)
    else:
        model, processor = load_lily(args.model_name_or_path, cls)
        notes = list(filter(None, [adapt_to_features(model, views.feature_size, views.encoder)]))
    if notes:
        spread = lessons[:: max(1, len(lessons) // CENTRING_VIEWPOINTS)]
        places = [(lesson.query.scan, world.graphs[lesson.query.scan].viewpoints[lesson.path[-1]]) for lesson in spread]
        centre_features(model, np.concatenate([views.at(*place).features for place in places]))

    config = copy.deepcopy(model.config)
    config.views_per_node = args.views_per_node or (3 if args.use_cpu else 100)
    objects = (world.objects.feature_size, world.objects.encoder) if world.objects else (0, None)
    same_objects = objects == (config.object_feature_size, config.object_encoder_name)
    if config.object_feature_size and world.objects and not same_objects:
        notes.append(f"The starting model took objects from {config.object_encoder_name}, so its object head is new.")
        logger.warning("%s", notes[-1])
    config.object_feature_size, config.object_encoder_name = objects
    return with_heads(cls, config, model, leave_out=() if same_objects else ("object_head.",)), processor, notes


def with_heads(cls: Any, config: LilyConfig, source: LilyPreTrainedModel, leave_out: tuple[str, ...] = ()) -> Any:
    """A `cls` with the source's encoder, and with those of its heads that the source has too."""
    model = cls(config)
    weights = {name: value for name, value in source.state_dict().items() if not name.startswith(leave_out)}
    model.load_state_dict(weights, strict=False)
    return model


def masked_model(model: LilyPreTrainedModel, args: FinetuningConfig, world: World) -> LilyForPreTraining:
    """A model with the masked heads around the same encoder, so that training it trains `model`."""
    start = load_lily(args.model_name_or_path)[0] if args.model_name_or_path else LilyForPreTraining(model.config)
    known_classes = (start.config.encoder_name, start.config.num_visual_classes)
    start.lily, start.config = model.lily, copy.deepcopy(model.config)
    start.language_head.decoder.weight = model.lily.text_embeddings.words.weight
    if world.views.class_count and known_classes != (world.views.encoder, world.views.class_count):
        start.config.num_visual_classes = world.views.class_count
        start.vision_head.decoder = new_linear(model.config.visual_hidden_size, world.views.class_count, start)
    return start
