"""How true are the rooms and turns that `tours build` finds in tours of the demo's houses?

python -m benchmarks.house_turns --first 0 --houses 12
"""

import argparse
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.folders import OUTPUT
from lilymix.demo.houses import make_house
from lilymix.demo.walks import GroundTruthVisit, GroundTruthWalk, plan_walk, write_tour
from lilymix.hub.stored import open_dataset
from lilymix.tours.build import build_tours
from lilymix.tours.dataset import TourDataset
from lilymix.tours.language.route import TURN_AROUND_DEGREES
from lilymix.tours.motion.turns import angle_to_action, net_angle
from lilymix.tours.schema import KIND, ROOM_NODE, UNNAMED
from lilymix.tours.settings import TourSettings
from lilymix.tours.tour import Tour, Visit

FOLDER = OUTPUT / "house_turns"


def true_visit(tour: Tour, visit: Visit, walk: GroundTruthWalk) -> GroundTruthVisit:
    """The true visit that overlaps a found one most, among those of the same room if there are any."""
    times = tour.timestamps[list(visit.frames)]

    def fit(true: GroundTruthVisit) -> tuple[bool, int]:
        overlap = int(((times >= true.start) & (times < true.end)).sum())
        return overlap > 0 and true.room == visit.room, overlap

    return max(walk.visits, key=fit)


def score(folder: Path, walks: dict[str, GroundTruthWalk]) -> dict[str, list[bool]]:
    """For each measure, whether each frame, visit or action was right."""
    stored, dataset = open_dataset(folder, KIND), TourDataset(folder)
    results: dict[str, list[bool]] = {}

    def count(name: str, right: bool) -> None:
        results.setdefault(name, []).append(right)

    for split in stored.configs["frames"]:
        for reason in stored.load("frames", split)["drop_reason"]:
            count("frames kept", reason is None)
    matches = {}
    for video_id, walk in walks.items():
        tour = dataset.tour(video_id)
        found = Counter()
        for visit in tour.visits:
            true = matches[video_id, tour.timestamps[visit.key]] = true_visit(tour, visit, walk)
            found[true] += visit.room == true.room
            if visit.room != UNNAMED:
                count("named visits named rightly", visit.room == true.room)
        for true in walk.visits:
            count("true visits found", found[true] > 0)
    for split in stored.configs["pairs"]:
        for row in stored.load("pairs", split).remove_columns("node_features"):
            nodes = [index for index, kind in enumerate(row["node_kinds"]) if kind == ROOM_NODE]
            for action, angle, (a, b) in zip(row["actions"], row["turn_angles"], pairwise(nodes), strict=True):
                before, after = (matches[row["video_id"], row["key_timestamps"][node]] for node in (a, b))
                turned = after.heading - before.heading
                # A step between two parts of one true visit has no true action, and counts as wrong.
                true_action = angle_to_action(net_angle(turned)) if after.start > before.start else -1
                about_turn = true_action != -1 and abs(net_angle(turned)) > TURN_AROUND_DEGREES
                count("actions stated", action is not None)
                if action is not None:  # an about-turn is the same on either side
                    right = abs(angle) > TURN_AROUND_DEGREES if about_turn else action == true_action
                    count("stated actions true", right)
                    if about_turn:
                        count("stated about-turns true", right)
                by_key_frames = angle_to_action(net_angle(row["key_headings"][b] - row["key_headings"][a]))
                count("baseline: turn between key frames true", by_key_frames == true_action)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first house's seed")
    parser.add_argument("--houses", type=int, default=12)
    parser.add_argument("--action_model", help="by default, that of a build")
    parser.add_argument("--room_model", default=TourSettings.room_model)
    args = parser.parse_args()

    (FOLDER / "videos").mkdir(parents=True, exist_ok=True)
    walks, seconds = {}, []
    for seed in range(args.first, args.first + args.houses):
        start, video = time.process_time(), FOLDER / "videos" / f"house_{seed:02}.mp4"
        house = make_house(seed)
        walks[video.stem] = plan_walk(house, seed)
        if not video.exists():
            write_tour(house, FOLDER / "partial.mp4", seed)
            (FOLDER / "partial.mp4").rename(video)
            seconds.append(time.process_time() - start)
    folder = FOLDER / f"youtube-vln-{args.first}-{args.houses}"
    videos = [FOLDER / "videos" / f"{name}.mp4" for name in walks]
    build_tours(videos, folder, TourSettings(action_model=args.action_model, room_model=args.room_model))

    print("| Measure | Right | Of | Per cent |\n|---|---|---|---|")
    for name, results in score(folder, walks).items():
        print(f"| {name} | {sum(results)} | {len(results)} | {100 * np.mean(results):.1f} |")
    if seconds:
        length = np.mean([walk.times[-1] for walk in walks.values()])
        print(f"\nMaking and filming a house: {np.mean(seconds):.1f} s of CPU time for {length:.0f} s of video.")


if __name__ == "__main__":
    main()
