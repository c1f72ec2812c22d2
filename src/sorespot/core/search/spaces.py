"""Where a search may look: a ball around each seed, or natural changes to it.

`owner` gives each candidate's seed. A position has one number for each dimension, with 0 at the seed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium
from sorespot.core.medium.changes import DICE

REACHES = (0.25, 0.5, 1.0)
"""The parts of the natural ranges within which seeds are counted as broken."""
_GRID_SLACK = 1e-4  # in levels: a wall that lies on the grid must not be rounded inwards
_DISTANCE_SLACK = 1e-6  # for the rounding of single precision
_RADIUS_MARGIN = 1e-5  # the share of a radius that is left unused, for the same reason
_HALVINGS = 7  # find a change's scale to within 1/64
_LEAST_DENSITY = 0.4  # each random combination scales all its chances by a factor from this
_DENSITY_RANGE = 1.2  # to so much more, which is 1 on average


@dataclass(frozen=True)
class Bound:
    """What the user allows. For "snr", `size` is in decibels."""

    kind: Literal["linf", "l2", "snr", "natural"]
    size: float = 0

    def around(self, medium: Medium, seeds: Tensor, keys: np.ndarray) -> "Space":
        if self.kind == "natural":
            return Natural(medium, seeds, keys)
        if self.kind == "snr":
            return Ball(medium, seeds, _norms(seeds * medium.support(seeds)) * 10 ** (-self.size / 20))
        if self.kind == "l2":
            return Ball(medium, seeds, torch.full_like(_norms(seeds), self.size))
        return Box(medium, seeds, self.size)

    def words(self, medium: Medium) -> str:
        return {
            "natural": "under natural changes",
            "snr": f"at a signal-to-noise ratio of {self.size:g} dB",
            "l2": f"within an L2 radius of {self.size:g}",
            "linf": f"within {self.size * medium.levels:.0f}/{medium.levels} of each value",
        }[self.kind]


def _norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True)


def _dots(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a.flatten(1), b.flatten(1))


class _Region:
    def __init__(self, medium: Medium, seeds: Tensor) -> None:
        self.medium = medium
        self.seeds = seeds
        self.support = medium.support(seeds)
        self.upper = seeds.new_ones(seeds[0].numel())
        self.lower = -self.upper

    def parts(self, position: Tensor | None) -> list[str]:
        return []

    def describe(self, position: Tensor | None) -> str:
        return ""


class Box(_Region):
    """An L∞ ball. Its walls lie on the file's grid, so rounding cannot leave it."""

    def __init__(self, medium: Medium, seeds: Tensor, radius: float) -> None:
        super().__init__(medium, seeds)
        self.radius = radius
        steps = seeds.double() * medium.levels
        reach = radius * medium.levels * self.support + _GRID_SLACK
        self._floor = ((steps - reach).ceil().float() / medium.levels).clamp(medium.low, medium.high)
        self._ceiling = ((steps + reach).floor().float() / medium.levels).clamp(medium.low, medium.high)

    def inputs(self, owner: Tensor, positions: Tensor) -> Tensor:
        seeds = self.seeds[owner]
        return self.on_grid(owner, self._inside(owner, seeds + self.radius * positions.view_as(seeds)))

    def _inside(self, owner: Tensor, x: Tensor) -> Tensor:
        return x.clamp_(self._floor.index_select(0, owner), self._ceiling.index_select(0, owner))

    def on_grid(self, owner: Tensor, x: Tensor) -> Tensor:
        return self.medium.to_grid(x)

    def step(self, owner: Tensor, x: Tensor, slope: Tensor, share: float | Tensor) -> Tensor:
        """Uphill, by `share` of the radius."""
        return self._inside(owner, slope.sign().mul_(share * self.radius).add_(x))

    def room(self, owner: Tensor, x: Tensor, slope: Tensor) -> Tensor:
        """How much more a linear function with this slope could gain inside the ball."""
        return _dots(self.step(owner, x, slope, 2).sub_(x), slope)

    def distance(self, owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's distance from its seed, and whether that is allowed."""
        distance = (x - self.seeds[owner]).flatten(1).abs().amax(1)
        return distance, distance <= self.radius + _DISTANCE_SLACK


class Ball(_Region):
    """An L2 ball, with a radius for each seed: a signal-to-noise ratio is one of these."""

    def __init__(self, medium: Medium, seeds: Tensor, radii: Tensor) -> None:
        super().__init__(medium, seeds)
        self.radii = radii

    def _along(self, owner: Tensor, direction: Tensor) -> Tensor:
        direction = direction * self.support[owner]
        return direction * (self.radii[owner] / _norms(direction).clamp_min(1e-30))

    def inputs(self, owner: Tensor, positions: Tensor) -> Tensor:
        seeds = self.seeds[owner]
        return self.on_grid(owner, seeds + self._along(owner, positions.view_as(seeds)))

    def on_grid(self, owner: Tensor, x: Tensor) -> Tensor:
        """The inputs rounded to the file's grid, with each change at the largest scale that then fits the ball.

        Plain rounding may leave the ball, or erase a faint change.
        """
        seeds = self.seeds[owner]
        radii = self.radii[owner] * (1 - _RADIUS_MARGIN)
        change = x - seeds
        scale = torch.zeros_like(radii)
        for halving in range(_HALVINGS):
            trial = scale + 0.5**halving
            fits = _norms(self.medium.to_grid(seeds + trial * change) - seeds) <= radii
            scale = torch.where(fits, trial, scale)
        return self.medium.to_grid(seeds + scale * change)

    def step(self, owner: Tensor, x: Tensor, slope: Tensor, share: float | Tensor) -> Tensor:
        seeds = self.seeds[owner]
        change = (x + share * self._along(owner, slope)).clamp(self.medium.low, self.medium.high) - seeds
        return seeds + change * (self.radii[owner] / _norms(change).clamp_min(1e-30)).clamp_max(1)

    def room(self, owner: Tensor, x: Tensor, slope: Tensor) -> Tensor:
        return _dots(self.seeds[owner] + self._along(owner, slope) - x, slope)

    def distance(self, owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        distance = _norms(x - self.seeds[owner]).flatten()
        return distance, distance <= self.radii[owner].flatten()


class Natural:
    """Combinations of the medium's changes. At 1 or -1, a change is at the end of its range."""

    def __init__(self, medium: Medium, seeds: Tensor, keys: np.ndarray) -> None:
        self.medium = medium
        self.seeds = seeds
        self._draws = randomness.uniform(keys, "natural", DICE).to(seeds.device)
        self._draws[:, -1] = 0  # extend the edges: a black wedge is not a natural sight
        self._columns: dict[str, slice] = {}
        ends: list[tuple[float, float, float]] = []
        for name, change in medium.changes.items():
            if change.natural:
                low, high = (-change.natural[1], change.natural[1]) if change.signed else change.natural
                self._columns[name] = slice(len(ends), len(ends) + change.axes)
                ends += [(min(low - change.neutral, 0), change.neutral, max(high - change.neutral, 0))] * change.axes
        if not ends:
            raise InputError("the card switches every natural change off. Give one a range under [natural].")
        self._below, self._neutral, self._above = seeds.new_tensor(ends).T
        self.lower = self._below.sign()
        self.upper = self._above.sign()

    def _random_ends(self, count: int) -> Tensor:
        return torch.where(torch.rand(count, len(self.upper)).to(self.upper) < 0.5, self.lower, self.upper)

    def corners(self, count: int) -> Tensor:
        """Random positions with each change at an end of its range, but one at most of the camera's."""
        corners = self._random_ends(count)
        camera = [columns for name, columns in self._columns.items() if self.medium.changes[name].natural_only]
        if camera:  # several at full strength leave nothing to recognise
            kept = torch.randint(len(camera), (count, 1)).to(corners.device)
            for index, columns in enumerate(camera):
                corners[:, columns] = corners[:, columns].where(kept == index, 0)
        return corners

    def combinations(self, count: int, chances: Mapping[str, float]) -> Tensor:
        """Random positions with each change off or at an end of its range. Some have few changes, and some many."""
        ends = self._random_ends(count)
        ends = torch.where(ends == 0, self.lower + self.upper, ends)
        chance = torch.cat([torch.full((at.stop - at.start,), chances[name]) for name, at in self._columns.items()])
        draws = torch.rand(ends.shape)
        density = _LEAST_DENSITY + _DENSITY_RANGE * torch.rand(count, 1)
        return ends.where((draws < chance * density).to(ends.device), 0)

    def _amounts(self, positions: Tensor) -> Tensor:
        return self._neutral + positions * torch.where(positions > 0, self._above, -self._below)

    def inputs(self, owner: Tensor, positions: Tensor) -> Tensor:
        amounts = self._amounts(positions)
        named = {name: amounts[:, columns] for name, columns in self._columns.items()}
        return self.medium.to_grid(self.medium.transform(self.seeds[owner], named, self._draws[owner]))

    def distance(self, owner: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        distance = (x - self.seeds[owner]).flatten(1).abs().amax(1)
        return distance, torch.ones_like(distance, dtype=torch.bool)

    def parts(self, position: Tensor | None) -> list[str]:
        """The changes that are in use, by their names in the card."""
        assert position is not None
        return [name for name, columns in self._columns.items() if position[columns].any()]

    def describe(self, position: Tensor | None) -> str:
        assert position is not None
        amounts = self._amounts(position)
        changes = self.medium.changes
        return ", ".join(changes[name].words(*amounts[self._columns[name]].tolist()) for name in self.parts(position))


Space = Box | Ball | Natural
