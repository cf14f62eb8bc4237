"""`lilymix actions train`."""

from pathlib import Path

from lilymix.tours.train_actions import ActionTrainingConfig, train_actions
from lilymix_cli.parsing import CommandParser, command_line, say


def main(argv: list[str]) -> None:
    parser = CommandParser("actions train", ActionTrainingConfig)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="A video, a folder of videos or of frames.")
    parser.set_defaults(output_dir="inverse-action")
    args, extra = parser.parse(argv)
    record = train_actions(extra.sources, args)
    for note in record.notes:
        say(note)
    for name, value in record.results.items():
        say(f"{name.capitalize()}: {value:.1%}")
    examples = sum(record.data["examples"].values())
    say(f"Wrote {args.output_dir}: an inverse action model from {examples} examples of {record.data['videos']} videos.")
    sources = map(Path, extra.sources)
    say("Use it with:", command_line("tours", "build", *sources, "--action_model", Path(args.output_dir)))
