"""Make and mix training data for embodied agents. Importing this registers the models with the Auto classes."""

from lilymix.errors import LilymixError
from lilymix.hub.permissions import extend_save_pretrained
from lilymix.hub.pretrained import extend_push_to_hub
from lilymix.mixing.group_dro_config import GroupDROConfig
from lilymix.mixing.group_dro_trainer import GroupDROTrainer
from lilymix.mixing.weights import MixtureWeights
from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.models.lily import (
    LilyConfig,
    LilyForNavigation,
    LilyForPathRanking,
    LilyForPreTraining,
    LilyModel,
    LilyPreTrainedModel,
    LilyProcessor,
)
from lilymix.models.policy import DiffusionPolicy, DiffusionPolicyConfig, DiscretePolicy, DiscretePolicyConfig
from lilymix.robots.builder import RobotDomainsBuilder
from lilymix.tours.builder import YouTubeVLNBuilder

extend_push_to_hub(LilyPreTrainedModel, LilyProcessor, InverseActionModel, DiscretePolicy, DiffusionPolicy)
extend_save_pretrained(LilyPreTrainedModel, InverseActionModel, DiscretePolicy, DiffusionPolicy)

__all__ = [
    "DiffusionPolicy",
    "DiffusionPolicyConfig",
    "DiscretePolicy",
    "DiscretePolicyConfig",
    "GroupDROConfig",
    "GroupDROTrainer",
    "InverseActionConfig",
    "InverseActionModel",
    "LilyConfig",
    "LilyForNavigation",
    "LilyForPathRanking",
    "LilyForPreTraining",
    "LilyModel",
    "LilyProcessor",
    "LilymixError",
    "MixtureWeights",
    "RobotDomainsBuilder",
    "YouTubeVLNBuilder",
]
