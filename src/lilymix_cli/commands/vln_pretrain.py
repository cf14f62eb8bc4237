"""`lilymix vln pretrain`."""

from lilymix.vln.pretrain import pretrain
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("vln pretrain", PretrainingConfig)
    parser.add_argument(
        "--dataset",
        metavar="[NAME=]SOURCE",
        nargs="+",
        action="extend",
        required=True,
        help="A folder or Hub id that `tours build` wrote. Several are mixed as domains.",
    )
    args, extra = parser.parse(argv)
    result = pretrain(extra.dataset, args)
    if len(result.weights) > 1:
        say("Weights: " + ", ".join(f"{name} {weight:.1%}" for name, weight in result.weights.items()))
    say(f"Held-out loss: {result.first_loss:.3f} at first, {result.best_loss:.3f} at best in {result.steps} steps.")
    say(f"Wrote Lily, its processor and its card to {result.output_dir}.")
