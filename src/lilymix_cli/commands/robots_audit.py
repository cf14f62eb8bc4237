"""`lilymix robots audit`."""

from pathlib import Path

from lilymix.robots.audit import EPISODES_FILE, REPORT_FILE, audit_robots
from lilymix_cli.parsing import CommandParser, command_line, say


def main(argv: list[str]) -> None:
    parser = CommandParser("robots audit")
    parser.add_argument("dataset", metavar="DATASET", help="The output of `robots build`: a folder or a Hub id.")
    parser.add_argument("--output_dir", default="audit", help="The folder for episodes.csv and report.html.")
    (args,) = parser.parse(argv)
    result, folder = audit_robots(args.dataset, args.output_dir), Path(args.output_dir)
    for name, rows in result.episodes.by_domain.items():
        summary = result.episodes.summary(name)
        say(f"{name}: leave out {summary}" if summary else f"{name}: keep all {len(rows):,} episodes")
    for note in result.notes:
        say(note)
    say(f"Wrote {folder / REPORT_FILE} and {folder / EPISODES_FILE}. Edit its `keep` column if you disagree, then:")
    say(" ", command_line("mix", "learn", args.dataset, "--episodes", folder / EPISODES_FILE))
