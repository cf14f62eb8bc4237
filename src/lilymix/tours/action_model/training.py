"""A new inverse action model, and the fixed training that gives a build its own."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tqdm.auto import tqdm

from lilymix.errors import LilymixError, first_line
from lilymix.hub.locations import locate
from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.textfiles import StrPath
from lilymix.tours.action_model.examples import ActionExamples, Clip, Window, make_examples, sample_windows
from lilymix.tours.action_model.warps import random_rectangles
from lilymix.tours.motion.tracking import FIELD_OF_VIEW, TrackingFrame

BACKBONE = "timm/resnet18.a1_in1k"
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.05
BATCH_SIZE = 64

_MAX_CLIPS = 12
_OPENING_WINDOWS = 20  # about 45 s
_WINDOWS_PER_CLIP = 12
_MIN_FRAMES = 8
_WINDOWS = 48
_STEPS = 400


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


def train_default_model(
    clips: Iterable[Clip], directory: StrPath, field_of_view: float = FIELD_OF_VIEW, seed: int = 0
) -> None:
    """Train a model for 400 steps on 48 windows from the openings of up to 12 clips, and save it in `directory`.

    It runs on one CPU thread, so that the result is the same on any number of cores. It cannot use `Trainer`, as
    `train_actions` does: in a launched build that would join the other processes, which are waiting for this one.
    """
    rng = np.random.default_rng(seed)
    by_clip = [
        sample_windows(clip, _WINDOWS_PER_CLIP, rng, _OPENING_WINDOWS)
        for clip in itertools.islice(_with_frames(clips), _MAX_CLIPS)
    ]
    if not by_clip:
        raise LilymixError("No video has a frame to train an action model on.")
    interleaved = [window for row in itertools.zip_longest(*by_clip) for window in row if window is not None]
    # The model stays with the build as it grows, so it must work even if the first footage was a still or blank.
    missing = _MIN_FRAMES - sum(len(window.frames) for window in interleaved)
    interleaved += [Window([0.0], [TrackingFrame(random_rectangles(rng))]) for _ in range(missing)]
    windows = itertools.islice(itertools.cycle(interleaved), _WINDOWS)
    with _one_thread():
        model = new_model(field_of_view, seed=seed)
        progress = tqdm(windows, "Training the action model", _WINDOWS, leave=False, disable=None)
        fit_head(model, make_examples(model, progress, rng), _STEPS, seed)
    model.save_pretrained(directory)


def fit_head(model: InverseActionModel, examples: ActionExamples, steps: int, seed: int) -> None:
    """Train the head in place, with AdamW and a learning rate that falls to zero."""
    optimizer = torch.optim.AdamW(model.head.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    draws = torch.randint(len(examples), (steps, BATCH_SIZE), generator=torch.Generator().manual_seed(seed))
    with torch.enable_grad():
        for indices in draws.tolist():
            model(**torch.utils.data.default_collate([examples[index] for index in indices])).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


def _with_frames(clips: Iterable[Clip]) -> Iterator[Clip]:
    for frames in map(iter, clips):
        if opening := list(itertools.islice(frames, 1)):
            yield itertools.chain(opening, frames)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
