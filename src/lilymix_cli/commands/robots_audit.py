"""`lilymix robots audit`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lilymix.robots.audit import EPISODES_FILE, REPORT_FILE, audit_robots
from lilymix.robots.checks.check import Check
from lilymix.robots.checks.judging import NO_RATE
from lilymix.robots.checks.table import CHECKS, choose_checks
from lilymix.robots.dataset import is_built
from lilymix.robots.settings import ReadingSettings, RobotsSettings
from lilymix_cli.parsing import CommandParser, command_line, say


def add_check_flags(parser: CommandParser) -> None:
    keeping = ", ".join(name for name, check in CHECKS.items() if check.effect != "drop")
    others = ", ".join(name for name, check in CHECKS.items() if check.effect == "drop")
    options: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "CHECK"}
    parser.add_argument(
        "--drop", **options, help=f"Drop each episode in which one of these checks finds something: {keeping}."
    )
    parser.add_argument("--skip", **options, help=f"Leave these checks out: any that --drop takes, or {others}.")


def chosen_checks(args: argparse.Namespace) -> dict[str, Check]:
    return choose_checks(args.drop or (), args.skip or ())


def main(argv: list[str]) -> None:
    parser = CommandParser("robots audit", ReadingSettings)
    parser.add_argument(
        "sources", nargs="+", metavar="[NAME=]SOURCE", help="A built dataset, or anything that `robots build` takes."
    )
    parser.add_argument("--output_dir", default="audit", help="The folder for episodes.csv and report.html.")
    parser.add_argument("--episodes", metavar="FILE", help="An earlier episodes.csv, whose decisions are carried over.")
    parser.add_argument("--max_episodes", type=int, help="Audit only a random sample of each raw source.")
    add_check_flags(parser)
    reading, args = parser.parse(argv)
    settings = RobotsSettings(**vars(reading), max_episodes=args.max_episodes)
    result = audit_robots(args.sources, args.output_dir, settings, chosen_checks(args), args.episodes)
    for line in result.describe():
        say(line)
    folder = Path(args.output_dir)
    say(f"\nWrote {folder / EPISODES_FILE} and {folder / REPORT_FILE}, where you can keep or drop each episode.")
    if is_built(args.sources[0]):
        say("Next:", command_line("mix", "learn", args.sources[0], "--episodes", folder / EPISODES_FILE))
    elif args.max_episodes is None:
        flags = [*_flags(reading), "--episodes", folder / EPISODES_FILE]
        say("Next:", command_line("robots", "clean", *args.sources, *flags))
        if any(note.startswith(NO_RATE) for note in result.notes):
            say("Add the true rate to that, as in --source_fps 10, since a LeRobot dataset needs one.")


def _flags(reading: ReadingSettings) -> Iterator[object]:
    """Those that were given, without which another command would read other episodes."""
    for name, value in vars(reading).items():
        if value:
            yield f"--{name}"
            yield from value if isinstance(value, list) else () if value is True else [value]
