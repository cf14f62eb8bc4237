"""`robots clean`: read the sources, audit them, and write what is kept as a LeRobot dataset."""

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest, file_digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.output import replace_file
from lilymix.hub.push import PushableFolder
from lilymix.hub.work_folder import make_ignored, work_folder
from lilymix.options import option
from lilymix.robots.audit import EPISODES_FILE, REPORT_FILE, audit_robots
from lilymix.robots.checks.check import Check
from lilymix.robots.checks.table import CHECKS
from lilymix.robots.dataset import is_built
from lilymix.robots.episode_row import TRIMS, EpisodeRow
from lilymix.robots.episode_table import EpisodeTable, count_checks
from lilymix.robots.reading import open_sources
from lilymix.robots.settings import ReadingSettings, RobotsSettings
from lilymix.robots.sources.arguments import SourceArguments
from lilymix.robots.sources.source import Source
from lilymix.robots.writer.cuts import Cut
from lilymix.robots.writer.dataset import Purpose, check_output, write_lerobot
from lilymix.robots.writer.layout import Layout
from lilymix.robots.writer.settings import ENVIRONMENT_STATE_HELP, WriterSettings
from lilymix.textfiles import StrPath, check_names, read_json
from lilymix.workers import frozen_heap

logger = logging.getLogger(__name__)

Checks = Mapping[str, Check] | Iterable[Check | str]


@dataclass
class CleanSettings(ReadingSettings):
    """How `robots clean` reads its sources, and what it changes on the way out. By default it changes nothing.

    ```python
    from lilymix import CleanSettings

    settings = CleanSettings(rename_cameras=["sim=fixed:top"], image_size="240x320")
    ```
    """

    image_size: str | None = option(None, "Resize every frame to HEIGHTxWIDTH. By default frames keep their size.")
    drop_columns: list[str] | None = option(None, "Keys or patterns of columns to leave out.")
    environment_state: bool = option(False, ENVIRONMENT_STATE_HELP)


@dataclass(frozen=True)
class CleanResult(PushableFolder):
    """The dataset's `path`, the `report`'s page, and a row for each of the `episodes` that were read."""

    path: Path
    report: Path
    episodes: EpisodeTable
    features: Layout
    summary: list[str]
    """What was kept, dropped and trimmed."""
    findings: list[str]
    """What groups of episodes share, and what could not be read or checked."""


@frozen_heap()
def clean_robots(
    sources: SourceArguments,
    output_dir: StrPath,
    settings: ReadingSettings | None = None,
    *,
    trim: str = "ends",
    format: str = "lerobot",
    episodes: StrPath | None = None,
    checks: Checks | None = None,
    report_dir: StrPath | None = None,
) -> CleanResult:
    """Write the sources as one LeRobot dataset, with every split, and without what is broken and the waits.

    ```python
    from lilymix import clean_robots

    print("\\n".join(clean_robots("demos", "cleaned").summary))
    ```

    The sources are never changed. An interrupted run keeps its audit and the video that it has encoded.

    Args:
        sources: Whatever `build_robots` takes.
        settings: A `CleanSettings`, or the `RobotsSettings` by which the sources are built.
        trim: `none`, the `ends` of each episode in which nothing happens, or long `pauses` as well.
        format: `lerobot` for v3.0, or `lerobot-v2.1`.
        episodes: An episodes.csv whose `keep` and steps to skip overrule the audit's.
        checks: As for `audit_robots`.
        report_dir: Where the audit's page and episodes.csv go. By default `output_dir` with `-audit` added.
    """
    check_names([trim], TRIMS, "trim", "--trim")
    reading, writing = _divide(settings or CleanSettings())
    _refuse_built(sources)
    # The writer keeps the columns that a build would not store.
    opened = [
        replace(source, findings=tuple(text for text in source.findings if text not in source.unstored))
        for source in open_sources(sources, reading)
    ]
    for source in opened:
        logger.info("%s", source.describe_choices())
    check_output(opened, output_dir, format)
    output = Path(output_dir).expanduser()
    output = output if output.name not in ("", "..") else output.resolve()
    report = Path(report_dir).expanduser() if report_dir else output.with_name(f"{output.name[:240]}-audit")

    table, found = _audit(opened, report, reading, checks, episodes)
    cuts = _cuts(opened, table, trim)
    if not cuts:
        raise LilymixError(
            f"Every episode would be dropped{count_checks(table.rows)}. {report / REPORT_FILE} shows why. Leave a "
            f"check out with --skip, or set `keep` in {report / EPISODES_FILE} and give that file as --episodes."
        )
    summary = _describe(table, trim)
    data = {source.name: "@".join(filter(None, (source.given.public_id, source.given.revision))) for source in opened}
    purpose = Purpose(RunRecord(data, {"trim": trim}), {"cleaning": summary}, "Or clean each source on its own.")
    path, layout = write_lerobot(cuts, output, format, writing, purpose)
    return CleanResult(path, report / REPORT_FILE, table, layout, summary + _further_trims(table, trim), found)


def _divide(settings: ReadingSettings) -> tuple[RobotsSettings, WriterSettings]:
    """Cameras are chosen on the way in, so that the audit judges only those that are written."""
    reading = {field.name: getattr(settings, field.name) for field in fields(ReadingSettings)}
    given = reading | (vars(settings) if isinstance(settings, CleanSettings) else {})
    writing = {field.name: given[field.name] for field in fields(WriterSettings) if field.name in given}
    if settings.cameras == ["primary"]:
        reading["cameras"] = None
    else:
        writing["cameras"] = None
    return RobotsSettings(**reading, keep_non_finite=True), WriterSettings(**writing)


def _refuse_built(sources: SourceArguments) -> None:
    given = [sources] if isinstance(sources, str | os.PathLike) else [] if isinstance(sources, Mapping) else sources
    for source in given:
        if isinstance(source, str | os.PathLike) and is_built(source):
            raise LilymixError(
                f"{source} was built by lilymix, and holds only part of its sources. Clean those, or write it with "
                "`lilymix mix export --format lerobot`."
            )


def _audit(
    sources: Sequence[Source], folder: Path, settings: RobotsSettings, checks: Checks | None, episodes: StrPath | None
) -> tuple[EpisodeTable, list[str]]:
    """The decisions, and in words what groups of episodes share. A finished audit of the same input is reused."""
    chosen = list(CHECKS.values() if checks is None else checks.values() if isinstance(checks, Mapping) else checks)
    decisions = None if episodes is None else EpisodeTable.read_csv(episodes).rows
    fingerprint = digest([source.fingerprint for source in sources], list(map(_identify, chosen)), decisions)
    marker = work_folder(folder) / "audited.json"
    table_file = folder / EPISODES_FILE
    done = read_json(marker) if marker.is_file() and table_file.is_file() else {}
    if done.get("fingerprint") == fingerprint and done["table"] == file_digest(table_file):
        logger.info("Reusing the audit in %s.", folder)
        return EpisodeTable.read_csv(table_file), done["found"]
    # A person who edited the report's own file keeps it, with the page that they decided on.
    is_edited_in_place = episodes is not None and Path(episodes).expanduser().resolve() == table_file.resolve()
    if done and episodes is None and done["table"] != file_digest(table_file):
        raise LilymixError(
            f"{table_file} was changed after lilymix wrote it. To follow your decisions, give it as --episodes. To "
            "audit afresh, move it."
        )
    result = audit_robots(sources, None if is_edited_in_place else folder, settings, chosen, episodes)
    found = result.describe_groups() + result.notes
    if not is_edited_in_place:
        make_ignored(marker.parent)
        replace_file(marker, json.dumps({"fingerprint": fingerprint, "table": file_digest(table_file), "found": found}))
    return result.episodes, found


def _identify(check: Check | str) -> object:
    """A user's own check may have changed in ways that cannot be seen, so it never matches an earlier one."""
    if isinstance(check, str):
        return check
    is_ours = check.name in CHECKS and check.find is CHECKS[check.name].find
    return [check.name, check.effect, check.threshold, check.among, check.fewest] if is_ours else os.urandom(8).hex()


def _cuts(sources: Sequence[Source], table: EpisodeTable, trim: str) -> list[Cut]:
    by_name = {source.name: source for source in sources}
    cuts = []
    for row in sorted(table.rows, key=lambda row: (row.source, row.episode_index)):
        ref = by_name[row.source].refs[row.episode_index]
        if row.keep:
            split = ref.split or ("validation" if ref.held_out else "train")
            cuts.append(
                Cut(by_name[row.source], ref, row.kept_ranges(trim), split=split, origin={"verdict": row.verdict})
            )
    return cuts


def _describe(table: EpisodeTable, trim: str) -> list[str]:
    kept = [row for row in table.rows if row.keep]
    dropped = [row for row in table.rows if not row.keep]
    lines = [f"Kept {len(kept):,} of {len(table.rows):,} episodes."]
    if broken := [row for row in dropped if row.verdict == "drop"]:
        lines.append(f"Dropped {len(broken):,}{count_checks(broken)}.")
    if len(dropped) > len(broken):
        lines.append(f"Dropped {len(dropped) - len(broken):,} as --episodes says.")
    if review := [row for row in kept if row.verdict == "review"]:
        lines.append(f"Kept, and worth a look in the report: {len(review):,}{count_checks(review)}.")
    trimmed = _skipped(kept, trim)
    steps = sum(row.steps or 0 for row in kept)
    if trimmed:
        what = "at the start and end of episodes" + (", and in pauses" if trim == "pauses" else "")
        lines.append(f"Trimmed {trimmed:,} of {steps:,} steps ({trimmed / steps:.1%}) {what}.")
    return lines


def _further_trims(table: EpisodeTable, trim: str) -> list[str]:
    kept = [row for row in table.rows if row.keep]
    steps = sum(row.steps or 0 for row in kept)
    trimmed = before = _skipped(kept, trim)
    lines = []
    for further in TRIMS[TRIMS.index(trim) + 1 :]:
        if (skipped := _skipped(kept, further)) > before:
            more = skipped - trimmed
            lines.append(f"`--trim {further}` would remove {more:,} more steps ({more / steps:.1%}).")
        before = skipped
    return lines


def _skipped(rows: Sequence[EpisodeRow], trim: str) -> int:
    return sum(row.skipped_steps(trim) for row in rows)
