"""Principal component analysis."""

import numpy as np
import torch


def principal_directions(centred: np.ndarray | torch.Tensor, count: int) -> torch.Tensor:
    """(W, count) the leading principal directions of `centred` (N, W), padded with zeros if there are fewer."""
    rows = torch.as_tensor(centred).double()
    _, vectors = torch.linalg.eigh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)
    leading = vectors.flip(1)[:, :count]
    if len(rows) < rows.shape[1]:
        leading = torch.nn.functional.normalize(rows.T @ leading, dim=0, eps=1e-6)
    return torch.nn.functional.pad(leading, (0, count - leading.shape[1])).float()
