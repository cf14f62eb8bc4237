"""`lilymix adopt`."""

from lilymix.adopt import adopt_dataset
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("adopt")
    parser.add_argument("dataset", metavar="DATASET", help="A dataset whose shards were edited: a folder or Hub id.")
    parser.add_argument("--output_dir", required=True, help="The folder for the new dataset.")
    (args,) = parser.parse(argv)
    adopted = adopt_dataset(args.dataset, args.output_dir)
    say(f"Wrote {adopted.path}: {sum(sum(rows.values()) for rows in adopted.configs.values()):,} rows.")
