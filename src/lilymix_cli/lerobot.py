"""What the commands that write a LeRobot dataset say about it."""

from pathlib import Path
from typing import TYPE_CHECKING

from lilymix_cli.parsing import command_line, say

if TYPE_CHECKING:
    from lilymix.robots.writer.layout import Layout


def say_written(name: str, path: Path, layout: "Layout") -> None:
    for key, (height, width) in (layout.videos | layout.images).items():
        how = "encoded anew" if key in layout.videos and key not in layout.copied else "copied without loss"
        say(f"The camera {key}, of {height}x{width} pixels, was {how}.")
    if layout.version != "v3.0":
        say(f"Wrote {name} as LeRobot {layout.version}, for openpi or GR00T.")
    elif not (layout.videos or layout.images or "observation.environment_state" in layout.columns):
        say(f"Wrote {name}. It has no camera, so for LeRobot's ACT, write it with --environment_state.")
    else:
        say(f"Wrote {name}. In LeRobot's environment:")
        flags = "--dataset.repo_id=local/dataset", f"--dataset.root={path}", "--policy.type=act"
        private = "--policy.push_to_hub=false", "--trackio.push_to_hub=false"  # LeRobot would upload both
        say(" ", command_line(*flags, *private, program="lerobot-train"))
