"""Encode each frame once with a frozen backbone, after which a camera costs no more than a wider state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lilymix.devices import autocast, fast_dtype
from lilymix.imitation.learning_config import LearnConfig
from lilymix.imitation.remix.scoring import Batch, map_batches
from lilymix.models.policy.cameras import FrozenCamera
from lilymix.pca import principal_directions
from lilymix.policy_data.encoding import as_config
from lilymix.policy_data.frames import FrameReader
from lilymix.policy_data.steps import RobotSteps
from lilymix.robots.statistics import evenly_spaced
from lilymix.training import TrainingRun

WIDTH = 32
SAMPLE_FRAMES = 1024
CHUNK_FRAMES = 20_000
CPU_BATCH = 32


@dataclass(frozen=True)
class FrozenFeatures:
    """The camera with its fitted projection, each row's features (N, WIDTH), and their statistics by domain."""

    camera: FrozenCamera
    values: np.ndarray
    statistics: dict[str, list]


class _Frames(torch.utils.data.Dataset):
    def __init__(self, reader: FrameReader, rows: np.ndarray) -> None:
        self.reader, self.rows = reader, rows

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        return {"frames": torch.from_numpy(self.reader.read(self.rows[indices]))}


def encode_frames(steps: RobotSteps, args: LearnConfig, run: TrainingRun) -> FrozenFeatures:
    """Project every frame on the directions in which training frames vary most within their domain."""
    assert args.backbone is not None and args.image_size is not None
    camera = FrozenCamera(args.backbone, WIDTH, args.image_size, pretrained=True).to(args.device).eval()
    reader = FrameReader(steps.dataset, steps.parts, args.image_size, run.scratch, cache=False)
    dtype = fast_dtype(args.device)

    def encode(rows: np.ndarray, name: str, project: bool, description: str) -> np.ndarray:
        def features(batch: Batch, _: np.ndarray) -> torch.Tensor:
            # Small batches keep a CPU's activations in its cache.
            parts = batch["frames"].split(CPU_BATCH if args.device.type == "cpu" else len(batch["frames"]))
            with autocast(args.device, dtype):
                maps = torch.cat([camera.feature_maps(part) for part in parts])
            return maps @ camera.projection if project else maps

        width = WIDTH if project else len(camera.projection)
        values = run.compute_once(
            run.scratch / "frames" / f"{name}.float32",
            lambda: map_batches(features, _Frames(reader, rows), len(rows), width, args, description).tobytes(),
        )
        return np.frombuffer(values, np.float32).reshape(-1, width)

    seen = [domain for domain, record in enumerate(steps.records) if record.primary_camera]
    training = steps.select(np.flatnonzero(steps.episode_is_training[steps.row_episodes]))
    samples = [evenly_spaced(training.domain_rows(domain), max(WIDTH, SAMPLE_FRAMES // len(seen))) for domain in seen]
    maps = encode(np.concatenate(samples), "sample", False, "Sampling frames")
    by_domain = np.split(maps, np.cumsum([len(sample) for sample in samples])[:-1])
    camera.projection.copy_(principal_directions(np.concatenate([part - part.mean(0) for part in by_domain]), WIDTH))

    values = np.zeros((len(steps), WIDTH), np.float32)
    affines = [(np.zeros(WIDTH), np.ones(WIDTH), np.zeros(WIDTH, bool))] * len(steps.names)
    for domain in seen:
        rows = steps.domain_rows(domain)
        for start in range(0, len(rows), CHUNK_FRAMES):
            chunk = rows[start : start + CHUNK_FRAMES]
            values[chunk] = encode(chunk, str(chunk[0]), True, f"Encoding frames from {chunk[0]:,} of {len(steps):,}")
        features = values[training.domain_rows(domain)]
        # One scale for all directions keeps the faint ones faint, which a policy would otherwise learn by heart.
        scale = float(features.std(0).max())
        affines[domain] = (features.mean(0), np.full(WIDTH, scale or 1.0), np.full(WIDTH, scale > 0))
    return FrozenFeatures(camera.cpu(), values, as_config(affines))
