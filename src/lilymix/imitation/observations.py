"""Turn an environment's observations into the inputs that a policy was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lilymix.errors import LilymixError
from lilymix.models.policy.modeling_diffusion import DiffusionPolicy
from lilymix.policy_data.frames import square_frame
from lilymix.textfiles import check_names

STATE_KEYS = ("state", "agent_pos", "observation")


@dataclass(frozen=True)
class Observation:
    """One step as the policy takes it: `state` (S,), and `frame` and `goal` (3, size, size), where it has them."""

    state: np.ndarray
    frame: np.ndarray | None
    goal: np.ndarray | None


class Observer:
    """Reads observations for one domain of a policy. An observation is an array, or a dict of them at any depth."""

    def __init__(
        self,
        policy: DiffusionPolicy,
        domain: str | None = None,
        state_keys: Sequence[str] | None = None,
        image_key: str | None = None,
        goal_key: str | None = None,
    ) -> None:
        self.config, self.device = policy.config, policy.device
        domains = self.config.domains
        self.domain = domain or self.config.default_domain or (domains[0] if len(domains) == 1 else None)
        if self.domain is None:
            raise LilymixError(f"This policy acts differently in each of {', '.join(domains)}. Choose with --domain.")
        check_names([self.domain], domains, "domain", "The policy")
        if self.config.goal and goal_key is None:
            raise LilymixError("This policy takes a goal frame. Name the observation's entry for it with --goal_key.")
        self.state_width, self.action_width = policy.widths(self.domain)
        self.has_camera = not self.config.has_camera or self.config.has_camera[domains.index(self.domain)]
        self.state_keys, self.image_key, self.goal_key = state_keys, image_key, goal_key

    def check_actions(self, space: Any) -> None:
        if not hasattr(space, "low") or space.shape != (self.action_width,):
            raise LilymixError(
                f"The environment takes actions of {space}, and the policy gives {self.action_width} numbers a step "
                f"for {self.domain!r}. Use the environment that the demonstrations came from."
            )

    def read(self, observation: Any) -> Observation:
        """A copy of what the policy needs, since an environment may reuse its arrays."""
        named = observation if isinstance(observation, Mapping) else {"observation": observation}
        entries = {name: np.asarray(value) for name, value in flatten(named).items()}
        state = self._state(entries) if self.state_width else np.zeros(0, np.float32)
        frame = None if self.config.backbone is None else self._frame(entries, self.image_key)
        return Observation(state, frame, self._frame(entries, self.goal_key) if self.config.goal else None)

    def batch(self, histories: Sequence[Sequence[Observation]]) -> dict[str, Any]:
        """The arguments of `predict_actions` for several episodes' latest steps."""
        inputs: dict[str, Any] = {}
        if self.config.state_width:
            inputs["state"] = [[step.state for step in history] for history in histories]
        if self.config.backbone is not None:
            inputs["pixel_values"] = [
                [step.frame for step in history] + [history[-1].goal] * self.config.goal for history in histories
            ]
        tensors = {name: torch.from_numpy(np.array(values)).to(self.device) for name, values in inputs.items()}
        return {**tensors, "domain": self.domain}

    def _state(self, entries: dict[str, np.ndarray]) -> np.ndarray:
        keys = self.state_keys or [key for key in STATE_KEYS if key in entries][:1]
        if not keys:
            raise LilymixError(f"The observation has {_listing(entries)}. Name the state's parts with --state_keys.")
        check_names(keys, entries, "entry", "The observation")
        state = np.concatenate([entries[key].ravel() for key in keys], dtype=np.float32)
        if len(state) != self.state_width:
            raise LilymixError(
                f"The environment's state has {len(state)} numbers, and the policy was trained on {self.state_width} "
                f"for {self.domain!r}. The observation has {_listing(entries)}; --state_keys chooses among them."
            )
        return state

    def _frame(self, entries: dict[str, np.ndarray], key: str | None) -> np.ndarray:
        size = self.config.image_size
        if not self.has_camera:
            return np.zeros((3, size, size), np.uint8)
        frames = {name: value for name, value in entries.items() if value.dtype == np.uint8 and value.shape[2:] == (3,)}
        cameras = [name for name in frames if name != self.goal_key]
        if key is None and len(cameras) != 1:
            raise LilymixError(
                f"The policy needs one camera's uint8 RGB frames, and the observation has {_listing(entries)}. "
                "Choose with --image_key, turn on a camera with --env_kwargs, or train with --observe state."
            )
        check_names([key or cameras[0]], frames, "uint8 RGB frame", "The observation")
        return square_frame(frames[key or cameras[0]], size)


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested dicts, under names such as `pixels/top`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _listing(entries: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name} {value.shape}" for name, value in entries.items())
