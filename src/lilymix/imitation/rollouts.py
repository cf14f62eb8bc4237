"""Roll a policy out in a Gymnasium environment, and measure how often it succeeds."""

import contextlib
import json
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.stats import binomtest
from tqdm.auto import tqdm
from transformers import AutoConfig

from lilymix.errors import LilymixError
from lilymix.fingerprints import stable_seed
from lilymix.hub.locations import load_pretrained
from lilymix.imitation.observations import Observer, flatten
from lilymix.models.policy.configuration_diffusion import DiffusionPolicyConfig, check_range
from lilymix.models.policy.modeling_diffusion import DiffusionPolicy
from lilymix.options import option
from lilymix.textfiles import StrPath

if TYPE_CHECKING:
    import gymnasium

SUCCESS_KEYS = ("success", "is_success")


@dataclass(frozen=True)
class RolloutSettings:
    """How many episodes to run, and how the environment's observations reach the policy.

    ```python
    from lilymix import RolloutSettings

    settings = RolloutSettings(episodes=50, max_steps=300)
    ```
    """

    episodes: int = option(100, "How many rollouts to run.")
    seed: int = option(0, "Rollout i resets its environment with seed + i.")
    max_steps: int | None = option(None, "Steps after which a rollout has failed. By default the environment's limit.")
    num_envs: int = option(10, "Environments that the policy acts in at once. The result does not depend on it.")
    domain: str | None = option(None, "The domain to act in, for a policy of several robots.")
    action_steps: int | None = option(None, "Actions of a chunk to carry out. By default the policy's own setting.")
    inference_steps: int | None = option(None, "DDIM steps. By default the policy's own setting.")
    eta: float = option(0.0, "0 for DDIM; 1, with --inference_steps 100, for DDPM.")
    state_keys: list[str] | None = option(None, "The entries of a dict observation that make up the state, in order.")
    image_key: str | None = option(None, "The entry with the camera's frame. Nested entries are written `a/b`.")
    goal_key: str | None = option(None, "The entry with the goal frame, for a policy that takes one.")
    success_key: str | None = option(None, "The entry of `info` for success, if not `success` or `is_success`.")

    def __post_init__(self) -> None:
        for name, least in ("episodes", 1), ("num_envs", 1), ("max_steps", 1), ("seed", 0):
            if (value := getattr(self, name)) is not None and value < least:
                raise LilymixError(f"{name} is {value}. It must be at least {least}.")
        if not 0 <= self.eta <= 1:
            raise LilymixError(f"eta is {self.eta:g}. It must be from 0 to 1.")


@dataclass(frozen=True)
class Evaluation:
    """For each rollout, whether it succeeded at any step, how many steps it ran, and its highest reward."""

    successes: tuple[bool, ...]
    steps: tuple[int, ...]
    best_rewards: tuple[float, ...]

    @property
    def mean_best_reward(self) -> float:
        return sum(self.best_rewards) / len(self.best_rewards)

    @property
    def success_rate(self) -> float:
        return sum(self.successes) / len(self.successes)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval of the success rate."""
        low, high = binomtest(sum(self.successes), len(self.successes)).proportion_ci(0.95, method="wilson")
        return float(low), float(high)


def evaluate_policy(
    policy: DiffusionPolicy | StrPath,
    environment: str,
    settings: RolloutSettings | None = None,
    environment_arguments: Mapping[str, Any] | str | None = None,
) -> Evaluation:
    """Roll out a policy, given as a model, a folder or a Hub id, in an environment given by name.

    ```python
    from lilymix import RolloutSettings, evaluate_policy

    print(evaluate_policy("policy", "lilymix.demo.arm:lilymix/Arm-v0", RolloutSettings(episodes=10)).success_rate)
    ```

    `environment_arguments` are the environment's keyword arguments, as a mapping or as JSON.
    """
    from lilymix.imitation.environments import make_environment

    settings = settings or RolloutSettings()
    arguments = _keywords(environment_arguments)
    model = policy if isinstance(policy, DiffusionPolicy) else load_policy(policy)
    with contextlib.ExitStack() as stack:
        count = min(settings.num_envs, settings.episodes)
        envs = [stack.enter_context(make_environment(environment, arguments)) for _ in range(count)]
        return roll_out(model, envs, settings)


def load_policy(source: StrPath) -> DiffusionPolicy:
    """A saved diffusion policy, on the accelerator if there is one."""
    config = load_pretrained(AutoConfig, source, trust_remote_code=False)
    if not isinstance(config, DiffusionPolicyConfig):
        raise LilymixError(f"{source} holds a {config.model_type} model. Give the output of `lilymix policy train`.")
    model, report = load_pretrained(DiffusionPolicy, source, output_loading_info=True)
    if report["missing_keys"]:
        raise LilymixError(f"{source} lacks the weights {', '.join(sorted(report['missing_keys']))}. Save it again.")
    return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


@dataclass
class _Rollout:
    """A rollout in progress."""

    number: int
    env: "gymnasium.Env"
    generator: torch.Generator
    history: deque[Any]
    steps: int = 0
    success: bool = False
    best_reward: float = -math.inf


def roll_out(policy: DiffusionPolicy, envs: Sequence["gymnasium.Env"], settings: RolloutSettings) -> Evaluation:
    """Run the episodes over `envs`, which are copies of one environment. An episode stops at its first success."""
    config = policy.eval().config
    action_steps = config.action_steps if settings.action_steps is None else settings.action_steps
    try:
        check_range("action_steps", action_steps, "horizon", config.horizon)
        if settings.inference_steps is not None:
            check_range("inference_steps", settings.inference_steps, "diffusion_steps", config.diffusion_steps)
    except ValueError as error:
        raise LilymixError(str(error)) from error
    observer = Observer(policy, settings.domain, settings.state_keys, settings.image_key, settings.goal_key)
    observer.check_actions(envs[0].action_space)
    limit = settings.max_steps or getattr(envs[0].spec, "max_episode_steps", None)
    if limit is None:
        raise LilymixError("This environment states no time limit, so a rollout might never end. Give --max_steps.")
    success_keys = SUCCESS_KEYS if settings.success_key is None else (settings.success_key,)
    reported: set[str] = set()

    def begin(number: int, env: "gymnasium.Env") -> _Rollout:
        first = observer.read(env.reset(seed=settings.seed + number)[0])
        generator = torch.Generator().manual_seed(stable_seed("rollout", settings.seed + number))
        return _Rollout(number, env, generator, deque([first] * config.history, config.history))

    def act(episode: _Rollout, actions: np.ndarray) -> bool:
        """Carry out a chunk, and tell whether the episode is over."""
        space = episode.env.action_space
        for action in np.clip(actions, space.low, space.high).astype(space.dtype):
            observation, reward, terminated, truncated, info = episode.env.step(action)
            episode.best_reward = max(episode.best_reward, float(reward))
            info = flatten(info)
            reported.update(info)
            episode.steps += 1
            episode.success = any(_is_true(info.get(key, False), key) for key in success_keys)
            if episode.success or terminated or truncated or episode.steps >= limit:
                return True
            episode.history.append(observer.read(observation))
        return False

    waiting, idle = deque(range(settings.episodes)), list(envs)
    running: list[_Rollout] = []
    finished: dict[int, _Rollout] = {}
    with tqdm(total=settings.episodes, desc="Rollouts", disable=None, leave=False) as progress:
        while waiting or running:
            while waiting and idle:
                running.append(begin(waiting.popleft(), idle.pop()))
            chunks = policy.predict_actions(
                **observer.batch([episode.history for episode in running]),
                generator=[episode.generator for episode in running],
                inference_steps=settings.inference_steps,
                eta=settings.eta,
            )
            for episode, chunk in zip(running, chunks[:, :action_steps].cpu().numpy(), strict=True):
                if act(episode, chunk):
                    episode.history.clear()
                    finished[episode.number] = episode
                    idle.append(episode.env)
                    progress.update()
            running = [episode for episode in running if episode.number not in finished]
    # Only now, since some environments mention success only when it happens.
    if reported.isdisjoint(success_keys):
        raise LilymixError(
            f"In {settings.episodes} rollouts the environment's `info` never held {' or '.join(success_keys)}, so "
            f"success cannot be told. It held: {', '.join(sorted(map(str, reported))) or 'nothing'}. Set --success_key."
        )
    results = ((rollout.success, rollout.steps, rollout.best_reward) for _, rollout in sorted(finished.items()))
    return Evaluation(*zip(*results, strict=True))


def _is_true(value: Any, key: str) -> bool:
    # Python would take NaN, or the text "False", for a success.
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise LilymixError(f"The environment's info[{key!r}] is {value!r}, not one truth value. Set --success_key.")
    return bool(array.item() > 0)


def _keywords(arguments: Mapping[str, Any] | str | None) -> Mapping[str, Any]:
    with contextlib.suppress(json.JSONDecodeError):
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments or {}
        if isinstance(parsed, Mapping):
            return parsed
    raise LilymixError(f"""The environment's arguments must be a JSON object like {{"camera": true}}: {arguments}""")
