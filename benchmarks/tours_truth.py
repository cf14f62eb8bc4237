"""Are the instructions true of real footage? Builds the real clips and judges each against tours_truth.json.

python -m benchmarks.tours_truth [--room_model none]
"""

import argparse
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from lilymix.hub.stored import open_dataset
from lilymix.tours.build import build_tours
from lilymix.tours.dataset import TourDataset, Walk
from lilymix.tours.schema import KIND, ROOM_NODE, UNNAMED
from lilymix.tours.settings import TourSettings

OUTPUT = Path(__file__).parent / "output" / "tours_truth"
# No prompt or threshold was chosen on these, but two rules were added after their first run.
HELD_ASIDE = ("bedroom_hall_basement", "scanned_house", "stairs_sitting_room", "kitchen_only")
SYNONYMS = {"lounge": "living room", "family room": "living room", "entry way": "hallway"}
STRAIGHT = r"\b(straight|forward)\b"
# What the truth file's notes rule out on the way from one room into another; None is any room.
FALSE_WORDS = {
    "living_kitchen_laundry": ("hallway", "laundry room", rf"\bleft\b|{STRAIGHT}"),
    "scanned_house": (None, "dining room", r"\bleft\b"),
    "stairs_sitting_room": (None, None, r"\b(up|down|climb|ascend|descend|on|onto|along) the stairs|stairs (up|down)"),
}


def acceptable_rooms(truth: dict[str, Any]) -> dict[int, list[str]]:
    return {second: rooms for first, last, rooms in truth["rooms"] for second in range(first, last + 1)}


def false_statements(walk: Walk, truth: dict[str, Any]) -> Iterator[str]:
    pair, acceptable = walk.pair, acceptable_rooms(truth)
    keys = [time for time, kind in zip(pair["key_timestamps"], pair["node_kinds"], strict=True) if kind == ROOM_NODE]
    frames = {row["timestamp"]: row for row in walk.frames.select(["timestamp", "visit_id"]).to_pylist()}
    for room, key in zip(pair["rooms"], keys, strict=True):
        name = SYNONYMS.get(room, room)
        seconds = [time for time, row in frames.items() if row["visit_id"] == frames[key]["visit_id"]]
        fits = [name in acceptable[round(time)] for time in seconds if round(time) in acceptable]
        # A room must fit its key frame, and half of the labelled seconds that the path spends in it.
        if room != UNNAMED and (name not in acceptable.get(round(key), [name]) or 2 * sum(fits) < len(fits)):
            yield f"no {room} at {key:.0f} s"
    yield from (f"no {thing}" for thing in truth.get("absent", ()) if thing in walk.instruction)
    times = [*frames, *(time for node in pair["node_timestamps"] for time in node)]
    yield from (f"crosses the edit at {edit} s" for edit in truth.get("edits", ()) if min(times) <= edit <= max(times))
    yield from ("goes outdoors" for a, b in truth.get("outdoors", ()) if min(times) <= b and max(times) >= a)

    sentences = walk.instruction.split(". ")  # our own wording has one for each room
    first, second, words = FALSE_WORDS.get(walk.video_id, (None, None, "$^"))
    for sentence, (before, after), (start, end) in zip(
        sentences[1:], pairwise(pair["rooms"]), pairwise(keys), strict=True
    ):
        if re.search(STRAIGHT, sentence, re.I) and any(start < b and end > a for a, b in truth.get("backward", ())):
            yield "straight on, where the camera backs out"
        if first in (None, before) and second in (None, after) and re.search(words, sentence, re.I):
            yield f"against the notes: {sentence}"


def score(folder: Path, truths: dict[str, Any]) -> dict[str, Counter]:
    """Counts for the clips that were tuned on and for those held aside. It prints every instruction."""
    dataset, stored = TourDataset(folder), open_dataset(folder, KIND)
    counts: dict[str, Counter] = {"Tuned on": Counter(), "Held aside": Counter()}
    with_path = set()

    def group(video_id: str) -> Counter:
        return counts["Held aside" if video_id in HELD_ASIDE else "Tuned on"]

    for split in dataset.splits:
        for walk in (walk for walk in dataset.walks(split) if walk.video_id in truths):
            faults = list(false_statements(walk, truths[walk.video_id]))
            stated = sum(action is not None for action in walk.pair["actions"])
            group(walk.video_id).update(instructions=1, true=not faults, steps=len(walk.pair["actions"]), stated=stated)
            with_path.add(walk.video_id)
            print(f"{walk.video_id}: {walk.instruction}", *(f"FALSE: {fault}." for fault in faults))
        for row in stored.load("frames", split).select_columns(["video_id", "timestamp", "room"]):
            if row["video_id"] in truths and (rooms := acceptable_rooms(truths[row["video_id"]]).get(row["timestamp"])):
                right = SYNONYMS.get(row["room"], row["room"]) in rooms
                group(row["video_id"]).update(seconds=1, named=row["room"] not in (None, UNNAMED), right=right)
    for video_id, truth in truths.items():
        if len(truth["rooms"]) > 1:
            group(video_id).update(clips=1, with_path=video_id in with_path)
        elif video_id in with_path:
            print(f"{video_id} has one room, and a path.")
    return counts | {"All": sum(counts.values(), Counter())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("LILYMIX_TEST_DATA", "../shared/data"))
    parser.add_argument("--encoder", default=TourSettings.encoder)
    parser.add_argument("--room_model", default=TourSettings.room_model)
    args = parser.parse_args()
    settings = TourSettings(encoder=args.encoder, room_model=args.room_model)
    built = build_tours([args.data / "tours", args.data / "tours_dense"], OUTPUT / "youtube-vln", settings)
    counts = score(built.path, json.loads((args.data / "tours_truth.json").read_text()))

    print(f"\n| | {' | '.join(counts)} |\n|---|{'---:|' * len(counts)}")
    for title, part, whole in [
        ("Instructions with no false statement", "true", "instructions"),
        ("Labelled seconds with a room name", "named", "seconds"),
        ("Labelled seconds with a right one", "right", "seconds"),
        ("Clips of two rooms or more that yield a path", "with_path", "clips"),
        ("Steps between rooms with an action", "stated", "steps"),
    ]:
        print(f"| {title} | {' | '.join(f'{own[part]} of {own[whole]}' for own in counts.values())} |")


if __name__ == "__main__":
    main()
