"""The pairs config: one video's paths, each with an instruction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lilymix.fingerprints import stable_seed
from lilymix.tours.instructions import draw_instruction
from lilymix.tours.schema import PAIRS_FEATURES
from lilymix.tours.templates import TemplateBank
from lilymix.tours.tour import Tour
from lilymix.tours.trajectories import Trajectory, build_trajectory, longest_paths, sample_visits


def pairs_table(frames: pa.Table, templates: Sequence[str], seed: int) -> pa.Table:
    """Turn one video's rows of the frames config into its rows of the pairs config, of which there may be none.

    They are the longest paths of each stretch, then one sampled path for each step between rooms, less repeats. They
    depend on this video and the seed alone, and so not on the order in which videos are built.
    """
    rows = []
    if frames.num_rows:
        tour, bank = Tour.from_table(frames), TemplateBank(templates)
        rng = np.random.default_rng(stable_seed("pairs", seed, tour.video_id))
        sampled = [sample_visits(tour, rng) for stretch in tour.stretches for _ in stretch[1:]]
        for visits in dict.fromkeys(longest_paths(tour) + sampled):
            trajectory = build_trajectory(tour, visits, rng)
            rows.append(_row(tour, trajectory, draw_instruction(trajectory, bank, rng, name_every_room=True).text))
    return pa.Table.from_pylist(rows, schema=PAIRS_FEATURES.arrow_schema)


def _row(tour: Tour, trajectory: Trajectory, instruction: str) -> dict[str, Any]:
    keys = [node.key for node in trajectory.nodes]
    return {
        "video_id": tour.video_id,
        "stretch_id": trajectory.visits[0].stretch_id,
        "instruction": instruction,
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
