"""How often is a changed copy of a video known as the same footage, and how often are two places confused?

python -m benchmarks.tours_copies
"""

import shutil
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import av
import numpy as np

from benchmarks.folders import DATA, OUTPUT
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.tours.motion.tracking import TRACKING_SIZE
from lilymix.tours.video.frames import TRACKING_FPS, tracked_frames
from lilymix.tours.video.hashes import CROPS, VideoHashes, crop_hashes, group_near_duplicates, perceptual_hash
from lilymix.tours.video.sources import TourSource
from tests.support.tours import write_video

FOLDER = OUTPUT / "tours_copies"
HOUSES = range(100, 112)


def hashes(path: Path) -> VideoHashes:
    frames = [
        (frame.rgb(TRACKING_SIZE), is_sampled) for frame, is_sampled in tracked_frames(TourSource(path.stem, path))
    ]
    whole = np.array([value for image, _ in frames if (value := perceptual_hash(image)) is not None], np.uint64)
    crops = np.array([crop_hashes(image) for image, is_sampled in frames if is_sampled], np.uint64)
    return VideoHashes(whole, [crop[crop != 0] for crop in crops.T])


def changed_copies(path: Path) -> dict[str, tuple[VideoHashes, VideoHashes]]:
    """For each change, the hashes of an original and of its copy."""
    with av.open(str(path)) as video:
        fps = video.streams.video[0].average_rate
        images = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]

    def saved(part: list[np.ndarray], every: int = 1, crf: int = 23) -> VideoHashes:
        even = [image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2] for image in part[::every]]
        return hashes(write_video(FOLDER / "copy.mp4", even, fps / every, options={"crf": str(crf)}))

    whole, quarter, step = hashes(path), len(images) // 4, max(2, round(fps / TRACKING_FPS))
    return {
        "Half the size, at CRF 32": (whole, saved([image[::2, ::2] for image in images], crf=32)),
        "The middle half": (whole, saved(images[quarter:-quarter])),
        "One frame a second": (whole, saved(images[1:], round(fps))),
        "Only frames midway between the original's samples": (saved(images, step), saved(images[step // 2 :], step)),
        "A tenth cropped off each side": (whole, saved([crop(image, 0.1, 0.1) for image in images])),
        "A sixteenth cropped off each side": (whole, saved([crop(image, 1 / 16, 1 / 16) for image in images])),
        "A fifth cropped off the bottom": (whole, saved([image[: len(image) * 4 // 5] for image in images])),
        "A tenth cropped off the top": (whole, saved([image[len(image) // 10 :] for image in images])),
        "A seventh cropped off the bottom and the right": (
            whole,
            saved([image[: len(image) * 6 // 7, : image.shape[1] * 6 // 7] for image in images]),
        ),
    }


def crop(image: np.ndarray, down: float, across: float) -> np.ndarray:
    top, left = int(down * len(image)), int(across * image.shape[1])
    return image[top:-top, left:-left]


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    for seed in HOUSES:
        write_tour(make_house(seed), FOLDER / f"house_{seed}.mp4", fps=10)
    clips = sorted([*DATA.glob("*tours/*.mp4"), *DATA.glob("posed/*.mp4")])
    kinds = {"Real clips": clips, "Rendered houses": sorted(FOLDER.glob("house_*.mp4"))}
    known: dict[str, Counter[str]] = {}
    places, videos = [], []
    for kind, paths in kinds.items():
        for path in paths:
            for change, pair in changed_copies(path).items():
                known.setdefault(change, Counter())[kind] += group_near_duplicates(pair) == [0, 0]
                places += [path] * 2
                videos += pair
    print(f"| The copy | {' | '.join(kinds)} |\n|---|---:|---:|")
    for change, counts in known.items():
        print(f"| {change} | {' | '.join(f'{counts[kind]} of {len(kinds[kind])}' for kind in kinds)} |")
    groups = group_near_duplicates(videos)
    confused = len(set(zip(groups, places, strict=True))) - len(set(groups))
    print(f"Of {len(set(places))} places with their copies, those put in another's group: {confused}")

    drawn = np.random.default_rng(0).integers(2**64, size=(4000, 5 + len(CROPS), 400), dtype=np.uint64)
    many = [VideoHashes(video[:5].ravel(), list(video[5:])) for video in drawn]
    tracemalloc.start()
    start = time.process_time()
    group_near_duplicates(many)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    print(f"4,000 videos of 400 seconds, with random hashes: {seconds:.1f} CPU seconds and {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
