"""Signs that a camera, a microphone or an upload has failed: inputs that cannot be used, and one input over and over.

The test for drift sees neither. It reads only what can be read, and counts all repeats of an input as one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import binom
from torch import Tensor

from sorespot.core.neural.repeats import Looks

P_VALUE = 0.001
"""A sign counts only if it is at most this likely at the rate that the reference allows."""
_ALWAYS_ALLOWED = 0.02  # a few broken files, or repeats, are in any data
_LEAST_UNUSABLE = 0.05  # of the pool
_LEAST_IDENTICAL = 0.05  # the share of the pool that is the very same input
_LEAST_OF_ONE_SCENE = 0.25  # the share that is shots of one scene
_FEWEST_REPEATS = 20
_OUTSIZED = 10  # times the pool's typical number of repeats
_ROUNDING_DISTANCE = 0.05  # a distance between looks that only rounding makes


def _is_excess(hits: int, size: int, least_share: float, reference_share: float) -> bool:
    """Whether so many are clearly more than twice the reference's share, or than half way from it to all."""
    allowed = max(_ALWAYS_ALLOWED, min(2 * reference_share, (1 + reference_share) / 2))
    return hits >= least_share * size and bool(binom.sf(hits - 1, size, allowed) <= P_VALUE)


def _outsized(groups: np.ndarray, in_pool: np.ndarray, least_share: float) -> list[np.ndarray]:
    """The pool's places in each group that is far larger than its others, and than the reference's."""
    here = np.bincount(groups[in_pool], minlength=groups.max() + 1)
    there = np.bincount(groups[~in_pool], minlength=groups.max() + 1) / (~in_pool).sum()
    found = []
    for group in np.flatnonzero(here >= _FEWEST_REPEATS):
        others = np.delete(here, group)
        typical = np.median(others[others > 0]) if others.any() else 1
        usual_share = max(there[group], there[here == 0].max(initial=0))
        if here[group] >= _OUTSIZED * typical and _is_excess(here[group], here.sum(), least_share, usual_share):
            found.append(np.flatnonzero(in_pool & (groups == group)))
    return found


@dataclass(frozen=True)
class Stuck:
    """The inputs that a pool repeats far more often than its others."""

    places: list[np.ndarray]
    """Of each one's repeats, in the sample."""
    looks: Looks
    sample: Tensor
    """The look of each input of the sample."""

    @classmethod
    def of(cls, looks: Looks, sample: Tensor, scenes: np.ndarray, in_pool: np.ndarray) -> "Stuck":
        """`scenes` are the repeats that were found among both sides."""
        of_one_scene = _outsized(scenes, in_pool, _LEAST_OF_ONE_SCENE)
        sketches = np.unique(sample[:, looks.axes :].numpy(), axis=0, return_inverse=True)[1].ravel()
        identical = _outsized(sketches, in_pool, _LEAST_IDENTICAL)
        taken = np.concatenate([np.zeros(0, int), *of_one_scene])
        return cls(of_one_scene + [places for places in identical if not np.isin(places, taken).any()], looks, sample)

    @cached_property
    def in_sample(self) -> np.ndarray:
        """For each input of the sample, which of them it repeats, or -1."""
        numbers = np.full(len(self.sample), -1)
        for number, places in enumerate(self.places):
            numbers[places] = number
        return numbers

    def among(self, profiles: Tensor) -> np.ndarray:
        """The same for further inputs: each is a repeat if it is as near as those of the sample are."""
        numbers = np.full(len(profiles), -1)
        for number, places in enumerate(self.places):
            members = self.sample[places].float()
            centre = members.mean(0)
            reach = (members - centre).norm(dim=1).max() + _ROUNDING_DISTANCE
            numbers[((self.looks(profiles) - centre).norm(dim=1) <= reach).numpy()] = number
        return numbers


@dataclass(frozen=True)
class Outage:
    tried: int
    """The inputs of the pool's sample, whether or not they can be used."""
    unusable: int
    reason: str
    """Why the first of those cannot be used."""
    unusable_in_reference: float
    repeats: list[int]
    """How often each stuck input is in the sample."""

    @property
    def has_lost_inputs(self) -> bool:
        is_all = self.unusable == self.tried
        return is_all or _is_excess(self.unusable, self.tried, _LEAST_UNUSABLE, self.unusable_in_reference)

    @property
    def failed(self) -> int:
        """How many inputs of the sample show an outage. It is 0 where there is none."""
        return sum(self.repeats) + (self.unusable if self.has_lost_inputs else 0)
