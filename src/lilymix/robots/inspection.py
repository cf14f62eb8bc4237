"""`robots inspect`: what a source or a built dataset holds, and what is odd about it."""

import os
from collections.abc import Mapping, Sequence

from lilymix.errors import format_list
from lilymix.robots.dataset import RobotDataset, is_built
from lilymix.robots.domain import Domain
from lilymix.robots.likeness import note_unlike
from lilymix.robots.planning.domains import plan_sources
from lilymix.robots.reading import open_sources
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.arguments import SourceArguments

_NUMERIC = ("episodes", "steps", "validation", "full size", "Hz", "action", "state")


def inspect_robots(sources: SourceArguments, settings: RobotsSettings | None = None) -> list[Domain]:
    """The domains of built datasets, and those that `robots build` would make of other sources. Writes nothing.

    ```python
    from lilymix import inspect_robots

    print([(domain.name, domain.size(), domain.findings) for domain in inspect_robots("demos")])
    ```
    """
    settings = settings or RobotsSettings()
    if isinstance(sources, Mapping):
        return _plan(sources, settings)
    arguments = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    built = [argument for argument in arguments if is_built(argument)]
    domains = [domain for argument in built for domain in RobotDataset(argument).domains.values()]
    if len(built) < len(arguments):
        domains += _plan([argument for argument in arguments if argument not in built], settings)
    return domains


def _plan(arguments: SourceArguments, settings: RobotsSettings) -> list[Domain]:
    sources = open_sources(arguments, settings)
    return note_unlike([plan.domain for plan in plan_sources(sources, settings, alone=len(sources) == 1)])


def format_table(domains: Sequence[Domain]) -> str:
    """A line for each domain. `steps` counts both splits, and `full size` the training steps before sampling."""
    rows = [_row(domain) for domain in domains]
    columns = [name for name in rows[0] if name != "full size" or any(d.full_size != d.size() for d in domains)]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in columns}
    return "\n".join(
        "  ".join((str.rjust if name in _NUMERIC else str.ljust)(row[name], widths[name]) for name in columns).rstrip()
        for row in [{name: name for name in columns}, *rows]
    )


def format_findings(domains: Sequence[Domain]) -> str:
    """For each source, what its action and state are made of, then its findings."""
    lines: list[str] = []
    findings: dict[str, dict[str, None]] = {}
    for domain in domains:
        findings.setdefault(domain.source, {}).update(dict.fromkeys(domain.findings))
    for source, domain in {domain.source: domain for domain in domains}.items():
        lines += [f"{source}:", f"  action: {_keys(domain.action_names)}", f"  state: {_keys(domain.state_names)}"]
        lines += [f"  - {finding}" for finding in findings[source]]
    return "\n".join(lines)


def _row(domain: Domain) -> dict[str, str]:
    primary = domain.primary_camera
    cameras = [f"{column}*" if column == primary and len(domain.cameras) > 1 else column for column in domain.cameras]
    return {
        "domain": domain.name,
        "format": domain.source_format,
        "episodes": str(sum(map(len, domain.episodes.values()))),
        "steps": str(domain.size() + domain.size("validation")),
        "validation": str(domain.size("validation")),
        "full size": str(domain.full_size),
        "Hz": f"{domain.fps:g}" if domain.fps else "?",
        "action": str(domain.action_width),
        "state": str(domain.state_width),
        "kind": domain.action_kind,
        "cameras": ", ".join(cameras) or "none",
    }


def _keys(names: Sequence[str]) -> str:
    """`a[0], a[1], a[2], b` as `a (3), b`."""
    counts: dict[str, int] = {}
    for name in names:
        key = name.rpartition("[")[0] if name.endswith("]") else name
        counts[key] = counts.get(key, 0) + 1
    return format_list((key if count == 1 else f"{key} ({count})" for key, count in counts.items()), 12) or "none"
