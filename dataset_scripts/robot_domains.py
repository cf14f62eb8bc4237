"""Build robot domains from LeRobot, RLDS, HDF5 or `datasets` sources, and push them if a repository is named.

python dataset_scripts/robot_domains.py open_x --preset auto --repo_id you/rtx-domains
"""

import argparse

from transformers import HfArgumentParser

from lilymix.robots.build import build_robots
from lilymix.robots.settings import RobotsSettings
from lilymix_cli.dataset_script import run_dataset_script


def build(settings: RobotsSettings, arguments: argparse.Namespace) -> None:
    build_robots(arguments.sources, arguments.output_dir, settings)


if __name__ == "__main__":
    parser = HfArgumentParser(RobotsSettings, description=__doc__)
    parser.add_argument("sources", nargs="+", help="Datasets, folders of them, Hub ids or a YAML file of sources.")
    run_dataset_script(parser, "robots", build)
