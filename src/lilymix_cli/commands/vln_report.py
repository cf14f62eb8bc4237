"""`lilymix vln report`."""

from lilymix.vln.metrics import format_metrics
from lilymix.vln.report import report_predictions
from lilymix_cli.commands.vln_score import add_scoring_arguments
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("vln report")
    add_scoring_arguments(parser)
    parser.add_argument("--output_dir", metavar="DIR", required=True, help="For report.html and episodes.csv.")
    (args,) = parser.parse(argv)
    result = report_predictions(
        args.predictions, args.annotations, args.connectivity, args.output_dir, args.bboxes, args.partial
    )
    total = sum(result.outcomes.values())
    say(format_metrics(result.metrics))
    for name, count in result.outcomes.items():
        say(f"{name:<21}{count:>7,}{count / total:>8.1%}")
    say(f"Wrote {result.report} and {result.episodes}.")
