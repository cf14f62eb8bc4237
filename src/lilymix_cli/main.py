"""Choosing a command, and turning bad input into one message and an exit code."""

import argparse
import importlib
import importlib.metadata
import logging
import sys
from collections.abc import Sequence

from lilymix_cli.printing import PrintableFormatter, printable

COMMANDS = {
    "demo": "Run everything on simulated houses and robots; needs no data",
    "tours fetch": "Download house tours from a list of ids or URLs",
    "tours build": "Turn videos into navigation paths with instructions",
    "tours export": "Write the paths' frames, instructions and next actions for a vision-language model",
    "actions train": "Train the model that tells the turn between two frames",
    "vln pretrain": "Pre-train Lily on tours",
    "vln convert": "Convert an original Lily, Airbert or ViLBERT checkpoint",
    "vln annotations": "Turn R2R's or REVERIE's annotation files into a dataset",
    "vln features": "Make view and object features from Matterport images or their captions",
    "vln augment": "Write new paths in R2R's training buildings, with our instructions",
    "vln finetune": "Fine-tune Lily on R2R, R4R, RxR or REVERIE",
    "vln predict": "Write a leaderboard file",
    "vln score": "Score predictions with the official metrics",
    "vln report": "Show where an agent's walks went wrong",
    "robots clean": "Write a robot dataset again, without its broken episodes and its waits",
    "robots build": "Turn robot datasets into one dataset with a config per domain",
    "robots inspect": "Describe a robot source or a built dataset",
    "robots audit": "Find the episodes that are broken or worth a look, and the waits",
    "mix learn": "Learn how much to sample each domain",
    "mix subset": "Keep a fraction of a robot dataset, by the weights",
    "mix export": "Write a mixture as a LeRobot dataset, or print it as another trainer takes it",
    "policy train": "Train a diffusion policy on a mixture",
    "policy eval": "Roll a policy out in a Gymnasium environment",
    "adopt": "Make a new dataset of one whose shards you have edited",
    "push": "Publish a dataset, a model or weights on the Hub",
}
# Under a launcher, these run in the first process, which shares their episodes or videos with the others.
SHARED = {"robots build", "robots audit", "robots clean", "mix export", "tours export"}
# These run in every process. Any other command runs in the first process alone.
DISTRIBUTED = {
    "tours build", "actions train", "vln pretrain", "vln features", "vln finetune", "vln predict", "mix learn",
    "policy train",
}  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for command in COMMANDS:
        parts = command.split()
        if words[: len(parts)] == parts:
            return _run(command, words[len(parts) :])
    _explain(words)
    return 2


def _explain(words: list[str]) -> None:
    """Print the help, the version or an error for words that choose no command, and exit."""
    group = [name for name in COMMANDS if words and name.split()[0] == words[0]]
    listing = "\n".join(f"  {name:<16}{COMMANDS[name]}" for name in group or COMMANDS)
    parser = argparse.ArgumentParser(
        prog="lilymix",
        usage="lilymix COMMAND [options]",
        description=f"Make and mix training data for embodied agents.\n\ncommands:\n{listing}",
        epilog="`lilymix COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    if parser.parse_known_args(words)[0].version:
        print("lilymix", importlib.metadata.version("lilymix"))
        parser.exit()
    problem = f"{' '.join(words[:2])!r} is not a command" if words else "give a command"
    parser.error(f"{problem}. Choose from:\n{listing}")


def _run(command: str, argv: list[str]) -> int:
    from lilymix.launch import RESUME_ADVICE, is_lost_connection, is_main_process, work_alone

    if command not in DISTRIBUTED | SHARED:
        if not is_main_process():
            return 0
        work_alone()
    logger = logging.getLogger("lilymix")
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    try:
        from lilymix.errors import LilymixError
        from lilymix.sharing import share_work

        logger.addHandler(handler)
        logger.setLevel(logging.INFO if is_main_process() else logging.WARNING)
        module = importlib.import_module(f"lilymix_cli.commands.{command.replace(' ', '_')}")
        if "transformers" in sys.modules:
            _quieten_transformers()
        if command in SHARED:
            share_work(lambda: module.main(argv))
        else:
            module.main(argv)
    except KeyboardInterrupt:
        print(f"\nlilymix {command}: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    except (OSError, ImportError) as error:
        return _fail(command, error)
    except LilymixError as error:
        return _fail(command, error)
    except RuntimeError as error:
        if not is_lost_connection(error):
            raise
        return _fail(command, f"The connection to another process was lost; its own log may say why. {RESUME_ADVICE}")
    finally:
        logger.removeHandler(handler)
    return 0


def _quieten_transformers() -> None:
    """Drop its bar for each model that is loaded or saved. Trainer's bar and the Hub's download bars stay."""
    import huggingface_hub.utils
    import transformers

    downloads_shown = not huggingface_hub.utils.are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()
    if downloads_shown:
        huggingface_hub.utils.enable_progress_bars()
    # Trainer says this whenever two checkpoints are written within a second, and then sorts them rightly by step.
    logging.getLogger("transformers.trainer_utils").addFilter(lambda record: "mtime" not in record.getMessage())


def _fail(command: str, error: Exception | str) -> int:
    print(printable(f"lilymix {command}: error: {error}"), file=sys.stderr)
    return 1
