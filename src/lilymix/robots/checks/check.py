"""A check: its name, what it needs, and what becomes of the episodes that it finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lilymix.robots.checks.finding import Finding
from lilymix.robots.checks.peers import Peers
from lilymix.robots.checks.response import fit_response
from lilymix.textfiles import check_names

EFFECTS = ("drop", "review", "trim", "note")
AMONG = ("recorded", "robot", "task", "all")
# For each thing that a check may need: whether the peers have it, and what to say if not.
_NEEDS: dict[str, tuple[Callable[[Peers], object], str]] = {
    "state": (lambda peers: len(peers.pose), "no state moves"),
    "response": (lambda peers: peers.once(fit_response), "the state does not show what the actions do"),
}


@dataclass(frozen=True)
class Check:
    """One of the audit's checks. `choose_checks` gives the default ones, and `dataclasses.replace` tunes one.

    ```python
    from lilymix import Check, Finding, audit_robots, choose_checks

    def find_long(peers, threshold):
        yield from (Finding([episode], "It is long.") for episode in peers.episodes if len(episode) > threshold)

    too_long = Check("too_long", "It has more steps than the threshold.", find_long, threshold=500)
    print(audit_robots("demos", checks=[*choose_checks().values(), too_long]).to_pandas().too_long.sum())
    ```

    Args:
        find: Takes the peers and the threshold, and yields findings.
        effect: `drop` or `review` is the verdict on the episodes found. `trim` marks each finding's steps to be
            skipped, and `note` only reports.
        among: The episodes that `find` is given together. `recorded` is a robot's episodes as they were read, and
            `robot` those of them that are not dropped by then. `task` is those of one task, and `all` those of every
            source with the same widths.
        fewest: How many of them it needs.
        needs: `state` for one that moves, and `response` for one that shows what the actions do.
    """

    name: str
    description: str
    find: Callable[[Peers, float], Iterable[Finding]]
    effect: str = "review"
    threshold: float = 0
    among: str = "robot"
    fewest: int = 1
    needs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        where = f"The check {self.name}"
        check_names([self.effect], EFFECTS, "effect", where)
        check_names([self.among], AMONG, "group", where)
        check_names(self.needs, _NEEDS, "need", where)

    def obstacle(self, peers: Peers) -> str | None:
        """Why it cannot be made on these peers."""
        if len(peers) < self.fewest:
            return f"their {'task' if self.among == 'task' else 'robot'} has under {self.fewest} episodes"
        return next((lack for has, lack in map(_NEEDS.__getitem__, self.needs) if not has(peers)), None)
