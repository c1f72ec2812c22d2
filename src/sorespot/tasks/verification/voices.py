"""A sharper view of embeddings than the model's own cosine, learnt from the inputs at hand and without labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.neural.neighbours import nearest
from sorespot.core.neural.probes import half_whitened
from sorespot.core.randomness import projected

_WIDEST = 1024  # a wider embedding is projected first
_AXES = 100  # that are kept
_NEIGHBOURS = 8
_REACH = 0.1  # a neighbour's weight falls by e with each such step of cosine
_OWN_WEIGHT = 0.5  # against 1 for all its neighbours together


def sharpened(embeddings: Tensor) -> Tensor:
    return half_whitened(projected(embeddings, _WIDEST), _AXES)


def with_neighbours(points: Tensor) -> Tensor:
    """Each moved towards its nearest, which are mostly of its own speaker: many clips place a voice better than one."""
    cosines, positions = map(torch.from_numpy, nearest(points.numpy(), _NEIGHBOURS))
    moved = _OWN_WEIGHT * points
    for weights, neighbour in zip((cosines / _REACH).softmax(1).T, positions.T):
        moved += weights[:, None] * points[neighbour]
    return F.normalize(moved, dim=1)
