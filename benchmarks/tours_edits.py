"""Does a path ever cross an edit? Joins pieces of real clips, builds the result, and looks for stretches across a join.

A stretch counts as crossing even where it holds no path, which is stricter than counting paths.

python -m benchmarks.tours_edits
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.folders import DATA, OUTPUT
from lilymix.tours.build import build_tours
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.frames import read_frames
from lilymix.tours.video.sources import find_sources
from tests.support.tours import stored_rows, write_video

FOLDER = OUTPUT / "tours_edits"
FPS, SIZE, PIECE = 10, (480, 360), 33  # frames of each piece that are mixed with no other
# Uncut indoor footage, as the file and its first and last second.
CLIPS = {
    "Tuned on": [
        ("tours/living_kitchen_laundry.mp4", 0, 17), ("tours/office_bedroom.mp4", 0, 12),
        ("tours/landing_hall_bathroom.mp4", 5, 19), ("tours/office_loop.mp4", 0, 40), ("posed/walk.mp4", 0, 22),
        ("tours_dense/villa_flythrough.mp4", 10, 30), ("tours_dense/villa_flythrough.mp4", 44, 54),
    ],
    "Held aside": [
        ("tours/bedroom_hall_basement.mp4", 0, 17), ("tours/stairs_sitting_room.mp4", 0, 13),
        ("tours/kitchen_only.mp4", 0, 11), ("tours/scanned_house.mp4", 0, 16), ("posed/walk.mp4", 22, 44),
    ],
}  # fmt: skip
GARDEN = ("tours_dense/villa_flythrough.mp4", 31, 42)
# The frames that a dissolve mixes, whether a garden lies between, and for how many frames the result holds each.
JOINS = {
    "Hard cut": (0, False, 1),
    "Dissolve of 0.5 s": (5, False, 1),
    "Dissolve of 1 s": (10, False, 1),
    "Dissolve of 2 s": (20, False, 1),
    "Two seconds outdoors": (5, True, 1),
    "Hard cut, one picture a second": (0, False, FPS),
    "Dissolve of 1 s, one picture a second": (10, False, FPS),
    "Dissolve of 2 s, one picture a second": (20, False, FPS),
}
Images = list[np.ndarray]


def read(data: Path, name: str, first: int, last: int) -> Images:
    frames = read_frames(find_sources(data / name)[0], FPS)
    images = [image for frame in frames for image in [frame.rgb()] * len(frame.ticks)][first * FPS : last * FPS]
    return [cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA) for image in images]


def splice(clips: list[Images], garden: Images, mixed: int, outdoors: bool, count: int) -> tuple[Images, list[range]]:
    """`count` joins, each from one clip to another, and the frames that belong to each join."""
    rng = np.random.default_rng([mixed, outdoors])

    def pieces() -> Iterator[Images]:
        index = 0
        while True:
            index = (index + rng.integers(1, len(clips))) % len(clips)
            for clip, length in [(clips[index], PIECE), *[(garden, 2 * FPS)] * outdoors]:
                start = rng.integers(len(clip) - length - 2 * mixed + 1)
                yield clip[start : start + length + 2 * mixed]

    source, joins = pieces(), []
    images = next(source)
    for _ in range(count):
        start = len(images) - mixed
        for piece in [next(source) for _ in range(1 + outdoors)]:
            for step in range(mixed):
                share = (step + 1) / (mixed + 1)
                images[step - mixed] = cv2.addWeighted(images[step - mixed], 1 - share, piece[step], share, 0)
            end = len(images)
            images += piece[mixed:]
        joins.append(range(start, end))
    return images, joins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--joins", type=int, default=15, help="Of each kind, in each group of clips.")
    parser.add_argument("--action_model", help="By default, that of a build.")
    args = parser.parse_args()

    garden, videos = read(args.data, *GARDEN), {}
    for group, names in CLIPS.items():
        clips = [read(args.data, *name) for name in names]
        made = [(f"unedited {number}", clip, []) for number, clip in enumerate(clips)]
        for kind, (mixed, outdoors, held) in JOINS.items():
            images, joins = splice(clips, garden, mixed, outdoors, args.joins)
            made.append((kind, [images[index - index % held] for index in range(len(images))], joins))
        for kind, images, joins in made:
            if not (path := FOLDER / "videos" / f"{group}, {kind}, {args.joins}.mp4").exists():
                write_video(FOLDER / "unfinished.mp4", images, FPS, options={"preset": "veryfast"})
                path.parent.mkdir(exist_ok=True)
                (FOLDER / "unfinished.mp4").rename(path)
            videos[group, kind] = path, joins
    settings = TourSettings(detector="none", room_model="none", action_model=args.action_model)
    built = build_tours([path for path, _ in videos.values()], FOLDER / "youtube-vln", settings)
    rows = stored_rows(built.path, "frames")

    def kept(path: Path) -> dict[float, int]:
        return {r["timestamp"] * FPS: r["stretch_id"] for r in rows if r["video_id"] == path.stem and r["room"]}

    def crossed(path: Path, joins: list[range]) -> int:
        stretches = kept(path).items()
        before = ({s for frame, s in stretches if frame < join.start} for join in joins)
        after = ({s for frame, s in stretches if frame >= join.stop} for join in joins)
        return sum(bool(a & b) for a, b in zip(before, after, strict=True))

    print(f"| Joins crossed, of {args.joins} | {' | '.join(CLIPS)} |\n|---|---:|---:|")
    for kind in JOINS:
        print(f"| {kind} | {' | '.join(str(crossed(*videos[group, kind])) for group in CLIPS)} |")
    for group, names in CLIPS.items():
        clips = [list(kept(videos[group, f"unedited {number}"][0]).values()) for number in range(len(names))]
        # A false dissolve ends several stretches in a row, and counts once.
        cuts = [int((np.diff(np.diff(ids, prepend=ids[0]).clip(max=1), prepend=0) > 0).sum()) for ids in clips]
        print(f"{group}: unedited clips are cut {cuts} times, in {sum(map(len, clips))} s.")


if __name__ == "__main__":
    main()
