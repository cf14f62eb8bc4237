"""One episode's row of episodes.csv, and its cells as a spreadsheet may have saved them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from lilymix.errors import LilymixError

TRIMS = ("none", "ends", "pauses")
REQUIRED = ("domain", "episode_index", "keep")
SKIPS = ("skip_first", "skip_last", "skip_pauses")
Ranges = tuple[tuple[int, int], ...]  # each a start and a stop

# Spreadsheets write true and false in their own language.
_TRUE = "true yes y 1 keep wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda pravda igaz doğru истина"
_FALSE = "false no n 0 drop falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda hamis yanliş ложь"
_TRUTH = dict.fromkeys(f"{_TRUE} αληθές αληθες 真".split(), True) | dict.fromkeys(
    f"{_FALSE} ψευδές ψευδες 假 偽".split(), False
)


@dataclass(frozen=True, slots=True)
class EpisodeRow:
    domain: str
    episode_index: int
    source_episode: int | None
    keep: bool
    reasons: str = ""
    score: float | None = None
    steps: int | None = None
    digest: str | None = None
    """Of its actions."""
    verdict: str = ""
    """The audit's: `keep`, `review` or `drop`. It is `keep` that decides."""
    checks: tuple[str, ...] = ()
    """Those that gave the verdict."""
    skip_first: int | None = None
    """The steps to skip at the start. None in a file that does not say."""
    skip_last: int | None = None
    skip_pauses: Ranges = ()
    source: str = ""
    source_file: str = ""

    def kept_ranges(self, trim: str = "pauses") -> Ranges:
        """The steps that remain after the trim: `none`, `ends`, or `pauses`, which includes the ends."""
        assert self.steps is not None
        if trim == "none":
            return ((0, self.steps),)
        start, end = self.skip_first or 0, self.steps - (self.skip_last or 0)
        ranges = []
        for first, beyond in sorted(self.skip_pauses) if trim == "pauses" else ():
            ranges.append((start, min(first, end)))
            start = max(start, beyond)
        kept = tuple((start, stop) for start, stop in (*ranges, (start, end)) if start < stop)
        if not kept:
            raise LilymixError(
                f"Every step of episode {self.episode_index} of {self.domain} is to be skipped. To leave it out, set "
                "`keep` to false, and clear its steps to skip."
            )
        return kept

    def skipped_steps(self, trim: str = "pauses") -> int:
        return self.steps - sum(stop - start for start, stop in self.kept_ranges(trim)) if self.steps else 0

    def cells(self) -> list[Any]:
        """In the order of `COLUMNS`. `4..9` includes both ends, and no spreadsheet takes it for a date."""
        values = {name: getattr(self, name) for name in COLUMNS}
        values["keep"] = str(self.keep).lower()
        values["checks"] = " ".join(self.checks)
        values["skip_pauses"] = " ".join(f"{start}..{stop - 1}" for start, stop in self.skip_pauses)
        values["source_file"] = re.sub(r"^(?=[-=+@])", "./", self.source_file)  # it would be run as a formula
        return list(values.values())

    @classmethod
    def from_cells(cls, cells: Mapping[str | None, str], where: str) -> Self:
        def whole(name: str, pattern: str = r"\d+") -> Any:
            text = cells.get(name, "")
            if not (match := re.fullmatch(rf"({pattern})([.,]0{{1,2}})?", text)) and (text or name in REQUIRED):
                raise LilymixError(f"{where}: {name} is {text!r}, which is not a number such as 1200.")
            return int(match[1]) if match else 0 if name in cells and name in SKIPS else None

        if (keep := _TRUTH.get(cells.get("keep", "").upper().lower())) is None:
            raise LilymixError(f"{where}: keep is {cells.get('keep', '')!r}. Write true or false.")
        verdict, checks = cells.get("verdict", "").lower(), tuple(cells.get("checks", "").split())
        # The audit names checks for every verdict but `keep`, so any other pairing is a person's edit.
        if "checks" in cells and verdict == ("drop" if keep else "keep") and bool(checks) != keep:
            raise LilymixError(
                f"{where}: its verdict was changed to {verdict}, but only the column `keep` decides. "
                f"Set that to {str(not keep).lower()}."
            )
        pauses = cells.get("skip_pauses", "")
        if not re.fullmatch(r"(\d+\.\.\d+\b[ ,;]*)*", pauses):
            raise LilymixError(f"{where}: skip_pauses is {pauses!r}. Write ranges of steps such as `30..44 80..94`.")
        # A score that a spreadsheet made into a date is lost, but nobody's decision is.
        score = re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", cells.get("score", ""))
        return cls(
            cells.get("domain", ""),
            whole("episode_index"),
            whole("source_episode", r"-?\d+"),
            keep,
            cells.get("reasons", ""),
            float(score[0].replace(",", ".")) if score else None,
            whole("steps"),
            cells.get("digest", "").lower() or None,
            verdict,
            checks,
            whole("skip_first"),
            whole("skip_last"),
            tuple((int(first), int(last) + 1) for first, last in re.findall(r"(\d+)\.\.(\d+)", pauses)),
            cells.get("source", ""),
            cells.get("source_file", ""),
        )


COLUMNS = tuple(field.name for field in fields(EpisodeRow))
