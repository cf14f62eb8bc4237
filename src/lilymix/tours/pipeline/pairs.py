"""The pairs config: one video's paths, each with an instruction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.fingerprints import stable_seed
from lilymix.tours.instructions import Instruction, draw_instruction
from lilymix.tours.language.checking import contradiction
from lilymix.tours.schema import DESCRIBER, PAIRS_FEATURES, TEMPLATE
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import Trajectory, build_trajectory, longest_paths, sample_visits

PAIRS_VERSION = 3  # raise it when the same frames give other pairs, so that a rerun writes them


@dataclass(frozen=True)
class Pair:
    tour: Tour
    trajectory: Trajectory
    wording: Instruction  # ours
    instruction: str  # that, or the describer's
    source: str = TEMPLATE
    rejection: str | None = None  # why the describer's text was not used


def draw_pairs(frames: pa.Table, templates: Sequence[str], seed: int, described: Sequence[str] = ()) -> list[Pair]:
    """The pairs of one video's rows of the frames config, of which there may be none.

    They are the longest paths of each stretch, then one sampled path for each step between rooms, less repeats. They
    depend on this video and the seed alone, and so not on the order in which videos are built.

    Args:
        described: A describer's text for each of them, which is used unless it contradicts the facts.
    """
    if not frames.num_rows:
        return []
    tour, bank, pairs = Tour.from_table(frames), TemplateBank(templates), []
    rng = np.random.default_rng(stable_seed("pairs", seed, tour.video_id))
    sampled = [sample_visits(tour, rng) for stretch in tour.stretches for _ in stretch[1:]]
    for index, visits in enumerate(dict.fromkeys(longest_paths(tour) + sampled)):
        trajectory = build_trajectory(tour, visits, rng)
        wording = draw_instruction(trajectory, bank, rng, name_every_room=True)
        rejection = contradiction(described[index], trajectory.route) if described else None
        if described and not rejection:
            pairs.append(Pair(tour, trajectory, wording, described[index], DESCRIBER))
        else:
            pairs.append(Pair(tour, trajectory, wording, wording.text, TEMPLATE, rejection))
    return pairs


def pairs_table(frames: pa.Table, templates: Sequence[str], seed: int) -> pa.Table:
    return to_table(draw_pairs(frames, templates, seed))


def to_table(pairs: Sequence[Pair]) -> pa.Table:
    return pa.Table.from_pylist([_row(pair) for pair in pairs], schema=PAIRS_FEATURES.arrow_schema)


def _row(pair: Pair) -> dict[str, Any]:
    tour, trajectory = pair.tour, pair.trajectory
    keys = [node.key for node in trajectory.nodes]
    return {
        "video_id": tour.video_id,
        "stretch_id": trajectory.visits[0].stretch_id,
        "instruction": pair.instruction,
        "instruction_source": pair.source,
        "start": tour.timestamps[trajectory.rows[0]],
        "end": tour.timestamps[trajectory.rows[-1]],
        "rooms": list(trajectory.rooms),
        "objects": list(trajectory.objects),
        "actions": list(trajectory.actions),
        "action_sources": [turn.source for turn in trajectory.turns],
        "turn_angles": [turn.angle for turn in trajectory.turns],
        "node_kinds": [node.kind for node in trajectory.nodes],
        "node_timestamps": [tour.timestamps[sorted(node.frames)].tolist() for node in trajectory.nodes],
        "key_timestamps": tour.timestamps[keys].tolist(),
        "key_headings": tour.headings[keys].tolist(),
        "node_headings": [node.heading for node in trajectory.nodes],
        "node_turn_known": [node.turn_known for node in trajectory.nodes],
        "node_features": list(tour.features[keys]),
    }
