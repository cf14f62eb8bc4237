"""Clean a robot dataset with a check of your own: load the checks, construct one more, clean, push.

    python examples/run_clean.py demos --max_seconds 59 --output_dir cleaned
    python examples/run_clean.py demos --max_seconds 59 --output_dir cleaned --repo_id you/cleaned

The check here drops the episodes that ran on until the recorder stopped them.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from lilymix import Check, Finding, LilymixError, choose_checks, clean_robots


def find_overruns(peers: Any, max_seconds: float) -> Iterator[Finding]:
    """`peers.episodes` are one robot's. Each has its `action` (T, A), `state` (T, S) and `task`."""
    for episode in peers.episodes:
        if len(episode) > peers.layout.steps(max_seconds):
            yield Finding([episode], f"It has {len(episode)} steps, so it ran into the limit.", value=len(episode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="A robot dataset: a path or a Hub id.")
    parser.add_argument("--max_seconds", type=float, required=True, help="Drop the episodes that last longer.")
    parser.add_argument("--output_dir", default="cleaned", help="The LeRobot dataset to write.")
    parser.add_argument("--repo_id", help="The private Hub dataset to push to. By default nothing is pushed.")
    args = parser.parse_args()

    # 1. Load the default checks.
    checks = choose_checks()

    # 2. Construct your own. With effect="review" it would only mark the episodes in the report.
    checks["overrun"] = Check(
        "overrun", "It ran on to the recorder's limit.", find_overruns, effect="drop", threshold=args.max_seconds
    )

    # 3. Clean.
    result = clean_robots(args.source, args.output_dir, checks=checks)
    print(*result.summary, f"The reasons are in {result.report}.", sep="\n")

    # 4. Push.
    if args.repo_id:
        result.push_to_hub(args.repo_id)


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
