"""Hough voting: from matches to votes for each possible turn, which is what the convolutional head reads.

Each match votes for the turn that would explain it if the camera had not moved. A sidestep misleads those votes, so
camera motions (a rotation and a direction of travel) are also fitted to the matches from several starts, and each fit
votes too. Cameras have x right, y down and z forward.
"""

import math

import torch
from torch.nn import functional

from .correlation import Matches

CHANNELS = 18
_NOISE = math.radians(0.5)
_PARALLAX_WEIGHT = 2e-3
_ITERATIONS = 7


def vote_for_turns(matches: Matches, half_view: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    """(B, CHANNELS, A) for the turns `angles` (A,) in degrees. Mirroring the frames reverses the last axis.

    `half_view` (B, 2) holds the tangents of half the horizontal and half the vertical field of view.
    """
    before, after = (_directions(points * half_view[:, None]) for points in (matches.before, matches.after))
    weight = matches.weight
    shift = torch.rad2deg(torch.atan2(before[:, 0], before[:, 2]) - torch.atan2(after[:, 0], after[:, 2]))
    votes = torch.exp(-(((shift[..., None] - angles) / 3) ** 2) / 2)
    height = matches.before[..., 1]
    vote_weights = torch.stack(
        [weight, weight * (height < -1 / 3), weight * (height > 1 / 3), weight * matches.margin * 4, weight**2], dim=1
    )
    histograms = vote_weights @ votes
    likeliest = angles[functional.avg_pool1d(histograms[:, :1], 5, 1, 2)[:, 0].argmax(dim=1)]
    nearby = weight * torch.exp(-(((shift - likeliest[:, None]) / 12) ** 2) / 2)

    turn, support, score, parallax = _fit_motions(before, after, weight, nearby)
    kernels = torch.exp(-(((turn[..., None] - angles) / 2) ** 2) / 2)
    fits = torch.stack([support / 20, support / (weight.sum(dim=1, keepdim=True) + 1), score / 20], dim=1)
    posteriors = torch.stack(
        [(score * inverse_temperature).softmax(dim=1) for inverse_temperature in (0.5, 3.0)], dim=1
    )
    overall = torch.stack(
        [
            weight.mean(dim=1) * 2,
            (weight * matches.similarity).sum(dim=1) / (weight.sum(dim=1) + 1),
            (weight * matches.margin).sum(dim=1) / (weight.sum(dim=1) + 1) * 4,
            score.amax(dim=1) / 20,
            (posteriors[:, 1] * parallax).sum(dim=1) * 5,
        ],
        dim=1,
    )
    channels = [
        torch.log1p(histograms),
        histograms[:, :1] / (histograms[:, :1].amax(dim=2, keepdim=True) + 1e-3),
        (fits[..., None] * kernels[:, None]).amax(dim=2),
        posteriors @ kernels,
        (posteriors[:, :1] * parallax[:, None] * 5) @ kernels,
        overall[..., None].expand(-1, -1, len(angles)),
        (torch.deg2rad(angles).abs() / (2 * half_view[:, :1].atan()))[:, None],
    ]
    return torch.cat(channels, dim=1)


def _directions(points: torch.Tensor) -> torch.Tensor:
    """Points (B, N, 2) on the plane z = 1 -> unit vectors (B, 3, N)."""
    return functional.normalize(functional.pad(points, (0, 1), value=1.0), dim=2).transpose(1, 2).contiguous()


def _fit_motions(
    before: torch.Tensor, after: torch.Tensor, weight: torch.Tensor, nearby: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """Fit K motions to each pair's directions (B, 3, N), by reweighted Gauss-Newton on the epipolar error.

    The fits start from the rotation that aligns the matches weighted by `nearby` (B, N). Returns, each (B, K): the
    turn in degrees, the weight of the matches that inliers, that weight less a penalty for parallax, and the parallax.
    """
    translations, extra_turns = _initial_guesses(before.device)
    rotation = torch.eye(3, device=before.device).expand(len(before), 3, 3)
    for _ in range(3):
        turned = rotation @ after
        robust_weight = nearby / ((turned - before).square().sum(dim=1).sqrt() + 0.02)
        eye = torch.eye(3, device=before.device)
        hessian = eye * (robust_weight.sum(dim=1)[:, None, None] + 1) - (
            turned * robust_weight[:, None]
        ) @ turned.transpose(1, 2)
        residual = (_cross(turned, before) * robust_weight[:, None]).sum(dim=2)
        rotation = _rotation(torch.linalg.solve(hessian, residual)) @ rotation
    rotation = _rotation(extra_turns) @ rotation[:, None]
    translations = translations.expand(len(before), -1, -1)
    before, after, weight = before[:, None], after[:, None], weight[:, None]

    for iteration in range(_ITERATIONS + 1):
        cosine = translations[..., None, :] @ before
        sine = (1 - cosine.square()).clamp_min(1e-3).sqrt()
        tangent = (before * cosine - translations[..., None]) / sine
        normal = _cross(tangent, before)
        turned = rotation @ after
        across, along = (turned * normal).sum(dim=2), (turned * tangent).sum(dim=2)
        # A point may move any distance away from where the camera is going, but not toward it, nor aside.
        error = across.square() + along.clamp_max(0).square()
        if iteration == _ITERATIONS:
            break
        scale = _NOISE * 8 ** (1 - iteration / (_ITERATIONS - 1))
        robust_weight = weight / (1 + error / scale**2) ** 2
        jacobian = torch.cat([_cross(turned, normal), normal * along[:, :, None] / sine], dim=2)
        weighted = jacobian * robust_weight[:, :, None]
        system, gradient = weighted @ jacobian.transpose(2, 3), weighted @ across[..., None]
        jacobian = _cross(turned, tangent)
        weighted = jacobian * (robust_weight * torch.where(along < 0, 1.0, _PARALLAX_WEIGHT))[:, :, None]
        system[..., :3, :3] += weighted @ jacobian.transpose(2, 3)
        gradient[..., :3, :] += weighted @ along[..., None]
        damping = torch.diag(before.new_tensor([0.01] * 3 + [5 * scale**2] * 3))
        change = -torch.linalg.solve(system + damping, gradient)[..., 0]
        rotation = _rotation(change[..., :3]) @ rotation
        translations = functional.normalize(translations + change[..., 3:], dim=2)

    inliers = weight / (1 + error / (2 * _NOISE) ** 2)
    support = inliers.sum(dim=2)
    score = (weight / (1 + (error + _PARALLAX_WEIGHT * along.square()) / (2 * _NOISE) ** 2)).sum(dim=2)
    turn = torch.atan2(rotation[..., 0, 2] - rotation[..., 2, 0], rotation[..., 0, 0] + rotation[..., 2, 2])
    return torch.rad2deg(turn), support, score, (inliers * along.abs()).sum(dim=2) / (support + 1e-3)


def _initial_guesses(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Directions of travel (K, 3) and extra rotations (K, 3). Stepping to one side hides a turn to the other."""
    bearings = torch.tensor([0.0, 180, 40, -40, 90, -90, 40, -40, 90, -90, 135, -135], device=device).deg2rad()
    hidden = torch.tensor([0.0, 0, 5, 5, 5, 5, 25, 25, 30, 30, 15, 15], device=device).deg2rad()
    zeros = torch.zeros_like(bearings)
    translations = torch.stack([bearings.sin(), zeros, bearings.cos()], dim=1)
    return translations, torch.stack([zeros, -hidden * bearings.sign(), zeros], dim=1)


def _cross(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Cross products of vectors (..., 3, N)."""
    (a, b, c), (x, y, z) = first.unbind(-2), second.unbind(-2)
    return torch.stack([b * z - c * y, c * x - a * z, a * y - b * x], dim=-2)


def _rotation(vectors: torch.Tensor) -> torch.Tensor:
    """Rotation vectors (..., 3) -> matrices (..., 3, 3)."""
    eye = torch.eye(3, device=vectors.device)
    skew = _cross(vectors[..., None], eye)
    angle = vectors.norm(dim=-1)[..., None, None] / math.pi
    return eye + angle.sinc() * skew + (angle / 2).sinc().square() / 2 * skew @ skew
