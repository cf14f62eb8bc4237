import json

from lilymix.imitation.export import FORMATS, export_mixture
from lilymix.imitation.named_weights import WEIGHTS_HELP
from lilymix.imitation.selection import EPISODES_HELP
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("mix export")
    parser.add_argument("weights", metavar="FILE", nargs="?", help=f"{WEIGHTS_HELP} Or the folder of a subset.")
    parser.add_argument("--format", choices=FORMATS, required=True, help="The trainer. OpenVLA takes octo's format.")
    parser.add_argument("--dataset", help="The robot dataset that the weights are for. lerobot needs it.")
    parser.add_argument(
        "--fraction",
        type=float,
        help="For lerobot, the share of training steps to list. By default the most whose shares are the weights.",
    )
    parser.add_argument("--seed", type=int, default=0, help="For lerobot, decides which episodes are drawn.")
    parser.add_argument("--sizes", metavar="JSON_FILE", help="For octo, its own `num_transitions` of each dataset.")
    parser.add_argument("--episodes", metavar="FILE", help=f"{EPISODES_HELP} By default those that the weights carry.")
    (args,) = parser.parse(argv)
    if args.weights is None and args.dataset is None:
        parser.error("give the weights to export.")
    say(
        json.dumps(
            export_mixture(args.weights, args.format, args.dataset, args.fraction, args.sizes, args.seed, args.episodes)
        )
    )
