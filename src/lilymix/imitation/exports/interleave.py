"""`mix export --format datasets`: the arguments of `interleave_datasets`."""

import logging
from pathlib import Path
from typing import Any

from lilymix.hub.cards import read_card_header
from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.imitation.exports.inputs import Mixture, open_mixture
from lilymix.imitation.named_weights import Weights
from lilymix.mixing.weights import MixtureWeights, weights_folder
from lilymix.robots.dataset import KIND, RobotDataset
from lilymix.textfiles import StrPath

logger = logging.getLogger(__name__)


def export_interleave(weights: Weights, dataset: StrPath | None, episodes: StrPath | None) -> dict[str, Any]:
    """Config names and their `probabilities`, without zeros, on which `interleave_datasets` can wait for ever.

    The episodes to leave out are listed by their content, and by their numbers in the dataset as it is now.
    """
    mixture = open_mixture(weights, dataset, episodes)
    if mixture.left_out and mixture.dataset is None:
        if beside := _dataset_beside(weights, mixture):
            logger.info("Numbering the episodes as they are in %s. For another dataset, give --dataset.", beside)
            mixture = open_mixture(weights, beside, episodes)
        else:
            logger.warning("The episodes are numbered as they were in the audit. After a rebuild, give --dataset.")
    names = [name for name, weight in mixture.weights.items() if weight > 0]
    exported: dict[str, Any] = {"names": names, "probabilities": [mixture.weights[name] for name in names]}
    if left_out := mixture.left_out.items():
        exported["left_out_episodes"] = {name: [row.episode_index for row in rows] for name, rows in left_out}
        exported["left_out_digests"] = {name: [row.digest for row in rows] for name, rows in left_out}
    return exported


def _dataset_beside(weights: Weights, mixture: Mixture) -> Path | None:
    """The dataset that these weights name, if it lies beside their folder. It may have been built again since."""
    if not isinstance(weights, str | Path) or not (weights_folder(weights) / WEIGHTS_FILE).is_file():
        return None
    name = MixtureWeights.from_pretrained(weights).run.get("data", {}).get("dataset", "")
    folder = weights_folder(weights).resolve().parent / Path(name).name
    is_robots = read_card_header(folder).get("lilymix", {}).get("kind") == KIND
    return folder if is_robots and RobotDataset(folder).domains.keys() == mixture.weights.keys() else None
