"""Fine-tune Lily as an R2R agent: load, construct, train, push. Then train the paper's ranker on the agent's search.

    python examples/run_r2r.py --output_dir r2r-run  # on simulated houses, with no licensed data
    python examples/run_r2r.py --output_dir r2r-run --model_name_or_path lily \\
        --annotations R2R --connectivity connectivity --features features/views.hdf5

Every field of `FinetuningConfig` is a flag, and applies to both heads. It also runs under `accelerate launch`.
"""

import logging
import sys
from dataclasses import dataclass, field, replace

from transformers import HfArgumentParser

from lilymix import (
    FinetuningConfig,
    FinetuningData,
    LilymixError,
    NavigationDataset,
    NavigationTrainer,
    PredictionSettings,
    TourSettings,
    export_navigation,
    finetune,
    predict,
)


@dataclass
class ScriptArguments:
    annotations: str | None = field(default=None, metadata={"help": "R2R's folder. By default, simulated houses."})
    connectivity: str | None = field(default=None, metadata={"help": "The folder of navigation graphs."})
    features: str | None = field(default=None, metadata={"help": "View features: TSV, HDF5 or LMDB."})
    encoder: str | None = field(default=None, metadata={"help": "The features' encoder, unless their file says."})
    simulated_houses: int = field(default=6, metadata={"help": "Without data: how many houses; a third stay unseen."})
    split: str = field(default="val_unseen", metadata={"help": "The split to predict."})
    num_beams: int = field(default=30, metadata={"help": "Candidates for each instruction."})


PARSER = HfArgumentParser([ScriptArguments, FinetuningConfig])


def main() -> None:
    script, given = PARSER.parse_args_into_dataclasses()
    root = given.output_dir
    args = arguments_for("navigation", given)

    # 1. Load.
    data = task_files(script, given)
    train = NavigationDataset.from_task(data, "train")
    unseen = NavigationDataset.from_task(data, "val_unseen")

    # 2. Construct. Without --model_name_or_path, this makes a new Lily.
    trainer = NavigationTrainer(args.model_name_or_path, args, train, unseen)

    # 3. Train.
    trainer.train()

    # 4. Push, or only save.
    if args.push_to_hub:
        trainer.push_to_hub()
    else:
        trainer.save_model()
    trainer.accelerator.wait_for_everyone()

    def write_predictions(model: str, name: str, split: str, **settings: object) -> str:
        result = predict(data, PredictionSettings(model, f"{root}/{name}", split, **settings))
        scores = ", ".join(f"{metric} {value:.1f}" for metric, value in result.metrics.items())
        trainer.accelerator.print(f"{name}, {split} ({result.protocol}): {result.files[0]}\n{scores}")
        return str(result.files[-1])

    write_predictions(args.output_dir, "walks", script.split)

    # The paper's model ranks the paths that an agent's beam search found. `finetune` adds its stage of masked losses.
    candidates = {
        split: write_predictions(args.output_dir, "search", split, num_beams=script.num_beams)
        for split in dict.fromkeys(["train", "val_unseen", script.split])
    }
    with_candidates = replace(data, candidates=candidates["train"], eval_candidates=candidates["val_unseen"])
    ranker = finetune(with_candidates, arguments_for("ranking", given))
    write_predictions(str(ranker.output_dir), "ranked", script.split, candidates=candidates[script.split])


def arguments_for(head: str, given: FinetuningConfig) -> FinetuningConfig:
    """Each head has its own defaults, folder and repository."""
    flags = [*sys.argv[1:], "--head", head, "--output_dir", f"{given.output_dir}/{head}"]
    if given.hub_model_id:
        flags += ["--hub_model_id", f"{given.hub_model_id}-{head}"]
    return PARSER.parse_args_into_dataclasses(flags)[1]


def task_files(script: ScriptArguments, args: FinetuningConfig) -> FinetuningData:
    paths = [script.annotations, script.connectivity, script.features]
    if all(paths):
        return FinetuningData("r2r", *paths, script.encoder)
    if any(paths):
        raise LilymixError("Give --annotations, --connectivity and --features together, or none of them.")
    logging.warning("No data was given, so the houses are simulated. Their scores cannot be compared with R2R's.")
    seeds = range(100, 100 + script.simulated_houses)
    unseen = max(1, len(seeds) // 3)
    encoder = script.encoder or TourSettings.encoder
    with args.main_process_first(local=False):
        files = export_navigation(f"{args.output_dir}/houses", seeds[:-unseen], seeds[-unseen:], encoder)
    return FinetuningData("r2r", str(files.folder), str(files.connectivity), str(files.view_features))


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
