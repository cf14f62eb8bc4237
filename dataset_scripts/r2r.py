"""Build R2R as a dataset from its published annotation files, and push it if a repository is named.

python dataset_scripts/r2r.py FOLDER --repo_id you/r2r
"""

import argparse

from transformers import HfArgumentParser

from lilymix.vln.builders import build_annotations
from lilymix_cli.dataset_script import run_dataset_script


def build(arguments: argparse.Namespace) -> None:
    build_annotations("r2r", arguments.folder, arguments.output_dir)


if __name__ == "__main__":
    parser = HfArgumentParser(description=__doc__)
    parser.add_argument("folder", help="The folder of R2R_SPLIT.json files.")
    run_dataset_script(parser, "r2r", build)
