"""Make the checks on the episodes that each can compare, and decide each episode's verdict and steps to skip."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from lilymix.errors import format_list
from lilymix.robots.checks.check import Check
from lilymix.robots.checks.episodes import ASSUMED_FPS, AuditedEpisode, group_by
from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.score import FEWEST_SCORED, score_episodes
from lilymix.robots.checks.sessions import OTHER_UNITS, split_by_units

Episodes = Sequence[AuditedEpisode]

# An episode earns no score by stopping early, or by losing frames.
_SHORT_BY_A_FAULT = ("cut_short", "fast")
NO_RATE = "No rate is recorded"


class Judgment:
    """What the `checks` find in `episodes`, which all have the same widths.

    An episode is compared only with those of its own source, or of sources that were declared to be one robot's. So no
    other source bears on its verdict, except by holding a copy of it.

    Attributes:
        findings: Each with the check that made it. One for review that all peers share marks none, and is a `note`.
        found_in: The same by episode.
        peers: For each episode, those of its task if they are enough, or else of its robot.
        notes: On the checks that could not be made.

    Args:
        unused_domains: Those that will not be trained on, whose episodes give way to their copies elsewhere.
    """

    def __init__(self, episodes: Episodes, checks: Iterable[Check], unused_domains: Collection[str] = ()) -> None:
        self.episodes = episodes
        self.findings: list[tuple[Check, Finding]] = []
        self.found_in: dict[AuditedEpisode, list[tuple[Check, Finding]]] = defaultdict(list)
        self.scores: dict[AuditedEpisode, float] = {}
        self.peers: dict[AuditedEpisode, Peers] = {}
        self._checks = list(checks)
        self._kept_steps: dict[AuditedEpisode, np.ndarray] = {}
        self._not_made: dict[tuple[str, str], list[AuditedEpisode]] = defaultdict(list)

        for robot in group_by(episodes, lambda episode: episode.layout.robot_key):
            self._make(Peers(robot), self._among("recorded"))
            if sound := [episode for episode in robot if self.verdict(episode) != "drop" and _is_finite(episode)]:
                other_units, _ = split_by_units(sound, OTHER_UNITS)
                for side in group_by(range(len(sound)), other_units.__getitem__):
                    self._judge_robot([sound[position] for position in side])
        for episode in self.peers:
            dropped = self.verdict(episode) == "drop"
            episode.standing = 2 * dropped + (episode.domain in unused_domains)
        if self.peers:
            self._make(Peers([episode for episode in episodes if episode in self.peers]), self._among("all"))

    def verdict(self, episode: AuditedEpisode) -> str:
        effects = {check.effect for check, _ in self.found_in.get(episode, ())}
        return "drop" if "drop" in effects else "review" if "review" in effects else "keep"

    def kept_steps(self, episode: AuditedEpisode) -> np.ndarray:
        return self._kept_steps.get(episode, np.arange(len(episode)))

    @property
    def notes(self) -> list[str]:
        by_cause: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (name, obstacle), episodes in self._not_made.items():
            by_cause[_count(episodes), obstacle].append(name)
        notes = [
            f"Not checked in {episodes}, since {obstacle}: {', '.join(names)}."
            for (episodes, obstacle), names in by_cause.items()
        ]
        if no_rate := list(dict.fromkeys(e.layout.source for e in self.episodes if not e.layout.fps)):
            notes.append(
                f"{NO_RATE} for {format_list(no_rate)}, so a second was taken as {ASSUMED_FPS:.0f} steps. "
                "Give the rate with --source_fps."
            )
        return notes

    def _judge_robot(self, episodes: Episodes) -> None:
        checks = self._among("robot")
        peers = Peers(episodes)
        for check in (check for check in checks if check.effect == "trim"):
            if self._make(peers, [check]):
                peers = Peers(episodes, self._kept_steps)
        self._make(peers, [check for check in checks if check.effect != "trim"])
        self.peers |= dict.fromkeys(episodes, peers)
        tasks = group_by(episodes, lambda episode: episode.task)
        for task in tasks:
            task_peers = peers if len(tasks) == 1 else Peers(task, self._kept_steps)
            self._make(task_peers, self._among("task"))
            if len(task) >= FEWEST_SCORED:
                self.peers |= dict.fromkeys(task, task_peers)
        if len(peers) >= FEWEST_SCORED and len(peers.pose):
            self.scores |= zip(episodes, (score_episodes(peers).round(3) + 0).tolist(), strict=True)
            for episode in episodes:
                if any(check.name in _SHORT_BY_A_FAULT for check, _ in self.found_in.get(episode, ())):
                    self.scores[episode] = min(self.scores[episode], 0.0)

    def _among(self, group: str) -> list[Check]:
        return [check for check in self._checks if check.among == group]

    def _make(self, peers: Peers, checks: Iterable[Check]) -> bool:
        """Whether anything was found."""
        before = len(self.findings)
        for check in checks:
            if obstacle := check.obstacle(peers):
                self._not_made[check.name, obstacle] += peers.episodes
                continue
            for finding in list(check.find(peers, check.threshold)):
                self._record(check, finding, peers)
        return len(self.findings) > before

    def _record(self, check: Check, finding: Finding, peers: Peers) -> None:
        if check.effect == "review":
            if len(finding.episodes) == len(peers) > 1:
                check = replace(check, effect="note")
            # What is dropped needs no second look.
            finding = replace(finding, episodes=[e for e in finding.episodes if self.verdict(e) != "drop"])
        if finding.episodes:
            self.findings.append((check, finding))
        for episode in finding.episodes:
            self.found_in[episode].append((check, finding))
            if check.effect == "trim" and finding.steps:
                kept = self.kept_steps(episode)
                if len(kept := kept[(kept < finding.steps[0]) | (kept >= finding.steps[1])]):
                    self._kept_steps[episode] = kept


def _is_finite(episode: AuditedEpisode) -> bool:
    return bool(np.isfinite(episode.action).all() and np.isfinite(episode.state).all())


def _count(episodes: Episodes) -> str:
    domains = group_by(episodes, lambda episode: episode.domain)
    return format_list([f"{len(group):,} episode{'s' * (len(group) > 1)} of {group[0].domain}" for group in domains])
