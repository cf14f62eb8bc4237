"""Make an environment with every dependency at its lower bound: `python tests/support/lowest.py FOLDER`.

The test tools and torch's CUDA libraries, which take gigabytes, are borrowed from the environment that runs this.
"""

import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

EXTRAS = ("fetch", "lmdb")
# Resolving these would fetch the CUDA libraries.
NEED_TORCH = ("accelerate", "open_clip_torch", "timm", "torch", "torchvision")
BORROWED = re.compile(r"torch \S+ (has requirement|requires) (cuda|nvidia|triton|setuptools)")


def lowest_versions():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    versions = {}
    for line in project["dependencies"] + [line for name in EXTRAS for line in project["optional-dependencies"][name]]:
        if not (match := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", line)):
            sys.exit(f"pyproject.toml gives {line} no lower bound.")
        versions[match[1]] = match[2]
    return versions


def main(folder):
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--python", Path(folder, "bin", "python")]
    versions = lowest_versions()
    for options, with_torch in ((["--no-deps"], True), (["--no-warn-conflicts"], False)):
        pins = [f"{name}=={version}" for name, version in versions.items() if (name in NEED_TORCH) == with_torch]
        subprocess.run([*pip, "install", "--quiet", *options, *pins], check=True)

    ours = {name.replace("_", "-") for name in versions}
    lines = subprocess.run([*pip, "check"], capture_output=True, text=True).stdout.splitlines()
    if conflicts := [line for line in lines if line.split()[0].replace("_", "-") in ours and not BORROWED.match(line)]:
        sys.exit("\n".join(["The lower bounds do not fit together:", *conflicts]))


if __name__ == "__main__":
    main(sys.argv[1])
