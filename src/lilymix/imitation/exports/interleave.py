"""`mix export --format datasets`: the arguments of `interleave_datasets`."""

from typing import Any

from lilymix.imitation.exports.inputs import Mixture


def export_interleave(mixture: Mixture) -> dict[str, Any]:
    """Config names and their `probabilities`, without zeros, on which `interleave_datasets` can wait for ever."""
    names = [name for name, weight in mixture.weights.items() if weight > 0]
    exported: dict[str, Any] = {"names": names, "probabilities": [mixture.weights[name] for name in names]}
    if mixture.left_out:
        exported["left_out_episodes"] = {
            name: [row.episode_index for row in rows] for name, rows in mixture.left_out.items()
        }
    return exported
