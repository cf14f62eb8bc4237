"""`lilymix demo`: simulated files, passed through the code that a user's own files go through."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm.contrib.concurrent import thread_map

from lilymix.demo.arm import FAULTS, IMAGE_SIZE, write_demonstrations
from lilymix.demo.captioned_houses import write_captioned_houses
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.output import OutputFolder
from lilymix.hub.stored import open_dataset
from lilymix.imitation.learning import learn_mixture
from lilymix.imitation.learning_config import LearnConfig
from lilymix.mixing.weights import MixtureWeights
from lilymix.options import option
from lilymix.robots.audit import AuditResult, audit_robots
from lilymix.robots.build import build_robots
from lilymix.robots.settings import RobotsSettings
from lilymix.tours.build import BuiltTours, build_tours
from lilymix.tours.settings import NO_ROOM_MODEL, TourSettings
from lilymix.vln.features.extraction import ExtractionSettings, extract_features
from lilymix.vln.finetuning import finetune
from lilymix.vln.finetuning_config import FinetuningConfig
from lilymix.vln.predict import PredictionResult, PredictionSettings, predict
from lilymix.vln.pretrain import PretrainingResult, pretrain
from lilymix.vln.pretraining_config import PretrainingConfig
from lilymix.vln.report import ReportResult, report_predictions
from lilymix.vln.task_data import FinetuningData
from lilymix.workers import available_cores

logger = logging.getLogger(__name__)

FINETUNING_INSTRUCTIONS = 30  # tours are for those who have few


@dataclass(frozen=True)
class DemoSettings:
    """How much the demo simulates and trains.

    ```python
    from lilymix import DemoSettings

    settings = DemoSettings(houses=16, pretraining_steps=1000)
    ```
    """

    output_dir: str = option("demo-output", "Where to write everything.")
    houses: int = option(8, "How many houses to film.")
    episodes: int = option(40, "How many demonstrations each operator gives.")
    pretraining_steps: int = option(150, "How long Lily trains.")
    seed: int = option(0, "Seeds the houses, the operators and the training.")
    finetuning_steps: int = option(60, "How long the agent trains.")

    def __post_init__(self) -> None:
        for name, least in {
            "houses": 2,
            "episodes": 5,
            "pretraining_steps": 1,
            "finetuning_steps": 1,
            "seed": 0,
        }.items():
            if getattr(self, name) < least:
                raise LilymixError(f"--{name} is {getattr(self, name)}; it must be at least {least}.")


@dataclass(frozen=True)
class DemoResult:
    sources: Path
    tours: BuiltTours
    instructions: list[str]
    lily: PretrainingResult
    audit: AuditResult
    mixture: MixtureWeights
    walks: ReportResult
    success_without_tours: float  # of a new agent that is fine-tuned alike, in per cent


def run_demo(settings: DemoSettings) -> DemoResult:
    """Write sources/, youtube-vln/, lily/, r2r/, robots/, audit/ and mix/. A rerun reuses finished work.

    ```python
    from lilymix import DemoSettings, run_demo

    print(run_demo(DemoSettings(houses=2, episodes=5, pretraining_steps=2, finetuning_steps=2)).mixture.weights)
    ```
    """
    folder, seed = Path(settings.output_dir).expanduser(), settings.seed
    sources = folder / "sources"

    logger.info("[1/6] Simulating %d house tours and three robot operators", settings.houses)
    _write_sources(sources, settings)

    logger.info("[2/6] tours build: labelling the videos and writing instructions")
    tours = build_tours([sources / "tours"], folder / "youtube-vln", tour_settings(settings))

    logger.info("[3/6] vln pretrain: training a small Lily")
    lily = pretrain([tours.path], pretraining_config(settings))

    logger.info("[4/6] vln finetune, predict and report: an agent with a map, from captions of other houses")
    walks, success_without_tours = _navigate(folder, settings)

    logger.info("[5/6] robots build and audit: one domain for each operator, and its faulty episodes")
    build_robots([str(sources / "arm")], folder / "robots", RobotsSettings(split_by=["operator"], seed=seed))
    audit = audit_robots(folder / "robots", folder / "audit")

    logger.info("[6/6] mix learn: weighing the operators")
    mixture = learn_mixture(folder / "robots", LearnConfig(str(folder / "mix"), image_size=IMAGE_SIZE, seed=seed))
    return DemoResult(
        sources, tours, _sample_instructions(tours.path), lily, audit, mixture, walks, success_without_tours
    )


def tour_settings(settings: DemoSettings) -> TourSettings:
    """The encoder names rendered rooms well enough alone, which saves the room model's download and time."""
    return TourSettings(room_model=NO_ROOM_MODEL, seed=settings.seed)


def pretraining_config(settings: DemoSettings) -> PretrainingConfig:
    folder = Path(settings.output_dir).expanduser() / "lily"
    steps = settings.pretraining_steps
    return PretrainingConfig(
        str(folder), model_size="small", max_steps=steps, eval_steps=math.ceil(steps / 3), seed=settings.seed
    )


def _write_sources(folder: Path, settings: DemoSettings) -> None:
    fingerprint = digest(settings.houses, settings.episodes, settings.seed)
    with OutputFolder(folder, "demo-sources", writes=()) as output:
        if output.is_current(fingerprint):
            return
        (output.stage / "tours").mkdir()

        def film(index: int) -> None:
            house = make_house(settings.seed * settings.houses + index)
            write_tour(house, output.stage / "tours" / f"house_{index:02d}.mp4", settings.seed)

        thread_map(film, range(settings.houses), max_workers=available_cores(), desc="Filming", unit=" houses")
        write_demonstrations(output.stage / "arm", settings.seed, settings.episodes, faults=FAULTS)
        output.commit(fingerprint)


def _navigate(folder: Path, settings: DemoSettings) -> tuple[ReportResult, float]:
    """Fine-tune the pre-trained Lily in captioned houses that no tour shows, and report its walks in further ones.

    The second result is the success of a new agent with the same instructions and steps.
    """
    sources, root = folder / "r2r" / "sources", folder / "r2r"
    first, count = (settings.seed + 1) * settings.houses, settings.houses
    with OutputFolder(sources, "demo-captioned-houses", writes=()) as output:
        if not output.is_current(fingerprint := digest(count, settings.seed)):
            seeds = range(first, first + count + count // 2)
            write_captioned_houses(output.stage, seeds[:count], seeds[count:], settings.seed)
            output.commit(fingerprint)
    graphs = str(sources / "connectivity")
    features = extract_features(sources / "captions", ExtractionSettings(graphs, str(root / "features"))).files[0]
    data = FinetuningData(
        "r2r", str(sources / "R2R"), graphs, str(features), max_train_instructions=FINETUNING_INSTRUCTIONS
    )

    def train_and_walk(agent: str, walks: str, **start: Any) -> PredictionResult:
        short: dict[str, Any] = {"max_steps": settings.finetuning_steps, "per_device_train_batch_size": 16}
        finetune(data, FinetuningConfig(str(root / agent), eval_strategy="no", seed=settings.seed, **short, **start))
        return predict(data, PredictionSettings(str(root / agent), str(root / walks)))

    pretrained = train_and_walk("agent", "walks", model_name_or_path=str(folder / "lily"))
    new = train_and_walk("new-agent", "new-agent-walks", model_size="small")
    return report_predictions(pretrained.files[0], data.annotations, graphs, root / "report"), new.metrics["sr"]


def _sample_instructions(dataset: Path, count: int = 3) -> list[str]:
    """One instruction from each of a few videos, as near to three rooms long as it has."""
    by_video: dict[str, str] = {}
    pairs = open_dataset(dataset).load("pairs", "train").select_columns(["video_id", "rooms", "instruction"])
    for row in sorted(pairs, key=lambda row: abs(len(row["rooms"]) - 3)):
        by_video.setdefault(row["video_id"], row["instruction"])
    return list(by_video.values())[:count]
