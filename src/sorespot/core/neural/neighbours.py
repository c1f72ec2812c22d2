"""Nearest neighbours: exact for small sets, and through an index for large ones."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sorespot.core.randomness import projected

EXACT_PAIRS = 150_000_000
_WIDTH, _MOST_LEADERS = 128, 200


def compact(embedding: Tensor) -> Tensor:
    """Unit length, and randomly projected when wide: a million raw embeddings may not fit in memory."""
    return F.normalize(projected(embedding, _WIDTH) if embedding.shape[1] > 2 * _WIDTH else embedding, dim=1)


def nearest(
    points: np.ndarray, count: int, among: np.ndarray | None = None, own: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For unit-length points, the cosines and positions of the `count` nearest others.

    They are sought among the points themselves, or in `among`, where `own` is each point's position, or -1.
    """
    points = np.ascontiguousarray(points, np.float32)
    base = points if among is None else np.ascontiguousarray(among, np.float32)
    count = min(count, len(base) - 1)
    if len(points) * len(base) <= EXACT_PAIRS:
        found = [(block @ torch.from_numpy(base).T).topk(count + 1) for block in torch.from_numpy(points).split(256)]
        cosines, positions = (torch.cat(column).numpy() for column in zip(*found))
    else:
        cosines, positions = _indexed(points, base, count + 1)
    dropped = positions == (np.arange(len(points)) if own is None else own)[:, None]
    dropped[~dropped.any(1), -1] = True
    dropped &= dropped.cumsum(1) == 1
    return cosines[~dropped].reshape(len(points), count), positions[~dropped].reshape(len(points), count)


def _indexed(points: np.ndarray, base: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    width, cells = base.shape[1], int(2 * len(base) ** 0.5)
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, cells, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 5, 32, 1
    index.train(base)
    index.add(base)
    index.nprobe = 4
    cosines, positions = index.search(points, count)
    # Sparse cells may give too few, and the nearest then stands in.
    return np.where(positions < 0, 0, cosines), np.where(positions < 0, positions[:, :1].clip(0), positions)


def neighbour_mean(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if not positions.shape[1]:
        return values
    total = np.zeros((len(positions), *values.shape[1:]), np.float32)
    for column in positions.T:
        total += values[column]
    return total / positions.shape[1]


def near_duplicates(points: np.ndarray, priority: np.ndarray, cosine: float) -> np.ndarray:
    """For each point, the position of its leader: a point of higher priority that it resembles, or itself."""
    cosines, positions = nearest(points, 6)
    start, rank = np.nonzero(cosines > cosine)
    links = coo_array((np.ones(len(start)), (start, positions[start, rank])), shape=(len(points),) * 2)
    # A chain of close pairs can span a whole class, so it only narrows down where to look.
    chain = connected_components(links, directed=False)[1]
    order, leader = np.lexsort((-priority, chain)), np.arange(len(points))
    for members in np.split(order, np.flatnonzero(np.diff(chain[order])) + 1):
        left, looks = members, points[members].astype(np.float32)
        for _ in range(min(len(members) - 1, _MOST_LEADERS)):
            alike = looks @ looks[0] > cosine
            leader[left[alike]] = left[0]
            left, looks = left[1:][~alike[1:]], looks[1:][~alike[1:]]
            if len(left) < 2:
                break
    return leader
