"""Published mixtures by name. RT-X's domains are named after their Open X-Embodiment folders, and Bridge's by scene."""

from dataclasses import dataclass

from lilymix.robots.sources.bridge_scenes import SCENES


@dataclass(frozen=True)
class PublishedMixture:
    """Probabilities of drawing a step from each domain, the training steps that they were set on, and their source."""

    weights: dict[str, float]
    sizes: dict[str, int]
    source: str


# Training steps, then per cent: by RT-X's experts, in Re-Mix's repository, and in Re-Mix's paper.
_RTX = {
    "berkeley_autolab_ur5": (86_887, 1.22, 2.37, 2.37),
    "berkeley_cable_routing": (36_758, 1.56, 0.20, 0.20),
    "bridge_dataset": (1_946_218, 27.5, 19.91, 19.91),
    "jaco_play": (69_151, 1.95, 0.39, 0.39),
    "kuka": (2_133_779, 25.1, 12.07, 12.07),
    "roboturk": (166_627, 2.35, 1.14, 1.14),
    "fractal20220817_data": (3_513_684, 26.8, 39.45, 42.5),
    "taco_play": (210_730, 5.94, 3.04, 3.04),
    "taco_extra": (51_756, 1.46, 0.63, 0.63),
    "toto": (293_237, 4.13, 19.30, 16.3),
    "viola": (68_778, 1.90, 1.51, 1.51),
}


def _rtx(column: int, source: str) -> PublishedMixture:
    total = sum(row[column] for row in _RTX.values())
    weights = {name: row[column] / total for name, row in _RTX.items()}
    return PublishedMixture(weights, {name: row[0] for name, row in _RTX.items()}, source)


def _bridge(column: str) -> PublishedMixture:
    total = sum(getattr(scene, column) for scene in SCENES)
    weights = {scene.folders[0]: getattr(scene, column) / total for scene in SCENES}
    return PublishedMixture(weights, {}, "Table 5 of Re-Mix (Hejna et al., arXiv 2408.14037)")


PUBLISHED = {
    "bridge-size": _bridge("by_size"),
    "bridge-remix": _bridge("remix"),
    "rtx-size": _rtx(0, "Training steps in openx/data/mixes.py of github.com/jhejna/remix at 7ff87a6"),
    "rtx-experts": _rtx(1, "RT-X's mixture by its authors, as Re-Mix (Hejna et al., arXiv 2408.14037) lists it"),
    "rtx-remix": _rtx(2, "RTX_DOREMI_150K in openx/data/mixes.py of github.com/jhejna/remix at 7ff87a6"),
    "rtx-remix-paper": _rtx(
        3, "Re-Mix's table of weights (Hejna et al., arXiv 2408.14037), with the two Taco columns put right"
    ),
}
