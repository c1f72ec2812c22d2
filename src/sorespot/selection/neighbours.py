"""Nearest neighbours: exact for small sets, and through an index for large ones."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

EXACT_UP_TO = 20_000
WIDTH = 128


def compact(embedding: Tensor, width: int = WIDTH) -> Tensor:
    """Unit length, and randomly projected when wide: a million raw embeddings may not fit in memory."""
    if embedding.shape[1] > 2 * width:
        projection = torch.randn(embedding.shape[1], width, generator=torch.Generator().manual_seed(0))
        embedding = embedding @ projection.to(embedding.device)
    return F.normalize(embedding, dim=1)


def nearest(points: np.ndarray, count: int, exact_up_to: int = EXACT_UP_TO) -> tuple[np.ndarray, np.ndarray]:
    """For each unit-length point, the cosine to its `count` nearest other points, and their positions."""
    points, count = np.ascontiguousarray(points, np.float32), min(count, len(points) - 1)
    if len(points) <= exact_up_to:
        every = torch.from_numpy(points)
        found = [(block @ every.T).topk(count + 1) for block in every.split(256)]
        cosines, positions = (torch.cat(column).numpy() for column in zip(*found))
    else:
        cosines, positions = _indexed(points, count + 1)
    own = positions == np.arange(len(points))[:, None]
    own[~own.any(1), -1] = True  # among exact duplicates, a point may not find itself
    own &= own.cumsum(1) == 1
    shape = (len(points), count)
    return cosines[~own].reshape(shape), positions[~own].reshape(shape)


def _indexed(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    width, cells = points.shape[1], int(2 * len(points) ** 0.5)
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, cells, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 5, 32, 1
    index.train(points)
    index.add(points)
    index.nprobe = 4
    cosines, positions = index.search(points, count)
    # A sparse cell may give too few, and the point itself then stands in.
    return np.where(positions < 0, 0, cosines), np.where(positions < 0, np.arange(len(points))[:, None], positions)


def neighbour_mean(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if not positions.shape[1]:
        return values
    total = np.zeros_like(values)
    for column in positions.T:
        total += values[column]
    return total / positions.shape[1]
