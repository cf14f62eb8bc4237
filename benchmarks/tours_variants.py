"""Does a clip give the same paths at half its frame rate, and between black bars?

Each is written without loss, so that nothing else differs, and compressed. A copy that is only compressed again shows
how much of a difference is the codec's.

python -m benchmarks.tours_variants [CLIP...]
"""

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np

from benchmarks.folders import DATA
from benchmarks.statements import stored_pairs
from lilymix.tours.build import build_tours
from lilymix.tours.language.route import RoomEvent, Stairs, Turn
from lilymix.tours.pipeline.pairs import Pair
from lilymix.tours.settings import TourSettings
from lilymix.tours.trajectories import longest_paths
from tests.support.tours import write_lossless, write_video

CLIPS = (
    "real_stairs",
    "office_bedroom",
    "bedroom_hall_basement",
    "living_kitchen_laundry",
)
VARIANTS = ("half rate, lossless", "bars, lossless", "half rate", "bars", "encoded again")
BAR = 128  # pixels


def write_variants(clip: Path, folder: Path) -> list[Path]:
    with av.open(clip) as video:
        rate = video.streams.video[0].average_rate
        frames = list(video.decode(video=0))
    images = [frame.to_ndarray(format="rgb24") for frame in frames]
    barred = (np.pad(image, ((0, 0), (BAR, BAR), (0, 0))) for image in images)
    return [
        write_lossless(folder / f"{clip.stem}, half rate, lossless.mp4", frames[::2], rate / 2),
        write_lossless(folder / f"{clip.stem}, bars, lossless.mp4", frames, rate, columns=BAR),
        write_video(folder / f"{clip.stem}, half rate.mp4", images[::2], rate / 2),
        write_video(folder / f"{clip.stem}, bars.mp4", barred, rate),
        write_video(folder / f"{clip.stem}, encoded again.mp4", images, rate),
    ]


def stretch_ends(pairs: list[Pair]) -> list[tuple[int, int]]:
    return [(visits[0].frames[0], visits[-1].frames[-1]) for pair in pairs[:1] for visits in pair.tour.stretches]


def outlines(pairs: list[Pair]) -> list[list[str]]:
    """The rooms, the stairs and the turns other than slight ones, of each of a video's longest paths."""
    longest = pairs[: len(longest_paths(pairs[0].tour))] if pairs else []
    return [
        [
            event.place.room if isinstance(event, RoomEvent) else event.direction
            for event in pair.trajectory.route.events
            if isinstance(event, RoomEvent | Stairs) or (isinstance(event, Turn) and not event.slight)
        ]
        for pair in longest
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="*", default=CLIPS)
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clips = [next(args.data.glob(f"*/{name}.mp4")) for name in args.clips]
        copies = [copy for clip in clips for copy in write_variants(clip, Path(folder))]
        pairs = stored_pairs(build_tours(clips + copies, Path(folder, "youtube-vln"), TourSettings()).path)
    print("| Clip | Variant | Same stretches | Same rooms, stairs and turns |\n|---|---|---|---|")
    for name in args.clips:
        for variant in VARIANTS:
            original, copy = pairs[name], pairs[f"{name}, {variant}"]
            stretches = stretch_ends(original), stretch_ends(copy)
            same = "yes" if outlines(original) == outlines(copy) else f"{outlines(original)}, {outlines(copy)}"
            print(f"| {name} | {variant} | {'yes' if stretches[0] == stretches[1] else stretches} | {same} |")


if __name__ == "__main__":
    main()
