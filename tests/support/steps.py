"""A tiny model of each kind that we train, with batches of different sizes as its trainer makes them."""

import torch

from lilymix import NavigationDataset, PretrainingDataset, TaskData
from lilymix.cuda_graphs import map_tensors
from lilymix.models.lily import LilyForNavigation, LilyForPathRanking
from lilymix.models.lily.modeling_pretraining import PRETRAINING_TASKS
from lilymix.models.policy import DiffusionPolicy, DiffusionPolicyConfig, DiscretePolicy, DiscretePolicyConfig
from lilymix.vln.agents.collator import PathCollator
from lilymix.vln.agents.imitation import training_inputs
from lilymix.vln.agents.search import Agent
from lilymix.vln.agents.tour_walks import WalkingCollator
from lilymix.vln.samples.collator import PretrainingCollator
from tests.support.frames import write_tours
from tests.support.lily import tiny_lily, tiny_processor
from tests.support.navigation import WORDS, task_values, write_task

# Heads 8 wide, the least that flash attention takes.
HEADS = {"num_attention_heads": 3, "visual_num_attention_heads": 4}
SIZES = (2, 5, 2)


def _items(dataset, size, seed):
    return [(dataset[(seed + row) % len(dataset)], 10 * seed + row) for row in range(size)]


def pretraining(folder):
    dataset = PretrainingDataset.from_tours(write_tours(folder / "tours", videos=3, test_videos=1))
    collate = WalkingCollator(PretrainingCollator(tiny_processor(), PRETRAINING_TASKS), torch.zeros(16))
    batches = [collate([dataset[10 * seed + row] for row in range(size)]) for seed, size in enumerate(SIZES)]
    return tiny_lily(use_map=True, **HEADS), [
        {name: x for name, x in batch.items() if name != "kinds"} for batch in batches
    ]


def ranking(folder):
    dataset = NavigationDataset.from_task(TaskData(**task_values(write_task(folder))))
    collate = PathCollator(dataset.env, tiny_processor(WORDS), views_per_node=3).ranking
    model = tiny_lily(LilyForPathRanking, words=WORDS, **HEADS)
    return model, [collate(_items(dataset, size, seed)) for seed, size in enumerate(SIZES)]


def map_agent(folder):
    """On REVERIE, so with objects. The batches hold the agent's walks too."""
    dataset = NavigationDataset.from_task(TaskData(**task_values(write_task(folder), "reverie")))
    width = dataset.env.objects.feature_size
    model = tiny_lily(LilyForNavigation, words=WORDS, use_map=True, object_feature_size=width, **HEADS)
    agent = Agent(model, tiny_processor(WORDS), dataset.env)
    return model, [training_inputs(agent, _items(dataset, size, seed), True, 0.4) for seed, size in enumerate(SIZES)]


def _observations(config, frames):
    return {
        "domain_ids": torch.zeros(4, dtype=torch.long),
        "state": torch.randn(4, config.history, config.state_width),
        "pixel_values": torch.randint(256, (4, frames, 3, 24, 24), dtype=torch.uint8),
        "augmentation": torch.rand(4, 5),
    }


def discrete_policy(folder):
    torch.manual_seed(0)
    config = DiscretePolicyConfig(backbone="small", image_size=24, hidden_size=16)
    batches = [_observations(config, config.num_frames) | {"actions": torch.randn(4, 7)} for _ in SIZES]
    return DiscretePolicy(config), batches


def diffusion_policy(folder):
    torch.manual_seed(0)
    config = DiffusionPolicyConfig(denoiser="unet", hidden_size=16, num_layers=2)

    def batch():
        actions, noise = torch.randn(2, 4, config.horizon, config.action_width)
        drawn = {"actions": actions, "noise": noise, "timesteps": torch.randint(config.diffusion_steps, (4,))}
        return {name: _observations(config, 1)[name] for name in ("domain_ids", "state")} | drawn

    return DiffusionPolicy(config), [batch() for _ in SIZES]


STEPS = {step.__name__: step for step in (pretraining, ranking, map_agent, discrete_policy, diffusion_policy)}


def loss_and_gradients(model, batches, call=None):
    """Each batch's loss, and the gradients that they accumulate, on the CPU."""
    model.train().zero_grad()
    losses = []
    for scale, batch in enumerate(batches, start=1):
        losses.append((model if call is None else call)(**batch).loss)
        (losses[-1] / scale).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return map_tensors({"losses": torch.stack(losses), **gradients}, lambda tensor: tensor.detach().float().cpu())


class Rerunner:
    """Stands in for the recorder of CUDA graphs: it replays a pass by running it again, on the same buffers."""

    device = torch.device("cpu")
    memory = 1000

    def __init__(self, kept=1):
        self.kept = kept
        self.recordings = 0

    def forget(self):
        pass

    def try_out(self, forward, backward):
        with torch.random.fork_rng([]):
            forward()
            backward()
        return self.kept

    def record(self, work):
        self.recordings += 1
        return torch.set_grad_enabled(torch.is_grad_enabled())(work)
