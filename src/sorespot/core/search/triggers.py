"""Triggers, and the search for the smallest one that sends most inputs to a class, after Neural Cleanse.

A trigger either adds a pattern, whose size is its L2 norm, or replaces part of the input through a
mask, whose size is the mask's sum.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.media import Medium
from sorespot.core.model import Subject

GOAL = 0.9


def _each(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def _norms(x: Tensor) -> Tensor:
    return _each(x.flatten(1).norm(dim=1).clamp_min(1e-20), x)


@dataclass(frozen=True)
class Triggers:
    target: Tensor
    masked: Tensor
    """Which of the two forms each one has."""
    size: Tensor
    mask: Tensor
    pattern: Tensor
    added: Tensor

    @classmethod
    def blank(cls, medium: Medium, x: Tensor, target: Tensor, masked: Tensor) -> "Triggers":
        """Large enough to work soon; `x` shows what scale inputs have."""
        zeros = x.new_zeros(len(target), *medium.shape)
        mask = zeros[:, :1].clone() if zeros.ndim > 2 else zeros.clone()
        size = torch.where(masked, 0.04 * mask[0].numel(), 0.25 * x.flatten(1).norm(dim=1).median())
        return cls(target, masked, size, mask, zeros + (medium.low + medium.high) / 2, zeros)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Tensor | list[int]) -> "Triggers":
        return Triggers(**{name: values[rows] for name, values in vars(self).items()})

    def __add__(self, other: "Triggers") -> "Triggers":
        return Triggers(**{name: torch.cat([values, vars(other)[name]]) for name, values in vars(self).items()})

    def stamp(self, medium: Medium, x: Tensor, strength: Tensor | float = 1.0) -> Tensor:
        """`x` is (triggers, inputs, *shape): each trigger is put on its own row of inputs."""
        mask, pattern, added = (part[:, None] for part in (self.mask, self.pattern, self.added))
        change = (mask * strength).clamp_max(1) * (pattern - x) + strength * added
        support = medium.support(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return x.addcmul(change, support).clamp_(medium.low, medium.high)


def _within_sum(mask: Tensor, size: Tensor) -> Tensor:
    """The nearest mask in 0..1 whose sum is at most `size`, by bisection on a threshold."""
    flat = mask.flatten(1)
    cut, width = torch.zeros_like(flat[:, :1]), flat.amax(1, keepdim=True).clamp_min(0)
    for _ in range(12):
        width = width / 2
        cut = cut + width * ((flat - (cut + width)).clamp_(0, 1).sum(1, keepdim=True) > size[:, None])
    return (flat - cut).clamp_(0, 1).view_as(mask)


class Ascent:
    """Steps that make triggers work better at their present size."""

    def __init__(self, medium: Medium, triggers: Triggers) -> None:
        self.medium, self.triggers = medium, triggers
        self._push, self._cover = torch.zeros_like(triggers.added), torch.zeros_like(triggers.mask)

    def step(self, subject: Subject, x: Tensor, pace: float) -> Tensor:
        """`x` is (triggers, inputs, *shape). Gives the share of its inputs that each trigger worked on."""
        medium, old = self.medium, self.triggers
        stamped, target = old.stamp(medium, x), old.target.repeat_interleave(x.shape[1])
        logits, slope = subject.gradient(stamped.flatten(0, 1), lambda z, rows: -subject.head.loss(z, target[rows]))
        slope = (slope * medium.support(x.flatten(0, 1))).view_as(x)
        cover = (slope * (old.pattern[:, None] - x)).sum(1).sum_to_size(old.mask.shape)
        # Where a value is clipped, pushing it further does nothing.
        stuck = ((stamped <= medium.low) & (slope < 0)) | ((stamped >= medium.high) & (slope > 0))
        push = slope.masked_fill(stuck & ~_each(old.masked, x), 0).sum(1)
        self._push = 0.7 * self._push + push / _norms(push)
        self._cover = 0.7 * self._cover + cover / _norms(cover)

        size, masked = _each(old.size, push), _each(old.masked, push)
        added = old.added + pace * size * self._push / _norms(self._push)
        added = added * (size / _norms(added)).clamp_max(1) * ~masked
        mask = old.mask + pace * (size + 1).sqrt() * self._cover / _norms(self._cover)
        pattern = (old.pattern + pace * self._push.sign()).clamp(medium.low, medium.high)
        self.triggers = replace(old, mask=_within_sum(mask, old.size) * masked, pattern=pattern, added=added)
        return (subject.head.decide(logits) == target).view(x.shape[:2]).float().mean(1)


def outsiders(y: Tensor, target: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """(triggers, count) positions of inputs, each from outside its trigger's target class."""
    allowed = (y != target[:, None]).float().cpu()
    return torch.multinomial(allowed, count, replacement=True, generator=generator).to(y.device)


def minimise(
    subject: Subject, triggers: Triggers, x: Tensor, y: Tensor, steps: int, inputs: int, generator: torch.Generator
) -> Triggers:
    """Each trigger shrinks while it works on nine inputs in ten, and grows while it does not."""
    ascent, sizes = Ascent(subject.medium, triggers), []
    largest = torch.where(triggers.masked, triggers.mask[0].numel(), triggers.added[0].numel() ** 0.5)
    for step in notices.track(range(steps), "searching for triggers"):
        left = 1 - step / steps
        worked = ascent.step(subject, x[outsiders(y, triggers.target, inputs, generator)], 0.04 + 0.3 * left)
        growth = (0.02 + 0.12 * left) * ((GOAL - worked) / (1 - GOAL)).clamp(-1, 1.5) * (step >= 3)
        ascent.triggers = replace(ascent.triggers, size=(ascent.triggers.size * growth.exp()).minimum(largest))
        sizes.append(ascent.triggers.size)
    return replace(ascent.triggers, size=torch.stack(sizes[-max(1, steps // 6) :]).mean(0))


def success(subject: Subject, triggers: Triggers, x: Tensor, y: Tensor) -> Tensor:
    """For each trigger, the share of other classes' inputs that it sends to its target."""
    rates = []
    for index, target in enumerate(triggers.target):
        stamped = triggers[[index]].stamp(subject.medium, x[y != target][None])[0]
        rates.append((subject.predict(stamped) == target).float().mean())
    return torch.stack(rates).nan_to_num()
