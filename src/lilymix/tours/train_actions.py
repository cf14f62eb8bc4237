"""`lilymix actions train`: an inverse action model from unlabelled footage, and from poses where there are some."""

import dataclasses
import itertools
import logging
import math
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from tqdm.auto import tqdm
from transformers import Trainer

from lilymix.errors import LilymixError, check_all, many_faults
from lilymix.fingerprints import digest, file_digest, stable_seed
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import model_revision, public_name
from lilymix.hub.output import replace_file
from lilymix.models.inverse_action import InverseActionConfig, InverseActionModel
from lilymix.progress import show_progress
from lilymix.textfiles import StrPath
from lilymix.tours.action_model.examples import EXAMPLE_KINDS, ActionExamples, Window, make_examples, sample_windows
from lilymix.tours.action_model.poses import assign_pose_files, read_headings
from lilymix.tours.action_model.training import BACKBONE, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, new_model
from lilymix.tours.motion.heading import MIN_CONFIDENCE
from lilymix.tours.motion.tracking import FIELD_OF_VIEW, TRACKING_FPS, TRACKING_SIZE
from lilymix.tours.motion.turns import angle_to_action
from lilymix.tours.pipeline.store import content_key_or_error
from lilymix.tours.video.decoding import UnreadableVideo, open_video
from lilymix.tours.video.duplicates import find_exact_duplicates
from lilymix.tours.video.frames import read_frames
from lilymix.tours.video.sources import TourSource, find_sources
from lilymix.training import RunConfig, TrainingRun

logger = logging.getLogger(__name__)

_FEWEST_A_VIDEO, _MOST_A_VIDEO = 4, 100  # windows; the most bounds memory, and only its opening is decoded
_FEWEST_WINDOWS = 48  # scarce footage is warped again and again, up to this many
_HELD_OUT = 10  # one window in this many


@dataclass
class ActionTrainingConfig(RunConfig):
    """`TrainingArguments`, and how examples are drawn from the footage."""

    poses: list[str] | None = field(
        default=None, metadata={"help": "Pose files, each named after its video: a camera-to-world matrix a line."}
    )
    field_of_view: float = field(default=FIELD_OF_VIEW, metadata={"help": "Degrees across a frame's longer side."})
    folder_fps: float = field(default=1.0, metadata={"help": "How many images of a frame folder make a second."})
    max_windows: int = field(
        default=200, metadata={"help": "How many windows of 11 frames to learn from. Each gives about 20 examples."}
    )
    backbone: str = field(default=BACKBONE, metadata={"help": "A timm ResNet-18, as a Hub id or a folder."})
    learning_rate: float = field(default=LEARNING_RATE, metadata={"help": "The first learning rate of AdamW."})
    weight_decay: float = field(default=WEIGHT_DECAY, metadata={"help": "The weight decay of AdamW."})
    per_device_train_batch_size: int = field(
        default=BATCH_SIZE, metadata={"help": "Examples a step on each device."}
    )
    num_train_epochs: float = field(default=12.0, metadata={"help": "Passes over the examples."})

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

    Each video's examples are kept until the run ends, so an interrupted run resumes. Unreadable videos are skipped.
    """
    found = find_sources(sources)
    pose_files = assign_pose_files(args.poses or (), found)
    headings = dict(zip(pose_files, check_all(read_headings, pose_files.values()), strict=True))
    found = _without_copies(found, set(headings))
    # Videos with poses come first; the rest in an order that no naming scheme affects.
    found.sort(key=lambda source: (source.video_id not in headings, stable_seed(args.seed, source.video_id)))
    chosen = found[: max(args.max_windows // _FEWEST_A_VIDEO, len(headings), 1)]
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
        files = {source: run.scratch / f"{digest(source.video_id)}.safetensors" for source in chosen}
        own = [source for source in chosen[args.process_index :: args.world_size] if not files[source].exists()]
        check_all(
            lambda s: _store_examples(model, s, headings.get(s.video_id), len(chosen), args, files[s]),
            tqdm(own, "Making examples", unit="video", disable=None),
        )
        run.wait_for_everyone()
        skipped = [file.with_suffix(".txt").read_text("utf-8") for file in files.values() if not file.exists()]
        if len(skipped) == len(chosen):
            run.wait_for_everyone()
            shutil.rmtree(run.scratch, ignore_errors=True)  # nothing is there to resume
            raise many_faults("There is nothing to learn from.", skipped)
        train, held_out = _load_examples([file for file in files.values() if file.exists()])

        trainer = Trainer(model, run.arguments(), train_dataset=train, eval_dataset=held_out or train)
        show_progress(trainer, "Training the action model")
        trainer.train(resume_from_checkpoint=run.last_checkpoint())
        data = {"videos": len(chosen) - len(skipped), "examples": train.counts(), "backbone": backbone}
        results = {} if held_out is None else score_examples(model.eval(), held_out)
        record = RunRecord(data, run.settings, results, [f"Skipped {cause}" for cause in skipped])
        run.save_model(model, record)
        run.commit()
    return record


@torch.inference_mode()
def score_examples(model: InverseActionModel, examples: ActionExamples) -> dict[str, float]:
    """For each kind of example, the share with the right action; for unrelated frames, the share left unanswered."""
    said = [model(votes=batch.to(model.device)) for batch in examples.votes.split(256)]
    actions = torch.cat([output.logits.argmax(dim=1) for output in said]).cpu()
    unsure = torch.cat([output.confidence for output in said]).cpu() < MIN_CONFIDENCE
    truth = torch.tensor([angle_to_action(turn) for turn in examples.turns.tolist()])
    right = torch.where(examples.turns.isnan(), unsure, actions == truth).float()
    names = {"unrelated": "held-out unrelated pairs called unknown"}
    return {
        names.get(kind, f"held-out accuracy against {kind}"): float(right[examples.kinds == index].mean())
        for index, kind in enumerate(EXAMPLE_KINDS)
        if (examples.kinds == index).any()
    }


def _without_copies(sources: list[TourSource], posed: set[str]) -> list[TourSource]:
    copies = find_exact_duplicates(sources, preferred=posed)
    for copy, original in copies.items():
        logger.warning("Skipping %s, which is a copy of %s.", copy.path, original.video_id)
    return [source for source in sources if source not in copies]


def _store_examples(
    model: InverseActionModel,
    source: TourSource,
    headings: np.ndarray | None,
    videos: int,
    args: ActionTrainingConfig,
    file: Path,
) -> None:
    """Write one video's examples to `file`, or beside it the reason why there are none."""
    rng = np.random.default_rng(stable_seed(args.seed, source.video_id))
    share = min(math.ceil(args.max_windows / videos), _MOST_A_VIDEO)
    try:
        frames = read_frames(source, TRACKING_FPS, args.folder_fps)
        clip = ((frame.time, frame.rgb(TRACKING_SIZE)) for frame in frames)
        windows = sample_windows(clip, share, rng, _MOST_A_VIDEO)
        if not windows:
            raise UnreadableVideo(source.path, "shows nothing but blank frames.")
        if headings is not None:
            windows = _with_poses(windows, source, headings, args.folder_fps)
    except UnreadableVideo as error:
        logger.warning("Skipping %s", error)
        replace_file(file.with_suffix(".txt"), f"{source.file_name}: it {error.cause}".encode())
        return
    held_out = [window for window in windows if rng.integers(_HELD_OUT) == 0][: len(windows) // 3]
    train = [window for window in windows if not any(window is other for other in held_out)]
    count = max(len(train), min(math.ceil(_FEWEST_WINDOWS / videos), share))
    splits = {"train": list(itertools.islice(itertools.cycle(train), count)), "held_out": held_out}
    tensors = {
        f"{split}.{name}": tensor
        for split, members in splits.items()
        if members
        for name, tensor in vars(make_examples(model, members, rng)).items()
    }
    replace_file(file, save(tensors))


def _with_poses(windows: list[Window], source: TourSource, headings: np.ndarray, folder_fps: float) -> list[Window]:
    if source.is_folder:
        times = np.arange(len(source.files())) / folder_fps
    else:
        with open_video(source.path) as video:
            times = np.array([since for since, _, _ in video.frames()])
    if len(times) != len(headings):
        raise LilymixError(
            f"{source.path} has {len(times)} frames, but its pose file has {len(headings)} poses. "
            "Give one line for each frame."
        )
    indices = [np.searchsorted(times, np.array(window.times) - 1e-6) for window in windows]
    return [dataclasses.replace(w, headings=headings[i].tolist()) for w, i in zip(windows, indices, strict=True)]


def _load_examples(files: Sequence[Path]) -> tuple[ActionExamples, ActionExamples | None]:
    stored = [load_file(file) for file in files]
    names = [part.name for part in dataclasses.fields(ActionExamples)]
    train, held_out = (
        [ActionExamples(*(part[f"{split}.{name}"] for name in names)) for part in stored if f"{split}.turns" in part]
        for split in ("train", "held_out")
    )
    return ActionExamples.join(train), ActionExamples.join(held_out) if held_out else None
