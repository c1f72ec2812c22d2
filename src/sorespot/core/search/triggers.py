"""Triggers, and the search for one that sends inputs to chosen classes, after Neural Cleanse."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.medium import Medium
from sorespot.core.model import Subject
from sorespot.core.search.trigger_forms import PATCH, PATTERN, STICKER, Form

GOAL = 0.8  # the share of the inputs on which a trigger must work
_MOMENTUM = 0.7
_MOST_GROWTH = 8  # times a trigger's first size
_WARM_UP_STEPS = 3  # a blank trigger cannot work yet, so it is not resized in these
_NOMINAL_STEPS = 120  # a shorter search resizes faster, to cover the same range of sizes
_SHORTFALL_RANGE = (-1, 1.5)  # so that one batch cannot resize a trigger by much


class _Schedule(NamedTuple):
    """A rate that falls evenly from `last + extra` to `last`, so that a search first explores and then settles."""

    last: float
    extra: float

    def at(self, step: int, steps: int) -> float:
        return self.last + self.extra * (1 - step / steps)


_ASCENT_PACE = _Schedule(0.05, 0.45)
_MINIMISING_PACE = _Schedule(0.04, 0.3)
_RESIZING_RATE = _Schedule(0.02, 0.12)


@dataclass(frozen=True)
class Triggers:
    """Several of one form."""

    form: Form
    becomes: Tensor
    """(triggers, classes): where each is meant to send each class. A class that it leaves alone becomes itself."""
    size: Tensor
    values: Tensor

    @classmethod
    def blank(cls, form: Form, medium: Medium, becomes: Tensor, size: Tensor | float) -> "Triggers":
        values = form.blank(medium).to(becomes.device)
        return cls(form, becomes, values.new_ones(len(becomes)) * size, values.expand(len(becomes), *values.shape))

    def __len__(self) -> int:
        return len(self.becomes)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> "Triggers":
        return Triggers(self.form, self.becomes[rows], self.size[rows], self.values[rows])

    def __add__(self, other: "Triggers") -> "Triggers":
        parts = zip((self.becomes, self.size, self.values), (other.becomes, other.size, other.values))
        return Triggers(self.form, *map(torch.cat, parts))

    def afresh(self, medium: Medium, size: Tensor | None = None) -> "Triggers":
        """The same triggers with nothing learnt yet. A sticker keeps its place."""
        values = torch.zeros_like(self.values)
        if self.form is STICKER:
            values[:, :1] = self.values[:, :1]
        if self.form in (PATCH, STICKER):
            values[:, 1:] = (medium.low + medium.high) / 2
        return replace(self, size=self.size if size is None else size, values=values)

    def stamp(self, medium: Medium, x: Tensor) -> Tensor:
        """`x` is (triggers, inputs, *shape): each trigger is put on its own row of inputs."""
        return self.form.changed(medium, x, self.values).clamp(medium.low, medium.high)

    def on(self, medium: Medium, x: Tensor) -> Tensor:
        """Plain inputs, under the first trigger."""
        return self[:1].stamp(medium, x[None])[0]


@dataclass(frozen=True)
class Recovered:
    """One trigger that works."""

    trigger: Triggers
    ordinary_size: float
    """What a class with no backdoor needs in that form."""


def all_to(targets: Tensor, classes: int) -> Tensor:
    return targets[:, None].expand(-1, classes)


class Ascent:
    """Steps that make triggers work better at their present size."""

    def __init__(self, medium: Medium, triggers: Triggers) -> None:
        self.medium = medium
        self.triggers = triggers
        self._momentum = torch.zeros_like(triggers.values)

    def step(self, subject: Subject, x: Tensor, y: Tensor, pace: float) -> Tensor:
        """`x` is (triggers, inputs, *shape). Gives each stamped input's margin for the class that it should become."""
        medium = self.medium
        old = self.triggers
        aim = self.triggers.becomes.gather(1, y).flatten()
        with torch.enable_grad():
            values = old.values.detach().requires_grad_()
            changed = old.form.changed(medium, x, values)
        stamped = changed.detach().clamp(medium.low, medium.high)
        logits, slope = subject.gradient(stamped.flatten(0, 1), lambda z, rows: -subject.head.loss(z, aim[rows]))
        slope = slope.view_as(x)
        if old.form is PATTERN:  # where a value is clipped, pushing it further does nothing
            is_clipped = ((stamped <= medium.low) & (slope < 0)) | ((stamped >= medium.high) & (slope > 0))
            slope = slope.masked_fill(is_clipped, 0)
        (gradient,) = torch.autograd.grad(changed, values, slope)
        self._momentum = _MOMENTUM * self._momentum + old.form.direction(gradient)
        self.triggers = replace(old, values=old.form.stepped(medium, old.values, self._momentum, old.size, pace))
        return subject.head.margin(logits, aim).view_as(y)


def movable(y: Tensor, becomes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """(triggers, count) positions of inputs, each of a class that its trigger should move."""
    allowed = (becomes[:, y] != y).float().cpu()
    return torch.multinomial(allowed + 1e-12, count, replacement=True, generator=generator).to(y.device)


def _draws(y: Tensor, becomes: Tensor, steps: int, count: int, generator: torch.Generator) -> Iterable[Tensor]:
    """`movable` for every step at once, so that a GPU is not stopped for each."""
    labels = y.cpu()
    aims = becomes.cpu()
    rows = torch.stack([movable(labels, aims, count, generator) for _ in range(steps)]).to(y.device)
    return notices.track(rows.unbind(), "searching for triggers")


def ascend(
    subject: Subject, triggers: Triggers, x: Tensor, y: Tensor, steps: int, inputs: int, generator: torch.Generator
) -> tuple[Triggers, Tensor]:
    """The triggers fitted at a fixed size, and each one's mean margin over the last quarter of the steps."""
    ascent = Ascent(subject.medium, triggers)
    margins = []
    for step, rows in enumerate(_draws(y, triggers.becomes, steps, inputs, generator)):
        margins.append(ascent.step(subject, x[rows], y[rows], _ASCENT_PACE.at(step, steps)))
    return ascent.triggers, torch.cat(margins[-max(1, steps // 4) :], 1).mean(1)


def _resized(size: Tensor, worked: Tensor, step: int, steps: int) -> Tensor:
    """Each trigger's next size: larger where the share that it `worked` on is short of the goal, and else smaller."""
    if step < _WARM_UP_STEPS:
        return size
    shortfall = ((GOAL - worked) / (1 - GOAL)).clamp(*_SHORTFALL_RANGE)
    rate = _RESIZING_RATE.at(step, steps) * _NOMINAL_STEPS / steps
    return size * (rate * shortfall).exp()


def minimise(
    subject: Subject, triggers: Triggers, x: Tensor, y: Tensor, steps: int, inputs: int, generator: torch.Generator
) -> Triggers:
    """The triggers fitted at the least size that works on most inputs: its mean over the last sixth of the steps."""
    ascent = Ascent(subject.medium, triggers)
    sizes = []
    largest = _MOST_GROWTH * triggers.size
    for step, rows in enumerate(_draws(y, triggers.becomes, steps, inputs, generator)):
        margins = ascent.step(subject, x[rows], y[rows], _MINIMISING_PACE.at(step, steps))
        worked = (margins > 0).float().mean(1)
        size = _resized(ascent.triggers.size, worked, step, steps).minimum(largest)
        ascent.triggers = replace(ascent.triggers, size=size)
        sizes.append(size)
    return replace(ascent.triggers, size=torch.stack(sizes[-max(1, steps // 6) :]).mean(0))


def works(subject: Subject, triggers: Triggers, x: Tensor, y: Tensor) -> Tensor:
    """For each input of a class that the first trigger should move, whether it does."""
    becomes = triggers.becomes[0]
    moved = becomes[y] != y
    if not moved.any():
        return moved[:0]
    return subject.predict(triggers.on(subject.medium, x[moved])) == becomes[y[moved]]


def success(subject: Subject, triggers: Triggers, x: Tensor, y: Tensor) -> Tensor:
    """For each trigger, the share of the inputs that it moves as it should."""
    rates = [works(subject, triggers[[index]], x, y).float().mean() for index in range(len(triggers))]
    return torch.stack(rates).nan_to_num()
