"""`lilymix vln annotations`."""

from lilymix.vln.builders import build_annotations
from lilymix_cli.parsing import CommandParser, say
from lilymix_cli.pushing import add_push_arguments, pushing


def main(argv: list[str]) -> None:
    parser = CommandParser("vln annotations")
    parser.add_argument("task", choices=("r2r", "reverie"), help="The benchmark.")
    parser.add_argument("folder", metavar="FOLDER", help="The published R2R_SPLIT.json or REVERIE_SPLIT.json files.")
    parser.add_argument("--output_dir", help="The folder to write. By default the task's name.")
    add_push_arguments(parser)
    (args,) = parser.parse(argv)
    args.output_dir = args.output_dir or args.task
    with pushing(args):
        rows = build_annotations(args.task, args.folder, args.output_dir).configs["default"]
        say(f"Wrote {args.output_dir}: {', '.join(f'{count:,} {split}' for split, count in rows.items())} rows.")
