"""Pre-train Lily on tour datasets: load, construct, train, push.

    python examples/run_pretraining.py --dataset youtube-vln --output_dir lily
    python examples/run_pretraining.py --dataset youtube-vln --output_dir lily --push_to_hub --hub_model_id you/lily
    accelerate launch --config_file examples/accelerate/multi_gpu.yaml examples/run_pretraining.py \\
        --dataset homes=you/youtube-vln offices=office-vln --learn_weights --output_dir lily
"""

import sys
from dataclasses import dataclass, field

from transformers import HfArgumentParser

from lilymix import LilymixError, LilyTrainer, PretrainingConfig, TourDataset, pretrain


@dataclass
class ScriptArguments:
    dataset: list[str] = field(metadata={"help": "A folder or Hub id from `tours build`, or several as NAME=SOURCE."})


def main() -> None:
    script, args = HfArgumentParser([ScriptArguments, PretrainingConfig]).parse_args_into_dataclasses()
    if len(script.dataset) > 1:  # learning their weights trains three models in turn, which `pretrain` does
        pretrain(script.dataset, args)
        return

    # 1. Load. The trainer also takes `load_dataset(SOURCE, "frames")`, which you can filter first.
    tours = TourDataset(script.dataset[0])

    # 2. Construct. Without --init_from, this makes a new Lily. Some videos are held out for evaluation.
    trainer = LilyTrainer(args.init_from, args, tours)

    # 3. Train.
    trainer.train()
    trainer.log_metrics("eval", trainer.evaluate())

    # 4. Push, or only save.
    if args.push_to_hub:
        trainer.push_to_hub()
    else:
        trainer.save_model()


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
