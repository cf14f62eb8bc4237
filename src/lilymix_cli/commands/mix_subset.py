from pathlib import Path

from lilymix.imitation.named_weights import WEIGHTS_HELP
from lilymix.imitation.selection import EPISODES_HELP
from lilymix.imitation.subset import METHODS, make_subset
from lilymix_cli.parsing import CommandParser, command_line, say


def main(argv: list[str]) -> None:
    parser = CommandParser("mix subset")
    parser.add_argument("dataset", metavar="DATASET", help="The output of `robots build`: a folder or a Hub id.")
    parser.add_argument("--weights", help=f"{WEIGHTS_HELP} `--method ssp` takes none.")
    parser.add_argument("--fraction", type=float, required=True, help="The share of training steps to keep, as 0.25.")
    parser.add_argument("--output_dir", required=True, help="Where to write the subset.")
    parser.add_argument("--seed", type=int, default=0, help="Decides which episodes are drawn.")
    parser.add_argument("--episodes", metavar="FILE", help=f"{EPISODES_HELP} By default those that the weights carry.")
    parser.add_argument(
        "--method",
        choices=METHODS,
        default=METHODS[0],
        help="Which of a domain's episodes go first: those that `cover` its states in the fewest steps, `random` ones, "
        "or those of the audit's best `score`. `ssp` is the Re-Mix paper's baseline.",
    )
    (args,) = parser.parse(argv)
    if args.weights is None and args.method != "ssp":
        parser.error("give --weights, such as the output of `mix learn`, or `size`.")
    subset = make_subset(
        args.dataset, args.weights, args.fraction, args.output_dir, args.seed, args.episodes, args.method
    )

    width = max(map(len, ["domain", *subset.sizes]))
    say(f"{'domain':<{width}}  weight       steps        kept")
    for name, size in subset.sizes.items():
        kept = subset.kept[name]
        say(f"{name:<{width}}  {subset.weights[name]:6.1%}  {size:>10,}  {kept:>10,}  {kept / size:6.1%}")
    say(f"Wrote {subset.fraction:.1%} of the training steps to {args.output_dir}. To train on them by these weights:")
    say(" ", command_line("policy", "train", Path(args.output_dir), "--output_dir", "policy"))
