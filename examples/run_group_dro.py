"""Weigh the domains of a robot dataset by Group DRO, with a model of your own: load, construct, train, push.

    lilymix robots build demos --split_by operator --output_dir robots
    python examples/run_group_dro.py --dataset robots --output_dir dro --max_steps 500 --learning_rate 1e-3

This is the published update alone. `lilymix mix learn` also leaves out broken episodes and domains that teach nothing.
"""

import sys
from dataclasses import dataclass, field

import torch
from datasets import concatenate_datasets, get_dataset_config_names, load_dataset
from torch import Tensor, nn
from transformers import HfArgumentParser, set_seed

from lilymix import GroupDROConfig, GroupDROTrainer, LilymixError, MixtureTrainer


@dataclass
class ScriptArguments:
    dataset: str = field(metadata={"help": "One robot's domains, from `lilymix robots build`: a folder or a Hub id."})


class Policy(nn.Module):
    """Any module will do whose `forward` names columns of the data, and returns `loss` and each example's `losses`."""

    def __init__(self, states: Tensor, actions: Tensor) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(states.shape[1], 128), nn.ReLU(), nn.Linear(128, actions.shape[1]))
        self.register_buffer("state_mean", states.mean(0))
        self.register_buffer("state_std", states.std(0).clamp(min=1e-6))
        self.register_buffer("action_mean", actions.mean(0))
        self.register_buffer("action_std", actions.std(0).clamp(min=1e-6))

    def forward(self, state: Tensor, action: Tensor) -> dict[str, Tensor]:
        predicted = self.layers((state - self.state_mean) / self.state_std)
        losses = torch.square(predicted - (action - self.action_mean) / self.action_std).mean(1)
        return {"loss": losses.mean(), "losses": losses}


def main() -> None:
    script, args = HfArgumentParser([ScriptArguments, GroupDROConfig]).parse_args_into_dataclasses()
    set_seed(args.seed)

    # 1. Load, with a dataset for each domain.
    domains = {
        name: load_dataset(script.dataset, name, split="train").select_columns(["state", "action"])
        for name in get_dataset_config_names(script.dataset)
    }
    steps = concatenate_datasets(list(domains.values())).with_format("torch")[:]

    # 2. Construct. The reference is trained plainly first, and the proxy is a new model of the same kind.
    reference = Policy(steps["state"], steps["action"])
    MixtureTrainer(reference, args, domains).train()
    trainer = GroupDROTrainer(Policy(steps["state"], steps["action"]), args, domains, reference=reference)

    # 3. Train. Weight moves to the domains on which the proxy lags the reference most.
    trainer.train()
    for name, weight in trainer.mixture_weights().weights.items():
        trainer.accelerator.print(f"{name}: {weight:.1%}")

    # 4. Push, or only save. Either writes weights.json, which `mix subset`, `mix export` and `policy train` take.
    if args.push_to_hub:
        trainer.push_to_hub()
    else:
        trainer.save_model()


if __name__ == "__main__":
    try:
        main()
    except LilymixError as error:
        sys.exit(str(error))
