"""Self-supervised prototypes (Sorscher et al., 2022), the Re-Mix paper's baseline for subsets.

Episodes are clustered by k-means, and those nearest to a centroid, the most typical, are dropped first.
"""

import io
import warnings

import numpy as np
from PIL import Image
from scipy.cluster.vq import kmeans2
from tqdm.auto import tqdm

from lilymix.robots.dataset import RobotDataset
from lilymix.robots.domain import EpisodeList
from lilymix.robots.stored_frames import frames_at

FRAMES = 8


def prune_prototypes(dataset: RobotDataset, budget: float, seed: int) -> dict[str, EpisodeList]:
    """The least typical training episodes of all domains, until their steps come nearest to `budget`."""
    listed = {name: domain.episodes["train"] for name, domain in dataset.domains.items()}
    filmed = all(domain.primary_camera for domain in dataset.domains.values())
    embeddings = _mean_clip_embeddings(dataset) if filmed else _mean_steps(dataset)
    with warnings.catch_warnings(action="ignore"):  # a cluster may end empty
        centroids, labels = kmeans2(embeddings, max(1, round(len(embeddings) ** 0.5)), 20, minit="points", seed=seed)
    order = np.argsort(-np.linalg.norm(embeddings - centroids[labels], axis=1), kind="stable")
    totals = np.cumsum(np.concatenate([episodes.steps for episodes in listed.values()])[order])
    kept = np.isin(np.arange(len(order)), order[: abs(totals - budget).argmin() + 1])
    masks = np.split(kept, np.cumsum([len(episodes) for episodes in listed.values()])[:-1])
    return {
        name: episodes.only(set(np.array(episodes.index)[mask]))
        for (name, episodes), mask in zip(listed.items(), masks, strict=True)
    }


def _mean_clip_embeddings(dataset: RobotDataset) -> np.ndarray:
    from lilymix.tours.encoder import ImageEncoder  # only this needs torch

    encoder, means = ImageEncoder(), []
    for domain in dataset.domains.values():
        steps = {
            n: np.linspace(0, length - 1, FRAMES).astype(int) for n, length in enumerate(domain.episodes["train"].steps)
        }
        frames = frames_at(dataset, domain, "train", str(domain.primary_camera), steps)
        for _, jpegs in tqdm(frames, f"Embedding {domain.name}", len(steps), disable=None):
            means.append(encoder.embed([np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in jpegs]).mean(0))
    return np.array(means) / np.linalg.norm(means, axis=1, keepdims=True)


def _mean_steps(dataset: RobotDataset) -> np.ndarray:
    """Without a camera in every domain: each episode's mean action and state, standardised."""
    means = []
    for name, domain in dataset.domains.items():
        parts = (domain.action_statistics, dataset.action_width), (domain.state_statistics, dataset.state_width)
        affines = [statistics.affine("gaussian", width)[:2] for statistics, width in parts]
        for episode in dataset.episodes(name):
            pairs = zip(episode, affines, strict=True)
            means.append(
                np.hstack(
                    [
                        (np.pad(x.mean(0), (0, len(offset) - x.shape[1])) - offset) / scale
                        for x, (offset, scale) in pairs
                    ]
                )
            )
    return np.nan_to_num(means).astype(np.float64)
