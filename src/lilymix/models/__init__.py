"""The models. Each folder is also a pushed model's remote code, so what needs the rest of lilymix is added here."""

from lilymix.hub.permissions import extend_save_pretrained
from lilymix.hub.pretrained import extend_push_to_hub
from lilymix.models.inverse_action import InverseActionModel
from lilymix.models.lily import LilyPreTrainedModel, LilyProcessor
from lilymix.models.policy import PolicyPreTrainedModel

extend_push_to_hub(LilyPreTrainedModel, LilyProcessor, InverseActionModel, PolicyPreTrainedModel)
extend_save_pretrained(LilyPreTrainedModel, InverseActionModel, PolicyPreTrainedModel)
