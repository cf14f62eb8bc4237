"""Meta-World demonstrations by operators of chosen skill: the task's scripted expert with noise on its actions."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lilymix.demo.writers import SimulatedEpisode, write_lerobot
from lilymix.imitation.environments import MetaWorldTask

LONGEST_EPISODE = 200
OBJECT_X = 4
# Rollouts use small seeds, so no placement that is evaluated was demonstrated.
FIRST_SEED = 10**6

# The experts ask for more than the action limits allow, and say so at every step.
warnings.filterwarnings("ignore", message="Constant.s. may be too high")


@dataclass(frozen=True)
class Operator:
    """`noise` is the standard deviation added to actions in [-1, 1]; None acts uniformly at random.

    An operator is only given episodes whose object starts with its x in `region`.
    """

    name: str
    noise: float | None
    episodes: int = 40
    region: tuple[float, float] = (-np.inf, np.inf)


@dataclass(frozen=True)
class Scenario:
    """A task, its operators with the most skilled first, and a rollout's steps: about twice what that one needs."""

    task: str
    operators: tuple[Operator, ...]
    time_limit: int


MIXED = (Operator("clean", 0.05), Operator("okay", 0.3), Operator("sloppy", 0.8), Operator("random", None))
# All three are competent and each alone covers a part of the table, so dropping any of them should cost success.
COMPETENT = (
    Operator("left", 0.05, 30, (-np.inf, -0.033)),
    Operator("middle", 0.1, 45, (-0.033, 0.033)),
    Operator("right", 0.2, 60, (0.033, np.inf)),
)
SCENARIOS = {
    "pick-place": Scenario("pick-place-v3", MIXED, 110),
    "peg-insert": Scenario("peg-insert-side-v3", MIXED, 150),
    "no-junk": Scenario("pick-place-v3", COMPETENT, 110),
}


def record(scenario: Scenario) -> Iterator[SimulatedEpisode]:
    """Each operator's episodes, failures included, until success or `LONGEST_EPISODE` steps."""
    from metaworld.policies import ENV_POLICY_MAP

    env, expert, rng = MetaWorldTask(scenario.task), ENV_POLICY_MAP[scenario.task](), np.random.default_rng(0)
    env.reset(seed=FIRST_SEED)
    for operator in scenario.operators:
        for _ in range(operator.episodes):
            state = env.reset()[0]
            while not operator.region[0] <= state[OBJECT_X] < operator.region[1]:
                state = env.reset()[0]
            states, actions, success = [], [], False
            while not success and len(states) < LONGEST_EPISODE:
                if operator.noise is None:
                    action = rng.uniform(-1, 1, 4)
                else:
                    action = np.clip(expert.get_action(state.copy()), -1, 1) + rng.normal(0, operator.noise, 4)
                states.append(state)
                actions.append(np.clip(action, -1, 1).astype(np.float32))
                state, _, _, _, info = env.step(actions[-1])
                success = bool(info["success"])
            yield SimulatedEpisode(operator.name, np.array(states, np.float32), np.array(actions), success)


def write_scenario(scenario: Scenario, folder: Path) -> dict[str, dict[str, int]]:
    """Write the demonstrations as a LeRobot dataset; returns each operator's episodes, successes and steps."""
    recordings = list(record(scenario))
    state_names = [f"observation_{index}" for index in range(recordings[0].states.shape[1])]
    action_names = ["delta_x", "delta_y", "delta_z", "effort"]
    write_lerobot(folder, recordings, task=scenario.task, fps=80, state_names=state_names, action_names=action_names)
    summary = {}
    for operator in scenario.operators:
        own = [recording for recording in recordings if recording.operator == operator.name]
        summary[operator.name] = {
            "episodes": len(own),
            "successes": sum(recording.success for recording in own),
            "steps": sum(len(recording.actions) for recording in own),
        }
    return summary
