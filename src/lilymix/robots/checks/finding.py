"""What a check yields."""

from collections.abc import Sequence
from dataclasses import dataclass

from lilymix.robots.checks.episodes import AuditedEpisode


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that a check found in one episode, or that several share.

    ```python
    from lilymix import Finding

    def find_long(peers, threshold):
        for episode in peers.episodes:
            if len(episode) > threshold:
                yield Finding([episode], f"It has {len(episode)} steps.", value=len(episode))
    ```
    """

    episodes: Sequence[AuditedEpisode]
    reason: str
    value: float | None = None
    """What was measured, in the unit of the check's threshold."""
    steps: tuple[int, int] | None = None
    """The start and stop of the recorded steps that show it."""
    shown_by: tuple[str, int] | None = None
    """`action` or `state`, and the dimension of it that shows it best."""
