"""Repeated shots and copies: inputs that are much nearer each other than their other neighbours are.

Classes differ in how tight they are, so a distance is always measured against the same input's other distances. Where
separate inputs share a backdrop, it is measured against the distances between those.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sorespot.core import notices
from sorespot.core.neural.backdrops import shared_backdrops
from sorespot.core.neural.neighbours import nearest
from sorespot.core.neural.probes import centre_and_spread
from sorespot.core.stats.clusters import Clusters

_AXES = 96  # main axes of a profile, that are kept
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
_LEAST_DEVIATION = 1e-2
_POWER_ITERATIONS = 3
_LARGEST_HALF = 6e4  # float16 overflows a little above this
_LINKS_AT_ONCE = 2**18
_MOSTLY_REPEATS = 0.7  # the share of inputs on one backdrop that must have a repeat; chance gives fewer
_MOST_OF_A_BACKDROP = 0.25
"""A larger group among inputs that share a backdrop is its usual state, such as the good parts, and no one scene."""


def _as_float16(values: Tensor) -> Tensor:
    return values.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()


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
        for _ in range(_POWER_ITERATIONS):
            basis = torch.linalg.qr(x.T @ (x @ basis)).Q
        _, lengths, turn = torch.linalg.svd(x @ basis, full_matrices=False)
        return cls(centre, basis @ turn.T / spread[:, None], (lengths / len(x) ** 0.5).clamp_min(_LEAST_DEVIATION))

    def __call__(self, points: Tensor) -> Tensor:
        return _as_float16((points - self.centre) @ self.weights)


class Looks:
    """Compresses each profile to a few numbers, so that a million fit in memory."""

    def __init__(self, profiles: Tensor, neurons: int, properties: int = 0) -> None:
        """The `profiles` are a sample. Each has that many neurons, then a sketch, and then that many properties."""
        self._neurons = neurons
        self._sketch = slice(neurons, profiles.shape[1] - properties)
        self._whole = _MainAxes.of(profiles, _AXES)
        self._plain = _MainAxes.of(profiles[:, neurons:], _PLAIN_AXES)
        self.axes = len(self._whole.deviations) + len(self._plain.deviations)
        """A compressed profile begins with its place along so many main axes. The rest is its sketch."""

    def __call__(self, profiles: Tensor) -> Tensor:
        plain = self._plain(profiles[:, self._neurons :])
        return torch.cat([self._whole(profiles), plain, _as_float16(profiles[:, self._sketch])], 1)

    def repeats(self, looks: Tensor, labels: np.ndarray | None = None) -> np.ndarray:
        """A number for each input, which its repeats share.

        `labels` are a number for each input, negative where none is known. Inputs with different ones are no repeats.
        """
        if len(looks) < 2:
            return np.arange(len(looks))
        labels = np.full(len(looks), -1) if labels is None else labels
        whole, plain, cells = looks.tensor_split([len(self._whole.deviations), self.axes], 1)
        everything = _Placed(whole, plain, self._whole.deviations, self._plain.deviations, self._neurons > 0)
        numbers = _split_by_label(everything.groups(), labels)
        backdrops = list(shared_backdrops(cells, numbers, labels))
        for rows in backdrops:
            inner = everything.close_up(rows).groups_on_a_backdrop()
            numbers[rows] = numbers.max() + 1 + _split_by_label(inner, labels[rows])
        if backdrops:
            notices.skip(
                "shared backdrops",
                f"{sum(map(len, backdrops)):,} inputs look much alike but differ in detail, as in a fixture or before "
                "a fixed camera, and count as separate. If they are shots of a few things, name those with --cluster",
            )
        return Clusters(numbers).dense


@dataclass(frozen=True)
class _Placed:
    """Some inputs, along the main axes of the whole profile and of the part that needs no model."""

    whole: Tensor
    plain: Tensor
    whole_deviations: Tensor
    plain_deviations: Tensor
    has_neurons: bool

    def close_up(self, rows: np.ndarray) -> "_Placed":
        """These rows alone, spread out as widely as all are, so that a distance is measured against theirs."""

        def enlarged(points: Tensor, deviations: Tensor) -> tuple[Tensor, Tensor]:
            own_deviations, centre = torch.std_mean(points.float(), 0, correction=0)
            zoom = deviations.norm() / own_deviations.norm().clamp_min(_LEAST_DEVIATION)
            return (points - centre) * zoom, (own_deviations * zoom).clamp_min(_LEAST_DEVIATION)

        whole, whole_deviations = enlarged(self.whole[rows], self.whole_deviations)
        plain, plain_deviations = enlarged(self.plain[rows], self.plain_deviations)
        return _Placed(whole, plain, whole_deviations, plain_deviations, self.has_neurons)

    def groups(self) -> np.ndarray:
        """Shots of one scene, where there are more of them than chance makes. Otherwise only copies."""
        shots, copies = self._shots_and_copies()
        by_chance = BY_CHANCE if self.has_neurons else _BY_CHANCE_WITHOUT_NEURONS
        return shots if Clusters(shots).largest_effect > by_chance else copies

    def groups_on_a_backdrop(self) -> np.ndarray:
        """The same, for inputs that differ in so few ways that many meet by chance. Most must then have repeats."""
        shots, copies = self._shots_and_copies()
        shots = np.where(_sizes(shots) > _MOST_OF_A_BACKDROP * len(shots), len(shots) + copies, shots)
        return shots if (_sizes(shots) > 1).mean() >= _MOSTLY_REPEATS else copies

    def _shots_and_copies(self) -> tuple[np.ndarray, np.ndarray]:
        # Half whitened, what a class has in common counts for less. Among very few scenes, noise would then rule.
        points = _on_a_sphere(self.whole / self.whole_deviations.sqrt())
        near = _Neighbours.of(points, min(_NEIGHBOURS, len(points) // 2))
        twins = near.before_a_gap(_TWIN_GAP, near.distances < _TWINS * near.scale)
        return self._shots(near, twins), self._copies(near, twins)

    def _copies(self, near: "_Neighbours", twins: np.ndarray) -> np.ndarray:
        reach = _COPIES if self.has_neurons else _COPIES_WITHOUT_NEURONS
        copies = twins & (near.distances < np.maximum(reach * near.scale, 2 * _ROUNDING))
        return components([self._alike(near.links(copies), _LIKE_TWINS)], len(twins))

    def _shots(self, near: "_Neighbours", twins: np.ndarray) -> np.ndarray:
        links = [self._alike(near.links(twins), _LIKE_TWINS)]
        links += [self._alike(found, _LIKE_BURSTS) for found in _long_bursts(_on_a_sphere(self.whole.float()))]
        if self.has_neurons and _is_crowded(near.distances[~twins[:, 0]], len(twins)):
            scale = np.minimum(near.scale, near.scale[near.positions, 0])
            links.append(near.links(near.distances < _SAME_SCENE * scale))
        return _with_stragglers(components(links, len(twins)), near)

    def _alike(self, links: np.ndarray, share: float) -> np.ndarray:
        """The links that are within this share of the typical distance, without the model."""
        typical = max(1.0, float(2**0.5 * self.plain_deviations.norm()))
        parts = torch.from_numpy(links).split(_LINKS_AT_ONCE, 1)
        distances = torch.cat([(self.plain[start].float() - self.plain[end]).norm(dim=1) for start, end in parts])
        return links[:, distances.numpy() < share * typical]


def _sizes(numbers: np.ndarray) -> np.ndarray:
    """The size of each row's group."""
    return np.asarray(np.bincount(numbers)[numbers])


def _split_by_label(numbers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each group by its labels, numbered from 0. A row without a label goes with the commonest of its group."""
    is_known = labels >= 0
    span = labels.max(initial=0) + 1
    pairs, counts = np.unique(numbers[is_known].astype(np.int64) * span + labels[is_known], return_counts=True)
    commonest = np.zeros(numbers.max() + 1, int)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    groups, first = np.unique(pairs // span, return_index=True)
    commonest[groups] = pairs[first] % span
    return Clusters(numbers.astype(np.int64) * span + np.where(is_known, labels, commonest[numbers])).dense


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

    @property
    def scale(self) -> np.ndarray:
        """(points, 1): the distance to the furthest neighbour."""
        return self.distances[:, -1:]

    def before_a_gap(self, gap: float, allowed: np.ndarray) -> np.ndarray:
        """Marks the neighbours up to the last `allowed` one that a gap follows, and any that are the same."""
        distances = self.distances
        ends = allowed & (np.append(distances[:, 1:], distances[:, -1:], 1) > gap * distances)
        return np.logical_or.accumulate(ends[:, ::-1], 1)[:, ::-1] | (distances <= 1.01 * _ROUNDING)

    def links(self, marks: np.ndarray) -> np.ndarray:
        """(2, links): each marked neighbour's point, and the neighbour."""
        return np.stack([np.nonzero(marks)[0], self.positions[marks]])


def components(links: list[np.ndarray], size: int) -> np.ndarray:
    start, end = np.concatenate(links, 1)
    graph = coo_array((np.ones(len(start), bool), (start, end)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1])


def _with_stragglers(numbers: np.ndarray, near: _Neighbours) -> np.ndarray:
    """The groups, joined by lone inputs that are about as near as the members are.

    An input at the edge of a burst has no gap of its own.
    """
    nearest_few = near.positions[:, :_SHORTEST_BURST]
    reach = near.distances[:, :_SHORTEST_BURST][:, -1]
    around = numbers[nearest_few]
    joins = (_sizes(numbers) == 1) & (around == around[:, :1]).all(1) & (around.shape[1] == _SHORTEST_BURST)
    return np.where(joins & (reach < _BURST_GAP * reach[nearest_few[:, 0]]), around[:, 0], numbers)


def _is_crowded(loners: np.ndarray, size: int) -> bool:
    """Whether the data is full of shots from nearby places, by the distances of inputs that have no twin.

    Among independent inputs, distance grows alike from the first neighbour to the fourth and from tenth to 40th.
    """
    if len(loners) < max(_FEWEST_CROWDED, size / 4):
        return False
    near, far = np.median(loners[:, [3, -1]] / loners[:, [0, _NEIGHBOURS // 4 - 1]], 0)
    return bool(near > _CROWDED and near > far**_STEEPER)


def _long_bursts(points: np.ndarray) -> Iterator[np.ndarray]:
    """The links within bursts, as ever thinner samples show them."""
    sample = np.random.default_rng(0).permutation(len(points))
    sample = sample[: max(_MOST_UNTHINNED, len(sample) // _THINNING)]
    while len(sample) > 2 * _SHORTEST_BURST:
        near = _Neighbours.of(points, _NEIGHBOURS, sample)
        is_long_enough = np.arange(near.distances.shape[1]) >= _SHORTEST_BURST - 1
        yield near.links(near.before_a_gap(_BURST_GAP, is_long_enough))
        if len(sample) <= _NEIGHBOURS:
            return
        sample = sample[: len(sample) // _THINNING]


def _on_a_sphere(points: Tensor) -> np.ndarray:
    """The points at unit length. A further axis keeps inputs that are all alike from differing by their rounding."""
    return F.normalize(F.pad(points, (0, 1), value=1), dim=1).numpy()
