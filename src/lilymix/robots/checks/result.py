"""What an audit gives: a row for each episode, its findings as data, and both in words."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lilymix.errors import format_list
from lilymix.robots.checks.episodes import AuditedEpisode
from lilymix.robots.checks.judging import Judgment
from lilymix.robots.checks.signals import runs
from lilymix.robots.episode_row import COLUMNS, EpisodeRow
from lilymix.robots.episode_table import EpisodeTable, action_digest, count_checks

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True)
class AuditFinding:
    """A `Finding` with the check that made it."""

    check: str
    effect: str
    """`drop`, `review`, `trim` or `note`."""
    reason: str
    episodes: tuple[tuple[str, int], ...]
    """The domain and `episode_index` of each."""
    value: float | None
    steps: tuple[int, int] | None

    @property
    def is_shared(self) -> bool:
        """It is about a group of episodes, or about their source."""
        return len(self.episodes) > 1 or self.effect == "note"


@dataclass(frozen=True)
class AuditResult:
    """A row for each episode, every finding, and `notes` on what was not read or could not be checked."""

    episodes: EpisodeTable
    findings: list[AuditFinding]
    notes: list[str]
    checks: dict[str, str]
    """The name and description of each check that was asked for."""

    def to_pandas(self) -> "pd.DataFrame":
        """The columns of episodes.csv, and one for each check, which is true where it found something."""
        import pandas as pd

        rows = self.episodes.rows
        table = pd.DataFrame([row.cells() for row in rows], columns=list(COLUMNS))
        places = {(row.domain, row.episode_index): place for place, row in enumerate(rows)}
        found = {name: np.zeros(len(rows), bool) for name in self.checks}
        for finding in self.findings:
            found[finding.check][[places[episode] for episode in finding.episodes]] = True
        return table.astype({"score": float}).assign(keep=[row.keep for row in rows], **found)

    def describe(self) -> list[str]:
        """Lines for a person: the verdicts by domain, what groups of episodes share, and the notes."""
        lines = [f"{name}: {_describe_rows(rows)}." for name, rows in self.episodes.by_domain.items()]
        return lines + self.describe_groups() + self.notes

    def describe_groups(self) -> list[str]:
        lines = []
        for finding in self.findings:
            if finding.is_shared:
                lines.append(f"{title(finding.check)}, in {self.name_episodes(finding.episodes)}: {finding.reason}")
        trimmed = defaultdict(list)
        for finding in self.findings:
            if finding.effect == "trim":
                trimmed[finding.check].append(finding)
        for check, findings in trimmed.items():
            episodes = {episode for finding in findings for episode in finding.episodes}
            lines.append(
                f"{title(check)}, in {len(episodes):,} of {len(self.episodes.rows):,} episodes: {self.checks[check]} "
                "Those steps are marked in episodes.csv."
            )
        return lines

    def name_episodes(self, episodes: tuple[tuple[str, int], ...]) -> str:
        by_domain = defaultdict(list)
        for domain, index in episodes:
            by_domain[domain].append(index)
        names = []
        for domain, indices in by_domain.items():
            if len(indices) == len(self.episodes.by_domain[domain]):
                names.append(f"all of {domain}")
            else:
                names.append(f"episode{'s' * (len(indices) > 1)} {format_list(indices)} of {domain}")
        return format_list(names)


def title(check: str) -> str:
    return check.replace("_", " ").capitalize()


def _describe_rows(rows: list[EpisodeRow]) -> str:
    dropped = [row for row in rows if not row.keep]
    kept = [row for row in rows if row.keep]
    parts = [f"drop {len(dropped):,} of {len(rows):,} episodes{count_checks(dropped)}"]
    if not dropped:
        parts = [f"keep all {len(rows):,} episodes"]
    if review := [row for row in kept if row.verdict == "review"]:
        parts.append(f"review {len(review):,}{count_checks(review)}")
    if skipped := sum(row.skipped_steps() for row in kept):
        parts.append(f"skip {skipped:,} steps ({skipped / sum(row.steps or 0 for row in kept):.1%})")
    return "; ".join(parts)


def episode_row(judgment: Judgment, episode: AuditedEpisode) -> EpisodeRow:
    verdict = judgment.verdict(episode)
    reasons: dict[str, str] = {}
    for check, finding in judgment.found_in.get(episode, ()):
        if check.effect == verdict:
            reasons.setdefault(check.name, finding.reason)
    kept = judgment.kept_steps(episode)
    between = np.zeros(len(episode), bool)
    between[kept[0] : kept[-1]] = True
    between[kept] = False
    return EpisodeRow(
        domain=episode.domain,
        episode_index=episode.index,
        source_episode=episode.source_episode,
        keep=verdict != "drop",
        reasons=" ".join(f"{title(name)}: {reason}" for name, reason in reasons.items()),
        score=judgment.scores.get(episode),
        steps=len(episode),
        digest=action_digest(episode.action),
        verdict=verdict,
        checks=tuple(reasons),
        skip_first=int(kept[0]),
        skip_last=len(episode) - 1 - int(kept[-1]),
        skip_pauses=tuple((start, stop) for start, stop in runs(between).tolist()),
        source=episode.layout.source,
        source_file=episode.source_file,
    )


def audit_findings(judgment: Judgment) -> list[AuditFinding]:
    return [
        AuditFinding(
            check.name,
            check.effect,
            finding.reason,
            tuple((episode.domain, episode.index) for episode in finding.episodes),
            finding.value,
            finding.steps,
        )
        for check, finding in judgment.findings
    ]
