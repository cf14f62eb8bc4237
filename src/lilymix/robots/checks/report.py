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
    """What 80% of some peers do at each step. A column's band joins `shared` when a trace first needs it."""

    def __init__(self, peers: Peers | None, shared: list[dict[str, Any]]) -> None:
        self._shared = shared
        self._numbers: dict[int, int] = {}
        sample = peers.episodes[:: 1 + len(peers) // _BAND_EPISODES] if peers and len(peers) >= 5 else []
        self._steps = np.linspace(0, np.quantile(list(map(len, sample)) or 1, 0.9) - 1, _POINTS).astype(int)
        self._edges: list[np.ndarray] = []
        if sample:
            low, high = np.quantile([self._course(episode.numbers) for episode in sample], [0.1, 0.9], axis=0)
            self._edges = [np.asfortranarray(edge, np.float32) for edge in (low, high)]
            reaches = np.split(high.max(0) - low.min(0), [sample[0].action.shape[1]])
            self._scales = np.concatenate([reach + 0.1 * reach.sum() / max(len(reach), 1) + 1e-9 for reach in reaches])

    def traces(self, episode: AuditedEpisode, shown_by: list[tuple[str, int]]) -> list[dict[str, Any]]:
        """The dimensions that a finding names, and then those that move most or leave the band furthest."""
        values = episode.numbers
        if not np.isfinite(values).all():
            values = np.nan_to_num(values, posinf=0, neginf=0)
        interest = self._interest(values)
        titles: dict[int, str] = {}
        for part, first in ("action", 0), ("state", episode.action.shape[1]):
            names = getattr(episode.layout, f"{part}_names")
            named = [dimension for where, dimension in shown_by if where == part]
            ranked = dict.fromkeys([*named, *(-interest[first : first + len(names)]).argsort(kind="stable").tolist()])
            titles |= {first + dimension: f"{part}: {names[dimension]}" for dimension in sorted(list(ranked)[:_TRACES])}
        lines = _lines(values[:, np.fromiter(titles, int)])
        return [
            {"name": title, "line": line, "band": self._band(column)}
            for (column, title), line in zip(titles.items(), lines, strict=True)
        ]

    def _course(self, values: np.ndarray) -> np.ndarray:
        """(points, W) at the band's steps. An episode that has ended holds its last value."""
        return rows_at(values, np.minimum(self._steps, len(values) - 1))

    def _interest(self, values: np.ndarray) -> np.ndarray:
        if not self._edges:
            return (np.ptp(values, axis=0) > 0).astype(float)
        course = self._course(values)
        outside = abs(course - course.clip(*self._edges)).sum(0) / _POINTS
        return (outside + 0.1 * (course.max(0) - course.min(0))) / self._scales

    def _band(self, column: int) -> int | None:
        if self._edges and column not in self._numbers:
            self._numbers[column] = len(self._shared)
            low, high = _lines(np.column_stack([edge[:, column] for edge in self._edges]))
            self._shared.append({"steps": int(self._steps[-1]) + 1, "low": low, "high": high})
        return self._numbers.get(column)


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
