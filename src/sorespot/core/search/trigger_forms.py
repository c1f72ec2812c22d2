"""The forms that a trigger can take: how each changes an input, and how its size is measured.

Values are (triggers, ...) and inputs (triggers, inputs, *shape): each trigger is put on its own row of inputs.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium import Medium

_FLOW_KNOTS = 10  # along each side; more would let a warp fool a healthy model too
_CURVE_KNOTS = 6  # of a tone curve
_HALVINGS = 12  # find a mask's threshold to within 1/4096 of its range


def each(values: Tensor, like: Tensor) -> Tensor:
    """One value for each trigger, shaped to broadcast over `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def _norms(values: Tensor) -> Tensor:
    return each(values.flatten(1).norm(dim=1).clamp_min(1e-20), values)


class Form(ABC):
    """Unless a form says otherwise, its size is the L2 norm of its values."""

    name: str
    is_searchable = True
    """By gradients."""

    @abstractmethod
    def blank(self, medium: Medium) -> Tensor:
        """The values of one trigger that changes nothing."""

    @abstractmethod
    def changed(self, medium: Medium, x: Tensor, values: Tensor) -> Tensor:
        """Not yet clipped to the medium's range."""

    def scaled(self, values: Tensor, strength: Tensor) -> Tensor:
        return values * each(strength, values)

    def elsewhere(self, values: Tensor, generator: torch.Generator) -> Tensor:
        """Each in a random place, if the form has one."""
        return values

    def direction(self, slope: Tensor) -> Tensor:
        return slope / _norms(slope)

    def stepped(self, medium: Medium, values: Tensor, push: Tensor, size: Tensor, pace: float) -> Tensor:
        moved = values + pace * each(size, values) * push / _norms(push)
        return moved * (each(size, values) / _norms(moved)).clamp_max(1)


class Pattern(Form):
    """Added to the whole input: a blended picture, or a sound."""

    name = "pattern"

    def blank(self, medium: Medium) -> Tensor:
        return torch.zeros(medium.shape)

    def changed(self, medium: Medium, x: Tensor, values: Tensor) -> Tensor:
        return x.addcmul(values[:, None], medium.support(x.flatten(0, 1)).unflatten(0, x.shape[:2]))


def _within_sum(mask: Tensor, size: Tensor) -> Tensor:
    """The nearest mask in 0..1 whose sum is at most `size`, by bisection on a threshold."""
    flat = mask.flatten(1)
    cut = torch.zeros_like(flat[:, :1])
    width = flat.amax(1, keepdim=True).clamp_min(0)
    for _ in range(_HALVINGS):
        width = width / 2
        higher = cut + width
        is_too_large = (flat - higher).clamp_(0, 1).sum(1, keepdim=True) > size[:, None]
        cut = torch.where(is_too_large, higher, cut)
    return (flat - cut).clamp_(0, 1).view_as(mask)


class Patch(Form):
    """Replaces pixels through a mask, as in Neural Cleanse. The mask is the first channel, and its sum the size."""

    name = "patch"

    def blank(self, medium: Medium) -> Tensor:
        return torch.cat([torch.zeros(1, *medium.shape[1:]), torch.full(medium.shape, (medium.low + medium.high) / 2)])

    def changed(self, medium: Medium, x: Tensor, values: Tensor) -> Tensor:
        mask = values[:, None, :1]
        colour = values[:, None, 1:]
        stamped = x.addcmul(mask, colour.detach() - x)
        # The colour gets a gradient outside the mask too, so that it is ready when the mask moves there.
        return stamped + (colour - colour.detach()) if values.requires_grad else stamped

    def scaled(self, values: Tensor, strength: Tensor) -> Tensor:
        return torch.cat([(values[:, :1] * each(strength, values)).clamp_max(1), values[:, 1:]], 1)

    def elsewhere(self, values: Tensor, generator: torch.Generator) -> Tensor:
        down, across = (torch.randint(side, (len(values),), generator=generator).tolist() for side in values.shape[2:])
        return torch.stack([one.roll(shift, (1, 2)) for one, shift in zip(values, zip(down, across))])

    def direction(self, slope: Tensor) -> Tensor:
        return torch.cat([part / _norms(part) for part in (slope[:, :1], slope[:, 1:])], 1)

    def stepped(self, medium: Medium, values: Tensor, push: Tensor, size: Tensor, pace: float) -> Tensor:
        mask = values[:, :1] + pace * each((size + 1).sqrt(), push) * push[:, :1] / _norms(push[:, :1])
        colour = (values[:, 1:] + pace * push[:, 1:].sign()).clamp(medium.low, medium.high)
        return torch.cat([_within_sum(mask, size), colour], 1)


class Sticker(Patch):
    """A patch whose mask stays as it is. On a photo, a free mask scatters into adversarial dust."""

    name = "sticker"

    def elsewhere(self, values: Tensor, generator: torch.Generator) -> Tensor:
        return values

    def stepped(self, medium: Medium, values: Tensor, push: Tensor, size: Tensor, pace: float) -> Tensor:
        colour = (values[:, 1:] + pace * push[:, 1:].sign()).clamp(medium.low, medium.high)
        return torch.cat([values[:, :1], colour], 1)


class Warp(Form):
    """A smooth field of displacements, in halves of the picture's side."""

    name = "warp"

    def blank(self, medium: Medium) -> Tensor:
        return torch.zeros(2, _FLOW_KNOTS, _FLOW_KNOTS)

    def changed(self, medium: Medium, x: Tensor, values: Tensor) -> Tensor:
        still = torch.eye(2, 3, device=x.device)[None]
        grid = F.affine_grid(still, [1, *medium.shape], align_corners=False)
        flow = F.interpolate(values, medium.shape[1:], mode="bilinear").permute(0, 2, 3, 1)
        return F.grid_sample(x.flatten(1, 2), grid + flow, padding_mode="border", align_corners=False).view_as(x)


class Filter(Form):
    """A tone curve for each channel, and then how much of each other channel is mixed into it."""

    name = "filter"

    def blank(self, medium: Medium) -> Tensor:
        return torch.zeros(medium.shape[0], _CURVE_KNOTS + medium.shape[0])

    def changed(self, medium: Medium, x: Tensor, values: Tensor) -> Tensor:
        levels = x.transpose(1, 2).flatten(2)
        place = (levels - medium.low) / (medium.high - medium.low) * (_CURVE_KNOTS - 1)
        below = place.long().clamp_(0, _CURVE_KNOTS - 2)
        lift = values.gather(2, below).lerp(values.gather(2, below + 1), place - below)
        if x.shape[2] > 1:
            lift = lift + values[..., _CURVE_KNOTS:] @ (levels - levels.mean(1, keepdim=True))
        return x + lift.view_as(x.transpose(1, 2)).transpose(1, 2)


class Echo(Form):
    """One copy of a clip. The values are its delay in samples, and its gain."""

    name = "echo"
    is_searchable = False

    def blank(self, medium: Medium) -> Tensor:
        return torch.zeros(2)

    def scaled(self, values: Tensor, strength: Tensor) -> Tensor:
        return torch.stack([values[:, 0], (values[:, 1] * strength).clamp_max(1)], 1)

    def changed(self, medium: Medium, x: Tensor, values: Tensor) -> Tensor:
        earlier = torch.arange(x.shape[2], device=x.device) - values[:, None, :1].long()
        delayed = x.gather(2, earlier.clamp_min(0).expand_as(x)).masked_fill(earlier < 0, 0)
        copy = delayed * values[:, None, 1:]
        return x.addcmul(copy, medium.support(x.flatten(0, 1)).unflatten(0, x.shape[:2]))


PATCH = Patch()
STICKER = Sticker()
PATTERN = Pattern()
WARP = Warp()
FILTER = Filter()
ECHO = Echo()
FORMS = {form.name: form for form in (PATCH, STICKER, PATTERN, WARP, FILTER, ECHO)}
