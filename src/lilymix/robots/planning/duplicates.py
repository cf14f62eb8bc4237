"""Episodes that several domains hold, with the same actions and states, as in a curated subset and its whole.

Each domain keeps its own, but all must fall in one split, or a model is scored on what it learned. The first domain
to hold an episode decides, so small domains go first: a large one can better spare an episode.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

Key = tuple[bytes, int]


def numbers_digest(action: np.ndarray, state: np.ndarray) -> bytes:
    """Of one episode's actions (T, A) and states (T, S)."""
    return hashlib.blake2b(np.hstack([action, state]).tobytes(), digest_size=12).digest()


def duplicate_keys(digests: Iterable[bytes]) -> list[Key]:
    """For one domain. Its episodes that differ only in their pictures are numbered, and stay distinct."""
    seen: Counter[bytes] = Counter()
    keys = []
    for digest in digests:
        keys.append((digest, seen[digest]))
        seen[digest] += 1
    return keys


@dataclass
class SplitAssignments:
    """For each episode of the domains that were split so far, the first of them and whether it is held out there."""

    decided: dict[Key, tuple[str, bool]] = field(default_factory=dict)

    def align(self, domain: str, digests: Sequence[bytes], held_out: set[int]) -> tuple[set[int], str | None]:
        """The positions to hold out once duplicates follow the earlier domains, and a finding if there are any."""
        keys = duplicate_keys(digests)
        owners = Counter(self.decided[key][0] for key in keys if key in self.decided)
        aligned = {i for i, key in enumerate(keys) if self.decided.get(key, (domain, i in held_out))[1]}
        outcome = "They count in each, and are in the same split in each."
        if len(aligned) == len(keys):
            aligned, outcome = held_out, "All are held out there, and it needs some for training. Leave it out."
        for position, key in enumerate(keys):
            self.decided.setdefault(key, (domain, position in aligned))
        others = ", ".join(f"{count:,} in {name}" for name, count in owners.most_common(8))
        return aligned, f"Episodes of {domain} are in other domains too: {others}. {outcome}" if owners else None
