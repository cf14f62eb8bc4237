"""Train the final diffusion policy on a mixture of robot domains."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from transformers import set_seed

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import downloading
from lilymix.imitation.diffusion_trainer import DiffusionTrainer
from lilymix.imitation.named_weights import resolve_mixture, resolve_weights
from lilymix.imitation.policy_config import PolicyTrainingConfig
from lilymix.imitation.selection import EpisodeSelection
from lilymix.mixing.sampler import keep_batch
from lilymix.models.policy.configuration_diffusion import DiffusionPolicyConfig
from lilymix.models.policy.modeling_diffusion import DiffusionPolicy
from lilymix.policy_data.encoding import diffusion_encoding
from lilymix.policy_data.frames import decoding_workers
from lilymix.policy_data.holdout import align_duplicates
from lilymix.policy_data.steps import RobotSteps
from lilymix.progress import show_progress
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS, Domain
from lilymix.textfiles import StrPath
from lilymix.training import TrainingRun, refuse_diverged

logger = logging.getLogger(__name__)

GPU_BACKBONE = "resnet18.a1_in1k"
DEFAULT_PASSES = 100
FEWEST_UPDATES, MOST_UPDATES, MOST_CPU_UPDATES = 2_000, 400_000, 20_000
VALIDATION_STEPS = 1024


@dataclass(frozen=True)
class TrainedPolicy:
    """Where the policy is, the probabilities that it was trained by, and its denoising loss on held-out episodes."""

    path: Path
    weights: dict[str, float]
    updates: int
    validation_losses: dict[str, float]


def train_policy(dataset: StrPath, args: PolicyTrainingConfig) -> TrainedPolicy:
    """Train a `DiffusionPolicy` on `dataset` by `args.weights`, and write it to `args.output_dir`. A rerun resumes.

    ```python
    from lilymix import PolicyTrainingConfig, train_policy

    train_policy("robots", PolicyTrainingConfig(output_dir="trained", weights="mix", max_steps=20))
    ```
    """
    selection, robots, weights, target = _mixture(dataset, args)
    image_size = _image_size([robots.domains[name] for name in weights], args)
    inputs = {"dataset": robots.digest, "weights": weights, "device": args.device.type}
    if within := {name: each for name, each in selection.episode_weights.items() if each}:
        inputs["episode weights"] = digest(within)
    reads = [robots.stored.path, *([target.stored.path] if target else [])]
    with TrainingRun(args, DiffusionPolicyConfig.model_type, inputs, reads) as run:
        if not run.finished:
            steps, held_out = _read(robots, list(weights), image_size, args, run.scratch)
            model = _new_policy(
                steps, [name for name in weights if name in (target or robots).domains], image_size, args
            )
            updates = _count_updates(len(steps), args)
            _fit(model, steps, held_out, list(weights.values()), _step_weights(steps, selection), updates, run)
            episodes = {record.name: len(record.episodes["train"]) for record in steps.records}
            data = {"dataset": robots.name, "digest": robots.digest, "weights": weights, "training episodes": episodes}
            if target:
                data["co-trained with"] = target.name
            losses = _validation_losses(model, held_out, args.per_device_eval_batch_size) if run.is_main else {}
            results = {"updates": updates, "validation loss": losses}
            run.save_model(model, RunRecord(data, run.settings, results, steps.notes))
            run.commit()
        record = RunRecord.load(run.output.path)
    return TrainedPolicy(run.output.path, weights, record.results["updates"], record.results["validation loss"])


def _fit(
    model: DiffusionPolicy,
    steps: RobotSteps,
    held_out: RobotSteps,
    probabilities: list[float],
    step_weights: np.ndarray,
    updates: int,
    run: TrainingRun[PolicyTrainingConfig],
) -> None:
    args, backbone = run.args, model.config.backbone
    if args.eval_strategy != "no" and not len(held_out):
        raise LilymixError("These domains have no validation episodes. Leave out --eval_strategy.")
    rate = args.learning_rate
    if rate is None:
        rate = 2e-3 if args.denoiser == "mlp" and backbone in (None, "small") else 2e-4
    decoders = decoding_workers() if backbone and args.device.type != "cpu" else 0
    arguments = run.arguments(
        max_steps=updates,
        learning_rate=rate,
        dataloader_num_workers=args.dataloader_num_workers or decoders,
        label_names=["actions"],
        prediction_loss_only=True,
    )
    trainer = DiffusionTrainer(
        model,
        arguments,
        steps,
        domains=steps.domains,
        domain_names=steps.names,
        probabilities=probabilities,
        example_weights=step_weights,
        data_collator=keep_batch,
        eval_dataset=held_out,
    )
    logger.info("Training on %d steps of %s for %d updates", len(steps), ", ".join(steps.names), updates)
    show_progress(trainer, "Training the policy")
    trainer.train(resume_from_checkpoint=run.last_checkpoint())
    refuse_diverged(model, "policy", rate)


def _mixture(
    source: StrPath, args: PolicyTrainingConfig
) -> tuple[EpisodeSelection, RobotDataset, dict[str, float], RobotDataset | None]:
    """The selection, its kept episodes with the target task's, the positive weights, and the target task's dataset."""
    selection, shares = resolve_mixture(RobotDataset(source), args.weights, args.episodes)
    weights = {name: share for name, share in shares.items() if share > 0}
    if not args.cotrain:
        return selection, selection.kept, weights, None
    target = RobotDataset(args.cotrain)
    selection = replace(selection, episode_weights={name: selection.episode_weights[name] for name in weights})
    of_target = {name: args.cotrain_share * share for name, share in resolve_weights(target).items() if share > 0}
    if shared := sorted(weights.keys() & target.domains.keys()):
        raise LilymixError(
            f"{source} and {args.cotrain} both have a domain named {shared[0]!r}. "
            "Build the target task under another name, as in `lilymix robots build target=SOURCE`."
        )
    weights = {name: (1 - args.cotrain_share) * share for name, share in weights.items()} | of_target
    return selection, selection.kept.join(target), weights, target


def _step_weights(steps: RobotSteps, selection: EpisodeSelection) -> np.ndarray:
    """(N,) each step has the weight of its episode. Those of a target task have 1."""
    by_episode = np.ones(len(steps.episode_domains))
    for domain, name in enumerate(steps.names):
        if selection.episode_weights.get(name):
            by_episode[(steps.episode_domains == domain) & steps.episode_is_training] = selection.weights_of(name)
    return by_episode[steps.row_episodes[steps.rows]]


def _image_size(records: Sequence[Domain], args: PolicyTrainingConfig) -> int | None:
    """The side of the frames, or None for a policy without a camera. Every domain must show the policy something."""
    sides = [max(record.cameras[record.primary_camera]) for record in records if record.primary_camera]
    use_state, use_images = args.observe != "images", args.observe != "state"
    for record in records:
        if not ((use_state and record.state_width) or (use_images and record.primary_camera)):
            lacking = {"all": "state and no camera", "state": "state", "images": "camera"}[args.observe]
            raise LilymixError(
                f"The domain {record.name!r} has no {lacking}, so the policy would see nothing there. "
                "Change --observe, build the dataset with what it lacks, or give the domain the weight 0."
            )
    if not (use_images and sides):
        if args.goal:
            raise LilymixError("A goal is a frame, and this policy has no camera. Leave out --goal.")
        return None
    return args.image_size or min(max(sides), 96 if args.device.type == "cpu" else 224)


def _read(
    dataset: RobotDataset, names: list[str], image_size: int | None, args: PolicyTrainingConfig, scratch: Path
) -> tuple[RobotSteps, RobotSteps]:
    """The training steps and the held-out ones."""
    steps = RobotSteps(
        dataset,
        SPLITS,
        names,
        history=args.history,
        horizon=args.horizon or (4 if args.denoiser == "mlp" else 16),
        use_state=args.observe != "images",
        image_size=image_size,
        scratch=scratch,
        goal=args.goal,
        seed=args.seed,
    )
    align_duplicates(steps, held := ~steps.episode_is_training[steps.row_episodes])
    return steps.select(np.flatnonzero(~held), args.augment), steps.select(np.flatnonzero(held))


def _new_policy(
    steps: RobotSteps, intended: list[str], image_size: int | None, args: PolicyTrainingConfig
) -> DiffusionPolicy:
    """The policy is `intended` for the target task if there is one. Among several robots, the caller has to choose."""
    on_cpu = args.device.type == "cpu"
    backbone = None if image_size is None else args.backbone or ("small" if on_cpu else GPU_BACKBONE)
    encoding = diffusion_encoding(steps)
    robots = set(encoding["robots"][-len(intended) :])
    unambiguous = len(intended) == 1 or (len(robots) == 1 and not args.domain_embedding)
    set_seed(args.seed)
    with downloading("Cannot make this policy:", "Check its settings."):
        config = DiffusionPolicyConfig(
            **encoding,
            default_domain=intended[0] if unambiguous else None,
            domain_embedding=args.domain_embedding,
            backbone=backbone,
            image_size=image_size or 0,
            denoiser=args.denoiser,
            horizon=steps.horizon,
            hidden_size=args.hidden_size or (64 if args.denoiser == "unet" and on_cpu else 256),
            num_layers=args.num_layers,
            diffusion_steps=args.diffusion_steps,
            inference_steps=args.inference_steps,
        )
        return DiffusionPolicy.with_pretrained_backbone(config)


def _count_updates(examples: int, args: PolicyTrainingConfig) -> int:
    if args.max_steps > 0:
        return args.max_steps
    per_pass = examples / (args.train_batch_size * args.gradient_accumulation_steps * args.world_size)
    if args.num_train_epochs > 0:
        return math.ceil(args.num_train_epochs * per_pass)
    most = MOST_CPU_UPDATES if args.device.type == "cpu" else MOST_UPDATES
    return min(max(math.ceil(DEFAULT_PASSES * per_pass), FEWEST_UPDATES), most)


@torch.no_grad()
def _validation_losses(model: DiffusionPolicy, steps: RobotSteps, batch_size: int) -> dict[str, float]:
    """The mean denoising loss on evenly spread held-out steps of each domain that has any, under fixed noise."""
    model.eval()
    domains, losses = steps.domains, {}
    for index in np.unique(domains):
        rows = np.flatnonzero(domains == index)
        rows = rows[:: math.ceil(len(rows) / VALIDATION_STEPS)]
        generator, config, total = torch.Generator().manual_seed(0), model.config, 0.0
        noise = torch.randn(len(rows), config.horizon, config.action_width, generator=generator)
        timesteps = torch.randint(config.diffusion_steps, (len(rows),), generator=generator)
        for part in np.split(np.arange(len(rows)), range(batch_size, len(rows), batch_size)):
            batch = steps.__getitems__(rows[part]) | {"noise": noise[part], "timesteps": timesteps[part]}
            total += model(**{name: values.to(model.device) for name, values in batch.items()}).losses.sum().item()
        losses[steps.names[index]] = total / len(rows)
    return losses
