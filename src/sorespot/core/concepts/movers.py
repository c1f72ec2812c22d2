"""Choosing how a concept is given to an input, and taken from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sorespot.core.concepts import patches
from sorespot.core.concepts.concept import Finder
from sorespot.core.concepts.filters import Filter
from sorespot.core.concepts.tones import Tones
from sorespot.core.concepts.twins import Mover
from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject

FEWEST_EACH = 4
"""Inputs with a concept, and without it, from which a mover can be made."""
_MOST_DONORS = 64
_TRIED = 12  # carriers, and as many others, to tell how well a mover works
_HARM_WEIGHT = 0.6  # of the share of an input that is replaced, against the share of inputs that are turned
_ROUGHNESS = 0.1  # the same, for cutting into an input at all
_COVERED = (0.7, 0.4)  # for a tight patch, and for a wide one
_ENOUGH_SWAYED = 0.2  # the share of the answers that tones must decide, to be the concept


@dataclass(frozen=True)
class Material:
    """Inputs with and without a concept."""

    finder: Finder | None
    """None for a cue."""
    examples: Examples
    carries: Tensor
    subject: Subject

    def places(self, carrying: bool) -> Tensor:
        return (self.carries == carrying).nonzero()[:_MOST_DONORS, 0]

    @property
    def sides(self) -> tuple[Tensor, Tensor]:
        """Carriers, and plain inputs."""
        return self.examples.x[self.places(True)], self.examples.x[self.places(False)]

    def turned(self, mover: Mover, carrying: bool) -> float:
        """The share of the carriers that it takes the concept from, or of the plain inputs that it gives it to."""
        assert self.finder
        tried = self.places(carrying)[-_TRIED:]
        carries = self.carries[tried]
        twins = mover.twins(self.examples.x[tried], carries, torch.Generator().manual_seed(0))
        return float((self.finder.carries(twins.opposite(carries)) != carries).float().mean())

    def swayed(self, mover: Mover) -> float:
        """The share of the inputs whose twins the model answers differently."""
        tried = torch.cat([self.places(True)[-_TRIED:], self.places(False)[-_TRIED:]])
        twins = mover.twins(self.examples.x[tried], self.carries[tried], torch.Generator().manual_seed(0))
        return float((self.subject.predict(twins.with_it) != self.subject.predict(twins.without)).float().mean())


Way = Callable[[Material], Mover]


def _by_filter(material: Material) -> Filter:
    medium = material.subject.medium
    return Filter.of(material.examples, material.carries, medium.low, medium.high)


def _by_tones(material: Material) -> Tones:
    return Tones.of(*material.sides)


def _by_roaming_patches(covered: float, material: Material) -> patches.Patches:
    assert material.finder
    return patches.roaming(material.finder, *material.sides, covered)


def _by_fixed_patches(material: Material) -> patches.Patches:
    return patches.fixed(*material.sides)


def is_a_steady_sound(material: Material) -> bool:
    """Whether a few tones, which the carriers have and the others lack, decide the model's answers."""
    return material.examples.x.ndim == 2 and material.swayed(_by_tones(material)) >= _ENOUGH_SWAYED


def gentlest_way(material: Material) -> Way:
    """Of making a mover: the one that turns most inputs, and harms them least."""
    is_clip = material.examples.x.ndim == 2
    if is_a_steady_sound(material):
        return _by_tones  # a span or a filter would bring the voice along
    if material.finder is None:
        return _by_filter

    def worth(way: Way) -> float:
        mover = way(material)
        harm = _ROUGHNESS + _HARM_WEIGHT * mover.area if isinstance(mover, patches.Patches) else 0
        return (material.turned(mover, True) + material.turned(mover, False)) / 2 - harm

    ways: list[Way] = [_by_filter, *(partial(_by_roaming_patches, covered) for covered in _COVERED)]
    return max(ways if is_clip else [*ways, _by_fixed_patches], key=worth)
