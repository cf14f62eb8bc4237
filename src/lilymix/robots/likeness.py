"""Whether two sources can be taken for one robot: in units, calibration, the order of joints, rate and cameras."""

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lilymix.errors import format_list
from lilymix.robots.domain import VIEW_SIDE, Domain
from lilymix.robots.keys import HAND_SPACE_WORD, JOINT_SPACE_WORD, joint_name
from lilymix.robots.statistics import GRIPPER_NAME, Statistics

# By conversion: the small unit, the large one, and how many times larger that is.
_UNITS = {"degrees_to_radians": ("degrees", "radians", 180 / math.pi), "mm_to_m": ("millimetres", "metres", 1000.0)}
_UNIT_TOLERANCE = 4.0  # two tasks on one robot differ by less than this in the size of their motions
_APART = 1.5  # in the sum of two deviations: evenly covered ranges touch at 1.73
_LEAST_SHIFT = 0.2  # of the widest joint's range
_TURNS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "upside down": lambda view: view[::-1, ::-1],
    "turned by a quarter": np.rot90,
    "turned by three quarters": lambda view: np.rot90(view, 3),
    "mirrored": np.fliplr,
    "flipped top to bottom": np.flipud,
}
_HEADING = "It is unlike "


@dataclass(frozen=True)
class Profile:
    """What is compared of a source."""

    name: str
    fps: float | None
    action_names: tuple[str, ...]
    state_names: tuple[str, ...]
    action: Statistics
    state: Statistics
    targets: tuple[int | None, ...]
    """For each action dimension, the state dimension of which it is a target."""
    same_calibration: bool = False

    @classmethod
    def of(cls, domain: Domain) -> Self:
        names = domain.action_names, domain.state_names
        statistics = domain.action_statistics, domain.state_statistics
        return cls(domain.source, domain.fps, *names, *statistics, domain.repeats_state, domain.same_calibration)


def differences(first: Profile, other: Profile) -> list[str]:
    """What keeps `other` from being trained on as if it were `first`, each with the setting that mends it."""
    found = []
    if first.fps and other.fps and not math.isclose(first.fps, other.fps, rel_tol=1e-6):
        rates = f"{first.name}: {first.fps:g} Hz; {other.name}: {other.fps:g} Hz"
        found.append(f"The rates differ ({rates}). Resample with `--fps {min(first.fps, other.fps):.10g}`.")
    parts = [part for part in _parts(first, other) if len(part.names[0]) == len(part.names[1])]
    if shuffled := [part for part in parts if part.order is not None and part.order != sorted(part.order)]:
        joints = dict.fromkeys(name for part in shuffled for name in part.names[0])
        flag = _flag("joints", f"{other.name}={','.join(joints)}")
        found.append(f"{other.name} has the joints of {first.name} in another order. Align them with `{flag}`.")
    return found + (_other_units(first, other, parts) or _other_calibration(first, other, parts))


def note_unlike(domains: Sequence[Domain]) -> list[Domain]:
    """The domains, with a finding for each way in which their source differs from the first of the same robot."""
    sources = list({domain.source: domain for domain in domains}.values())
    findings: dict[str, list[str]] = {domain.source: [] for domain in sources}
    for position, domain in enumerate(sources):
        first = next((earlier for earlier in sources[:position] if seem_one_robot(earlier, domain)), None)
        if first:
            found = differences(Profile.of(first), Profile.of(domain))
            found += _turned_cameras(first, domain) + _camera_names(first, domain)
            findings[domain.source] = [f"{_HEADING}{first.source}. {text}" for text in found]
    # A domain that is reused was compared with the sources of an earlier build.
    return [
        replace(d, findings=(*(text for text in d.findings if not text.startswith(_HEADING)), *findings[d.source]))
        for d in domains
    ]


def seem_one_robot(first: Domain, other: Domain) -> bool:
    if (first.action_width, first.state_width) != (other.action_width, other.state_width):
        return False
    named_alike = first.robot_type is not None and first.robot_type == other.robot_type
    return named_alike or all(part.order is not None for part in _parts(Profile.of(first), Profile.of(other)))


@dataclass(frozen=True)
class _Part:
    """The actions or the states of two sources."""

    is_state: bool
    names: tuple[tuple[str, ...], tuple[str, ...]]
    statistics: tuple[Statistics, Statistics]

    @property
    def order(self) -> list[int] | None:
        """Where the second has each joint of the first; None unless they have the same."""
        ours, theirs = ([joint_name(name) for name in names] for names in self.names)
        places = {name: place for place, name in enumerate(theirs)}
        return [places[name] for name in ours] if sorted(ours) == sorted(places) else None

    @property
    def pairs(self) -> np.ndarray:
        return np.array(self.order or range(len(self.names[0])), dtype=int)

    def both(self, statistic: str) -> np.ndarray:
        """(2, D), in the first's order."""
        ours, theirs = (getattr(statistics, statistic) for statistics in self.statistics)
        return np.stack([ours, theirs[self.pairs]])


def _parts(first: Profile, other: Profile) -> list[_Part]:
    return [
        _Part(False, (first.action_names, other.action_names), (first.action, other.action)),
        _Part(True, (first.state_names, other.state_names), (first.state, other.state)),
    ]


def _other_units(first: Profile, other: Profile, parts: Sequence[_Part]) -> list[str]:
    """Several dimensions must be larger by a unit's factor, both in how far they move and in how large they are."""
    found = []
    for name, (small, large, factor) in _UNITS.items():
        for direction, (ours, theirs) in ((1, (large, small)), (-1, (small, large))):
            dimensions: dict[str, None] = {}
            for part in parts:
                chosen = part.pairs[_scaled(part, factor**direction)]
                dimensions |= dict.fromkeys(part.names[1][dimension] for dimension in chosen)
            if dimensions:
                conversion = name if direction == 1 else "_to_".join(reversed(name.split("_to_")))
                is_all = dimensions.keys() >= {*other.action_names, *other.state_names}
                flag = _flag("units", f"{other.name}={conversion}{'' if is_all else ':' + ','.join(dimensions)}")
                units = f"{first.name} seems to be in {ours}, and {other.name} in {theirs}"
                found.append(f"{units}. Convert with `{flag}`.")
    return found


def _scaled(part: _Part, factor: float) -> np.ndarray:
    """(D,) the dimensions that are `factor` times as large in the second source."""
    live = part.both("live").all(axis=0)
    std = part.both("std")
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.stack([std, np.hypot(std, part.both("mean"))])
        fits = np.abs(np.log(sizes[:, 1] / sizes[:, 0] / factor)) < math.log(_UNIT_TOLERANCE)
    sure = live & fits.all(axis=0)
    if sure.sum() < max(min(2, live.size), live.sum() / 4, 1):
        return np.zeros_like(live)
    # A joint that hardly moves shows no unit, and has that of the rest. A gripper often has one of its own.
    is_gripper = np.array([bool(GRIPPER_NAME.search(name)) for name in part.names[0]]) | part.both("binary").any(axis=0)
    is_general = sure[~is_gripper].sum() > 2 / 3 * (live & ~is_gripper).sum()
    return sure | fits[1] | (is_general & ~is_gripper)


def _other_calibration(first: Profile, other: Profile, parts: Sequence[_Part]) -> list[str]:
    """Only the robot's joints are looked at: objects lie elsewhere in another task."""
    states = next((part for part in parts if part.is_state and len(part.pairs)), None)
    if states is None or first.same_calibration or other.same_calibration:
        return []
    is_joint = np.array([_is_joint(name, d in first.targets) for d, name in enumerate(first.state_names)])
    mean, std, low, high = map(states.both, ("mean", "std", "minimum", "maximum"))
    widest = (high - low)[:, is_joint].max(initial=0)
    shift = np.abs(mean[1] - mean[0])
    moved = np.flatnonzero(is_joint & (shift > _APART * std.sum(axis=0)) & (shift > _LEAST_SHIFT * widest))
    if not len(moved):
        return []
    ranges = format_list(
        f"{first.state_names[d]} {low[0, d]:.3g} to {high[0, d]:.3g} against {low[1, d]:.3g} to {high[1, d]:.3g}"
        for d in moved
    )
    return [
        f"{first.name} and {other.name} seem calibrated differently, since their joints cover other ranges: {ranges}. "
        "If only their tasks differ, add `--same_calibration`."
    ]


def _is_joint(name: str, is_target: bool) -> bool:
    """A Cartesian target lies where the work is, so a target counts only if it has a name that may be a joint's."""
    is_named = bool(JOINT_SPACE_WORD.search(name)) or name.endswith(".pos")
    return not GRIPPER_NAME.search(name) and (is_named or (is_target and not HAND_SPACE_WORD.search(name)))


def _turned_cameras(first: Domain, other: Domain) -> list[str]:
    views = [dict(zip(domain.cameras, domain.views, strict=False)) for domain in (first, other)]
    found = []
    for camera in [camera for camera in views[0] if camera in views[1]]:
        ours, theirs = (np.reshape(each[camera], (VIEW_SIDE, VIEW_SIDE)) for each in views)
        turned = {how: _correlation(ours, turn(theirs)) for how, turn in _TURNS.items()}
        how = max(turned, key=turned.__getitem__)
        if turned[how] > max(0.7, _correlation(ours, theirs) + 0.3):
            found.append(f"Its camera {camera} seems {how} against that of {first.source}.")
    return found


def _camera_names(first: Domain, other: Domain) -> list[str]:
    ours, theirs = ([key for key in a.cameras if key not in b.cameras] for a, b in ((first, other), (other, first)))
    if ours and len(ours) == len(theirs):
        pairs = (
            f"{old.removeprefix('image_')}:{new.removeprefix('image_')}" for old, new in zip(theirs, ours, strict=True)
        )
        flag = _flag("rename_cameras", f"{other.source}={','.join(pairs)}")
        return [f"Its cameras have other names. If they show the same views, add `{flag}`."]
    return []


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = (view.ravel() - view.mean() for view in (first, second))
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1))


def _flag(name: str, value: str) -> str:
    return shlex.join([f"--{name}", value])
