"""`lilymix robots clean`."""

from lilymix.robots.audit import EPISODES_FILE
from lilymix.robots.clean import CleanSettings, clean_robots
from lilymix.robots.episode_row import TRIMS
from lilymix.robots.writer.settings import VERSIONS
from lilymix_cli.commands.robots_audit import add_check_flags, chosen_checks
from lilymix_cli.lerobot import say_written
from lilymix_cli.parsing import CommandParser, say
from lilymix_cli.pushing import add_push_arguments, pushing


def main(argv: list[str]) -> None:
    parser = CommandParser("robots clean", CleanSettings)
    parser.add_argument(
        "sources", nargs="+", metavar="[NAME=]SOURCE", help="A dataset, in any form that `robots build` takes."
    )
    parser.add_argument("--output_dir", default="cleaned", help="The LeRobot dataset to write.")
    parser.add_argument("--report_dir", help="The folder for the audit. By default --output_dir with -audit added.")
    parser.add_argument(
        "--format", choices=VERSIONS, default="lerobot", help="`lerobot` is v3.0. openpi and GR00T need v2.1."
    )
    parser.add_argument(
        "--trim",
        choices=TRIMS,
        default="ends",
        help="`ends` cuts the waits before and after the motion; `pauses` also what a pause has beyond a second.",
    )
    parser.add_argument("--episodes", metavar="FILE", help="An episodes.csv whose decisions overrule the audit's.")
    add_check_flags(parser)
    add_push_arguments(parser)
    settings, args = parser.parse(argv)
    with pushing(args):
        result = clean_robots(
            args.sources,
            args.output_dir,
            settings,
            trim=args.trim,
            format=args.format,
            episodes=args.episodes,
            checks=chosen_checks(args),
            report_dir=args.report_dir,
        )
        for line in (*result.findings, "", *result.summary):
            say(line)
        table = result.report.with_name(EPISODES_FILE)
        say(f"To decide otherwise, open {result.report}, or edit the column `keep` of {table}.")
        say(f"Then run this again with your {EPISODES_FILE} as --episodes.")
        say_written(args.output_dir, result.path, result.features)
