"""`robots clean` on cr5 with its video, against `rdq check --video-full` and then LeRobot's `delete_episodes`.

python -m benchmarks.robots_clean --rdq PATH/TO/rdq

Install `rdq[video]` in an environment of its own; `make test-all` installs LeRobot. LeRobot edits only v3.0, so all
three get the same v3.0 copy, with every packet of the video as it was. Each is a new process, whose start-up is timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.folders import DATA, OUTPUT
from benchmarks.measuring import measure
from tests.support.lerobot import ENVIRONMENTS, rewrite

DELETE = """
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset

delete_episodes(LeRobotDataset("local/cr5", root="cr5", video_backend="pyav"), [40], "deleted", "local/deleted")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rdq", default="rdq")
    commands = {
        "rdq check --video-full": [parser.parse_args().rdq, "check", "cr5", "--video-full"],
        "delete_episodes": [ENVIRONMENTS["v3.0"] / "bin/python", "-c", DELETE],
        "lilymix robots clean": [sys.executable, "-m", "lilymix", "robots", "clean", "cr5"],
    }
    OUTPUT.mkdir(exist_ok=True)
    print("| Command | CPU s | Peak MB |\n|---|---:|---:|")
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        measure(partial(rewrite, DATA / "robots/lerobot_v21_cr5", Path(folder, "cr5")))
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path(folder, "home").absolute())}
        for name, command in commands.items():
            run = partial(subprocess.run, command, cwd=folder, env=environment, capture_output=True, check=True)
            _, cpu, peak = measure(run)
            print(f"| `{name}` | {cpu:.1f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
