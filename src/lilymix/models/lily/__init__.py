"""Lily: a two-stream transformer that scores a path against an instruction."""

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMultipleChoice,
    AutoModelForPreTraining,
    AutoModelForSequenceClassification,
    AutoProcessor,
)

from .configuration_lily import LilyConfig
from .modeling_lily import LilyModel
from .modeling_lily import LilyPreTrainedModel as LilyPreTrainedModel
from .modeling_navigation import LilyForNavigation
from .modeling_pretraining import LilyForPreTraining
from .modeling_ranking import LilyForPathRanking
from .navigator_lily import Navigator as Navigator
from .processing_lily import LilyProcessor
from .processing_lily import Node as Node
from .processing_lily import encode_locations as encode_locations

AutoConfig.register(LilyConfig.model_type, LilyConfig)
AutoModel.register(LilyConfig, LilyModel)
AutoModelForPreTraining.register(LilyConfig, LilyForPreTraining)
AutoModelForSequenceClassification.register(LilyConfig, LilyForPathRanking)
AutoModelForMultipleChoice.register(LilyConfig, LilyForNavigation)
AutoProcessor.register(LilyConfig, LilyProcessor)
