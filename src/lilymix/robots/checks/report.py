"""The audit's report.html. Its rows and traces are data, which the page draws a few at a time."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from lilymix.reports import render_report
from lilymix.robots.checks.episodes import AuditedEpisode, frames_at, group_by
from lilymix.robots.checks.peers import Peers
from lilymix.robots.dataset import RobotDataset

_POINTS = 80
_TRACES = 3  # of the action, and of the state
_BAND_EPISODES = 200
MOST_PICTURED = 1000


class AuditReport:
    """Takes the episodes of one robot at a time, so that their steps need not stay in memory."""

    def __init__(self, dataset: RobotDataset) -> None:
        self.dataset = dataset
        self.rows: list[list[Any]] = []
        self.bands: list[dict[str, Any]] = []
        self.counts: dict[str, Counter[str]] = {name: Counter() for name in dataset.domains}
        self._pictured = 0

    def add(self, episodes: Sequence[AuditedEpisode]) -> None:
        details: dict[AuditedEpisode, dict[str, Any]] = {}
        for group in group_by((episode for episode in episodes if episode.faults), lambda episode: id(episode.peers)):
            bands = _Bands(group[0].peers, self.bands)
            details |= {episode: {"traces": bands.traces(episode)} for episode in group}
        for group in group_by(details, lambda episode: (episode.domain.name, episode.split)):
            self._add_frames(group[: MOST_PICTURED - self._pictured], details)
        for episode in episodes:
            faults = [[f.check, f.reason, int(f.start), f.stop and int(f.stop)] for f in episode.faults]
            checks = [fault.check for fault in episode.faults]
            self.counts[episode.domain.name].update(["episodes", *checks, *(["left out"] if checks else [])])
            facts = episode.domain.name, episode.index, episode.source_episode, len(episode.action), episode.score
            self.rows.append([*facts, faults, details.get(episode)])

    def render(self, notes: Sequence[str]) -> str:
        totals = sum(self.counts.values(), Counter[str]())
        return render_report(
            "lilymix.robots.checks",
            "audit_report.html.jinja",
            dataset=self.dataset.name,
            counts=self.counts,
            totals=totals,
            checks=[check for check, _ in totals.most_common() if check not in ("episodes", "left out")],
            notes=notes,
            pictured=MOST_PICTURED if self._pictured == MOST_PICTURED else None,
            data={"rows": self.rows, "bands": self.bands},
        )

    def _add_frames(self, episodes: list[AuditedEpisode], details: dict[AuditedEpisode, dict[str, Any]]) -> None:
        if not episodes or not (domain := episodes[0].domain).cameras:
            return
        self._pictured += len(episodes)
        positions = {index: position for position, index in enumerate(domain.episodes[episodes[0].split].index)}
        for group in group_by(episodes, _camera):
            by_position = dict(sorted((positions[episode.index], episode) for episode in group))
            steps = {position: _shown_steps(episode) for position, episode in by_position.items()}
            for position, jpegs in frames_at(self.dataset, domain, group[0].split, _camera(group[0]), steps):
                frames = zip(steps[position].tolist(), map(_thumbnail, jpegs), strict=True)
                details[by_position[position]]["frames"] = list(frames)


class _Bands:
    """What 80% of some peers do at each step. A dimension's band joins `shared` when a trace first needs it."""

    def __init__(self, peers: Peers | None, shared: list[dict[str, Any]]) -> None:
        self.shared = shared
        self.numbers: dict[tuple[str, int], int] = {}
        self.steps = np.linspace(0, np.quantile(peers.lengths, 0.9) - 1 if peers else 0, _POINTS).astype(int)
        self.bands = {}
        for part, episodes in (("action", peers.raw_actions), ("state", peers.raw_states)) if peers else ():
            sample = episodes[:: 1 + len(episodes) // _BAND_EPISODES]
            held = [values[np.minimum(self.steps, len(values) - 1)] for values in sample]  # each holds its last value
            self.bands[part] = np.quantile(held, [0.1, 0.9], axis=0)

    def traces(self, episode: AuditedEpisode) -> list[dict[str, Any]]:
        """The dimensions that a fault names, and then those that leave the band furthest."""
        traces = []
        for part, values in ("action", episode.action), ("state", episode.state):
            values, ranked = np.nan_to_num(values, posinf=0, neginf=0), np.arange(values.shape[1])
            if part in self.bands:
                (low, high), own = self.bands[part], values[np.minimum(self.steps, len(values) - 1)]
                outside = np.maximum(low - own, own - high).clip(0).mean(0) / (high.max(0) - low.min(0) + 1e-9)
                ranked = np.argsort(-outside * (high.max(0) > low.min(0)), kind="stable")
            named = [fault.shown_by[1] for fault in episode.faults if fault.shown_by and fault.shown_by[0] == part]
            for dimension in list(dict.fromkeys([*named, *ranked.tolist()]))[:_TRACES]:
                name = getattr(episode.domain, f"{part}_names")[dimension]
                traces.append(
                    {"name": f"{part}: {name}", "line": _line(values[:, dimension])} | self._band(part, dimension)
                )
        return traces

    def _band(self, part: str, dimension: int) -> dict[str, int]:
        if part in self.bands and (part, dimension) not in self.numbers:
            self.numbers[part, dimension] = len(self.shared)
            low, high = (_line(edge[:, dimension]) for edge in self.bands[part])
            self.shared.append({"steps": int(self.steps[-1]) + 1, "low": low, "high": high})
        return {"band": self.numbers[part, dimension]} if part in self.bands else {}


def _line(values: np.ndarray) -> list[Any]:
    """The least value, the greatest, and a byte for each of some points. Each is its stretch's most extreme."""
    if len(values) > _POINTS:
        starts = np.linspace(0, len(values), _POINTS, endpoint=False).astype(int)
        low, high, middle = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts), np.median(values)
        values = np.where(high - middle > middle - low, high, low)
    least, most = float(values.min()), float(values.max())
    levels = np.rint(255 * (values.astype(np.float64) - least) / (most - least or 1)).astype(np.uint8)
    return [float(f"{least:.6g}"), float(f"{most:.6g}"), base64.b64encode(levels.tobytes()).decode()]


def _camera(episode: AuditedEpisode) -> str:
    named = (fault.camera for fault in episode.faults if fault.camera)
    return next(named, episode.domain.primary_camera or next(iter(episode.domain.cameras)))


def _shown_steps(episode: AuditedEpisode) -> np.ndarray:
    """The ends of the episode, and two steps of the stretch that shows its first fault."""
    fault, last = episode.faults[0], len(episode.action) - 1
    within = np.linspace(fault.start, min(fault.stop or last, last), 4)[1:3]
    return np.unique([0, *within.astype(int), last])


def _thumbnail(jpeg: bytes) -> str:
    with Image.open(io.BytesIO(jpeg)) as image:
        image.thumbnail((112, 112))
        image.save(buffer := io.BytesIO(), "JPEG", quality=70)
    return base64.b64encode(buffer.getvalue()).decode()
