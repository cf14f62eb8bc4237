"""A mixture in the form that another trainer takes."""

from typing import Any

from lilymix.errors import LilymixError
from lilymix.imitation.exports.episode_lists import export_episode_lists
from lilymix.imitation.exports.inputs import open_mixture
from lilymix.imitation.exports.interleave import export_interleave
from lilymix.imitation.exports.octo import export_octo
from lilymix.imitation.named_weights import Weights
from lilymix.textfiles import StrPath, check_names

FORMATS = ("datasets", "octo", "lerobot")


def export_mixture(
    weights: Weights,
    format: str,
    dataset: StrPath | None = None,
    fraction: float | None = None,
    sizes: StrPath | None = None,
    seed: int = 0,
    episodes: StrPath | None = None,
) -> Any:
    """The mixture as JSON-like values for one of `FORMATS`. Domains of weight zero are left out.

    ```python
    from lilymix import export_mixture

    print(export_mixture("mix", "octo"))
    ```

    Args:
        weights: The weights, or the folder of a subset, which is then also the `dataset`.
        dataset: The robot dataset that the weights are for. `lerobot` needs it for its episodes.
        fraction: For `lerobot`, list the episodes that `mix subset` keeps at this fraction and `seed`.
        episodes: An episodes.csv, or `all`. By default those that the weights carry.
        sizes: For `octo`, a JSON file of the steps that Octo counts in each dataset, if not those that lilymix read.
    """
    check_names([format], FORMATS, "format", "mix export")
    if fraction is not None and format != "lerobot":
        raise LilymixError("--fraction chooses episodes, which only --format lerobot lists. See `lilymix mix subset`.")
    if sizes is not None and format != "octo":
        raise LilymixError("--sizes is only for --format octo, the one format that multiplies weights by sizes.")
    if format == "lerobot":
        return export_episode_lists(weights, dataset, episodes, fraction, seed)
    if format == "octo":
        return export_octo(open_mixture(weights, dataset, episodes), sizes)
    return export_interleave(weights, dataset, episodes)
