"""Pre-train Lily on tour datasets, then score a stored path against its own instruction and against others.

    python examples/run_pretraining.py --dataset youtube-vln --output_dir lily
    accelerate launch --config_file examples/accelerate/multi_gpu.yaml examples/run_pretraining.py \\
        --dataset homes=you/youtube-vln offices=office-vln --learn_weights --output_dir lily
"""

import sys
from dataclasses import dataclass, field

import torch
from transformers import AutoModelForPreTraining, AutoProcessor, HfArgumentParser

from lilymix.errors import LilymixError
from lilymix.hub.stored import open_dataset
from lilymix.vln.domains import open_domains
from lilymix.vln.pretrain import pretrain
from lilymix.vln.pretraining_config import PretrainingConfig


@dataclass
class DataArguments:
    dataset: list[str] = field(metadata={"help": "[NAME=]SOURCE: folders or Hub ids that `tours build` wrote."})


def main() -> None:
    data, args = HfArgumentParser([DataArguments, PretrainingConfig]).parse_args_into_dataclasses()
    result = pretrain(data.dataset, args)
    if args.process_index != 0:
        return
    print(f"Held-out loss {result.first_loss:.3f} -> {result.best_loss:.3f}; weights {result.weights}")

    model = AutoModelForPreTraining.from_pretrained(result.output_dir)
    processor = AutoProcessor.from_pretrained(result.output_dir)
    domain = max(open_domains(data.dataset), key=lambda domain: result.weights[domain.name])
    stored = open_dataset(domain.source)
    rows = stored.load("pairs", list(stored.configs["pairs"])[-1]).shuffle(seed=0)
    instructions = rows[:4]["instruction"]
    with torch.no_grad():
        scores = model(**processor(text=instructions, pairs=[rows[0]] * len(instructions)))

    print(f"The path goes through: {', '.join(rows[0]['rooms'])}. The first instruction is its own.")
    for text, ranking, judgment in zip(instructions, scores.ranking_logits, scores.judgment_logits, strict=True):
        print(f"ranking {ranking:+.2f}  judgment {judgment.sigmoid():.2f}  {text}")


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
