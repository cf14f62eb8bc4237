"""The model that fine-tuning starts from, fitted to the task's features."""

import copy
import logging
from typing import Any

import numpy as np

from lilymix.models.lily import (
    LilyConfig,
    LilyForNavigation,
    LilyForPathRanking,
    LilyForPreTraining,
    LilyPreTrainedModel,
    LilyProcessor,
)
from lilymix.vln.agents.dataset import NavigationDataset
from lilymix.vln.checkpoints.initialization import (
    adapt_to_features,
    centre_features,
    fit_to_captions,
    load_lily,
    new_lily,
    resize_vision_head,
)
from lilymix.vln.environment import Environment
from lilymix.vln.finetuning_config import FinetuningConfig

logger = logging.getLogger(__name__)

CENTRING_VIEWPOINTS = 500
MEASURED_INSTRUCTIONS = 4000
# REVERIE's instructions name a place and not the way to it, so its agent must look round for longer before it stops.
SEARCH_STOP_THRESHOLD = 0.5


def init_for_finetuning(args: FinetuningConfig, dataset: NavigationDataset) -> tuple[Any, LilyProcessor, list[str]]:
    """A model with `args.head` that takes the dataset's features, its processor, and notes on what is new in it."""
    cls: Any = LilyForNavigation if args.head == "navigation" else LilyForPathRanking
    env, views, use_map = dataset.env, dataset.env.views, args.use_map and args.head == "navigation"
    texts = [
        example.query.instruction for example in dataset.examples[:: max(1, len(dataset) // MEASURED_INSTRUCTIONS)]
    ]
    if args.model_name_or_path is None:
        size = args.model_size or ("small" if args.use_cpu else "base")
        model, processor = new_lily(
            size, args.text_model, texts, feature_size=views.feature_size, encoder_name=views.encoder
        )
        notes = [f"It started as a new {size} Lily, without pre-training on tours."]
        logger.info("Starting from a new %s Lily. --model_name_or_path starts from a pre-trained one.", size)
    else:
        model, processor = load_lily(args.model_name_or_path, cls, use_map=use_map)
        notes = adapt_to_features(model, views.feature_size, views.encoder)
    if notes:
        examples = dataset.examples[:: max(1, len(dataset) // CENTRING_VIEWPOINTS)]
        goals = [views.at(e.query.scan, env.graphs[e.query.scan].viewpoints[e.path[-1]]) for e in examples]
        centre_features(model, np.concatenate([goal.features for goal in goals]))
        fit_to_captions(model, processor, texts, args.text_model)

    config = copy.deepcopy(model.config)
    config.use_map = use_map
    config.views_per_node = args.views_per_node or (3 if args.use_cpu else 100)
    objects = (env.objects.feature_size, env.objects.encoder) if env.objects else (0, None)
    same_objects = objects == (config.object_feature_size, config.object_encoder_name)
    if config.object_feature_size and env.objects and not same_objects:
        notes.append(f"The starting model took objects from {config.object_encoder_name}, so its object head is new.")
        logger.warning("%s", notes[-1])
    if bool(env.objects) != bool(config.object_feature_size):
        config.stop_threshold = SEARCH_STOP_THRESHOLD if env.objects else LilyConfig.stop_threshold
    config.object_feature_size, config.object_encoder_name = objects
    weights = {name: value for name, value in model.state_dict().items() if same_objects or "object_head." not in name}
    model = cls(config)
    model.load_state_dict(weights, strict=False)
    return model, processor, notes


def masked_model(model: LilyPreTrainedModel, args: FinetuningConfig, env: Environment) -> LilyForPreTraining:
    """A model with the masked heads around the same encoder, so that training it trains `model`."""
    config = copy.deepcopy(model.config)
    config.use_map = False
    source = args.model_name_or_path
    start = load_lily(source, use_map=False)[0] if source else LilyForPreTraining(config)
    known_classes = (start.config.encoder_name, start.config.num_visual_classes)
    start.lily, start.config = model.lily, config
    words = model.lily.text_embeddings.words.weight
    if config.tie_word_embeddings:
        start.language_head.decoder.weight = words
    elif not source:
        start.language_head.decoder.weight.data.copy_(words.data)
    if env.views.class_count and known_classes != (env.views.encoder, env.views.class_count):
        resize_vision_head(start, env.views.class_count)
    return start
