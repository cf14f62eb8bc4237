"""Build REVERIE as a dataset from its published annotation files, and push it if a repository is named.

python dataset_scripts/reverie.py FOLDER --repo_id you/reverie
"""

import argparse

from transformers import HfArgumentParser

from lilymix.vln.builders import build_annotations
from lilymix_cli.dataset_script import run_dataset_script


def build(arguments: argparse.Namespace) -> None:
    build_annotations("reverie", arguments.folder, arguments.output_dir)


if __name__ == "__main__":
    parser = HfArgumentParser(description=__doc__)
    parser.add_argument("folder", help="The folder of REVERIE_SPLIT.json files.")
    run_dataset_script(parser, "reverie", build)
