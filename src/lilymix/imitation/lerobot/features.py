"""The one set of features that all domains of a LeRobot dataset must share."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lilymix.errors import LilymixError, format_list
from lilymix.imitation.lerobot.settings import LeRobotSettings
from lilymix.robots.domain import Domain
from lilymix.robots.readers.frames import Size
from lilymix.textfiles import check_names

logger = logging.getLogger(__name__)

_COUNTERS = ("frame_index", "episode_index", "index", "task_index")


@dataclass(frozen=True)
class Features:
    """`vectors` has the names of each feature's dimensions, and `videos` each camera's size."""

    fps: float
    vectors: dict[str, tuple[str, ...]]
    videos: dict[str, Size]

    def describe(self) -> dict[str, Any]:
        """The `features` of meta/info.json."""
        described: dict[str, Any] = {
            key: {"dtype": "float32", "shape": [len(names)], "names": names} for key, names in self.vectors.items()
        }
        for key, (height, width) in self.videos.items():
            video = {"height": height, "width": width, "codec": "h264", "pix_fmt": pixel_format((height, width))}
            video |= {"is_depth_map": False, "fps": self.fps, "channels": 3}
            described[key] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{name}": value for name, value in video.items()} | {"has_audio": False},
            }
        types = {"timestamp": "float32"} | dict.fromkeys(_COUNTERS, "int64")
        return described | {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in types.items()}


def pixel_format(size: Size) -> str:
    """H.264 can halve the colour planes only of even sides."""
    return "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"


def choose_cameras(domain: Domain, cameras: Sequence[str] | None) -> dict[str, str]:
    """The domain's image column for each of LeRobot's keys."""
    if cameras == ["primary"]:
        return {"observation.images.primary": domain.primary_camera} if domain.primary_camera else {}
    columns = list(domain.cameras) if cameras is None else [] if cameras == ["none"] else cameras
    check_names(columns, domain.cameras, "camera", f"The domain {domain.name}")
    return {
        "observation.image" if column == "image" else f"observation.images.{column.removeprefix('image_')}": column
        for column in columns
    }


def check_alike(domains: Sequence[Domain], settings: LeRobotSettings) -> None:
    """Refuse, in one message, everything but the frames' sizes that keeps domains from sharing a dataset."""
    if unknown := [domain.name for domain in domains if not (domain.fps or settings.source_fps)]:
        raise LilymixError(f"LeRobot needs a frame rate, and {format_list(unknown)} records none. Give --source_fps.")
    keys = "name the same numbers in the same order with --action and --state of `robots build`"
    first = domains[0]

    def order(domain: Domain) -> str:
        pairs = (domain.action_names, first.action_names), (domain.state_names, first.state_names)
        return "another order" if any(a != b and set(a) == set(b) for a, b in pairs) else "one order"

    _refuse_differences(
        domains,
        (lambda domain: f"{domain.action_width} actions and {domain.state_width} states", keys),
        (order, keys),
        (lambda domain: f"{domain.fps or settings.source_fps:g} Hz", "give `robots build` the lowest rate as --fps"),
        (
            lambda domain: " and ".join(sorted(choose_cameras(domain, settings.cameras))) or "no camera",
            "pass `--cameras primary`, `--cameras none` or the cameras that all have",
        ),
    )
    if {"absolute", "relative"} <= {domain.action_kind for domain in domains}:
        kinds = format_list(f"{domain.name}: {domain.action_kind}" for domain in domains)
        logger.warning("The domains' actions are of different kinds (%s), and are written as they are.", kinds)


def shared_features(
    domains: Sequence[Domain], sizes: Mapping[str, Mapping[str, Size]], settings: LeRobotSettings
) -> Features:
    """`sizes` has each domain's frame size by key."""

    def describe(domain: Domain) -> str:
        return " and ".join(f"{height}x{width}" for _, (height, width) in sorted(sizes[domain.name].items()))

    _refuse_differences(domains, (describe, "resize the frames with --image_size HEIGHTxWIDTH"))
    first = domains[0]
    vectors, fps = {"action": first.action_names}, first.fps or settings.source_fps or 0
    if first.state_width:
        vectors["observation.state"] = first.state_names
        if not sizes[first.name]:  # LeRobot's policies want a camera or this
            vectors["observation.environment_state"] = first.state_names
    return Features(int(fps) if fps == int(fps) else fps, vectors, dict(sizes[first.name]))


def _refuse_differences(domains: Sequence[Domain], *aspects: tuple[Callable[[Domain], str], str]) -> None:
    lines = []
    for describe, way_out in aspects:
        groups: dict[str, list[str]] = {}
        for domain in domains:
            groups.setdefault(describe(domain), []).append(domain.name)
        if len(groups) > 1:
            listed = "; ".join(f"{format_list(names)}: {value}" for value, names in groups.items())
            lines.append(f"  {listed}. To join them, {way_out}.")
    if lines:
        heading = "These domains cannot share a LeRobot dataset. Export each group on its own with --domains."
        raise LilymixError("\n".join([heading, *lines]))
