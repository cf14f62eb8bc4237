"""The action model of a build that is given none. It learns from generated pictures, and so from nobody's videos.

It is trained once on a machine, and kept in the Hugging Face assets cache.
"""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from transformers import TrainingArguments

from lilymix.errors import LilymixError
from lilymix.hub.locations import model_revision
from lilymix.tours.action_model.examples import Window, make_examples
from lilymix.tours.action_model.pictures import random_picture
from lilymix.tours.action_model.training import BACKBONE, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, new_model, train_head
from lilymix.tours.motion.tracking import FIELD_OF_VIEW, TrackingFrame

logger = logging.getLogger(__name__)

VERSION = 1  # raise it with any change to the pictures, the examples or the training
_PICTURES = 96
_STEPS = 400
# By these, Accelerate would take the training for one more process of a launched build, and wait for the others.
_LAUNCH_VARIABLES = ("RANK", "LOCAL_", "WORLD_SIZE", "MASTER_", "ACCELERATE_", "FSDP_", "PMI_", "OMPI_", "MV2_", "MPI_")


def default_action_model() -> Path:
    """The model's folder. The first call trains it, on one CPU thread so that the number of cores changes nothing."""
    cache = cached_assets_path("lilymix", "action_model")
    folder = cache / f"{VERSION}-{model_revision(BACKBONE)}"
    with FileLock(cache / "lock"):
        if not folder.is_dir():
            logger.info("Training the default action model. It takes about half a minute, once on this machine.")
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _train_in_new_process(Path(scratch, "model"))
                Path(scratch, "model").rename(folder)
    return folder


def _train_in_new_process(folder: Path) -> None:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCH_VARIABLES)}
    variables |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-m", __name__, folder], env=variables, capture_output=True, text=True)
    if run.returncode:
        cause = run.stderr.strip().rpartition("\n")[2] or f"exit status {run.returncode}"
        raise LilymixError(f"Training the default action model failed ({cause}). Give one as --action_model.")


def _train(folder: str) -> None:
    rng = np.random.default_rng(0)
    model = new_model(FIELD_OF_VIEW)
    windows = (Window([0.0], [TrackingFrame(random_picture(rng))]) for _ in range(_PICTURES))
    args = TrainingArguments(
        folder,
        max_steps=_STEPS,
        learning_rate=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        per_device_train_batch_size=BATCH_SIZE,
        save_strategy="no",
        use_cpu=True,
    )
    train_head(model, args, make_examples(model, windows, rng))
    model.save_pretrained(folder)


if __name__ == "__main__":
    _train(sys.argv[1])
