"""`lilymix robots build`."""

from pathlib import Path

from lilymix.robots.build import build_robots
from lilymix.robots.inspection import format_table
from lilymix.robots.settings import RobotsSettings
from lilymix_cli.parsing import CommandParser, command_line, say
from lilymix_cli.pushing import add_push_arguments, pushing


def main(argv: list[str]) -> None:
    parser = CommandParser("robots build", RobotsSettings)
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="[NAME=]SOURCE",
        help="A dataset (LeRobot, RLDS, HDF5, Zarr or tables), a folder of them, a Hub id, or a YAML file of sources.",
    )
    parser.add_argument("--output_dir", default="robots", help="The folder to write.")
    add_push_arguments(parser)
    settings, extra = parser.parse(argv)
    with pushing(extra):
        domains = list(build_robots(extra.sources, extra.output_dir, settings).domains.values())
        say(format_table(domains))
        say(f"\nWrote {len(domains)} domain{'s' * (len(domains) > 1)} to {extra.output_dir}.")
    if len(domains) > 1:
        say(f"Next: {command_line('mix', 'learn', Path(extra.output_dir), '--output_dir', 'mix')}")
