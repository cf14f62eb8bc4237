"""`lilymix vln finetune`."""

from lilymix.vln.finetuning import finetune
from lilymix.vln.finetuning_config import FinetuningConfig
from lilymix.vln.finetuning_trainer import PROTOCOLS
from lilymix.vln.metrics import format_metrics
from lilymix.vln.task_data import FinetuningData
from lilymix_cli.parsing import CommandParser, say


def main(argv: list[str]) -> None:
    data, args, _ = CommandParser("vln finetune", FinetuningData, FinetuningConfig).parse(argv)
    result = finetune(data, args)
    if result.metrics:
        say(f"On {data.eval_split} ({PROTOCOLS[args.head]}):\n{format_metrics(result.metrics)}")
    say(f"Wrote the {args.head} model, its processor and its card to {result.output_dir}.")
