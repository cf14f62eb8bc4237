"""Turn sources into domains: everything about a build except writing its rows."""

import operator
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

from lilymix.errors import Faults, LilymixError, format_list
from lilymix.fingerprints import digest
from lilymix.robots.domain import Domain, EpisodeList
from lilymix.robots.names import camera_columns, unique_names
from lilymix.robots.planning.cameras import cameras_with_frames, measure_cameras
from lilymix.robots.planning.duplicates import SplitAssignments
from lilymix.robots.planning.splitting import (
    Splits,
    choose_held_out,
    find_repeats,
    sample_episodes,
    split_episodes,
)
from lilymix.robots.planning.survey import EpisodeSummary, survey
from lilymix.robots.readers.base import EpisodeRef, draw
from lilymix.robots.readers.frames import Size
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.selection import find_cameras
from lilymix.robots.sources.source import Source
from lilymix.robots.statistics import Moments, Statistics
from lilymix.textfiles import natural_order

# Under --max_episodes, a larger source is not read whole: its size is estimated from this many episodes.
SURVEYED_EPISODES = 2000
MAX_DOMAINS = 1000


@dataclass(frozen=True)
class DomainPlan:
    domain: Domain
    source: Source
    refs: dict[str, list[EpisodeRef]]
    """By split, in the order of `domain.episodes`."""
    cameras: dict[str, str]
    """The source's key for each image column."""
    contents: frozenset[str]
    """A hash of each episode's numbers."""
    moments: Moments
    """Of the training steps."""
    fingerprint: str


def plan_sources(sources: Sequence[Source], settings: RobotsSettings, alone: bool) -> list[DomainPlan]:
    """The domains of all the sources, in their order. Those of a source that is built `alone` need no prefix."""
    assignments, faults, plans = SplitAssignments(), Faults(), {}
    for source in sorted(sources, key=lambda source: len(source.refs)):
        with faults.gather():
            plans[source.name] = _plan_source(source, settings, alone, assignments)
    faults.raise_all()
    return _share_statistics([plan for source in sources for plan in plans[source.name]])


def _share_statistics(plans: list[DomainPlan]) -> list[DomainPlan]:
    """Give the sources that were declared one robot's the statistics of them all."""
    by_robot: dict[str, list[DomainPlan]] = {}
    for plan in plans:
        if plan.domain.robot:
            by_robot.setdefault(plan.domain.robot, []).append(plan)
    shared: dict[str, dict[str, Any]] = {}
    for robot, (first, *others) in by_robot.items():
        for part, other in product(("action", "state"), others):
            ours, theirs = (getattr(plan.domain, f"{part}_names") for plan in (first, other))
            if len(ours) != len(theirs) or (ours != theirs and set(ours) == set(theirs)):
                raise LilymixError(
                    f"{first.domain.source} and {other.domain.source} cannot both be of the robot {robot}: their "
                    f"{part}s are {format_list(ours)} and {format_list(theirs)}. "
                    f"{_way_to_align(ours, theirs, part, other.domain.source)}, or give them different robots."
                )
        action, state = Statistics.of_steps((plan.moments for plan in (first, *others)), first.domain.action_names)
        shared[robot] = {"action_statistics": action, "state_statistics": state}
    return [replace(plan, domain=replace(plan.domain, **shared.get(plan.domain.robot or "", {}))) for plan in plans]


def _way_to_align(ours: Sequence[str], theirs: Sequence[str], part: str, source: str) -> str:
    if len(ours) == len(theirs):
        return f"Add `{shlex.join(['--joints', source + '=' + ','.join(ours)])}`"
    return f"Name the same numbers with --{part}"


def _plan_source(
    source: Source, settings: RobotsSettings, alone: bool, assignments: SplitAssignments
) -> list[DomainPlan]:
    """Read the source once and cut it into domains."""
    reader, kind = source.reader, source.action_kind
    findings = [*source.findings, *_describe_actions(source)]
    faults = Faults()
    wanted = () if settings.no_images else source.cameras
    refs, scale = _refs_to_survey(source, settings, findings)
    found = survey(source, refs, wanted, source.name, settings.num_proc, faults)
    with faults.gather():
        cameras = cameras_with_frames(source, wanted, found.episodes, source.options.cameras is not None, findings)
    faults.raise_all()
    if not found.episodes:
        raise LilymixError(f"{source.path} has no episode to store: all are empty, or left out by its preset or scene.")
    if found.left_out:
        reason = "failed or too short for the preset" if source.preset else "empty"
        reason += ", or in none of the paper's scenes" if source.grouping and source.grouping.by_scene else ""
        findings.append(f"Episodes left out as {reason}: {found.left_out:,}.")
    tasks = {episode.task for episode in found.episodes}
    for item in source.options.rename_tasks or ():
        if not any(item.endswith(task) for task in tasks):
            findings.append(f"--rename_tasks {item!r} renames no episode. Its tasks: {format_list(sorted(tasks))}.")

    groups, use_own_split = _group(source, found.episodes, cameras, findings)
    texts = (source.name if not label else label if alone else f"{source.name}-{label}" for label in groups)
    names = dict(zip(groups, unique_names(texts).values(), strict=True))
    whole = _split_groups(groups, names, use_own_split, settings, assignments, findings)
    stored = {
        label: sample_episodes(splits, settings.max_episodes, settings.seed) if settings.max_episodes else splits
        for label, splits in whole.items()
    }
    training = [episode for splits in stored.values() for episode in splits["train"]]
    action, state = Statistics.of_steps((episode.moments for episode in training), source.action_names)
    if not action.live.all():
        constant = [name for name, live in zip(source.action_names, action.live, strict=True) if not live]
        findings.append(
            f"{len(constant)} of {len(action.live)} action dimensions are constant: {format_list(constant)}."
        )
    sizes, views, primary = _describe_cameras(
        source, cameras, [episode.ref for episode in training], settings, findings
    )
    columns = camera_columns([*cameras, *(key for key in find_cameras(reader.fields) if key not in cameras)])

    plans = []
    for label, name in names.items():
        members = _in_order(stored[label], groups[label])
        domain = Domain(
            name=name,
            label=label or source.name,
            source=source.name,
            source_id=source.given.public_id,
            source_revision=source.given.revision,
            source_format=reader.format,
            source_dataset=reader.dataset_name,
            source_steps=round(found.recorded_steps * scale),
            preset=source.preset.name if source.preset else None,
            fps=source.fps,
            cameras={columns[key]: sizes[key] for key in cameras},
            primary_camera=columns[primary] if primary else None,
            cameras_left_out=tuple(column for key, column in columns.items() if key not in cameras),
            action_names=source.action_names,
            state_names=source.state_names,
            action_kind=kind.kind,
            repeats_state=tuple(None if action.binary[d] else s for d, s in enumerate(kind.repeats_state)),
            action_statistics=action,
            state_statistics=state,
            episodes=_number(stored[label], members),
            full_size=round(sum(episode.steps for episode in whole[label]["train"]) * scale),
            full_episodes=round(len(groups[label]) * scale),
            findings=tuple(findings),
            robot=source.options.robot,
            robot_type=source.robot_type,
            source_files=tuple(episode.ref.file for episode in members),
            successes=tuple(episode.success for episode in members),
            success_from=next((episode.success_from for episode in members if episode.success_from), None),
            same_calibration=settings.same_calibration,
            views=tuple(views[key] for key in cameras),
        )
        split_refs = {split: [episode.ref for episode in members] for split, members in stored[label].items()}
        keys = {columns[key]: key for key in cameras}
        contents = frozenset(episode.numbers.hex() for episode in groups[label])
        fingerprint = digest(source.fingerprint, label, domain.episodes)
        moments = reduce(operator.add, (episode.moments for episode in stored[label]["train"]))
        plans.append(DomainPlan(domain, source, split_refs, keys, contents, moments, fingerprint))
    return plans


def _split_groups(
    groups: dict[str, list[EpisodeSummary]],
    names: dict[str, str],
    use_own_split: bool,
    settings: RobotsSettings,
    assignments: SplitAssignments,
    findings: list[str],
) -> dict[str, Splits]:
    held_out = {}
    for label, members in sorted(groups.items(), key=lambda group: len(group[1])):
        if use_own_split and all(episode.ref.held_out for episode in members):
            findings.append(
                f"The source holds out every episode of {names[label]}, but a domain needs training episodes, so a "
                "new split was drawn. To keep it unseen, do not make it a domain of its own."
            )
        drawn = choose_held_out(members, use_own_split, settings.validation_fraction, settings.seed)
        held_out[label], finding = assignments.align(names[label], [episode.numbers for episode in members], drawn)
        findings += filter(None, [finding])
    return {label: split_episodes(members, held_out[label]) for label, members in groups.items()}


def _describe_actions(source: Source) -> list[str]:
    findings = []
    if (known := source.known_preset) and source.options.preset is None:
        findings.append(f"Actions are stored as recorded. `--preset {known.name}` applies the Re-Mix paper's changes.")
    if source.options.preset == "auto" and not source.preset:
        findings.append("No preset has this dataset's name, so its actions are stored as recorded.")
    if copies := source.action_kind.copies:
        remedy = " Training takes each step's action from the step after it." if copies == "state" else ""
        findings.append(f"The actions merely copy the {copies}.{remedy}")
    return findings


def _refs_to_survey(source: Source, settings: RobotsSettings, findings: list[str]) -> tuple[list[EpisodeRef], float]:
    """The episodes to read, and how many times larger the source is than they are."""
    refs = source.refs
    count = max(settings.max_episodes or len(refs), SURVEYED_EPISODES)
    if source.grouping or len(refs) <= count:
        return refs, 1.0
    some_refs = [refs[position] for position in sorted(draw(refs, count, "survey", settings.seed))]
    findings.append(f"The full size is estimated from {count:,} of {len(refs):,} episodes; the rest were not checked.")
    return some_refs, sum(ref.steps or 1 for ref in refs) / sum(ref.steps or 1 for ref in some_refs)


def _group(
    source: Source, episodes: Sequence[EpisodeSummary], cameras: Sequence[str], findings: list[str]
) -> tuple[dict[str, list[EpisodeSummary]], bool]:
    """Distinct episodes by domain, and whether the source's own split can be used."""
    repeats = find_repeats(source, episodes, cameras)
    leaks = sum(repeat.ref.held_out and not original.ref.held_out for repeat, original in repeats)
    if leaks:
        findings.append(f"Its own validation split repeats {leaks:,} training episodes, so a new split was drawn.")
    if repeats:
        pairs = format_list((f"{repeat.ref.number} = {original.ref.number}" for repeat, original in repeats), 4)
        findings.append(f"Duplicate episodes, stored once: {len(repeats):,} ({pairs}).")
    dropped = {id(repeat) for repeat, _ in repeats}
    groups: dict[str, list[EpisodeSummary]] = {}
    for episode in episodes:
        if id(episode) not in dropped:
            groups.setdefault(episode.group, []).append(episode)
    if len(groups) > MAX_DOMAINS:
        raise LilymixError(
            f"--split_by cuts {source.reader.root} into {len(groups):,} domains, over the limit of {MAX_DOMAINS:,}. "
            "Split by something coarser."
        )
    if source.grouping and len(groups) == 1:
        findings.append(f"--split_by puts every episode in the one domain {next(iter(groups))!r}.")
    return {label: groups[label] for label in sorted(groups, key=natural_order)}, not leaks


def _describe_cameras(
    source: Source, cameras: list[str], refs: list[EpisodeRef], settings: RobotsSettings, findings: list[str]
) -> tuple[dict[str, Size], dict[str, list[int]], str | None]:
    """Stored sizes, small views, and the primary camera: the user's first, or else the first that shows something."""
    sizes, views, black = measure_cameras(source, cameras, refs, settings.image_size)
    findings += [f"The camera {camera!r} is black in every episode that was looked at." for camera in black]
    candidates = cameras if source.options.cameras else [camera for camera in cameras if camera not in black]
    return sizes, views, next(iter(candidates), None)


def _in_order(splits: Splits, members: Sequence[EpisodeSummary]) -> list[EpisodeSummary]:
    """The stored episodes of both splits, in the source's order."""
    stored = {id(episode) for episodes in splits.values() for episode in episodes}
    return [episode for episode in members if id(episode) in stored]


def _number(splits: Splits, members: Sequence[EpisodeSummary]) -> dict[str, EpisodeList]:
    """An episode's index is its place among the `members`."""
    index = {id(episode): number for number, episode in enumerate(members)}
    return {
        split: EpisodeList(*zip(*((index[id(e)], e.steps, e.ref.number) for e in episodes), strict=True))
        for split, episodes in splits.items()
    }
