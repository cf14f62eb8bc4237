from pathlib import Path

from lilymix.tours.fetch import SKIPPED_FILE, FetchSettings, fetch_tours
from lilymix_cli.parsing import CommandParser, command_line, say


def main(argv: list[str]) -> None:
    parser = CommandParser("tours fetch", FetchSettings)
    parser.add_argument(
        "ids_file", metavar="IDS_FILE", help="YouTube ids or URLs: a text file with one a line, or a .npy array."
    )
    parser.add_argument("--output_dir", default="videos", help="The folder for the videos.")
    settings, args = parser.parse(argv)
    result = fetch_tours(args.ids_file, args.output_dir, settings)
    say(f"Videos in {args.output_dir}: {len(result.downloaded)} downloaded, {len(result.present)} already there.")
    if result.skipped:
        say(f"Skipped {len(result.skipped)}; {Path(args.output_dir, SKIPPED_FILE)} lists them with the reasons.")
    say("Next: " + command_line("tours", "build", Path(args.output_dir), "--output_dir", "youtube-vln"))
