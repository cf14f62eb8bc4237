"""The audit's report.html, in which a person keeps or drops each episode.

The page holds a row for every episode. Their traces and pictures come in chunks, which it loads as it needs them: the
first from the page itself, so that a small audit is one file, and the others from scripts in a folder beside it.
"""

import base64
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lilymix.fingerprints import digest
from lilymix.reports import render_report
from lilymix.robots.checks.episodes import AuditedEpisode
from lilymix.robots.checks.footage import FILM_COLUMNS
from lilymix.robots.checks.judging import Judgment
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.result import AuditResult
from lilymix.robots.checks.signals import rows_at
from lilymix.robots.episode_row import COLUMNS

FILES_FOLDER = "report_files"
_POINTS = 120
_TRACES = 4  # of the action, and of the state
_BAND_EPISODES = 200
_CHUNK_BYTES = 2**21
_CHUNKS_IN_PAGE = 8


class AuditReport:
    """Takes the episodes of one judgment at a time, so that their steps and pictures need not stay in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_page: list[str] = []
        self._chunks = 0
        self._waiting: list[str] = []
        self._waiting_bytes = 0
        self._bands: list[dict[str, Any]] = []
        self._places: dict[tuple[str, int], tuple[int, int]] = {}
        self._tasks: dict[tuple[str, int], str] = {}

    def add(self, judgment: Judgment) -> None:
        bands: dict[int, _Bands] = {}
        for episode in judgment.episodes:
            peers = judgment.peers.get(episode)
            if id(peers) not in bands:
                bands[id(peers)] = _Bands(peers, self._bands)
            shown_by = [finding.shown_by for _, finding in judgment.found_in.get(episode, ()) if finding.shown_by]
            details = {
                "fps": episode.layout.steps(10) / 10,
                "traces": bands[id(peers)].traces(episode, shown_by),
                "films": _films(episode),
            }
            self._places[episode.domain, episode.index] = self._chunks, len(self._waiting)
            self._tasks[episode.domain, episode.index] = episode.task
            self._waiting.append(_to_json(details))
            self._waiting_bytes += len(self._waiting[-1])
            if self._waiting_bytes > _CHUNK_BYTES:
                self._finish_chunk()

    def render(self, name: str, result: AuditResult) -> str:
        self._finish_chunk()
        rows = result.episodes.rows
        keys = [(row.domain, row.episode_index) for row in rows]
        numbers = {key: number for number, key in enumerate(keys)}
        tasks = {task: number for number, task in enumerate(dict.fromkeys(self._tasks.values()))}
        data = {
            # Decisions are stored under this, so that they hold when the same episodes are audited again.
            "id": digest([(row.domain, row.episode_index, row.digest) for row in rows]),
            "columns": COLUMNS,
            "rows": [row.cells() for row in rows],
            "more": [(*self._places[key], tasks[self._tasks[key]]) for key in keys],
            "tasks": list(tasks),
            "findings": [
                (each.check, each.effect, each.reason, each.steps, each.is_shared, [numbers[e] for e in each.episodes])
                for each in result.findings
            ],
            "checks": result.checks,
            "bands": self._bands,
            "folder": FILES_FOLDER,
            "filmColumns": FILM_COLUMNS,
        }
        return render_report(
            "lilymix.robots.checks",
            "audit_report.html.jinja",
            name=name,
            notes=result.notes,
            data=_to_json(data),
            chunks=self._in_page,
        )

    def _finish_chunk(self) -> None:
        text = f"[{','.join(self._waiting)}]"
        if self._chunks < _CHUNKS_IN_PAGE:
            self._in_page.append(text)
        else:
            (self._folder / FILES_FOLDER).mkdir(exist_ok=True)
            (self._folder / FILES_FOLDER / f"{self._chunks}.js").write_text(f"receiveChunk({self._chunks},{text})")
        self._chunks += 1
        self._waiting = []
        self._waiting_bytes = 0


def _to_json(value: Any) -> str:
    """ASCII that cannot end the script which holds it."""
    return json.dumps(value, separators=(",", ":"), default=int).replace("<", "\\u003c")


def _films(episode: AuditedEpisode) -> list[dict[str, Any]]:
    films = {camera: footage.film for camera, footage in episode.cameras.items() if footage.film}
    return [
        {"name": name, "steps": film.steps, "size": (film.width, film.height), "jpeg": _text(film.jpeg)}
        for name, film in films.items()
    ]


class _Bands:
    """What 80% of some peers do at each step. A dimension's band joins `shared` when a trace first needs it."""

    def __init__(self, peers: Peers | None, shared: list[dict[str, Any]]) -> None:
        self._shared = shared
        self._numbers: dict[tuple[str, int], int] = {}
        self._bands: dict[str, list[np.ndarray]] = {}
        self._scales: dict[str, np.ndarray] = {}
        sample = peers.episodes[:: 1 + len(peers) // _BAND_EPISODES] if peers and len(peers) >= 5 else []
        self._steps = np.linspace(0, np.quantile(list(map(len, sample)) or 1, 0.9) - 1, _POINTS).astype(int)
        for part in ("action", "state") if sample else ():
            held = [getattr(episode, part)[np.minimum(self._steps, len(episode) - 1)] for episode in sample]
            bands = np.quantile(held, [0.1, 0.9], axis=0)  # each episode holds its last value
            self._bands[part] = [np.asfortranarray(edge, np.float32) for edge in bands]
            reach = bands[1].max(0) - bands[0].min(0)
            self._scales[part] = reach + 0.1 * reach.sum() / max(len(reach), 1) + 1e-9

    def traces(self, episode: AuditedEpisode, shown_by: list[tuple[str, int]]) -> list[dict[str, Any]]:
        """The dimensions that a finding names, and then those that move most or leave the band furthest."""
        traces = []
        for part, values in ("action", episode.action), ("state", episode.state):
            if not np.isfinite(values).all():
                values = np.nan_to_num(values, posinf=0, neginf=0)
            if part in self._bands:
                low, high = self._bands[part]
                course = rows_at(values, np.minimum(self._steps, len(values) - 1))
                outside = abs(course - course.clip(low, high)).sum(0) / _POINTS
                interest = (outside + 0.1 * (course.max(0) - course.min(0))) / self._scales[part]
            else:
                interest = np.ptp(values, axis=0) > 0
            named = [dimension for where, dimension in shown_by if where == part]
            ranked = dict.fromkeys([*named, *np.argsort(-interest.astype(float), kind="stable").tolist()])
            dimensions = sorted(list(ranked)[:_TRACES])
            names = getattr(episode.layout, f"{part}_names")
            for dimension, line in zip(dimensions, _lines(values[:, dimensions]), strict=True):
                traces.append(
                    {"name": f"{part}: {names[dimension]}", "line": line, "band": self._band(part, dimension)}
                )
        return traces

    def _band(self, part: str, dimension: int) -> int | None:
        if part in self._bands and (part, dimension) not in self._numbers:
            self._numbers[part, dimension] = len(self._shared)
            low, high = _lines(np.column_stack([edge[:, dimension] for edge in self._bands[part]]))
            self._shared.append({"steps": int(self._steps[-1]) + 1, "low": low, "high": high})
        return self._numbers.get((part, dimension))


def _lines(values: np.ndarray) -> list[tuple[float, float, str]]:
    """For each column of (T, W): its least value, its greatest, and a byte for each of some points.

    A point is its stretch's most extreme value, so that a glitch of one step shows.
    """
    values = values.astype(np.float64)
    if len(values) > _POINTS:
        stretches = values.T.take(_stretches(len(values)), 1)
        low, high = stretches.min(1).T, stretches.max(1).T
        values = np.where(high + low > 2 * values.sum(0) / len(values), high, low)
    least, most = values.min(0), values.max(0)
    levels = np.rint(255 * (values - least) / np.where(most > least, most - least, 1)).astype(np.uint8)
    return [
        (float(f"{low:.5g}"), float(f"{high:.5g}"), _text(column.tobytes()))
        for low, high, column in zip(least.tolist(), most.tolist(), levels.T, strict=True)
    ]


@lru_cache
def _stretches(steps: int) -> np.ndarray:
    """(longest, points) the steps of each point's stretch. A shorter one repeats its last."""
    edges = np.arange(_POINTS + 1) * steps // _POINTS
    return np.minimum(edges[:-1] + np.arange(-(-steps // _POINTS))[:, None], edges[1:] - 1)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
