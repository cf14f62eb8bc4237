"""Every command and public function on a small and a large input, beside its floor.

python -m benchmarks.floors
python -m benchmarks.floors --parts state camera --sizes large

Each runs in a forked process with its imports done and its caches empty. A command is a thin call of one public
function, so its row stands for both. floor_work.py has the floor.
"""

import argparse
import contextlib
import importlib
import json
import os
import shlex
import shutil
import sys
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import open_clip  # noqa: F401 (imported before the fork)
import pyarrow.parquet as pq
import torch

import lilymix
from benchmarks import ten_times
from benchmarks.floor_work import files_floor, network_seconds
from benchmarks.folders import DATA, OUTPUT
from benchmarks.matterport import Matterport
from benchmarks.measuring import measure
from benchmarks.robots_build import EPISODE_STEPS, write_lerobot
from lilymix.demo.arm import ENVIRONMENT
from lilymix.textfiles import read_json
from lilymix.tours.action_model.default import default_action_model
from lilymix_cli.main import COMMANDS
from lilymix_cli.main import main as run_command
from tests.support import vilbert
from tests.support.arm import arm_dataset
from tests.support.hub import USER, LoopbackHub
from tests.support.lily import random_path, tiny_processor, tiny_tokenizer
from tests.support.servers import serving

SIZES = {"small": 1, "large": 10}


def timed(size: str, what: str, reads: str = "", decodes: bool = False, work: Callable | None = None) -> None:
    """Print the row of the command line `what`, or of `work` under that name. `reads` names its inputs."""
    words = shlex.split(what)
    name = what if work else next(command for command in COMMANDS if what.startswith(command))
    outputs = [Path(words[words.index("--output_dir") + 1])] if "--output_dir" in words else []

    def run() -> None:
        datasets.config.HF_DATASETS_CACHE = Path(tempfile.mkdtemp(dir=".")).resolve()
        start = time.process_time()
        with network_seconds() as networks, contextlib.redirect_stdout(sys.stderr):
            if work:
                work()
            elif run_command(words):
                raise RuntimeError(f"`lilymix {what}` failed.")
        seconds = time.process_time() - start + sum(os.times()[2:4])
        Path("seconds.json").write_text(json.dumps([seconds, sum(networks)]))

    def row() -> None:
        seconds, networks = read_json("seconds.json")
        floor = networks + files_floor(map(Path, shlex.split(reads)), outputs, decodes)
        print(f"| `{name}` | {size} | {floor:.2f} | {seconds:.2f} | {seconds / floor:.1f} |", flush=True)

    measure(run)
    measure(row)


def edit_a_shard(dataset: str, copy: str) -> None:
    shard = next(shutil.copytree(dataset, Path(copy)).glob("data/*/train-*"))
    pq.write_table(pq.read_table(shard)[:-1], shard)


def push(folder: str) -> None:
    """To a stand-in for the Hub in this process, whose own work is timed too."""
    hub = LoopbackHub()
    huggingface_hub.constants.ENDPOINT = huggingface_hub.hf_api.api.endpoint = hub.url
    huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    huggingface_hub.constants.HF_HUB_DISABLE_XET = True
    datasets.config.HF_ENDPOINT = hub.url
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    lilymix.push_folder(folder, f"{USER}/robots", token=hub.environment(".")["HF_TOKEN"])


def read_all(source: str) -> None:
    for opened in lilymix.open_sources(source):
        deque(opened.read(), maxlen=0)


def state(times: int) -> None:
    measure(partial(write_lerobot, Path("source"), (steps := 100_000 * times) // EPISODE_STEPS))
    size = f"{steps:,} steps of state"
    timed(size, "open_sources", "source", work=partial(read_all, "source"))
    timed(size, "robots inspect source", "source")
    timed(size, "robots build source --output_dir robots", "source")
    timed(size, "robots audit source --output_dir audit", "source")
    timed(size, "robots clean source --output_dir cleaned", "source")
    timed(size, "mix subset robots --weights size --fraction 0.25 --output_dir quarter", "robots")
    timed(size, "mix export size --dataset robots --format lerobot --output_dir mixed", "source")
    listing = partial(lilymix.export_mixture, "size", "lerobot", "robots")
    timed(size, "export_mixture", shlex.join(map(str, Path("robots").glob("*.json"))), work=listing)
    measure(partial(edit_a_shard, "robots", "edited"))
    timed(size, "adopt edited --output_dir adopted", "edited")
    timed(size, "push", "robots", work=partial(push, "robots"))


def camera(times: int) -> None:
    measure(partial(write_lerobot, Path("source"), (frames := 1_000 * times) // EPISODE_STEPS, (640, 480)))
    size = f"{frames:,} frames of 640x480"
    timed(size, "robots build source --output_dir robots", "source", decodes=True)
    timed(size, "robots audit source --output_dir audit", "source", decodes=True)
    timed(size, "robots clean source --output_dir cleaned", "source", decodes=True)
    timed(size, "mix export size --dataset robots --format lerobot --output_dir mixed", "source")


def policies(times: int) -> None:
    measure(partial(arm_dataset, Path(), episodes := 30 * times))
    size = f"{3 * episodes} episodes, {(updates := 100 * times):,} updates"
    timed(size, f"mix learn robots --max_steps {updates} --output_dir mix", "robots")
    timed(size, f"policy train robots --max_steps {updates} --output_dir policy", "robots")
    timed(f"{10 * times} rollouts", f"policy eval policy --env {ENVIRONMENT} --episodes {10 * times}", "policy")


def tours(times: int) -> None:
    clips = ["r2r_177"] if times == 1 else ["r2r_115", "r2r_283", "rxr_1101", "rxr_1602", "isaac_go2_359"]
    with serving(DATA.resolve() / "walks") as url:
        Path("ids.txt").write_text("\n".join(f"{url}/{clip}.mp4" for clip in clips))
        timed(size := f"{len(clips)} of the walks", "tours fetch ids.txt --output_dir videos")
    timed(size, f"tours build videos --action_model {default_action_model()} --output_dir tours", "videos", True)
    timed(size, "tours export tours --videos videos --output_dir steps", "tours videos", decodes=True)
    timed(size, "actions train videos --output_dir actions", "videos", decodes=True)


def pretraining(times: int) -> None:
    measure(partial(ten_times.write_videos, Path("tours"), videos := 20 * times))
    length = f"--max_steps {(steps := 3 * times)} --eval_steps {steps} --eval_samples 8"
    timed(f"{videos} videos, {steps} updates", f"vln pretrain --dataset tours {length} --output_dir lily", "tours")
    measure(partial(write_checkpoint, width := 72 * times))
    convert = "vln convert original.bin --vilbert_config original.json --tokenizer words --output_dir converted"
    timed(f"A checkpoint {width} wide", convert, "original.bin")


def write_checkpoint(width: int) -> None:
    widths = dict.fromkeys(("hidden_size", "v_hidden_size"), width) | {"bi_hidden_size": 10 * (width // 10)}
    config = vilbert.CONFIG | widths | {"intermediate_size": 4 * width, "v_intermediate_size": width}
    model, walk = vilbert.Vilbert(config), random_path(np.random.default_rng(0), (1, 1), feature_size=10)
    model(**tiny_processor()(text=["Stop."], paths=[walk]))
    torch.save(model.weights, "original.bin")
    Path("original.json").write_text(json.dumps(config))
    tiny_tokenizer().save_pretrained("words")


def write_navigation(times: int) -> None:
    """A tenth of R2R's paths, or all."""
    ten_times.write_navigation(Path(), 1)
    for file in Path("R2R").iterdir():
        file.write_text(json.dumps(read_json(file)[:: 10 // times]))


def navigation(times: int) -> None:
    measure(partial(write_navigation, times))
    size, graphs = "A tenth of R2R" if times == 1 else "R2R", "navigation/connectivity"
    timed(size, "vln annotations r2r R2R --output_dir r2r", "R2R")
    data = f"--task r2r --annotations R2R --connectivity {graphs} --features views.hdf5"
    tuning = f"vln finetune {data} --max_steps {3 * times} --eval_strategy no --output_dir agent"
    timed(f"{size}, {3 * times} updates", tuning, f"R2R {graphs}")
    unseen, predictions = "R2R/R2R_val_unseen.json", "walks/val_unseen/predictions.json"
    timed(size, f"vln predict {data} --model_name_or_path agent --output_dir walks", f"{unseen} agent")
    scoring = f"{predictions} --annotations {unseen} --connectivity {graphs}"
    needed = " ".join({f"{graphs}/{record['scan']}_connectivity.json" for record in read_json(unseen)})
    timed(size, f"vln score {scoring}", f"{predictions} {unseen} {needed}")
    timed(size, f"vln report {scoring} --output_dir report", f"{predictions} {unseen} {needed}")


def captions(times: int) -> None:
    graphs = Matterport(Path()).navigation / "connectivity"
    with tarfile.open(DATA / "view_captions.tar.xz") as archive:
        files = [member for member in archive if member.isfile()][:: 10 // times]
        archive.extractall(members=files, filter="data")
    extraction = f"vln features view_captions --connectivity {graphs} --output_dir features"
    timed(f"Captions of {len(files)} buildings", extraction, "view_captions")


def augmenting(times: int) -> None:
    matterport = Matterport(Path())
    r2r, graphs, texts = matterport.navigation / "r2r", matterport.navigation / "connectivity", matterport.captions
    train = r2r / "R2R_train.json"
    scans = sorted({record["scan"] for record in read_json(train)})
    needed = " ".join(f"{graphs}/{scan}_connectivity.json {texts}/{scan}.json" for scan in scans)
    data = f"{texts} --annotations {r2r} --connectivity {graphs}"
    paths = 10_000 * times
    timed(f"{paths:,} paths", f"vln augment {data} --paths {paths} --output_dir augmented", f"{train} {needed}")


def panoramas(times: int) -> None:
    measure(partial(ten_times.write_skyboxes, Path(), 1, viewpoints := 2 * times))
    extraction = "vln features scans --connectivity connectivity --output_dir features"
    timed(f"Images of {viewpoints} viewpoints", extraction, "scans", decodes=True)


def demo(times: int) -> None:
    houses = range(100, 101 if times == 1 else 104)
    exporting = partial(lilymix.export_navigation, "houses", houses, [104], level_views_only=True)
    timed(f"{len(houses) + 1} houses", "export_navigation", work=exporting)
    short = "--houses 2 --episodes 10 --pretraining_steps 30 --finetuning_steps 12" * (times == 1)
    timed("Shortened" if short else "Its defaults", f"demo {short} --output_dir demo")


PARTS = {
    part.__name__: part
    for part in (state, camera, policies, tours, pretraining, navigation, captions, augmenting, panoramas, demo)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in lilymix.__all__:
        getattr(lilymix, name)
    for command in COMMANDS:
        importlib.import_module(f"lilymix_cli.commands.{command.replace(' ', '_')}")
    OUTPUT.mkdir(exist_ok=True)
    print("| Command or function | Input | Floor, CPU s | Ours, CPU s | Times the floor |", flush=True)
    print("|---|---|---:|---:|---:|", flush=True)
    for part in arguments.parts:
        for size in arguments.sizes:
            with tempfile.TemporaryDirectory(dir=OUTPUT.resolve()) as folder, contextlib.chdir(folder):
                PARTS[part](SIZES[size])


if __name__ == "__main__":
    main()
