"""Robot datasets as the batches of one of lilymix's policies, for a trainer that is given both."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from lilymix.errors import LilymixError, format_list
from lilymix.hub.caches import cache_folder, writing_cache
from lilymix.models.policy import DiffusionPolicy, DiscretePolicy, DiscretePolicyConfig
from lilymix.models.policy.configuration_policy import PolicyConfig
from lilymix.models.policy.modeling_policy import PolicyPreTrainedModel
from lilymix.policy_data.deltas import delta_encoding
from lilymix.policy_data.encoding import diffusion_encoding
from lilymix.policy_data.holdout import align_duplicates
from lilymix.policy_data.new_policy import count_histograms
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS

_LARGEST_DEFAULT_IMAGE = 96


@dataclass(frozen=True)
class PolicySteps(torch.utils.data.Dataset):
    """Batches of `steps` with their domains numbered as the policy does, and padded to its widths."""

    steps: RobotSteps
    domain_ids: torch.Tensor
    action_width: int
    state_width: int

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: values[0] for name, values in self.__getitems__([index]).items()}

    def __getitems__(self, indices: Sequence[int]) -> dict[str, torch.Tensor]:
        batch = self.steps.__getitems__(indices)
        batch["domain_ids"] = self.domain_ids[batch["domain_ids"]]
        for name, width in (("actions", self.action_width), ("state", self.state_width)):
            if name in batch:
                batch[name] = pad(batch[name], (0, width - batch[name].shape[-1]))
        return batch


class PolicyInputs:
    """The `training` and `held_out` steps of a dataset as a policy observes them.

    A policy that has no statistics yet, and was not loaded from anywhere, is fitted to the data in place: it gets
    their domains, widths and units. Without a policy, a small discrete one is made.
    """

    def __init__(
        self,
        policy: PolicyPreTrainedModel | None,
        robots: RobotDataset,
        seed: int,
        domains: Sequence[str] | None = None,
    ) -> None:
        config = _default_config(robots) if policy is None else policy.config
        with writing_cache(folder := cache_folder("frames"), "HF_ASSETS_CACHE"):
            folder.mkdir(parents=True, exist_ok=True)
            self._scratch = tempfile.TemporaryDirectory(dir=folder)
            steps = RobotSteps(
                robots,
                SPLITS,
                domains,
                history=config.history,
                horizon=getattr(config, "horizon", 1),
                use_state=config.state_width > 0,
                image_size=config.image_size if config.backbone else None,
                scratch=Path(self._scratch.name),
                goal=config.goal,
                seed=seed,
            )
        if config.backbone and steps.frames is None:
            raise LilymixError(f"The policy has a camera, and {robots.name} has no image column. Keep one.")
        held = ~steps.episode_is_training[steps.row_episodes]
        align_duplicates(steps, held)
        training = steps.select(np.flatnonzero(~held))
        if policy is None:
            policy = DiscretePolicy(config)
        if not has_units(policy):
            _fit(policy, training)
        self.policy = policy
        ids = _domain_ids(policy.config, steps)
        widths = policy.config.action_width, policy.config.state_width
        self.training = PolicySteps(training, ids, *widths)
        self.held_out = PolicySteps(steps.select(np.flatnonzero(held)), ids, *widths)


def has_units(policy: PolicyPreTrainedModel) -> bool:
    """Whether its statistics are settled. Those of a stored policy are, even if it has none."""
    return policy.config.action_statistics is not None or bool(policy.name_or_path)


def untrained_copy(policy: PolicyPreTrainedModel) -> PolicyPreTrainedModel:
    """New weights in the same units, with the same blind guess and the same frozen camera."""
    config = copy.deepcopy(policy.config)
    fresh = type(policy)(config) if config.frozen_features else type(policy).with_pretrained_backbone(config)
    frozen = ("log_histograms", "encoder.camera.") if config.frozen_features else ("log_histograms",)
    fresh.load_state_dict({k: v for k, v in policy.state_dict().items() if k.startswith(frozen)}, strict=False)
    return fresh


def adopt_units(policy: PolicyPreTrainedModel, reference: PolicyPreTrainedModel) -> None:
    """Make a new policy observe what the reference does, in the same units, so that their losses compare."""
    shared = {name: getattr(reference.config, name) for name in _UNITS if hasattr(reference.config, name)}
    _rebuild(policy, shared)
    if isinstance(policy, DiscretePolicy) and isinstance(reference, DiscretePolicy):
        policy.log_histograms.copy_(reference.log_histograms)


def check_comparable(policy: PolicyPreTrainedModel, reference: PolicyPreTrainedModel) -> None:
    ours = policy.config.to_dict()
    theirs = reference.config.to_dict()
    different = [name for name in ("model_type", *_UNITS) if ours.get(name) != theirs.get(name)]
    if reference.config.backbone and not policy.config.backbone:
        different.append("backbone")
    if different:
        raise LilymixError(
            f"The policy and its reference differ in {format_list(different)}, so their losses cannot be compared. "
            "Give model=None for an untrained copy of the reference."
        )


_UNITS = (
    "domains", "action_width", "action_widths", "action_statistics", "action_origins", "state_width",
    "state_statistics", "history", "goal", "has_camera", "num_bins", "binning", "loss_dimensions", "horizon",
    "robots", "action_minimum", "action_maximum", "state_widths",
)  # fmt: skip


def _default_config(robots: RobotDataset) -> DiscretePolicyConfig:
    domains = robots.domains.values()
    sides = [max(domain.cameras[domain.primary_camera]) for domain in domains if domain.primary_camera]
    if not (sides or robots.state_width):
        raise LilymixError(f"{robots.name} has no state and no image column, so a policy would see nothing.")
    return DiscretePolicyConfig(
        history=2,
        state_width=robots.state_width,
        backbone="small" if sides else None,
        image_size=min(max(sides, default=_LARGEST_DEFAULT_IMAGE), _LARGEST_DEFAULT_IMAGE),
    )


def _fit(policy: PolicyPreTrainedModel, steps: RobotSteps) -> None:
    if not (steps.states.width or policy.config.backbone):
        raise LilymixError(f"The policy has no camera and {steps.dataset.name} has no state. Give it a `backbone`.")
    _rebuild(policy, diffusion_encoding(steps) if isinstance(policy, DiffusionPolicy) else delta_encoding(steps))
    if isinstance(policy, DiscretePolicy):
        count_histograms(policy, steps)


def _rebuild(policy: PolicyPreTrainedModel, settings: dict[str, Any]) -> None:
    """In place, so that the caller's object is the one that is trained. Parameters that still fit stay."""
    parameters = dict(policy.named_parameters())
    buffers = {name: tensor for name, tensor in policy.state_dict().items() if name not in parameters}
    config = copy.deepcopy(policy.config)
    config.update(settings)
    rebuilt: Any = type(policy)(config)
    policy.__dict__ = rebuilt.__dict__
    shapes = {name: tensor.shape for name, tensor in policy.state_dict().items()}
    kept = {name: tensor for name, tensor in (parameters | buffers).items() if shapes.get(name) == tensor.shape}
    policy.load_state_dict(kept, strict=False, assign=True)


def _domain_ids(config: PolicyConfig, steps: RobotSteps) -> torch.Tensor:
    """A policy of one domain takes any. Its widths must then be that domain's."""
    ids = []
    for record in steps.records:
        if record.name not in config.domains and len(config.domains) > 1:
            raise LilymixError(
                f"The policy knows the domains {format_list(config.domains)}, and not {record.name!r}. Give the data "
                "in a dict by those names, or with a `domain` column that holds them."
            )
        ids.append(config.domains.index(record.name) if record.name in config.domains else 0)
        action_width = config.action_widths[ids[-1]] if config.action_widths else config.action_width
        rows = (config.state_statistics or {}).get("offset")
        state_width = len(rows[ids[-1]]) if rows else config.state_width
        if record.action_width != action_width or (config.state_width and record.state_width != state_width):
            raise LilymixError(
                f"{record.name} has {record.action_width} numbers in an action and {record.state_width} in a state, "
                f"and the policy takes {action_width} and {state_width}. Give model=None for a new policy."
            )
    return torch.tensor(ids)
