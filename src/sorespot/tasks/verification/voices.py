"""A sharper view of embeddings than the model's own cosine, learnt from the inputs at hand and without labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.neural.neighbours import nearest
from sorespot.core.randomness import projected

_WIDEST, _AXES = 1024, 100
_NEIGHBOURS, _REACH, _OWN_WEIGHT = 8, 0.1, 0.5


def half_whitened(embeddings: Tensor) -> Tensor:
    """What all the inputs share, such as a microphone, no longer makes them alike."""
    values = projected(embeddings - embeddings.mean(0), _WIDEST)
    variances, axes = torch.linalg.eigh(values.T @ values)
    scales = variances[-_AXES:].clamp_min(1e-6 * variances[-1] + 1e-12) ** 0.25
    return F.normalize(values @ (axes[:, -_AXES:] / scales), dim=1)


def with_neighbours(points: Tensor) -> Tensor:
    """Each moved towards its nearest, which are mostly of its own speaker: many clips place a voice better than one."""
    cosines, positions = map(torch.from_numpy, nearest(points.numpy(), _NEIGHBOURS))
    moved = _OWN_WEIGHT * points
    for weights, neighbour in zip((cosines / _REACH).softmax(1).T, positions.T):
        moved += weights[:, None] * points[neighbour]
    return F.normalize(moved, dim=1)
