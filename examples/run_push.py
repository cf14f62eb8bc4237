"""Publish every dataset, model and mixture in a folder, each as a private repository named after its subfolder.

lilymix demo --output_dir demo-output
python examples/run_push.py --folder demo-output --namespace you
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import metadata_load
from transformers import HfArgumentParser

from lilymix import LilymixError, push_folder


@dataclass
class PushArguments:
    folder: str = field(metadata={"help": "A folder whose subfolders lilymix wrote."})
    namespace: str = field(metadata={"help": "Your Hub user or organisation."})
    public: bool = field(default=False, metadata={"help": "Let everyone see the repositories."})


def main() -> None:
    (args,) = HfArgumentParser(PushArguments).parse_args_into_dataclasses()
    cards = sorted(Path(args.folder).glob("*/README.md"))
    artefacts = [card.parent for card in cards if "lilymix" in (metadata_load(card) or {})]
    if not artefacts:
        raise LilymixError(f"No subfolder of {args.folder} was written by lilymix.")
    for folder in artefacts:
        print(push_folder(folder, f"{args.namespace}/{folder.name}", private=not args.public).url)


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
