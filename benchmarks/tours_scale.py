"""Time, memory and report size of a `tours build` that publishes thousands of finished videos.

One rendered tour is labelled, and its rows are stored as those of many small files, so that this measures all of a
build that depends on the number of videos. `tours_speed` measures labelling, and memory against a video's length.

python -m benchmarks.tours_scale --videos 400 4000
"""

import argparse
import shutil
from dataclasses import replace

from benchmarks.folders import OUTPUT
from benchmarks.tours_speed import peak_gigabytes, repeat, timed
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.hub.work_folder import work_folder
from lilymix.tours.build import REPORT, build_tours
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.store import VideoStore
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.sources import TourSource, find_sources

FOLDER = OUTPUT / "tours_scale"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, nargs="+", default=[400, 4000])
    parser.add_argument("--laps", type=int, default=6, help="Of a tour that takes about a minute, in each video.")
    parser.add_argument("--action_model", help="By default one is trained first, outside the timing.")
    arguments = parser.parse_args()

    tour, videos, dataset = FOLDER / f"{arguments.laps}_laps.mp4", FOLDER / "videos", FOLDER / "youtube-vln"
    shutil.rmtree(videos, ignore_errors=True)
    videos.mkdir(parents=True)
    if not tour.exists():
        write_tour(make_house(0), FOLDER / "lap.mp4", 0)
        repeat(FOLDER / "lap.mp4", tour, arguments.laps)
    settings = TourSettings(detector="none", action_model=arguments.action_model)
    build_tours(tour, dataset, settings)

    store = VideoStore(work_folder(dataset))
    resolved, (source,) = ResolvedSettings.from_settings(settings), find_sources(tour)
    labelling = replace(resolved, revisions=store.pin_action_model(resolved)).labelling_digest()
    labelled = store.entry(source, labelling).file

    rows, linked = [], 0
    for count in sorted(arguments.videos):
        for number in range(linked, count):
            file = videos / f"tour_{number}.mp4"
            file.write_text(file.name)
            store.entry(TourSource(file.stem, file), labelling).file.hardlink_to(labelled)
        linked = count
        wall, cpu = timed(lambda: build_tours(videos, dataset, settings))
        _, again = timed(lambda: build_tours(videos, dataset, settings))
        size = (work_folder(dataset) / REPORT).stat().st_size / 1e6
        rows.append(f"| {count} | {wall:.0f} | {cpu:.0f} | {again:.1f} | {peak_gigabytes():.2f} | {size:.0f} |")
    print("| Videos | Wall s | CPU s | Rerun, CPU s | Peak memory, GB | Report, MB |\n|---:|---:|---:|---:|---:|---:|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
