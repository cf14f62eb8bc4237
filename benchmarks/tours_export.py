"""`tours export` against decoding its videos and encoding its frames alone, at one size and at ten times that.

python -m benchmarks.tours_export DATASET VIDEOS...

DATASET is the output of `tours build` on those videos. The larger one repeats its rows under other video ids. All runs
are in one forked process, so start-up is not timed.
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import av
import cv2
import pyarrow as pa

from benchmarks.measuring import measure
from lilymix import TourDataset, TourExportSettings, export_tours
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import OutputFolder
from lilymix.hub.stored import open_dataset
from lilymix.tours.exports.episodes import video_episodes
from lilymix.tours.exports.frames import JPEG_QUALITY
from lilymix.tours.video.sources import find_sources


def repeat(dataset: str, videos: list[str], copies: int, folder: Path) -> None:
    stored = open_dataset(dataset)
    (folder / "videos").mkdir(parents=True)
    for source in find_sources(videos):
        for copy in range(copies):
            shutil.copy(source.path, folder / "videos" / f"{copy}-{source.video_id}{source.path.suffix}")
    with OutputFolder(folder / "tours", stored.kind) as output:
        writer = DatasetWriter(output)
        for config in stored.configs:
            rows = stored.load(config, "train")
            ids = [pa.array([f"{copy}-{name}" for name in rows["video_id"]]) for copy in range(copies)]
            writer.add_tables(
                config, "train", rows.features, (rows.data.table.set_column(0, "video_id", i) for i in ids)
            )
        writer.commit(stored.metadata)
    TourDataset(folder / "tours")  # fills the `datasets` cache


def floor(rows: dict[str, set[int]], fps: float, folder: Path) -> None:
    """Decode each video as far as its last frame that is needed, and save those frames."""
    for source in find_sources(folder / "videos"):
        wanted = sorted(rows.get(source.video_id, ()), reverse=True)
        with av.open(source.path) as file:
            for frame in file.decode(video=0):
                if not wanted:
                    break
                if frame.time >= wanted[-1] / fps:
                    scale = min(1, TourExportSettings.image_size / max(frame.width, frame.height))
                    size = round(frame.width * scale), round(frame.height * scale)
                    image = frame.reformat(*size, "bgr24", interpolation="AREA").to_ndarray()
                    cv2.imwrite(str(folder / f"{wanted.pop()}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("videos", nargs="+")
    args = parser.parse_args()
    print("| Format | Frames | Floor, CPU s | Export, CPU s | Ratio | Peak MB |\n|---|---:|---:|---:|---:|---:|")
    for copies in (3, 30):
        with tempfile.TemporaryDirectory() as name:
            measure(partial(repeat, args.dataset, args.videos, copies, folder := Path(name)))
            tours = TourDataset(folder / "tours")
            rows = {video.video_id: video.rows for video in video_episodes(tours)}
            least = measure(partial(floor, rows, tours.metadata["settings"]["fps"], folder))[1]
            for kind in ("messages", "navila"):
                settings = TourExportSettings(format=kind, num_proc=1)
                _, cpu, peak = measure(
                    partial(export_tours, folder / "tours", folder / "videos", folder / kind, settings)
                )
                frames = sum(map(len, rows.values()))
                print(
                    f"| {kind} | {frames:,} | {least:.1f} | {cpu:.1f} | {cpu / least:.2f} | {peak:,.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
