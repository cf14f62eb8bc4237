"""`mix learn`: from a robot dataset to mixture weights, a report and the reference model."""

import copy
import json
import logging
from dataclasses import replace

import numpy as np
import torch

from lilymix.errors import LilymixError
from lilymix.hub.cards import RunRecord
from lilymix.hub.locations import downloading, public_name
from lilymix.hub.output import CARD
from lilymix.hub.weights_file import KIND, WEIGHTS_FILE
from lilymix.imitation.episode_weights import weigh_episodes
from lilymix.imitation.learning_config import LearnConfig, read_bounds
from lilymix.imitation.methods import METHODS
from lilymix.imitation.named_weights import resolve_weights
from lilymix.imitation.remix.frozen_features import encode_frames
from lilymix.imitation.remix.report import REPORT_FILE, mixture_report
from lilymix.imitation.remix.run import RemixInputs, SeedResult, remix
from lilymix.imitation.remix.summary import summarize
from lilymix.imitation.remix.target import PREFIX, open_target
from lilymix.imitation.selection import episode_table, select_episodes
from lilymix.mixing.weights import MixtureWeights, weights_folder
from lilymix.models.policy import DiscretePolicy
from lilymix.models.policy.cameras import FrozenCamera, TrainedCamera
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.audit import audit_robots
from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import SPLITS
from lilymix.robots.episode_table import EpisodeTable
from lilymix.textfiles import StrPath
from lilymix.training import MODEL_FILES, TrainingRun

logger = logging.getLogger(__name__)

REFERENCE_FOLDER = "reference"
_WRITES = (WEIGHTS_FILE, REPORT_FILE, CARD, *(f"{REFERENCE_FOLDER}/{name}" for name in MODEL_FILES))
_RECORDED = ("method", "seed", "max_steps", "learning_rate", "hidden_size", "backbone", "train_backbone")


def learn_mixture(dataset: StrPath | RobotDataset, args: LearnConfig | None = None) -> MixtureWeights:
    """Learn how much to draw from each domain of `dataset`, a folder or a Hub id, and write `args.output_dir`.

    ```python
    from lilymix import LearnConfig, learn_mixture

    print(learn_mixture("robots", LearnConfig(output_dir="weights", images=False)).weights)
    ```

    An interrupted run resumes, and a finished one is read back.
    """
    args = args or LearnConfig()
    if args.resume_from_checkpoint:
        raise LilymixError(
            "`mix learn` resumes by itself. Run the same command again without --resume_from_checkpoint."
        )
    robots = dataset if isinstance(dataset, RobotDataset) else RobotDataset(dataset)
    prior = np.array(list(resolve_weights(robots, args.prior).values()))
    floors, caps = read_bounds(args, list(robots.domains), prior)
    args.resolved(robots)  # refuses settings under which the policies would see nothing
    target = open_target(args.target, robots) if args.target else None
    table = None if args.episodes is None and METHODS[args.method].audits else episode_table(args.episodes)
    unused = [name for name, share in zip(robots.domains, prior * caps, strict=True) if not share]
    inputs = {
        "dataset": robots.digest,
        "prior": prior,
        "episodes": table.rows if table else unused,
        "target": target and target.digest,
    }
    given_prior = args.prior not in ("size", "equal")
    reads = [each.stored.path for each in (robots, target) if each] + [weights_folder(args.prior)] * given_prior
    with TrainingRun(args, KIND, inputs, reads, _WRITES, applied_last=("floor", "cap")) as run:
        if run.finished:
            return MixtureWeights.from_pretrained(run.output.path)
        _check_backbone(args.resolved(robots))
        table, notes = _audit(robots, unused, run) if table is None else (table, [])
        selection = select_episodes(robots, table)
        kept_shares = np.array([selection.kept_share(name) for name in robots.domains])
        if not (prior := prior * kept_shares).any():
            raise LilymixError(
                "No episode is kept of any domain that has a prior. Pass --episodes all, or another --prior."
            )
        problem = _read(selection.kept, target, prior[kept := kept_shares > 0] / prior.sum(), run)
        resolved, notes = problem.args, notes + problem.steps.notes
        outcomes = []
        for index in range(resolved.seeds):
            logger.info("Seed %d of %d: a reference of %d steps.", index + 1, resolved.seeds, resolved.max_steps)
            outcomes.append(remix(problem, resolved.seed + index))

        settings = run.settings | {name: getattr(resolved, name) for name in _RECORDED}
        if given_prior:
            settings["prior"] = public_name(args.prior)
        data = {"dataset": robots.name, "digest": robots.digest} | ({"target": target.name} if target else {})
        within = {}
        if args.weigh_episodes and METHODS[args.method].weighs_episodes:
            within = {name: weigh_episodes(selection, name, args.review_weight) for name in selection.kept.domains}
        record = RunRecord(data, settings, notes=notes)
        mixture = summarize(problem, outcomes, selection, within, (floors[kept], caps[kept]), record)
        if run.is_main:
            mixture.write_files(run.stage, run.output.name)
            (run.stage / REPORT_FILE).write_text(
                mixture_report(mixture, outcomes[0], selection.table), encoding="utf-8"
            )
            _save_reference(problem, outcomes[0], RunRecord(data, settings, _reference_results(outcomes[0]), notes))
        run.commit()
    return mixture


def _audit(dataset: RobotDataset, unused: list[str], run: TrainingRun) -> tuple[EpisodeTable, list[str]]:
    def audit() -> bytes:
        logger.info("Auditing the episodes. `--episodes all` keeps them all.")
        result = audit_robots(dataset, unused_domains=unused)
        columns = {name: result.episodes.columns(name) for name in dataset.domains}
        return json.dumps([columns, result.describe_groups() + result.notes]).encode()

    columns, notes = json.loads(run.compute_once(run.scratch / "audit.json", audit))
    for note in notes:
        logger.info("%s", note)
    return EpisodeTable.from_columns(columns), notes


def _read(
    dataset: RobotDataset, target: RobotDataset | None, prior: np.ndarray, run: TrainingRun[LearnConfig]
) -> RemixInputs:
    args = run.args.resolved(dataset)

    def read(robots: RobotDataset) -> RobotSteps:
        return RobotSteps(
            robots,
            SPLITS,
            history=args.history,
            use_state=args.state,
            image_size=args.image_size if args.train_backbone else None,
            scratch=run.scratch,
            goal=args.goal and args.images,
            augment=bool(args.augment),
            shift_copies=METHODS[args.method].shifts_copies,
            seed=args.seed,
        )

    steps, frozen, own_frozen = read(dataset), None, None
    joined = read(dataset.join(target, PREFIX)) if target else steps
    if args.images and not args.train_backbone:
        frozen = encode_frames(joined, args, run)
        steps.features = joined.features = frozen.values
        own_frozen = replace(frozen, statistics={key: rows[: len(prior)] for key, rows in frozen.statistics.items()})
    problem = RemixInputs(run, args, steps, own_frozen, prior, [_tasks(dataset, name) for name in steps.names])
    return replace(problem, with_target=replace(problem, steps=joined, frozen=frozen)) if target else problem


def _check_backbone(args: LearnConfig) -> None:
    """Fetch the backbone and pass one frame through it, before any long work."""
    if args.backbone is None or args.image_size is None:
        return
    frame = torch.zeros(1, 1, 3, args.image_size, args.image_size, dtype=torch.uint8)
    way_out = "Name a pretrained convolutional timm model, or use `--backbone small` or --no_images."
    with downloading(f"Cannot use the backbone {args.backbone!r} at {args.image_size} px.", way_out), torch.no_grad():
        camera = (TrainedCamera if args.train_backbone else FrozenCamera)(args.backbone, 1, args.image_size, True)
        camera.eval()(frame)


def _tasks(dataset: RobotDataset, name: str) -> frozenset[str]:
    tables = dataset.tables(name, columns=["task"])
    texts = {(task or "").strip().casefold() for table in tables for task in table["task"].unique().to_pylist()}
    return frozenset(texts - {""})  # two domains that name no task are not known to share one


def _reference_results(outcome: SeedResult) -> dict[str, float]:
    reference, checkpoint = outcome.reference, outcome.common_checkpoint
    losses = reference.by_domain(reference.losses[checkpoint])
    scored = {name: float(loss) for name, loss in zip(reference.trial.config.domains, losses, strict=True) if loss >= 0}
    return {"step": reference.steps[checkpoint]} | {f"held-out nats, {name}": loss for name, loss in scored.items()}


def _save_reference(problem: RemixInputs, outcome: SeedResult, record: RunRecord) -> None:
    """Save the common checkpoint. A frozen camera, which training did without, is put in front of it."""
    policy = outcome.reference.policy(outcome.common_checkpoint)
    if problem.frozen is not None:
        config = copy.deepcopy(policy.config)
        config.backbone = problem.args.backbone
        camera = {f"encoder.camera.{name}": tensor for name, tensor in problem.frozen.camera.state_dict().items()}
        tensors, policy = policy.state_dict() | camera, DiscretePolicy(config)
        policy.load_state_dict(tensors)
    problem.run.save_model(policy, record, subfolder=REFERENCE_FOLDER)
