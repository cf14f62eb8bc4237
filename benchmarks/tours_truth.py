"""Are the instructions true of real footage, and do they say enough? Builds the clips and judges every statement.

python -m benchmarks.tours_truth [--set_aside]
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.folders import DATA, OUTPUT
from benchmarks.statements import BIG_TURN, TruePoses, Truth, span, statements, stored_pairs, turns_said
from lilymix.tours.build import build_tours
from lilymix.tours.exports.actions import Step, walk_steps
from lilymix.tours.language.route import Stairs, Stop
from lilymix.tours.pipeline.pairs import Pair
from lilymix.tours.schema import UNNAMED
from lilymix.tours.settings import TourSettings

FOLDER = OUTPUT / "tours_truth"
SET_ASIDE = ("r2r_866", "rxr_18", "isaac_go2_234", "isaac_h1_2")
ACTIONS_PER_SECOND, STEP_METRES, TURN_DEGREES = 4, 0.25, 15  # of the clips with true actions
LONG_PATH, ARRIVED = 5.0, 3.0  # metres
COVERED = ("real_plaster", "real_stairs")
MEASURES = [
    ("Instructions that say nothing false", "true instructions", "instructions"),
    *((f"True statements: {kind}", f"true {kind}", kind) for kind in ("room", "turn", "straight", "climb")),
    ("Objects that are named and known to be absent", "object", "instructions"),
    ("Paths that cross an edit or go outdoors", "false path", "instructions"),
    (f"Indoor turns of {BIG_TURN:.0f} degrees or more that are said, in order", "big turns said", "big turns"),
    ("Flights of stairs that are said", "flights said", "flights"),
    ("Instructions that stop by a landmark", "landmark stops", "instructions"),
    ("Clips that give a path", "clips with a path", "clips"),
    ("Their labelled seconds with a room name", "named seconds", "labelled seconds"),
    ("With a right one", "right seconds", "labelled seconds"),
    *((f"Indoor seconds of {name} in a path", f"{name} covered", f"{name} seconds") for name in COVERED),
    (f"Exports of paths over {LONG_PATH:.0f} m that replay to within {ARRIVED:.0f} m", "replays arrived", "replays"),
]


def poses_of(actions: str) -> TruePoses:
    """Action i leads from frame i to the next."""
    headings = np.cumsum([0, *(TURN_DEGREES * {"L": -1, "R": 1}.get(action, 0) for action in actions)])
    moves = np.array([STEP_METRES * (action == "F") for action in actions])
    steps = moves[:, None] * np.column_stack([np.sin(np.radians(headings[1:])), np.cos(np.radians(headings[1:]))])
    return TruePoses(np.arange(len(headings)) / ACTIONS_PER_SECOND, np.vstack([[0, 0], steps.cumsum(0)]), headings)


def read_truth(entry: dict[str, Any]) -> Truth:
    return Truth(
        {second: rooms for first, last, rooms in entry["rooms"] for second in range(first, last + 1)},
        lambda name, room, seconds: False if name in entry.get("absent", ()) else None,
        poses_of(entry["actions"]) if "actions" in entry else None,
        {turn["second"]: turn["turn"] for turn in entry.get("turns", ())},
        [(first, last, way) for way in ("up", "down") for first, last in entry.get(way, ())],
        entry.get("edits", ()),
        entry.get("outdoors", ()),
    )


def replay(steps: Sequence[Step], heading: float) -> np.ndarray:
    """Where an agent ends that takes a second's walk for each forward."""
    position = np.zeros(2)
    for step in steps:
        heading += step.action.degrees * {"left": -1, "right": 1}.get(step.action.name, 0)
        if step.action.name == "forward":
            position += STEP_METRES * ACTIONS_PER_SECOND * np.array([np.sin(way := np.radians(heading)), np.cos(way)])
    return position


def judge(name: str, pairs: Sequence[Pair], truth: Truth) -> Iterator[tuple[str, int]]:
    """One clip's counts. It prints each instruction, with what is false in it."""
    yield from [("clips", 1), ("clips with a path", bool(pairs))]
    for pair in pairs:
        said = list(statements(pair, truth))
        false = [f"FALSE: {each.words} at {each.time:.0f} s." for each in said if not each.true]
        print(f"{name}, {span(pair)[0]:.0f} to {span(pair)[1]:.0f} s: {pair.instruction}", *false)
        yield from [("instructions", 1), ("true instructions", not false)]
        for each in said:
            yield from [(each.kind, 1), (f"{str(each.true).lower()} {each.kind}", 1)]
        yield "landmark stops", any(isinstance(e, Stop) and e.landmark for e in pair.trajectory.route.events)
        if truth.poses and (poses := truth.poses.between(*span(pair))).length > LONG_PATH:
            end = replay(walk_steps(pair.tour, pair.trajectory.rows)[0], poses.headings[0])
            missed = np.linalg.norm(poses.positions[0] + end - poses.positions[-1])
            if missed >= ARRIVED:
                print(f"{name}: MISSED: its export ends {missed:.1f} m away, after {poses.length:.1f} m.")
            yield from [("replays", 1), ("replays arrived", missed < ARRIVED)]

    def is_indoors(time: float) -> bool:
        return not any(first <= time < last + 1 for first, last in truth.outdoors)

    if truth.poses:
        wanted = [turn for turn in truth.poses.turns() if abs(turn.degrees) >= BIG_TURN and is_indoors(turn.start)]
        found = max((turns_said(pair, wanted) for pair in pairs), key=sum, default=[False] * len(wanted))
        for turn in (turn for turn, is_said in zip(wanted, found, strict=True) if not is_said):
            print(f"{name}: UNSAID: a turn of {turn.degrees:.0f} degrees at {turn.start:.0f} s.")
        yield from [("big turns", len(wanted)), ("big turns said", sum(found))]
    climbs = [event for pair in pairs for event in pair.trajectory.route.events if isinstance(event, Stairs)]
    for first, last, way in truth.flights:
        is_said = any(event.direction == way and first - 4 <= event.time <= last for event in climbs)
        yield from [("flights", 1), ("flights said", is_said)]
    for visit in pairs[0].tour.visits if pairs else ():
        labelled = [truth.rooms[row] for row in visit.frames if row in truth.rooms]
        yield "named seconds", len(labelled) * (visit.room != UNNAMED)
        yield "right seconds", sum(visit.room in rooms for rooms in labelled)
    yield "labelled seconds", len(truth.rooms) * bool(pairs)
    if name in COVERED and pairs:
        seconds = list(filter(is_indoors, pairs[0].tour.timestamps))
        covered = [any(span(pair)[0] <= second <= span(pair)[1] for pair in pairs) for second in seconds]
        yield from [(f"{name} seconds", len(seconds)), (f"{name} covered", sum(covered))]


def print_table(pairs: dict[str, list[Pair]], groups: dict[str, dict[str, Any]]) -> None:
    counts = {title: Counter() for title in groups}
    for title, entries in groups.items():
        for name, entry in entries.items():
            for measure, count in judge(name, pairs[name], read_truth(entry)):
                counts[title][measure] += int(count)
    print(f"\n| | {' | '.join(counts)} |\n|---|{'---:|' * len(counts)}")
    for title, part, whole in MEASURES:
        cells = (f"{count[part]} of {count[whole]}" if count[whole] else "" for count in counts.values())
        print(f"| {title} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--set_aside", action="store_true", help="Also the four clips on which nothing is tuned.")
    parser.add_argument("--room_model", default=TourSettings.room_model)
    args = parser.parse_args()
    walks = json.loads((args.data / "walks/truth.json").read_text())
    groups = {"Set aside": {name: walks[name] for name in SET_ASIDE}} if args.set_aside else {}
    groups["Other walks"] = {name: entry for name, entry in walks.items() if name not in SET_ASIDE}
    groups["Tours"] = json.loads((args.data / "tours_truth.json").read_text())
    videos = [next(args.data.glob(f"*/{name}.mp4")) for entries in groups.values() for name in entries]
    built = build_tours(videos, FOLDER / "youtube-vln", TourSettings(room_model=args.room_model))
    print_table(stored_pairs(built.path), groups)


if __name__ == "__main__":
    main()
