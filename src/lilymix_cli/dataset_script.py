"""What the scripts in dataset_scripts/ share: check the right to push, build, then push."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from transformers import HfArgumentParser

from lilymix.errors import LilymixError
from lilymix.hub.push import check_access, push_folder
from lilymix.hub.stored import open_dataset
from lilymix_cli.printing import PrintableFormatter, printable, say


def run_dataset_script(parser: HfArgumentParser, output_dir: str, build: Callable[..., Any]) -> None:
    """Call `build` with the parser's settings, if it has any, and then the namespace of its other arguments."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--output_dir", default=output_dir, help=f"The folder to write. By default {output_dir}.")
    parser.add_argument("--repo_id", help="The Hub dataset to push to. By default nothing is pushed.")
    parser.add_argument("--public", action="store_true", help="Let everyone see a new repository.")
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    logging.basicConfig(handlers=[handler])
    try:
        *settings, arguments = parser.parse_args_into_dataclasses()
        pushes = arguments.repo_id and os.environ.get("RANK", "0") == "0"
        if pushes:
            check_access(arguments.repo_id, "dataset", private=not arguments.public)
        build(*settings, arguments)
        for config, rows in open_dataset(arguments.output_dir).configs.items():
            counts = ", ".join(f"{count:,} {split}" for split, count in rows.items())
            say(f"Wrote {arguments.output_dir}, config {config}: {counts} rows")
        if pushes:
            say("Pushed to", push_folder(arguments.output_dir, arguments.repo_id, private=not arguments.public).url)
    except (LilymixError, OSError) as error:
        sys.exit(printable(f"{parser.prog}: error: {error}"))
