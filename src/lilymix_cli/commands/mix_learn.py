"""`lilymix mix learn`."""

from pathlib import Path

from lilymix.hub.weights_file import WEIGHTS_FILE
from lilymix.imitation.learning import REFERENCE_FOLDER, learn_mixture
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.remix.report import REPORT_FILE
from lilymix.mixing.weights import percent
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    parser = CommandParser("mix learn", LearnConfig)
    parser.add_argument("dataset", metavar="DATASET", help="The output of `robots build`: a folder or a Hub id.")
    args, extra = parser.parse(argv)
    mixture = learn_mixture(extra.dataset, args)
    for name, weight in mixture.weights.items():
        about = mixture.domains[name]
        seeds = about.get("seed_weights")
        spread = f" ({percent(min(seeds))} to {percent(max(seeds))} over {len(seeds)} seeds)" if seeds else ""
        say(f"{name}: {percent(weight)}{spread}\n    {about['reason']}")
    folder = Path(args.output_dir)
    say(f"Wrote {folder / WEIGHTS_FILE}, {folder / REPORT_FILE} and the model in {folder / REFERENCE_FOLDER}.")
