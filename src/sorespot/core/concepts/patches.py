"""Moving a mark from one input to another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.concepts.concept import Finder
from sorespot.core.concepts.twins import Twins, drawn

_WIDENING = 0.5  # towards the best match next to each place
_LEAST_VARIANCE = 1e-3
_SMOOTHED_PART = 48  # of a picture's side
_LEAST_DISTANCE = 0.1
_OF_LARGEST = 0.25  # the share of the largest distance from which a pixel is part of a fixed mark


@dataclass(frozen=True)
class Patches:
    """Moves a mark by cutting it from carriers, and covers one with the same part of a plain input.

    Both twins of every input get a plain patch, so that its seams and its content say nothing about the class.
    """

    masks_of: Callable[[Tensor], Tensor]
    """From carriers to where each has the mark."""
    donors: Tensor
    plain: Tensor

    @cached_property
    def _donors_masks(self) -> Tensor:
        return self.masks_of(self.donors)

    @property
    def area(self) -> float:
        """The share of an input that a mark covers."""
        return float(self._donors_masks.float().mean())

    def twins(self, x: Tensor, carries: Tensor, generator: torch.Generator) -> Twins:
        covered = self._donors_masks[drawn(self.donors, len(x), generator)]
        if carries.any():
            covered[carries] = self.masks_of(x[carries])
        without = torch.where(covered, self.plain[drawn(self.plain, len(x), generator)], x)
        donors = drawn(self.donors, len(x), generator)
        return Twins(torch.where(self._donors_masks[donors], self.donors[donors], without), without)


def roaming(finder: Finder, donors: Tensor, plain: Tensor, covered: float) -> Patches:
    """The mark is wherever the stage sees it: at the places that reach that share of a typical carrier's best match."""
    pattern = finder.pattern
    levels = covered * pattern.matches(finder.seen(donors)).amax(2).median(0).values.clamp_min(1e-3)

    def masks_of(x: Tensor) -> Tensor:
        cover = (pattern.matches(finder.seen(x)) / levels[:, None]).amax(1).view(-1, 1, *finder.stage.grid)
        cover = cover.lerp(F.max_pool2d(cover, 3, 1, 1), _WIDENING).to(x.device)
        if x.ndim == 2:
            return F.interpolate(cover.amax(2), x.shape[1], mode="linear")[:, 0] >= 1
        return F.interpolate(cover, x.shape[2:], mode="bilinear") >= 1

    return Patches(masks_of, donors, plain)


def fixed(donors: Tensor, plain: Tensor) -> Patches:
    """The mark is where carriers' pixels differ from plain ones, by the Bhattacharyya distance."""
    spreads = [x.var(0, correction=0) + _LEAST_VARIANCE for x in (donors, plain)]
    pooled = (spreads[0] + spreads[1]) / 2
    by_mean = (donors.mean(0) - plain.mean(0)).square() / (8 * pooled)
    by_spread = (pooled / (spreads[0] * spreads[1]).sqrt()).log() / 2
    reach = min(donors.shape[2:]) // _SMOOTHED_PART
    distance = F.avg_pool2d((by_mean + by_spread).amax(0)[None], 2 * reach + 1, 1, reach, count_include_pad=False)
    is_marked = distance >= max(_LEAST_DISTANCE, _OF_LARGEST * min(1, float(distance.max())))
    mask = F.max_pool2d(is_marked.float(), 2 * reach + 1, 1, reach).bool()
    return Patches(lambda x: mask.expand(len(x), -1, -1, -1).clone(), donors, plain)
