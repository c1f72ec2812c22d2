"""Nearest neighbours: exact for small sets, and through an index for large ones."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sorespot.core.randomness import projected

Points = np.ndarray | Tensor
EXACT_PAIRS = 150_000_000
_WIDTH = 128  # of a compact embedding; more keeps cosines truer, and takes more memory
_MOST_LEADERS = 200  # in one chain of near-duplicates, which bounds the time for it
_CHAIN_LINKS = 6  # neighbours of each point that may join it to a chain
_PROBES = 4  # the cells that a point is sought in; more finds more of its neighbours, more slowly
_TRAINING_POINTS = 32  # for finding each cell's centre
_ROUNDS = 5  # of k-means
_BLOCK = 2**20
"""Cosines at a time: few enough to stay in the processor's cache."""


def compact(embedding: Tensor) -> Tensor:
    """Unit length, and randomly projected when wide: a million raw embeddings may not fit in memory."""
    return F.normalize(projected(embedding, _WIDTH) if embedding.shape[1] > 2 * _WIDTH else embedding, dim=1)


def nearest(
    points: Points, count: int, among: Points | None = None, own: np.ndarray | None = None, exact_pairs: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """For unit-length points, the cosines and positions of the `count` nearest others.

    They are sought among the points themselves, or in `among`, where `own` is each point's position, or -1.
    Tensors are searched on their own device.
    """
    asking = torch.as_tensor(points).float().contiguous()
    base = asking if among is None else torch.as_tensor(among).to(asking).contiguous()
    count = min(count, len(base) - 1)
    search = _top if len(points) * len(base) <= max(exact_pairs, EXACT_PAIRS) else _indexed
    cosines, positions = (found.cpu().numpy() for found in search(asking, base, count + 1))
    # One more was sought, to drop the point itself, or else the furthest.
    dropped = positions == (np.arange(len(points)) if own is None else own)[:, None]
    dropped[~dropped.any(1), -1] = True
    dropped &= dropped.cumsum(1) == 1
    return cosines[~dropped].reshape(len(points), count), positions[~dropped].reshape(len(points), count)


def _top(points: Tensor, among: Tensor, count: int) -> tuple[Tensor, Tensor]:
    blocks = (block @ among.T for block in points.split(max(64, _BLOCK // len(among))))
    found = [block.max(1, keepdim=True) if count == 1 else block.topk(count) for block in blocks]
    return torch.cat([part[0] for part in found]), torch.cat([part[1] for part in found])


def _centres(base: Tensor, count: int) -> Tensor:
    """The cells' centres, by a few rounds of spherical k-means on a sample."""
    sample = base[torch.randperm(len(base), generator=torch.Generator().manual_seed(0))[: _TRAINING_POINTS * count]]
    centres = sample[:count]
    for _ in range(_ROUNDS):
        cells = _top(sample, centres, 1)[1][:, 0]
        sums = (1e-6 * centres).index_add(0, cells, sample)  # an empty cell keeps its centre
        centres = F.normalize(sums, dim=1)
    return centres


def _by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    return cells.argsort(stable=True).split(cells.bincount(minlength=count).tolist())


def _indexed(points: Tensor, base: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """An inverted file: each point is compared with the members of the few cells whose centres are nearest."""
    centres = _centres(base, min(len(base), int(2 * len(base) ** 0.5)))
    probes = min(_PROBES, len(centres))
    probed = _top(points, centres, probes)[1]
    homes = (probed if points is base else _top(base, centres, 1)[1])[:, 0]
    cosines = points.new_full((len(points), count), -2.0)
    positions = homes.new_full((len(points), count), -1)
    for members, visits in zip(_by_cell(homes, len(centres)), _by_cell(probed.flatten(), len(centres))):
        askers = visits // probes
        if len(members) and len(askers):
            near, at = _top(points[askers], base[members], min(count, len(members)))
            cosines[askers], best = torch.cat([cosines[askers], near], 1).topk(count)
            positions[askers] = torch.cat([positions[askers], members[at]], 1).gather(1, best)
    # Sparse cells may give too few, and the nearest then stands in.
    is_lacking = positions < 0
    return cosines.masked_fill_(is_lacking, 0), positions.where(~is_lacking, positions[:, :1].clamp_min(0))


def neighbour_mean(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if not positions.shape[1]:
        return values
    total = np.zeros((len(positions), *values.shape[1:]), np.float32)
    for column in positions.T:
        total += values[column]
    return total / positions.shape[1]


def near_duplicates(points: Points, priority: np.ndarray, cosine: float) -> np.ndarray:
    """For each point, the position of its leader: a point of higher priority that it resembles, or itself."""
    cosines, positions = nearest(points, _CHAIN_LINKS)
    start, rank = np.nonzero(cosines > cosine)
    links = coo_array((np.ones(len(start)), (start, positions[start, rank])), shape=(len(points),) * 2)
    # A chain of close pairs can span a whole class, so it only narrows down where to look.
    chain = connected_components(links, directed=False)[1]
    order = np.lexsort((-priority, chain))
    leader = np.arange(len(points))
    points = torch.as_tensor(points).cpu().numpy()
    for members in np.split(order, np.flatnonzero(np.diff(chain[order])) + 1):
        left = members
        vectors = points[members].astype(np.float32)
        for _ in range(min(len(members) - 1, _MOST_LEADERS)):
            alike = vectors @ vectors[0] > cosine
            leader[left[alike]] = left[0]
            left = left[1:][~alike[1:]]
            vectors = vectors[1:][~alike[1:]]
            if len(left) < 2:
                break
    return leader
