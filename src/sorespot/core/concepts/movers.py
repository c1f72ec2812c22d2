"""Choosing how a concept is given to an input, and taken from it."""

from functools import partial

import torch
from torch import Tensor

from sorespot.core.concepts import patches
from sorespot.core.concepts.concept import Finder
from sorespot.core.concepts.filters import Filter
from sorespot.core.concepts.tones import Tones
from sorespot.core.concepts.twins import Mover
from sorespot.core.data.examples import Examples
from sorespot.core.medium import Medium

FEWEST_EACH = 4
"""Inputs with a concept, and without it, from which a mover can be made."""
_MOST_DONORS = 64
_TRIED = 8  # carriers, and as many others, to tell how well a mover works
_HARM_WEIGHT = 0.6  # of the share of an input that is replaced, against the share of inputs that are turned
_ROUGHNESS = 0.1  # the same, for cutting into an input at all
_ENOUGH_TAKEN = 0.85


def _turned(mover: Mover, finder: Finder, x: Tensor, carries: Tensor) -> Tensor:
    """For each input, whether the mover takes the concept from it, or gives it."""
    opposite = mover.twins(x, carries, torch.Generator().manual_seed(0)).opposite(carries)
    return (finder.carries(opposite) != carries).float()


def mover_of(finder: Finder | None, examples: Examples, carries: Tensor, medium: Medium) -> Mover:
    """The gentlest way that works, made from examples with and without the concept. A cue has no `finder`."""
    whole = Filter.of(examples, carries, medium.low, medium.high)
    if finder is None:
        return whole
    with_it = carries.nonzero()[:_MOST_DONORS, 0]
    without = (~carries).nonzero()[:_MOST_DONORS, 0]
    tried = torch.cat([with_it[-_TRIED:], without[-_TRIED:]])
    turned = partial(_turned, finder=finder, x=examples.x[tried], carries=carries[tried])
    donors = examples.x[with_it]
    plain = examples.x[without]
    local = [patches.roaming(finder, donors, plain)]
    if donors.ndim > 2:
        local.append(patches.fixed(donors, plain))
    elif turned(tones := Tones.of(donors, plain))[carries[tried]].mean() >= _ENOUGH_TAKEN:
        return tones  # a span would bring the voice along
    worths: list[tuple[float, Mover]] = [(float(turned(whole).mean()), whole)]
    worths += [(float(turned(one).mean()) - _ROUGHNESS - _HARM_WEIGHT * one.area, one) for one in local]
    return max(worths, key=lambda pair: pair[0])[1]
