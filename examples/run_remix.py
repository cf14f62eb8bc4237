"""Learn mixture weights for a robot dataset with Re-Mix, and draw training steps by them.

lilymix robots build lab/pick lab/place --output_dir robots
python examples/run_remix.py --dataset robots --output_dir mix
accelerate launch examples/run_remix.py --dataset robots --output_dir mix --train_backbone true
"""

import logging
import sys
from collections import Counter
from dataclasses import dataclass, field

from transformers import HfArgumentParser

from lilymix import LearnConfig, LilymixError, MixtureSampler, RobotDataset, learn_mixture

DRAWS = 1000


@dataclass
class ScriptArguments:
    dataset: str = field(metadata={"help": "The output of `lilymix robots build`: a folder or a Hub id."})


def main() -> None:
    script, args = HfArgumentParser([ScriptArguments, LearnConfig]).parse_args_into_dataclasses()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("lilymix").setLevel(logging.INFO if args.should_log else logging.WARNING)

    dataset = RobotDataset(script.dataset)
    mixture = learn_mixture(dataset, args)  # with --push_to_hub, this publishes the weights

    # In your own loop, give the sampler to a DataLoader over `ConcatDataset(parts.values())`.
    parts = {name: dataset.rows(name) for name in dataset.domains}
    sampler = MixtureSampler(mixture, parts, num_samples=DRAWS, seed=args.seed)
    domain_of_row = [name for name, rows in parts.items() for _ in range(len(rows))]
    drawn = Counter(domain_of_row[row] for row in sampler)
    if args.should_log:
        for name, weight in mixture.weights.items():
            print(f"{name}: weight {weight:.1%}, {drawn[name]} of {drawn.total()} drawn steps")


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
