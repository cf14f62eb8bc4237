"""`lilymix mix export`."""

import argparse
import json
from dataclasses import fields

from lilymix.imitation.export import FORMATS, export_mixture
from lilymix.imitation.exports.settings import LeRobotSettings
from lilymix.imitation.named_weights import WEIGHTS_HELP
from lilymix.imitation.selection import EPISODES_HELP
from lilymix.robots.writer.settings import VERSIONS
from lilymix_cli.lerobot import say_written
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("mix export", LeRobotSettings)
    parser.add_argument("weights", metavar="FILE", nargs="?", help=f"{WEIGHTS_HELP} Or the folder of a subset.")
    parser.add_argument(
        "--format",
        choices=list(dict.fromkeys([*FORMATS, *VERSIONS])),
        required=True,
        help="The trainer to export for. OpenVLA takes `octo`, and openpi and GR00T take `lerobot-v2.1`.",
    )
    parser.add_argument("--dataset", help="The robot dataset that the weights are for. The LeRobot formats need it.")
    parser.add_argument(
        "--output_dir", help="Where to write a LeRobot dataset. Without it, the episodes to take are printed."
    )
    parser.add_argument(
        "--sizes",
        metavar="JSON_FILE",
        help="For `--format octo`, a JSON file of the steps that Octo counts in each dataset.",
    )
    parser.add_argument("--episodes", metavar="FILE", help=f"{EPISODES_HELP} By default those that the weights carry.")
    settings, args = parser.parse(argv)
    if args.weights is None and args.dataset is None:
        parser.error("give the weights to export.")
    if args.output_dir is not None:
        if args.format not in VERSIONS or args.sizes:
            parser.error("--output_dir is for --format lerobot, without --sizes. The other formats are printed.")
        _write(args, settings)
        return
    if args.format not in FORMATS:
        parser.error(f"--format {args.format} writes a dataset. Give --output_dir.")
    for field in fields(settings):
        if field.name not in ("fraction", "seed") and getattr(settings, field.name) != field.default:
            parser.error(f"--{field.name} needs --format lerobot and --output_dir.")
    how = settings.fraction, args.sizes, settings.seed, args.episodes
    say(json.dumps(export_mixture(args.weights, args.format, args.dataset, *how)))


def _write(args: argparse.Namespace, settings: LeRobotSettings) -> None:
    from lilymix.imitation.lerobot_export import export_lerobot  # the readers of every format come with it

    result = export_lerobot(args.weights, args.dataset, args.output_dir, settings, args.episodes, args.format)
    width, total = max(map(len, ["domain", *result.steps])), sum(result.steps.values())
    say(f"{'domain':<{width}}  weight   share      steps  episodes  distinct")
    for name, steps in result.steps.items():
        counts = f"{result.repeats[name].sum():>8,}  {(result.repeats[name] > 0).sum():>8,}"
        say(f"{name:<{width}}  {result.weights[name]:6.1%}  {steps / total:6.1%}  {steps:>9,}  {counts}")
    say_written(args.output_dir, result.path, result.features)
