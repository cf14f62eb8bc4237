"""`lilymix vln augment`."""

from lilymix.vln.augment import AugmentSettings, augment_paths
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("vln augment", AugmentSettings)
    parser.add_argument("captions", metavar="CAPTIONS", help="A folder with each building's captions in SCAN.json.")
    settings, args = parser.parse(argv)
    result = augment_paths(args.captions, settings)
    buildings = f"{result.buildings} building{'s' * (result.buildings != 1)}"
    say(f"Wrote {result.file}: {result.paths:,} new paths in {buildings}, each with an instruction.")
    say(f"The first is: {result.example}")
