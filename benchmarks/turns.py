"""Accuracy of turns on a real walk with true poses, and of the cut rule on spliced footage.

python -m benchmarks.turns [--data ../shared/data] [--model DIR] [--parts posed cuts]
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.action_model.examples import read_clip
from lilymix.tours.action_model.poses import read_headings
from lilymix.tours.action_model.training import train_default_model
from lilymix.tours.motion.heading import MIN_CONFIDENCE, HeadingTrack
from lilymix.tours.motion.turns import angle_to_action
from lilymix.tours.schema import UNKNOWN
from lilymix.tours.video.sources import find_sources
from tests.support.motion import dissolve, fade, follow, walk

Images = list[np.ndarray]


def read_clips(path: Path) -> dict[str, list[tuple[float, np.ndarray]]]:
    return {source.video_id: list(read_clip(source)) for source in find_sources(path)}


def clear_pairs(truth: np.ndarray, fps: float) -> list[tuple[int, int]]:
    """Frames 0.6 to 2 s apart whose true turn is under 8 or over 22 degrees."""
    pairs = itertools.combinations(range(len(truth)), 2)
    return [(i, j) for i, j in pairs if 0.59 < (j - i) / fps < 2.01 and not 8 <= abs(truth[j] - truth[i]) <= 22]


def report(name: str, turns: np.ndarray, answered: np.ndarray, truth: np.ndarray) -> None:
    right = np.array([angle_to_action(a) == angle_to_action(b) for a, b in zip(turns, truth, strict=True)])
    error = np.median(np.abs(turns - truth)[answered])
    shares = " | ".join(f"{share.mean():.1%}" for share in (right & answered, ~answered, ~right & answered))
    print(f"| {name} | {len(truth)} | {shares} | {error:.1f} |", flush=True)


def report_track(name: str, track: HeadingTrack, truth: np.ndarray, fps: float) -> None:
    first, second = np.array(clear_pairs(truth, fps)).T
    gaps = np.cumsum([source == UNKNOWN for source in track.sources])
    turns = track.headings[second] - track.headings[first]
    report(name, turns, gaps[first] == gaps[second], truth[second] - truth[first])


@torch.inference_mode()
def posed(model: InverseActionModel, images: Images, truth: np.ndarray) -> None:
    print("| Method | Pairs | Right | Unknown | Wrong | Median error, degrees |\n|---|---:|---:|---:|---:|---:|")
    started = time.process_time()
    default = follow(model, images)
    seconds = time.process_time() - started
    report_track("Default", default, truth, 5)
    report_track("Default, mirrored", follow(model, [image[:, ::-1].copy() for image in images]), -truth, 5)
    report_track("`--actions model --fps 5`", follow(model, images, actions="model"), truth, 5)
    report_track("`--actions model`", follow(model, images, every=5, actions="model"), truth[::5], 1)
    report_track("Default, given one frame a second", follow(model, images[::5], fps=1), truth[::5], 1)

    frames = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    features = torch.cat([model.extract_features_with_flip(batch) for batch in frames.split(4)])
    pairs = torch.tensor(clear_pairs(truth, 5))
    outputs = [
        model.predict_from_features(features[batch[:, 0]], features[batch[:, 1]], images[0].shape)
        for batch in pairs.split(4)
    ]
    angles, confidence = (torch.cat([output[name] for output in outputs]).numpy() for name in ("angle", "confidence"))
    turns = truth[pairs[:, 1]] - truth[pairs[:, 0]]
    report("The model on the two frames only", angles, confidence >= MIN_CONFIDENCE, turns)
    actions = torch.cat([output.logits.argmax(dim=1) for output in outputs]).tolist()
    agree = np.mean([action == angle_to_action(turn) for action, turn in zip(actions, turns, strict=True)])
    print(f"| The same, by its largest logit | {len(turns)} | {agree:.1%} | | {1 - agree:.1%} | |\n")
    print(f"Default: {1000 * seconds / len(images):.1f} ms of CPU a frame.\n")


def unrelated(model: InverseActionModel, photos: Path) -> None:
    """Photos of one kind of room in different houses, for which the only right answer is "unknown"."""
    sources = []
    for kind in ("bathroom", "bedroom", "kitchen"):
        files = sorted((photos / kind).iterdir())
        images = [np.array(Image.open(file).convert("RGB").resize((320, 213))) for file in files]
        sources += follow(model, images, fps=1).sources[1:]
    print(f"Photos of different houses: {sources.count(UNKNOWN)} of {len(sources)} turns are unknown.\n", flush=True)


def cuts(model: InverseActionModel, continuous: list[Images], slides: list[Images], splices: int) -> None:
    print("| Footage | Trials | Cut |\n|---|---:|---:|")
    for name, clips, fps in (("5", continuous + slides, 5), ("1", [clip[::5] for clip in continuous], 1)):
        found = sum(int(follow(model, clip, fps).stretch_ids[-1]) for clip in clips)
        print(f"| Seconds of footage as it is, at {name} fps | {sum(map(len, clips)) // fps} | {found} |", flush=True)
    edits = {
        "Hard cut": lambda a, b: [*a[-4:], *b[:4]],
        "Fade through black": lambda a, b: fade(a[-6:], b[:6]),
        "Dissolve of 0.6 s": lambda a, b: dissolve(a[-7:], b[:7], 2),
        "Dissolve of 1 s": lambda a, b: dissolve(a[-8:], b[:8], 4),
        "Dissolve of 2 s": lambda a, b: dissolve(a, b, 9),
        "Hard cut at one frame a second": lambda a, b: [image for image in a[::5] + b[::5] for _ in range(5)],
    }
    for name, edit in edits.items():
        random, found = np.random.default_rng(0), 0
        for _ in range(splices):
            # From one clip to another, or to a part of the same walk at least ten seconds away.
            first, second = (continuous[index] for index in random.integers(len(continuous), size=2))
            i = random.integers(len(first) - 12)
            j = random.choice(
                [j for j in range(len(second) - 12) if first is not second or abs(j - i - 12) > 50] or [0]
            )
            found += bool(follow(model, edit(first[i : i + 12], second[j : j + 12])).stretch_ids[-1])
        print(f"| {name} | {splices} | {found} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="The folder with the real samples.")
    parser.add_argument("--model", help="By default, the model that a build of tours/ would train.")
    parser.add_argument("--parts", nargs="+", choices=("posed", "cuts"), default=("posed", "cuts"))
    parser.add_argument("--splices", type=int, default=20)
    args = parser.parse_args()
    tours = read_clips(args.data / "tours")
    with tempfile.TemporaryDirectory() as folder:
        if args.model is None:
            started = time.process_time()
            train_default_model(tours.values(), folder)
            print(f"Trained on tours/ in {time.process_time() - started:.0f} s of CPU.\n")
        model = InverseActionModel.from_pretrained(args.model or folder)
        images = [image for _, image in read_clips(args.data / "posed" / "walk.mp4")["walk"]]
        if "posed" in args.parts:
            posed(model, images, read_headings(args.data / "posed" / "poses.txt"))
            unrelated(model, args.data / "photos")
        if "cuts" in args.parts:
            clips = {name: [image for _, image in clip] for name, clip in tours.items()}
            continuous = [images, clips.pop("office_loop"), clips.pop("scanned_house"), walk(0, 0, 250)[0]]
            size = images[0].shape[1::-1]
            continuous = [
                [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in clip] for clip in continuous
            ]
            cuts(model, continuous, list(clips.values()), args.splices)


if __name__ == "__main__":
    main()
