"""Which episodes to train on: the audit's episodes.csv, as a person may have edited it, or what weights carry."""

import csv
import hashlib
import io
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lilymix.errors import LilymixError, check_all, format_list
from lilymix.robots.domain import Domain
from lilymix.robots.episode_row import COLUMNS, REQUIRED, EpisodeRow
from lilymix.robots.keys import spelling
from lilymix.textfiles import StrPath, read_text

logger = logging.getLogger(__name__)

# Weights are published, so they do not name the source's files.
_STORED = tuple(name for name in COLUMNS if name not in ("domain", "source", "source_file"))


def action_digest(action: np.ndarray) -> str:
    """Of an episode's actions (T, A). The letter keeps a spreadsheet from reading it as a number."""
    return "x" + hashlib.blake2b(np.ascontiguousarray(action).data, digest_size=6).hexdigest()


class Present(NamedTuple):
    """An episode to find a row for."""

    episode_index: int
    source_episode: int | None
    steps: int | None
    digest: str | None


@dataclass(frozen=True)
class EpisodeTable:
    """`file` is the one that the rows were read from, if a person could edit it."""

    rows: list[EpisodeRow]
    file: Path | None = None

    @cached_property
    def by_domain(self) -> dict[str, list[EpisodeRow]]:
        groups: dict[str, list[EpisodeRow]] = {}
        for row in self.rows:
            groups.setdefault(row.domain, []).append(row)
        return groups

    def summary(self, domain: str) -> str:
        """Those left out, as in `7 of 80 episodes (4 failed, 3 copy)`; empty if all are kept."""
        rows = self.by_domain.get(domain, [])
        left_out = [row for row in rows if not row.keep]
        return f"{len(left_out):,} of {len(rows):,} episodes{count_checks(left_out)}" if left_out else ""

    def match(self, domain: Domain, digests: Mapping[int, str], others: Collection[str] = ()) -> dict[int, EpisodeRow]:
        """The rows by the domain's `episode_index`, by which `digests` are given too."""
        episodes = [
            Present(index, source, steps, digests[index])
            for split in domain.episodes.values()
            for index, source, steps in zip(split.index, split.source, split.steps, strict=True)
        ]
        return self.match_episodes(domain.name, episodes, others)

    def match_episodes(
        self, domain: str, episodes: Sequence[Present], others: Collection[str] = ()
    ) -> dict[int, EpisodeRow]:
        """A rebuild may renumber the episodes, so their actions tell them apart, or else the source's numbers.

        Args:
            others: The names of the other domains, whose rows are not this one's under another name.
        """
        rows = self.rows_of(domain, episodes, others)
        where = self.file or "The weights' list of episodes"
        by_source = all(_are_distinct([each.source_episode for each in group]) for group in (rows, episodes))
        by_number = {row.source_episode if by_source else row.episode_index: row for row in rows}
        by_digest = defaultdict(list)
        for row in rows:
            by_digest[row.digest].append(row)
        present = Counter(episode.digest for episode in episodes)
        matched = {}
        outdated = 0
        for episode in episodes:
            numbered = by_number.get(episode.source_episode if by_source else episode.episode_index)
            alike = by_digest[episode.digest]
            if present[episode.digest] == 1:  # a build stores copies once, and then it is the original that counts
                alike = [row for row in alike if row.checks != ("copy",)] or alike
            same_place = [row for row in alike if row is numbered or row.episode_index == episode.episode_index]
            if not (found := numbered if numbered in alike else next(iter(same_place or alike), numbered)):
                continue
            if found.steps not in (None, episode.steps) or found.digest not in (None, episode.digest):
                if not found.keep:
                    raise LilymixError(
                        f"{where} was made for other episodes: episode {found.episode_index} of {domain} has other "
                        "actions now. Audit or learn again, or pass --episodes all."
                    )
                outdated += bool(found.skip_first or found.skip_last or found.skip_pauses)
                found = replace(found, skip_first=None, skip_last=None, skip_pauses=())
            matched[episode.episode_index] = replace(found, domain=domain, **episode._asdict())
        unlisted = sorted(episode.episode_index for episode in episodes if episode.episode_index not in matched)
        if unlisted and self.file:
            raise LilymixError(
                f"{where} has no row for these episodes of {domain}: {format_list(unlisted)}. To leave an episode "
                f"out, keep its row and set `keep` to false. The file's domains: {format_list(self.by_domain)}."
            )
        if unlisted and rows:
            logger.warning("%s episodes of %s were not audited, and are kept.", f"{len(unlisted):,}", domain)
        if outdated:
            logger.warning("%s episodes of %s have changed, so their steps to skip no longer hold.", outdated, domain)
        return dict(sorted(matched.items()))

    def rows_of(self, domain: str, episodes: Sequence[Present], others: Collection[str]) -> list[EpisodeRow]:
        """In a file, a domain's rows may stand under other names: a spreadsheet rewrites one such as `007` or
        `2024-03`, and the source may have been cut into other domains. Then its episodes' actions tell which they are.
        """
        if domain in self.by_domain or not self.file:
            return self.by_domain.get(domain, [])
        numbers = {(episode.digest, episode.source_episode) for episode in episodes}
        digests = {episode.digest for episode in episodes}
        # A name that is a number may be two domains' at once, as `1.1` is of `1.1` and `1.10`.
        names = [name for name in self.by_domain if name not in others or re.fullmatch(r"[\d.,e+-]+", name)]
        groups = [[row for row in self.by_domain[name] if row.digest in digests] for name in names]
        groups.sort(key=lambda rows: -sum((row.digest, row.source_episode) in numbers for row in rows))
        # Where copies are under several names, the name that has most of the episodes counts.
        first_group = {row.digest: number for number, rows in reversed(list(enumerate(groups))) for row in rows}
        return [row for number, rows in enumerate(groups) for row in rows if first_group[row.digest] == number]

    def columns(self, domain: str) -> dict[str, list[Any]]:
        """One domain's rows as a weights file stores them."""
        rows = self.by_domain.get(domain, [])
        return {name: [_as_lists(getattr(row, name)) for row in rows] for name in _STORED}

    @classmethod
    def from_columns(cls, domains: Mapping[str, Mapping[str, list[Any]]]) -> Self:
        rows = []
        try:
            for domain, columns in domains.items():
                names = [name for name in _STORED if name in columns]
                for values in zip(*(columns[name] for name in ["episode_index", *names[1:]]), strict=True):
                    rows.append(EpisodeRow(domain, **dict(zip(names, map(_as_tuples, values), strict=True))))
        except (KeyError, TypeError, ValueError) as error:
            raise LilymixError("The weights' list of episodes is damaged. Give --episodes FILE or all.") from error
        return cls(rows)

    def write_csv(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *(row.cells() for row in self.rows)])

    @classmethod
    def read_csv(cls, source: StrPath) -> Self:
        path = Path(source).expanduser()
        path = path / "episodes.csv" if path.is_dir() else path
        text = read_text(path)
        # A title, or Excel's `sep=;`, may stand above the header.
        first_line = re.search(r"(?im)^.*episode[ _-]?index.*$", text)
        skipped = text[: first_line.start()].count("\n") if first_line else 0
        delimiter = max(",;\t|", key=(first_line[0] if first_line else "").count)
        reader = csv.reader(io.StringIO(text[first_line.start() if first_line else 0 :]), delimiter=delimiter)
        try:
            lines = [
                (skipped + reader.line_num, [c.strip() for c in cells]) for cells in reader if "".join(cells).strip()
            ]
        except csv.Error as error:
            raise LilymixError(
                f"{path}, line {skipped + reader.line_num}, is not CSV: {error}. Save it as CSV."
            ) from error
        names = {spelling(name): name for name in COLUMNS}
        header = [names.get(spelling(cell)) for cell in lines[0][1]] if lines else []
        if missing := [name for name in REQUIRED if header.count(name) != 1]:
            raise LilymixError(f"The first row of {path} must name the columns, with {format_list(missing)} once.")

        def parse(line: tuple[int, list[str]]) -> EpisodeRow:
            return EpisodeRow.from_cells(dict(zip(header, line[1], strict=False)), f"{path}, line {line[0]}")

        distinct: dict[tuple[str, int, str | None], EpisodeRow] = {}
        for row in check_all(parse, lines[1:]):
            if distinct.setdefault((row.domain, row.episode_index, row.digest), row).keep != row.keep:
                raise LilymixError(f"{path} both keeps and leaves out episode {row.episode_index} of {row.domain}.")
        return cls(list(distinct.values()), path)


def count_checks(rows: Sequence[EpisodeRow]) -> str:
    """As in ` (4 cut short, 3 copy)`, or empty."""
    counts = Counter(check for row in rows for check in row.checks).most_common()
    return f" ({', '.join(f'{count:,} {check}'.replace('_', ' ') for check, count in counts)})" if counts else ""


def _are_distinct(numbers: Sequence[int | None]) -> bool:
    return None not in numbers and len(set(numbers)) == len(numbers)


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
