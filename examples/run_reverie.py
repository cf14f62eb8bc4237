"""Fine-tune Lily as a REVERIE agent, which walks to an object and picks it out: load, construct, train, push.

    python examples/run_reverie.py --output_dir reverie-run  # on simulated houses, with no licensed data
    python examples/run_reverie.py --output_dir reverie-run --model_name_or_path lily --annotations REVERIE \\
        --connectivity connectivity --features features/views.hdf5 --object_features features/objects.hdf5 --bboxes BBox

Every field of `FinetuningConfig` is a flag. It also runs under `accelerate launch`.
"""

import logging
import sys
from dataclasses import dataclass, field

from transformers import HfArgumentParser

from lilymix import (
    FinetuningConfig,
    LilymixError,
    NavigationDataset,
    NavigationTrainer,
    PredictionSettings,
    TaskData,
    TourSettings,
    export_navigation,
    predict,
)


@dataclass
class ScriptArguments:
    annotations: str | None = field(default=None, metadata={"help": "REVERIE's folder. By default, simulated houses."})
    connectivity: str | None = field(default=None, metadata={"help": "The folder of navigation graphs."})
    features: str | None = field(default=None, metadata={"help": "View features: TSV, HDF5 or LMDB."})
    object_features: str | None = field(default=None, metadata={"help": "Object features in HDF5."})
    bboxes: str | None = field(default=None, metadata={"help": "The BBox folder or the merged file."})
    encoder: str | None = field(default=None, metadata={"help": "The features' encoder, unless their files say."})
    simulated_houses: int = field(default=6, metadata={"help": "Without data: how many houses; a third stay unseen."})
    split: str = field(default="val_unseen", metadata={"help": "The split to predict."})


def main() -> None:
    script, args = HfArgumentParser([ScriptArguments, FinetuningConfig]).parse_args_into_dataclasses()
    root = args.output_dir

    # 1. Load.
    data = task_files(script, args)
    train = NavigationDataset.from_task(data, "train")
    unseen = NavigationDataset.from_task(data, "val_unseen")

    # 2. Construct. Without --model_name_or_path, this makes a new Lily.
    args.output_dir = f"{root}/navigation"
    trainer = NavigationTrainer(args.model_name_or_path, args, train, unseen)

    # 3. Train.
    trainer.train()

    # 4. Push, or only save.
    if args.push_to_hub:
        trainer.push_to_hub()
    else:
        trainer.save_model()
    trainer.accelerator.wait_for_everyone()

    # The file for the leaderboard.
    result = predict(data, PredictionSettings(args.output_dir, f"{root}/walks", script.split))
    scores = ", ".join(f"{metric} {value:.1f}" for metric, value in result.metrics.items())
    trainer.accelerator.print(f"{script.split} ({result.protocol}): {result.files[0]}\n{scores}")


def task_files(script: ScriptArguments, args: FinetuningConfig) -> TaskData:
    names = ["annotations", "connectivity", "features", "object_features", "bboxes"]
    paths = {name: getattr(script, name) for name in names}
    if all(paths.values()):
        return TaskData("reverie", encoder=script.encoder, object_encoder=script.encoder, **paths)
    if any(paths.values()):
        raise LilymixError("Give --annotations, --connectivity, --features, --object_features and --bboxes, or none.")
    logging.warning("No data was given, so the houses are simulated. Their scores cannot be compared with REVERIE's.")
    seeds = range(100, 100 + script.simulated_houses)
    unseen = max(1, len(seeds) // 3)
    encoder = script.encoder or TourSettings.encoder
    with args.main_process_first(local=False):
        files = export_navigation(f"{args.output_dir}/houses", seeds[:-unseen], seeds[-unseen:], encoder)
    written = [files.folder, files.connectivity, files.view_features, files.object_features, files.bboxes]
    return TaskData("reverie", **dict(zip(names, map(str, written), strict=True)))


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
