"""`--repo_id` on the commands that build a dataset."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from lilymix.hub.push import push_folder
from lilymix.hub.upload import check_access
from lilymix.launch import is_main_process
from lilymix_cli.printing import say


def add_push_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repo_id", help="The Hub dataset to push to. By default nothing is pushed.")
    parser.add_argument("--public", action="store_true", help="Let everyone see a new repository.")


@contextmanager
def pushing(args: argparse.Namespace) -> Iterator[None]:
    """Check the right to push before a build, and push its output after it."""
    if pushes := args.repo_id and is_main_process():
        check_access(args.repo_id, "dataset", private=not args.public)
    yield
    if pushes:
        say("Pushed to", push_folder(args.output_dir, args.repo_id, private=not args.public).url)
