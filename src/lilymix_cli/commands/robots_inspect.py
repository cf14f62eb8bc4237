"""`lilymix robots inspect`."""

from lilymix.robots.inspection import format_findings, format_table, inspect_robots
from lilymix.robots.settings import RobotsSettings
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("robots inspect", RobotsSettings)
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="[NAME=]SOURCE",
        help="A built dataset, or anything that `robots build` takes. Nothing is written: the flags, which are that "
        "command's, say which build to preview.",
    )
    settings, extra = parser.parse(argv)
    domains = inspect_robots(extra.sources, settings)
    say(f"{format_table(domains)}\n\n{format_findings(domains)}")
