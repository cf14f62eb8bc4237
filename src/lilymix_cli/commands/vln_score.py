"""`lilymix vln score`."""

import json

from lilymix.vln.evaluation.scoring import score_file
from lilymix.vln.metrics import format_metrics
from lilymix_cli.parsing import CommandParser, say


def add_scoring_arguments(parser: CommandParser) -> None:
    parser.add_argument("predictions", metavar="PREDICTIONS", help="A leaderboard file.")
    parser.add_argument("--annotations", metavar="PATH", required=True, help="The task's folder, or the split's file.")
    parser.add_argument("--connectivity", metavar="DIR", required=True, help="The folder of navigation graphs.")
    parser.add_argument("--bboxes", metavar="PATH", help="REVERIE: the BBox folder or the merged file.")
    parser.add_argument("--partial", action="store_true", help="Score the instructions that both files have.")


def main(argv: list[str]) -> None:
    parser = CommandParser("vln score")
    add_scoring_arguments(parser)
    parser.add_argument("--json", action="store_true", help="Print one flat JSON object.")
    (args,) = parser.parse(argv)
    scores = score_file(args.predictions, args.annotations, args.connectivity, args.bboxes, args.partial)
    if args.json:
        say(json.dumps(scores.metrics))
    else:
        say(format_metrics(scores.metrics))
        say(f"Metres and per cent, over {scores.scored:,} of {scores.annotated:,} instructions.")
