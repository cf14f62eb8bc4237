"""`lilymix actions train`: an inverse action model from unlabelled footage, and from poses where there are some."""

import dataclasses
import itertools
import logging
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load_file, save

from lilymix.errors import LilymixError, check_all, many_faults
from lilymix.fingerprints import digest, file_digest, stable_seed
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import model_revision, public_name
from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.options import option
from lilymix.processes import Processes
from lilymix.textfiles import StrPath
from lilymix.tours.action_model.examples import EXAMPLE_KINDS, ActionExamples, make_examples, read_clip, sample_windows
from lilymix.tours.action_model.poses import add_poses, assign_pose_files, read_headings
from lilymix.tours.action_model.training import BACKBONE, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, new_model, train_head
from lilymix.tours.motion.matching import MIN_CONFIDENCE
from lilymix.tours.motion.tracking import FIELD_OF_VIEW
from lilymix.tours.motion.turns import angle_to_action
from lilymix.tours.pipeline.store import content_key_or_error
from lilymix.tours.video.decoding import UnreadableVideo
from lilymix.tours.video.duplicates import find_exact_duplicates
from lilymix.tours.video.sources import TourSource, find_sources
from lilymix.training import RunConfig, TrainingRun

logger = logging.getLogger(__name__)

_MIN_PER_VIDEO, _MAX_PER_VIDEO = 4, 100  # windows; only a video's first 100 are decoded, which bounds memory
_MIN_WINDOWS = 48  # fewer are repeated, with new warps, up to this many
_HELD_OUT = 10  # one window in this many


@dataclass
class ActionTrainingConfig(RunConfig):
    """`TrainingArguments`, and how examples are drawn from the footage.

    ```python
    from lilymix import ActionTrainingConfig

    args = ActionTrainingConfig(output_dir="wide-angle-actions", field_of_view=100)
    ```
    """

    poses: list[str] | None = option(None, "Pose files, each named after its video: a camera-to-world matrix a line.")
    field_of_view: float = option(FIELD_OF_VIEW, "Degrees across a frame's longer side.")
    folder_fps: float = option(1.0, "How many images of a frame folder make a second.")
    max_windows: int = option(200, "How many windows of 11 frames to learn from. Each gives about 20 examples.")
    backbone: str = option(BACKBONE, "A timm ResNet-18, as a Hub id or a folder.")
    learning_rate: float = option(LEARNING_RATE, "The first learning rate of AdamW.")
    weight_decay: float = option(WEIGHT_DECAY, "The weight decay of AdamW.")
    per_device_train_batch_size: int = option(BATCH_SIZE, "Examples a step on each device.")
    num_train_epochs: float = option(12.0, "Passes over the examples.")

    def __post_init__(self) -> None:
        if not 0 < self.field_of_view < 180:
            raise LilymixError(f"field_of_view must be between 0 and 180 degrees, not {self.field_of_view}.")
        if not 0 < self.folder_fps < math.inf:
            raise LilymixError(f"folder_fps must be above 0, not {self.folder_fps}.")
        if self.max_windows < 1:
            raise LilymixError(f"max_windows must be at least 1, not {self.max_windows}.")
        super().__post_init__()


def train_actions(sources: Iterable[StrPath] | StrPath, args: ActionTrainingConfig) -> RunRecord:
    """Train an inverse action model on videos and frame folders, write it to `args.output_dir`, and give its record.

    ```python
    from lilymix import ActionTrainingConfig, train_actions

    print(train_actions("videos", ActionTrainingConfig(output_dir="actions", max_windows=8, max_steps=50)).results)
    ```

    Each video's examples are kept until the run ends, so an interrupted run resumes. Unreadable videos are skipped.
    """
    found = find_sources(sources)
    pose_files = assign_pose_files(args.poses or (), found)
    headings = dict(zip(pose_files, check_all(read_headings, pose_files.values()), strict=True))
    copies = find_exact_duplicates(found, preferred=headings)
    for copy, original in copies.items():
        logger.warning("Skipping %s, which is a copy of %s.", copy.path, original.video_id)
    found = [source for source in found if source not in copies]
    # Videos with poses come first; the rest in an order that no naming scheme affects.
    found.sort(key=lambda source: (source.video_id not in headings, stable_seed(args.seed, source.video_id)))
    chosen = found[: max(args.max_windows // _MIN_PER_VIDEO, len(headings), 1)]
    model = new_model(args.field_of_view, args.backbone, args.seed).to(args.device)
    backbone = {"name": public_name(args.backbone), "revision": model_revision(args.backbone)}
    inputs = {
        "videos": {source.video_id: content_key_or_error(source) for source in chosen},
        "poses": {video_id: file_digest(path) for video_id, path in pose_files.items()},
        "backbone": backbone,
    }
    with TrainingRun(args, InverseActionConfig.model_type, inputs, reads=[args.backbone]) as run:
        if run.finished:
            return RunRecord.load(args.output_dir)
        files = {run.scratch / "examples" / f"{digest(source.video_id)}.safetensors": source for source in chosen}
        Processes().write_missing(
            files, lambda s: _encode_examples(model, s, headings.get(s.video_id), len(chosen), args), "Making examples"
        )
        stored = [load_file(file) for file in files]
        skipped = [bytes(part["skipped"].tolist()).decode() for part in stored if "skipped" in part]
        if len(skipped) == len(chosen):
            run.wait_for_everyone()
            shutil.rmtree(run.scratch, ignore_errors=True)  # nothing is there to resume
            raise many_faults("There is nothing to learn from.", skipped)
        train, held_out = _join_split(stored, "train"), _join_split(stored, "held_out")

        train_head(model, run.arguments(), train, held_out, run.last_checkpoint())
        data = {"videos": len(chosen) - len(skipped), "examples": train.counts(), "backbone": backbone}
        results = score_examples(model.eval(), held_out) if held_out else {}
        record = RunRecord(data, run.settings, results, [f"Skipped {cause}" for cause in skipped])
        run.save_model(model, record)
        run.commit()
    return record


@torch.inference_mode()
def score_examples(model: InverseActionModel, examples: ActionExamples) -> dict[str, float]:
    """For each kind of example, the share with the right action; for unrelated frames, the share called unknown."""
    outputs = [model(votes=batch.to(model.device)) for batch in examples.votes.split(256)]
    actions = torch.cat([output.logits.argmax(dim=1) for output in outputs]).cpu()
    unsure = torch.cat([output.confidence for output in outputs]).cpu() < MIN_CONFIDENCE
    truth = torch.tensor([angle_to_action(turn) for turn in examples.turns.tolist()])
    right = torch.where(examples.turns.isnan(), unsure, actions == truth).float()
    names = {"unrelated": "held-out unrelated pairs called unknown"}
    return {
        names.get(kind, f"held-out accuracy against {kind}"): float(right[examples.kinds == index].mean())
        for index, kind in enumerate(EXAMPLE_KINDS)
        if (examples.kinds == index).any()
    }


def _encode_examples(
    model: InverseActionModel, source: TourSource, headings: np.ndarray | None, videos: int, args: ActionTrainingConfig
) -> bytes:
    """One video's examples as safetensors, or under `skipped` the text that says why there are none."""
    rng = np.random.default_rng(stable_seed(args.seed, source.video_id))
    share = min(math.ceil(args.max_windows / videos), _MAX_PER_VIDEO)
    try:
        windows = sample_windows(read_clip(source, folder_fps=args.folder_fps), share, rng, _MAX_PER_VIDEO)
        if not windows:
            raise UnreadableVideo(source.path, "shows nothing but blank frames.")
        if headings is not None:
            windows = add_poses(windows, source, headings, args.folder_fps)
    except UnreadableVideo as error:
        logger.warning("Skipping %s", error)
        message = f"{source.file_name}: it {error.cause}".encode()
        return save({"skipped": torch.tensor(list(message), dtype=torch.uint8)})
    held_out = [window for window in windows if rng.integers(_HELD_OUT) == 0][: len(windows) // 3]
    train = [window for window in windows if not any(window is other for other in held_out)]
    count = max(len(train), min(math.ceil(_MIN_WINDOWS / videos), share))
    splits = {"train": list(itertools.islice(itertools.cycle(train), count)), "held_out": held_out}
    examples = {split: make_examples(model, members, rng) for split, members in splits.items() if members}
    return save({f"{split}.{name}": value for split, part in examples.items() for name, value in vars(part).items()})


def _join_split(stored: list[dict[str, torch.Tensor]], split: str) -> ActionExamples:
    names = [f"{split}.{part.name}" for part in dataclasses.fields(ActionExamples)]
    return ActionExamples.join([ActionExamples(*map(part.__getitem__, names)) for part in stored if names[0] in part])
