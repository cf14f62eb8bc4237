"""Accuracy of turns and of the direction of travel on a real walk with true poses.

python -m benchmarks.turns [--data ../shared/data] [--model DIR]
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from lilymix.models.inverse_action import InverseActionModel
from lilymix.tours.action_model.default import default_action_model
from lilymix.tours.action_model.examples import read_clip
from lilymix.tours.action_model.poses import read_headings
from lilymix.tours.motion.heading import HeadingTrack
from lilymix.tours.motion.matching import MIN_CONFIDENCE
from lilymix.tours.motion.turns import angle_to_action, wrap
from lilymix.tours.schema import MOVING, UNKNOWN
from lilymix.tours.video.sources import find_sources
from tests.support.motion import follow

Images = list[np.ndarray]
MOVING_SPEED, STANDING_SPEED = 0.15, 0.1  # m/s
HELD_ASIDE_SECONDS = 22  # the thresholds of travel were chosen on the walk before this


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
    print(f"Default: {1000 * seconds / len(images):.1f} ms of CPU a frame, and {default.lens}.\n")


def unrelated(model: InverseActionModel, photos: Path) -> None:
    """Photos of one kind of room in different houses, for which the only right answer is "unknown"."""
    sources = []
    for kind in ("bathroom", "bedroom", "kitchen"):
        files = sorted((photos / kind).iterdir())
        images = [np.array(Image.open(file).convert("RGB").resize((320, 213))) for file in files]
        sources += follow(model, images, fps=1).sources[1:]
    print(f"Photos of different houses: {sources.count(UNKNOWN)} of {len(sources)} turns are unknown.\n", flush=True)


def true_travel(poses: np.ndarray, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """The level speed and the bearing of each step between (N, 4, 4) camera-to-world matrices."""
    right = poses[:, :3, 0]
    down = np.linalg.eigh(right.T @ right)[1][:, 0]
    down *= np.sign(down @ poses[:, :3, 1].mean(axis=0))
    right = right[1:] - np.outer(right[1:] @ down, down)
    x, y = ((np.diff(poses[:, :3, 3], axis=0) * axis).sum(axis=1) for axis in (right, np.cross(right, down)))
    return np.hypot(x, y) * fps, np.degrees(np.arctan2(x, y))


def travel(model: InverseActionModel, images: Images, poses: np.ndarray) -> None:
    print("| Walk | Part | Moving steps | With a bearing | Of those, within 45° | Median error | False moves |")
    print("|---|---|---:|---:|---:|---:|---:|")
    runs = {"Forwards": (1, 5, 1), "Reversed": (-1, 5, 1), "`--fps 5`": (1, 1, 1), "`--fps 5`, reversed": (-1, 1, 1)}
    for name, (order, every, stride) in (runs | {"One picture a second": (1, 1, 5)}).items():
        found = follow(model, images[:: order * stride], fps=5 / stride, every=every).travel
        frames = np.arange(len(images))[:: order * stride * every]
        speeds, bearings = true_travel(poses[frames], 5 / stride / every)
        errors, moves = np.abs(wrap(found.bearings[1:] - bearings)), np.array(found.motions[1:]) == MOVING
        for part, own in {"whole": frames[1:] >= 0, "held aside": frames[1:] > 5 * HELD_ASIDE_SECONDS}.items():
            moving, standing = own & (speeds > MOVING_SPEED), own & (speeds < STANDING_SPEED)
            given = errors[moving & moves]
            print(
                f"| {name} | {part} | {moving.sum()} | {len(given) / moving.sum():.1%} | {(given < 45).mean():.1%} | "
                f"{np.median(given):.0f}° | {moves[standing].sum()} of {standing.sum()} |"
            )
        print(f"The walk is level; its steepest climb reads {np.nanmax(np.abs(np.append(found.climbs, 0))):.0f}°.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="The folder with the real samples.")
    parser.add_argument("--model", help="By default, that of a build.")
    args = parser.parse_args()
    model = InverseActionModel.from_pretrained(args.model or default_action_model())
    images = [image for _, image in read_clips(args.data / "posed" / "walk.mp4")["walk"]]
    travel(model, images, np.loadtxt(args.data / "posed" / "poses.txt").reshape(-1, 4, 4))
    posed(model, images, read_headings(args.data / "posed" / "poses.txt"))
    unrelated(model, args.data / "photos")


if __name__ == "__main__":
    main()
