"""Byte-identical tours under several names, which would count twice and could be both trained on and held out."""

import contextlib
import filecmp
from collections import defaultdict
from collections.abc import Container, Sequence

from lilymix.tours.video.sources import TourSource


def find_exact_duplicates(
    sources: Sequence[TourSource], preferred: Container[str] = ()
) -> dict[TourSource, TourSource]:
    """For each tour whose bytes are another's, that other. The original has a `preferred` id, or else the shortest."""
    originals: dict[str, list[TourSource]] = defaultdict(list)
    copies = {}
    for source in sorted(sources, key=lambda tour: (tour.video_id not in preferred, len(tour.video_id), tour.video_id)):
        # One that is empty or cannot be opened is listed later, with that cause.
        with contextlib.suppress(OSError):
            if not any(file.stat().st_size for file in source.files()):
                continue
            candidates = originals[source.content_sample()]
            if original := next((other for other in candidates if _same_bytes(source, other)), None):
                copies[source] = original
            else:
                candidates.append(source)
    return copies


def _same_bytes(first: TourSource, second: TourSource) -> bool:
    pairs = zip(first.files(), second.files(), strict=True)
    return all(one.samefile(other) or filecmp.cmp(one, other, shallow=False) for one, other in pairs)
