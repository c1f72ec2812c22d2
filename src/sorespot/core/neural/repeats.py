"""Repeated shots and copies: inputs that are much nearer each other than their other neighbours are.

Classes differ in how tight they are, so a distance is always measured against the same input's other distances.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sorespot.core.neural.neighbours import nearest
from sorespot.core.neural.probes import centre_and_spread
from sorespot.core.stats.clusters import Clusters

_AXES = 96  # of a profile, that a look keeps
_PLAIN_AXES = 24  # the same, of the part that needs no model
_LIKE_TWINS = 0.5
"""A model sees all dark photos alike, so twins must be within this share of the typical distance without it."""
_LIKE_BURSTS = 0.3  # the same, for a long burst
_NEIGHBOURS = 40
"""The furthest of them gives the scale."""
_TWINS = 0.45  # twins lie within this share of the scale
_TWIN_GAP = 1.4  # and the next input is this many times as far
_CROWDED = 1.2
"""The fourth neighbour's distance over the first's, above which the data is full of shots from nearby places."""
_STEEPER = 1.3  # that ratio must also exceed this power of the ratio between far neighbours
_FEWEST_CROWDED = 200  # inputs without a twin that it takes to tell
_SAME_SCENE = 0.65  # such shots leave no gap, and lie within this share of the scale
_THINNING = 4  # a long burst fills the neighbourhood, so its gap shows only in a sample of one in so many
_BURST_GAP = 2.0  # the next input is this many times as far
_SHORTEST_BURST = 6  # chance makes gaps after fewer inputs
BY_CHANCE = 1.12  # the design effect that the look-alikes of independent inputs can give
_BY_CHANCE_WITHOUT_NEURONS = 1.25
_COPIES = 0.2  # up to that, only inputs within this share of the scale are joined
_COPIES_WITHOUT_NEURONS = 0.1  # a sketch alone takes two plain digits for one
_MOST_UNTHINNED = 4000
_ROUNDING = 5e-3


@dataclass(frozen=True)
class _MainAxes:
    centre: Tensor
    weights: Tensor
    deviations: Tensor
    """Along each axis."""

    @classmethod
    def of(cls, points: Tensor, axes: int) -> "_MainAxes":
        centre, spread = centre_and_spread(points)
        # Rounding differs between batches, and must not pass for a difference between copies.
        spread = spread.maximum(1e-3 * centre.abs())
        x = (points - centre) / spread
        basis = torch.randn(x.shape[1], min(axes, *x.shape), generator=torch.Generator().manual_seed(0))
        for _ in range(3):
            basis = torch.linalg.qr(x.T @ (x @ basis)).Q
        _, lengths, turn = torch.linalg.svd(x @ basis, full_matrices=False)
        return cls(centre, basis @ turn.T / spread[:, None], (lengths / len(x) ** 0.5).clamp_min(1e-2))

    def __call__(self, points: Tensor) -> Tensor:
        return ((points - self.centre) @ self.weights).clamp(-6e4, 6e4).half()


class Looks:
    """Takes each profile to a few numbers, its look, so that a million fit in memory."""

    def __init__(self, profiles: Tensor, neurons: int) -> None:
        """The `profiles` are a sample, and begin with that many neurons."""
        self._neurons = neurons
        self._whole, self._plain = _MainAxes.of(profiles, _AXES), _MainAxes.of(profiles[:, neurons:], _PLAIN_AXES)

    def __call__(self, profiles: Tensor) -> Tensor:
        return torch.cat([self._whole(profiles), self._plain(profiles[:, self._neurons :])], 1)

    def repeats(self, looks: Tensor) -> np.ndarray:
        """A number for each input, which its repeats share."""
        if len(looks) < 2:
            return np.arange(len(looks))
        whole, plain = looks.split([len(self._whole.deviations), len(self._plain.deviations)], 1)
        typical = max(1.0, float(2**0.5 * self._plain.deviations.norm()))

        def alike(links: np.ndarray, share: float) -> np.ndarray:
            parts = torch.from_numpy(links).split(2**18, 1)
            return links[
                :, torch.cat([(plain[a].float() - plain[b]).norm(dim=1) for a, b in parts]).numpy() < share * typical
            ]

        # Half whitened, what a class has in common counts for less. Among very few scenes, noise would then rule.
        near = _Neighbours.of(_on_a_sphere(whole / self._whole.deviations.sqrt()), min(_NEIGHBOURS, len(looks) // 2))
        scale = near.distances[:, -1:]
        twins = near.before_a_gap(_TWIN_GAP, near.distances < _TWINS * scale)
        links = [alike(near.links(twins), _LIKE_TWINS)]
        links += [alike(found, _LIKE_BURSTS) for found in _long_bursts(_on_a_sphere(whole.float()))]
        if self._neurons and _is_crowded(near.distances[~twins[:, 0]], len(looks)):
            links.append(near.links(near.distances < _SAME_SCENE * np.minimum(scale, scale[near.positions, 0])))
        numbers = _with_stragglers(components(links, len(looks)), near)
        if Clusters(numbers).largest_effect > (BY_CHANCE if self._neurons else _BY_CHANCE_WITHOUT_NEURONS):
            return numbers
        reach = _COPIES if self._neurons else _COPIES_WITHOUT_NEURONS
        copies = twins & (near.distances < np.maximum(reach * scale, 2 * _ROUNDING))
        return components([alike(near.links(copies), _LIKE_TWINS)], len(looks))


@dataclass(frozen=True)
class _Neighbours:
    distances: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, count: int, sample: np.ndarray | None = None) -> "_Neighbours":
        """Among all of the unit-length points, or among a sample of them."""
        if sample is None:
            cosines, positions = nearest(points, count)
        else:
            own = np.full(len(points), -1)
            own[sample] = np.arange(len(sample))
            cosines, positions = nearest(points, count, points[sample], own)
            positions = sample[positions]
        return cls(np.sqrt(np.maximum(2 - 2 * cosines, _ROUNDING**2)), positions)

    def before_a_gap(self, gap: float, allowed: np.ndarray) -> np.ndarray:
        """Marks the neighbours up to the last `allowed` one that a gap follows, and any that are the same."""
        distances = self.distances
        ends = allowed & (np.append(distances[:, 1:], distances[:, -1:], 1) > gap * distances)
        return np.logical_or.accumulate(ends[:, ::-1], 1)[:, ::-1] | (distances <= 1.01 * _ROUNDING)

    def links(self, marks: np.ndarray) -> np.ndarray:
        """(2, links)."""
        return np.stack([np.nonzero(marks)[0], self.positions[marks]])


def components(links: list[np.ndarray], size: int) -> np.ndarray:
    start, end = np.concatenate(links, 1)
    graph = coo_array((np.ones(len(start), bool), (start, end)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1])


def _with_stragglers(numbers: np.ndarray, near: _Neighbours) -> np.ndarray:
    """An input at the edge of a burst has no gap of its own. It joins where it is about as near as the members are."""
    nearest_few, reach = near.positions[:, :_SHORTEST_BURST], near.distances[:, :_SHORTEST_BURST][:, -1]
    around = numbers[nearest_few]
    joins = (
        (np.bincount(numbers)[numbers] == 1) & (around == around[:, :1]).all(1) & (around.shape[1] == _SHORTEST_BURST)
    )
    return np.where(joins & (reach < _BURST_GAP * reach[nearest_few[:, 0]]), around[:, 0], numbers)


def _is_crowded(loners: np.ndarray, size: int) -> bool:
    """Among independent inputs, distance grows alike from the first neighbour to the fourth and from tenth to 40th."""
    if len(loners) < max(_FEWEST_CROWDED, size / 4):
        return False
    near, far = np.median(loners[:, [3, -1]] / loners[:, [0, _NEIGHBOURS // 4 - 1]], 0)
    return bool(near > _CROWDED and near > far**_STEEPER)


def _long_bursts(points: np.ndarray) -> Iterator[np.ndarray]:
    sample = np.random.default_rng(0).permutation(len(points))
    sample = sample[: max(_MOST_UNTHINNED, len(sample) // _THINNING)]
    while len(sample) > 2 * _SHORTEST_BURST:
        near = _Neighbours.of(points, _NEIGHBOURS, sample)
        yield near.links(near.before_a_gap(_BURST_GAP, np.arange(near.distances.shape[1]) >= _SHORTEST_BURST - 1))
        sample = sample[: len(sample) // _THINNING * (len(sample) > _NEIGHBOURS)]


def _on_a_sphere(points: Tensor) -> np.ndarray:
    """The further axis keeps inputs that are all alike from being told apart by their rounding."""
    return F.normalize(F.pad(points, (0, 1), value=1), dim=1).numpy()
