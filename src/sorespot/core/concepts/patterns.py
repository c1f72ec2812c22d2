"""A pattern is what the last stage sees at some places of an input. Places with high values are clustered into them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_CLUSTERS = 4  # for each class
_PEAKS = 2  # of each input
_STRONG = 0.9  # the quantile of a strong peak
_FAINT = 0.15  # of a strong peak. Fainter ones would use up the clusters, and say nothing
_PEAKS_A_CLUSTER = 4  # the fewest that are worth a cluster
_RESTARTS = 4
_ROUNDS = 12
_BEST_PLACES = 3  # whose mean match is an input's presence
_CONTRAST = 0.5  # how much of what other classes show in its stead is taken out of a direction
_FEWEST_TO_PLACE = 10  # peaks, to tell that a pattern keeps to one place
_HELD_PEAKS = 0.85  # the share of the peaks that its usual places must hold
_MOST_USUAL = 0.25  # the share of the places that those may be


def smoothed(maps: Tensor) -> Tensor:
    """(inputs, channels, down, across), over 3×3 places."""
    return F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def textures(places: Tensor, centre: Tensor) -> Tensor:
    """(inputs, places, channels): what is around each place, against the `centre` of each channel, at unit length."""
    return F.normalize(smoothed(places.float()).flatten(2).mT - centre, dim=2)


@dataclass(frozen=True)
class Pattern:
    """Its parts are clusters that the same inputs carry, such as the arcs of a ring."""

    directions: Tensor
    """(parts, channels)"""
    reach: Tensor
    """(parts, places): where each part counts. One that keeps to a corner is not sought elsewhere."""
    weights: Tensor
    """(parts,): each one's share of its class's evidence."""

    @classmethod
    def joined(cls, patterns: Sequence["Pattern"]) -> "Pattern":
        return cls(*(torch.cat(column) for column in zip(*(vars(one).values() for one in patterns))))

    def anywhere(self) -> "Pattern":
        return Pattern(self.directions, torch.ones_like(self.reach), self.weights)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Pattern":
        return cls(*(torch.tensor(stored[key]) for key in ("directions", "reach", "weights")))

    @property
    def share(self) -> float:
        return float(self.weights.sum())

    def as_json(self) -> dict[str, Any]:
        return {key: values.tolist() for key, values in vars(self).items()}

    def matches(self, seen: Tensor) -> Tensor:
        """(inputs, parts, places): cosines with these textures, or -1 out of reach."""
        return (seen @ self.directions.T).mT.masked_fill(~self.reach, -1)

    def presence(self, seen: Tensor) -> Tensor:
        """(inputs,): higher where it shows more."""
        count = min(_BEST_PLACES, int(self.reach.sum(1).min()))
        return self.matches(seen).topk(count, 2).values.mean(2) @ (self.weights / self.weights.sum())


@dataclass(frozen=True)
class Peaks:
    """The places that add most to the lead of their inputs' class."""

    inputs: Tensor
    places: Tensor
    values: Tensor

    @classmethod
    def of(cls, evidence: Tensor, inputs: Tensor) -> "Peaks":
        """`evidence` is (inputs, down, across), for those inputs."""
        maps = smoothed(evidence[:, None])
        tops = maps.where(maps == F.max_pool2d(maps, 3, 1, 1), 0)
        values, places = tops.flatten(1).topk(_PEAKS, 1)
        is_for = values > _FAINT * values.quantile(_STRONG)
        return cls(inputs[:, None].expand_as(places)[is_for], places[is_for], values[is_for])

    def __getitem__(self, which: Tensor) -> "Peaks":
        return Peaks(self.inputs[which], self.places[which], self.values[which])

    def __len__(self) -> int:
        return len(self.values)


def _spherical_k_means(points: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, float]:
    """Each point's cluster, and how well they fit. The start is that of k-means++."""
    centres = points[torch.randint(len(points), (1,), generator=generator)]
    while len(centres) < count:
        distances = (1 - (points @ centres.T).amax(1)).clamp_min(1e-6)
        centres = torch.cat([centres, points[torch.multinomial(distances, 1, generator=generator)]])
    for _ in range(_ROUNDS):
        fit, cluster = (points @ centres.T).max(1)
        centres = F.normalize(torch.zeros_like(centres).index_add(0, cluster, points), dim=1)
    return cluster, float(fit.sum())


def _reach(peaks: Peaks, grid: Sequence[int]) -> Tensor:
    everywhere = torch.ones(int(np.prod(grid)), dtype=torch.bool)
    density = smoothed(torch.bincount(peaks.places, minlength=len(everywhere)).float().view(1, 1, *grid)).flatten()
    densest, order = density.sort(descending=True)
    needed = 1 + int((densest.cumsum(0) < _HELD_PEAKS * density.sum()).sum())
    if len(peaks) < _FEWEST_TO_PLACE or needed > _MOST_USUAL * len(everywhere):
        return everywhere
    return torch.isin(torch.arange(len(everywhere)), order[:needed])


def _set_apart(direction: Tensor, others: Tensor) -> Tensor:
    """Turned away from its nearest likeness in each input of the other classes."""
    nearest = others[torch.arange(len(others)), (others @ direction).argmax(1)]
    return F.normalize(direction - _CONTRAST * nearest.mean(0), dim=0)


def clustered(
    points: Tensor, peaks: Peaks, others: Tensor, grid: Sequence[int], generator: torch.Generator
) -> Iterator[Pattern]:
    """One class's patterns. `points` are the textures at its peaks, and `others` those of other classes' inputs."""
    if not len(peaks):
        return
    count = max(1, min(_CLUSTERS, len(peaks) // _PEAKS_A_CLUSTER))
    cluster = max((_spherical_k_means(points, count, generator) for _ in range(_RESTARTS)), key=lambda fit: fit[1])[0]
    for number in cluster.unique():
        own = peaks[cluster == number]
        reach = _reach(own, grid)
        direction = F.normalize(own.values @ points[cluster == number], dim=0)
        share = own.values.sum() / peaks.values.sum()
        yield Pattern(_set_apart(direction, others[:, reach])[None], reach[None], share[None])
