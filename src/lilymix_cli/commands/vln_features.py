"""`lilymix vln features`."""

from lilymix.vln.features.extraction import ExtractionSettings, extract_features
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("vln features", ExtractionSettings)
    parser.add_argument(
        "images",
        metavar="SCANS",
        help="A folder with each building's images in a subfolder, or its captions in SCAN.json.",
    )
    settings, args = parser.parse(argv)
    result = extract_features(args.images, settings)
    say(
        f"Wrote {' and '.join(map(str, result.files))}: {result.encoder} features of {result.viewpoints:,} viewpoints "
        f"in {result.buildings} buildings."
    )
