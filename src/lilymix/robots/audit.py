"""`robots audit`: find the episodes that are broken, those worth a look, and the steps in which nothing happens."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from lilymix.errors import LilymixError, format_list
from lilymix.hub.loaded import is_loaded
from lilymix.hub.output import OutputFolder
from lilymix.robots.checks.check import Check
from lilymix.robots.checks.episodes import group_by
from lilymix.robots.checks.judging import Judgment
from lilymix.robots.checks.loading import BuiltEpisodes, RawEpisodes, film_frames
from lilymix.robots.checks.report import AuditReport
from lilymix.robots.checks.result import AuditFinding, AuditResult, audit_findings, episode_row
from lilymix.robots.checks.table import CHECKS
from lilymix.robots.dataset import RobotDataset, is_built
from lilymix.robots.episode_row import COLUMNS, SKIPS, EpisodeRow
from lilymix.robots.episode_table import EpisodeTable, Present
from lilymix.robots.loaded import LoadedRobots
from lilymix.robots.reading import open_sources
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.source import Source
from lilymix.sharing import check_shared, shared_maps
from lilymix.textfiles import StrPath, check_names
from lilymix.workers import frozen_heap

KIND = "robots-audit"
EPISODES_FILE = "episodes.csv"
REPORT_FILE = "report.html"

Part = RawEpisodes | BuiltEpisodes


@frozen_heap()
def audit_robots(
    dataset: Any,
    output_dir: StrPath | None = None,
    settings: RobotsSettings | None = None,
    checks: Mapping[str, Check] | Iterable[Check | str] | None = None,
    episodes: StrPath | None = None,
    unused_domains: Collection[str] = (),
) -> AuditResult:
    """Give each episode a verdict, `keep`, `review` or `drop`, and mark its steps to skip. The data are never changed.

    ```python
    from lilymix import audit_robots

    table = audit_robots("demos", "audit").to_pandas()
    print(table[table.verdict != "keep"][["source_file", "source_episode", "verdict", "reasons"]])
    ```

    Args:
        dataset: Whatever `build_robots` takes, a built dataset, or what `load_dataset` returns for one.
        output_dir: Where to write episodes.csv and report.html. By default nothing is written.
        settings: How to read raw sources.
        checks: By default all. Give what `choose_checks` returns, or a list of checks and names of checks.
        episodes: An episodes.csv whose `keep` and steps to skip overrule the audit's.
        unused_domains: Domains that will not be trained on. Of two copies, one elsewhere survives.
    """
    chosen = _resolve(checks)
    decided = None if episodes is None else EpisodeTable.read_csv(episodes)
    settings = replace(settings or RobotsSettings(), keep_non_finite=True)
    parts = _open(dataset, settings)
    if output_dir is None:
        return _audit(parts, chosen, decided, unused_domains, settings.num_proc)
    paths = [part.source.path for part in parts if isinstance(part, RawEpisodes)]
    paths += [part.dataset.stored.path for part in parts if isinstance(part, BuiltEpisodes) and part.is_stored]
    with (
        OutputFolder(output_dir, KIND, (EPISODES_FILE, REPORT_FILE), paths) as output,
        output.unfinished("footage") as work,
    ):
        check_shared([*paths, output.private])
        report = AuditReport(output.stage)
        result = _audit(parts, chosen, decided, unused_domains, settings.num_proc, report, work)
        result.episodes.write_csv(output.stage / EPISODES_FILE)
        page = report.render(format_list(dict.fromkeys(part.name for part in parts), 3), result)
        (output.stage / REPORT_FILE).write_text(page, encoding="utf-8")
        output.commit()
    return result


def _resolve(checks: Mapping[str, Check] | Iterable[Check | str] | None) -> list[Check]:
    """A later check takes the place of an earlier one of the same name."""
    given = list(CHECKS.values() if checks is None else checks.values() if isinstance(checks, Mapping) else checks)
    check_names([check for check in given if isinstance(check, str)], CHECKS, "check", "checks")
    by_name = {check.name: check for check in (CHECKS[each] if isinstance(each, str) else each for each in given)}
    if taken := by_name.keys() & set(COLUMNS):
        raise LilymixError(f"A check cannot be called {min(taken)}, which is a column of {EPISODES_FILE}.")
    return list(by_name.values())


def _open(data: Any, settings: RobotsSettings) -> list[Part]:
    built: list[RobotDataset] = []
    sources: Sequence[Source] = []
    if isinstance(data, RobotDataset):
        built = [data]
    elif is_loaded(data):
        built = [LoadedRobots(data)]
    elif isinstance(data, Mapping):
        sources = open_sources(data, settings)
    else:
        given = [data] if isinstance(data, str | os.PathLike | Source) else list(data)
        paths = [each for each in given if not isinstance(each, Source)]
        built = [RobotDataset(path) for path in paths if is_built(path)]
        raw = [path for path in paths if not is_built(path)]
        sources = [each for each in given if isinstance(each, Source)] + (open_sources(raw, settings) if raw else [])
    parts: list[Part] = [BuiltEpisodes(dataset, domain) for dataset in built for domain in dataset.domains.values()]
    names = [domain for dataset in built for domain in dataset.domains] + [source.name for source in sources]
    if repeated := [group[0] for group in group_by(names, str) if len(group) > 1]:
        raise LilymixError(f"Two of the inputs have a domain named {repeated[0]}. Audit them one at a time.")
    return parts + [RawEpisodes(source, settings, alone=len(names) == 1) for source in sources]


def _audit(
    parts: list[Part],
    checks: list[Check],
    decided: EpisodeTable | None,
    unused_domains: Collection[str],
    num_proc: int | None,
    report: AuditReport | None = None,
    work: Path | None = None,
) -> AuditResult:
    """It judges the episodes of one pair of widths at a time. An interrupted audit resumes from `work`."""
    rows: list[list[EpisodeRow]] = [[] for _ in parts]
    findings: list[AuditFinding] = []
    notes: list[str] = []
    groups = group_by(range(len(parts)), lambda number: parts[number].widths)
    most_film_frames = film_frames(sum(part.clips for part in parts)) if report else 0
    plans = [parts[number].plan(most_film_frames, work) for numbers in groups for number in numbers]
    with closing(shared_maps(plans, num_proc, "Reading", "episodes")) as results:
        for numbers in groups:
            read = {number: parts[number].join(next(results), notes) for number in numbers}
            # Of equal episodes the first survives, so a curated subset goes before its whole.
            sources = group_by((episode for part in read.values() for episode in part), lambda e: e.layout.source)
            sources.sort(key=lambda episodes: (len(episodes), episodes[0].layout.source))
            judgment = Judgment([episode for source in sources for episode in source], checks, unused_domains)
            for number, episodes in read.items():
                rows[number] = [episode_row(judgment, episode) for episode in episodes]
            findings += audit_findings(judgment)
            notes += judgment.notes
            if report:
                report.add(judgment)
    table = EpisodeTable([row for part in rows for row in part])
    described = {check.name: check.description for check in checks}
    return AuditResult(_overrule(table, decided, notes) if decided else table, findings, notes, described)


def _overrule(table: EpisodeTable, decided: EpisodeTable, notes: list[str]) -> EpisodeTable:
    matched = {}
    for domain, rows in table.by_domain.items():
        present = [Present(row.episode_index, row.source_episode, row.steps, row.digest) for row in rows]
        matched[domain] = decided.match_episodes(domain, present, table.by_domain)
    rows, spared = [], []
    for row in table.rows:
        decision = matched[row.domain][row.episode_index]
        skips = {name: getattr(decision, name) for name in SKIPS}
        says_skips = decision.skip_first is not None or decision.skip_last is not None or decision.skip_pauses
        rows.append(replace(row, keep=decision.keep, **skips if says_skips else {}))
        if decision.keep and "drop" in (row.verdict, decision.verdict):
            spared.append(f"{row.episode_index} of {row.domain}")
    if spared:
        notes.append(
            f"Kept in spite of the verdict `drop`, since `keep` is true in --episodes: episode {format_list(spared)}."
        )
    return EpisodeTable(rows)
