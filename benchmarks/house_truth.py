"""Check every statement about tours of the demo's houses against the simulator's rooms, turns and furniture.

python -m benchmarks.house_truth demo-output/youtube-vln
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.statements import SLACK_SECONDS, Statement, TruePoses, Truth, statements, stored_pairs
from lilymix.demo.houses import House, make_house
from lilymix.demo.walks import FPS, GroundTruthWalk, plan_walk

# The simulator's names for what a landmark's word may stand for.
ITEMS = {"couch": ("sofa",), "chair": ("chair", "armchair"), "refrigerator": ("fridge",), "oven": ("stove",)}


def house_truth(house: House, walk: GroundTruthWalk) -> Truth:
    stands_in = [house.rooms[house.room_at(position[:2])] for position in walk.positions[::FPS]]

    def has_object(name: str, kind: str, seconds: range) -> bool:
        rooms = [room for room in stands_in[seconds.start : seconds.stop + int(SLACK_SECONDS)] if room.kind == kind]
        return any(item.name in ITEMS.get(name, (name,)) for room in rooms for item in room.items)

    poses = TruePoses(walk.times, walk.positions[:, :2], walk.headings)
    return Truth({second: [room.kind] for second, room in enumerate(stands_in)}, has_object, poses, exact_rooms=True)


def judge_demo(dataset: Path) -> dict[str, list[Statement]]:
    """By instruction, its statements. The dataset is that of `lilymix demo` with its default seed."""
    judged = {}
    for video_id, pairs in stored_pairs(dataset).items():
        house = make_house(int(video_id.removeprefix("house_")))
        truth = house_truth(house, plan_walk(house))
        judged |= {f"{video_id}: {pair.instruction}": list(statements(pair, truth)) for pair in pairs}
    return judged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    judged = judge_demo(parser.parse_args().dataset)
    for instruction, said in judged.items():
        if false := [f"FALSE: {each.words} at {each.time:.0f} s." for each in said if not each.true]:
            print(instruction, *false)
    true = np.sum([all(each.true for each in said) for said in judged.values()])
    print(f"\n| | True |\n|---|---:|\n| Instructions | {true} of {len(judged)} |")
    counts = Counter((each.kind, each.true) for said in judged.values() for each in said)
    for kind in sorted({kind for kind, _ in counts}):
        print(f"| Statements: {kind} | {counts[kind, True]} of {counts[kind, True] + counts[kind, False]} |")


if __name__ == "__main__":
    main()
