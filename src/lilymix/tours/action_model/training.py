"""A new inverse action model, and how its head is trained."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import Trainer, TrainingArguments

from lilymix.errors import LilymixError, first_line
from lilymix.hub.locations import locate
from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.progress import show_progress
from lilymix.textfiles import StrPath
from lilymix.tours.action_model.examples import ActionExamples

BACKBONE = "timm/resnet18.a1_in1k"
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.05
BATCH_SIZE = 64


def new_model(field_of_view: float, backbone: StrPath = BACKBONE, seed: int = 0) -> InverseActionModel:
    """A pretrained ResNet-18, from a Hub id or folder in timm's layout, under an untrained head."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = InverseActionModel(InverseActionConfig(field_of_view=field_of_view))
    file = locate(backbone, allow_patterns=["model.safetensors"]) / "model.safetensors"
    try:
        weights = load_file(file)
        model.backbone.load_state_dict({name: weights[name] for name in model.backbone.state_dict()})
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise LilymixError(
            f"{backbone} does not hold a timm ResNet-18 as model.safetensors ({first_line(error)}). Try {BACKBONE}."
        ) from error
    return model.eval()


def train_head(
    model: InverseActionModel,
    args: TrainingArguments,
    examples: ActionExamples,
    held_out: ActionExamples | None = None,
    checkpoint: str | None = None,
) -> None:
    """Train the model in place. Its backbone is frozen."""
    trainer = Trainer(model, args, train_dataset=examples, eval_dataset=held_out or examples)
    show_progress(trainer, "Training the action model")
    trainer.train(resume_from_checkpoint=checkpoint)
