"""`lilymix tours export`."""

from lilymix.tours.export import TourExportSettings, export_tours
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("tours export", TourExportSettings)
    parser.add_argument("dataset", metavar="DATASET", help="The output of `lilymix tours build`: a folder or a Hub id.")
    parser.add_argument("--videos", metavar="DIR", nargs="+", required=True, help="The videos that it was built from.")
    parser.add_argument("--output_dir", metavar="DIR", required=True, help="Where to write the examples.")
    settings, args = parser.parse(argv)
    result = export_tours(args.dataset, args.videos, args.output_dir, settings)
    for split, counts in result.actions.items():
        kinds = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        say(f"{split}: {counts.total():,} examples ({kinds})")
    say(f"Left out {result.unknown:,} steps that were walked sideways or backwards, or beside a person.")
    say(f"Wrote {args.output_dir}.")
