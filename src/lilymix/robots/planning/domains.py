"""Turn sources into domains: everything about a build except writing its rows."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from lilymix.errors import Faults, LilymixError, format_list
from lilymix.fingerprints import digest
from lilymix.robots.action_kinds import ActionKind, infer_action_kind
from lilymix.robots.domain import Domain, EpisodeList
from lilymix.robots.names import camera_columns, unique_names
from lilymix.robots.planning.cameras import cameras_with_frames, measure_cameras
from lilymix.robots.planning.duplicates import SplitAssignments
from lilymix.robots.planning.opening import OpenedSource
from lilymix.robots.planning.splitting import (
    Splits,
    choose_held_out,
    draw,
    find_repeats,
    sample_episodes,
    split_episodes,
)
from lilymix.robots.planning.survey import EpisodeSummary, survey
from lilymix.robots.readers.base import EpisodeRef
from lilymix.robots.readers.frames import Size
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.episodes import EpisodeSource
from lilymix.robots.sources.presets import PRESETS
from lilymix.robots.sources.resampling import Resampling, merging_rules
from lilymix.robots.sources.selection import find_cameras
from lilymix.robots.statistics import Moments, Statistics
from lilymix.textfiles import natural_order

# Under --max_episodes, a larger source is not read whole: its size is estimated from this many episodes.
SURVEYED_EPISODES = 2000
MAX_DOMAINS = 1000
_PROBED_EPISODES = 48
_PROBED_NUMBERS = 400_000  # of each episode


@dataclass(frozen=True)
class DomainPlan:
    domain: Domain
    episodes: EpisodeSource
    refs: dict[str, list[EpisodeRef]]
    """By split, in the order of `domain.episodes`."""
    cameras: dict[str, str]
    """The source's key for each image column."""
    contents: frozenset[str]
    """A hash of each episode's numbers."""
    moments: Moments
    """Of the training steps."""
    fingerprint: str


def plan_sources(opened: Sequence[OpenedSource], settings: RobotsSettings, alone: bool) -> list[DomainPlan]:
    """The domains of all the sources, in their order. Those of a source that is built `alone` need no prefix."""
    assignments, faults, plans = SplitAssignments(), Faults(), {}
    for source in sorted(opened, key=lambda source: len(source.episodes.reader.episodes)):
        with faults.gather():
            plans[source.source.name] = _plan_source(source, settings, alone, assignments)
    faults.raise_all()
    return _share_statistics([plan for source in opened for plan in plans[source.source.name]])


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
                    f"{part}s are {format_list(ours)} and {format_list(theirs)}. Name the same numbers in the same "
                    f"order with --{part}, or give them different robots."
                )
        action, state = Statistics.of_steps((plan.moments for plan in (first, *others)), first.domain.action_names)
        shared[robot] = {"action_statistics": action, "state_statistics": state}
    return [replace(plan, domain=replace(plan.domain, **shared.get(plan.domain.robot or "", {}))) for plan in plans]


def _plan_source(
    opened: OpenedSource, settings: RobotsSettings, alone: bool, assignments: SplitAssignments
) -> list[DomainPlan]:
    """Read the source once and cut it into domains."""
    source, reader = opened.source, opened.episodes.reader
    findings, faults = list(opened.findings), Faults()
    episodes, kind, fps = _probe(opened, settings, findings)
    wanted = () if settings.no_images else episodes.selection.cameras
    refs, scale = _refs_to_survey(episodes, settings, findings)
    found = survey(episodes, refs, wanted, source.name, settings.num_proc, faults)
    with faults.gather():
        cameras = cameras_with_frames(episodes, wanted, found.episodes, source.options.cameras is not None, findings)
    faults.raise_all()
    if not found.episodes:
        raise LilymixError(f"{source.found.path} has no episode to store: all are empty, or left out by its preset.")
    if found.left_out:
        reason = "failed or too short for the preset" if episodes.preset else "empty"
        findings.append(f"Episodes left out as {reason}: {found.left_out:,}.")

    groups, use_own_split = _group(episodes, found.episodes, cameras, findings)
    texts = (source.name if not label else label if alone else f"{source.name}-{label}" for label in groups)
    names = dict(zip(groups, unique_names(texts).values(), strict=True))
    whole = _split_groups(groups, names, use_own_split, settings, assignments, findings)
    stored = {
        label: sample_episodes(splits, settings.max_episodes, settings.seed) if settings.max_episodes else splits
        for label, splits in whole.items()
    }
    training = [episode for splits in stored.values() for episode in splits["train"]]
    action, state = Statistics.of_steps((episode.moments for episode in training), episodes.action_names)
    if not action.live.all():
        constant = [name for name, live in zip(episodes.action_names, action.live, strict=True) if not live]
        findings.append(
            f"{len(constant)} of {len(action.live)} action dimensions are constant: {format_list(constant)}."
        )
    sizes, primary = _describe_cameras(opened, cameras, [episode.ref for episode in training], settings, findings)
    columns = camera_columns([*cameras, *(key for key in find_cameras(reader.fields) if key not in cameras)])

    plans = []
    for label, name in names.items():
        domain = Domain(
            name=name,
            label=label or source.name,
            source=source.name,
            source_id=source.public_id,
            source_revision=source.revision,
            source_format=reader.format,
            source_dataset=reader.dataset_name,
            source_steps=round(found.recorded_steps * scale),
            preset=episodes.preset.name if episodes.preset else None,
            fps=fps,
            cameras={columns[key]: sizes[key] for key in cameras},
            primary_camera=columns[primary] if primary else None,
            cameras_left_out=tuple(column for key, column in columns.items() if key not in cameras),
            action_names=episodes.action_names,
            state_names=episodes.state_names,
            action_kind=kind.kind,
            repeats_state=tuple(None if action.binary[d] else s for d, s in enumerate(kind.repeats_state)),
            action_statistics=action,
            state_statistics=state,
            episodes=_number(stored[label], groups[label]),
            full_size=round(sum(episode.steps for episode in whole[label]["train"]) * scale),
            full_episodes=round(len(groups[label]) * scale),
            findings=tuple(findings),
            robot=source.options.robot,
        )
        split_refs = {split: [episode.ref for episode in members] for split, members in stored[label].items()}
        keys = {columns[key]: key for key in cameras}
        contents = frozenset(episode.numbers.hex() for episode in groups[label])
        fingerprint = digest(opened.fingerprint, label, domain.episodes)
        moments = reduce(operator.add, (episode.moments for episode in stored[label]["train"]))
        plans.append(DomainPlan(domain, episodes, split_refs, keys, contents, moments, fingerprint))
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
        own = choose_held_out(members, use_own_split, settings.validation_fraction, settings.seed)
        held_out[label], finding = assignments.align(names[label], [episode.numbers for episode in members], own)
        findings += filter(None, [finding])
    return {label: split_episodes(members, held_out[label]) for label, members in groups.items()}


def _probe(
    opened: OpenedSource, settings: RobotsSettings, findings: list[str]
) -> tuple[EpisodeSource, ActionKind, float | None]:
    """Judge the kind of action from a few episodes, since resampling depends on it. Returns the stored rate last."""
    episodes, options = opened.episodes, opened.source.options
    reader, names = episodes.reader, episodes.action_names
    known = episodes.preset or PRESETS.get(reader.dataset_name or "")
    if known and options.preset is None:
        findings.append(f"Actions are stored as recorded. `--preset {known.name}` applies the Re-Mix paper's changes.")
    if options.preset == "auto" and not episodes.preset:
        findings.append("No preset has this dataset's name, so its actions are stored as recorded.")

    sample, kind = [], ActionKind("unknown", (None,) * len(names))
    if not episodes.preset or settings.fps:
        refs = [reader.episodes[position] for position in sorted(draw(reader.episodes, _PROBED_EPISODES, "probe"))]
        steps = _PROBED_NUMBERS // (len(names) + len(episodes.state_names))
        # The survey reports faulty episodes.
        read = episodes.try_each(refs, (), lambda e: (e.action[:steps].copy(), e.state[:steps].copy()), Faults())
        sample = [
            (action, state)
            for action, state in read.values()
            if len(action) and np.isfinite(action.sum() + state.sum())
        ]
    actions = np.concatenate([action for action, _ in sample] or [np.zeros((1, len(names)))])
    if sample and not episodes.preset:
        statistics = Statistics.from_moments(Moments.of(actions), names, find_grippers=True)
        kind = infer_action_kind(sample, statistics, names, episodes.state_names, options.action_kind)
    elif told := options.action_kind or (episodes.preset and "relative"):
        kind = replace(kind, kind=told)
    if kind.copies:
        remedy = " Training takes each step's action from the step after it." if kind.copies == "state" else ""
        findings.append(f"The actions merely copy the {kind.copies}.{remedy}")
    fps = episodes.recorded_fps(options)
    if settings.fps is None:
        return episodes, kind, fps
    if fps is None:
        raise LilymixError(
            f"{opened.source.found.path} does not record its frame rate, which --fps needs. "
            f"Give it as in --source_fps {opened.source.name}=10."
        )
    if fps <= settings.fps:
        findings += [f"Recorded at {fps:g} Hz, under --fps, so every step is kept."] if fps < settings.fps else []
        return episodes, kind, fps
    rules = merging_rules(kind.kind, actions, names)
    if episodes.preset:
        rules = ("sum",) * (len(names) - 1) + ("hold",)
    how = "each keeps its own action" if set(rules) == {"hold"} else "the actions of skipped steps are merged in"
    doubt = " If they are displacements, pass --action_kind relative." if kind.kind == "unknown" else ""
    findings.append(f"Steps were resampled from {fps:g} to {settings.fps:g} Hz; {how}.{doubt}")
    return replace(episodes, resampling=Resampling(fps / settings.fps, rules)), kind, settings.fps


def _refs_to_survey(
    episodes: EpisodeSource, settings: RobotsSettings, findings: list[str]
) -> tuple[list[EpisodeRef], float]:
    """The episodes to read, and how many times larger the source is than they are."""
    refs = episodes.reader.episodes
    count = max(settings.max_episodes or len(refs), SURVEYED_EPISODES)
    if episodes.grouping or len(refs) <= count:
        return refs, 1.0
    some_refs = [refs[position] for position in sorted(draw(refs, count, "survey", settings.seed))]
    findings.append(f"The full size is estimated from {count:,} of {len(refs):,} episodes; the rest were not checked.")
    return some_refs, sum(ref.steps or 1 for ref in refs) / sum(ref.steps or 1 for ref in some_refs)


def _group(
    source: EpisodeSource, episodes: Sequence[EpisodeSummary], cameras: Sequence[str], findings: list[str]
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
    opened: OpenedSource, cameras: list[str], refs: list[EpisodeRef], settings: RobotsSettings, findings: list[str]
) -> tuple[dict[str, Size], str | None]:
    """Stored sizes, and the primary camera: the user's first, or else the first that shows something."""
    sizes, black = measure_cameras(opened.episodes, cameras, refs, settings.image_size)
    findings += [f"The camera {camera!r} is black in every episode that was looked at." for camera in black]
    candidates = cameras if opened.source.options.cameras else [camera for camera in cameras if camera not in black]
    return sizes, next(iter(candidates), None)


def _number(splits: Splits, members: Sequence[EpisodeSummary]) -> dict[str, EpisodeList]:
    """Number the stored episodes from zero in the source's order, across both splits."""
    stored = {id(episode) for episodes in splits.values() for episode in episodes}
    index = {key: number for number, key in enumerate(id(episode) for episode in members if id(episode) in stored)}
    return {
        split: EpisodeList(*zip(*((index[id(e)], e.steps, e.ref.number) for e in episodes), strict=True))
        for split, episodes in splits.items()
    }
