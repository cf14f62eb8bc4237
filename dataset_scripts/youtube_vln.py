"""Build youtube-vln from house tours, and push it if a repository is named.

python dataset_scripts/youtube_vln.py videos --fps 0.5 --repo_id you/youtube-vln
"""

import argparse

from transformers import HfArgumentParser

from lilymix.tours.build import build_tours
from lilymix.tours.settings import TourSettings
from lilymix_cli.dataset_script import run_dataset_script
from lilymix_cli.printing import say


def build(settings: TourSettings, arguments: argparse.Namespace) -> None:
    for video in build_tours(arguments.sources, arguments.output_dir, settings).skipped:
        say(f"Skipped: {video}")


if __name__ == "__main__":
    parser = HfArgumentParser(TourSettings, description=__doc__)
    parser.add_argument("sources", nargs="+", help="Videos, folders of videos or folders of frames.")
    run_dataset_script(parser, "youtube-vln", build)
