"""Triggers, and the search for one that sends inputs to chosen classes, after Neural Cleanse."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.medium import Medium
from sorespot.core.model import Subject
from sorespot.core.search.trigger_forms import PATCH, PATTERN, STICKER, Form

GOAL = 0.8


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
        """With nothing learnt yet. A sticker keeps its place."""
        values = torch.zeros_like(self.values)
        if self.form in (PATCH, STICKER):
            values[:, :1] = self.values[:, :1] * (self.form is STICKER)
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
        self._push = torch.zeros_like(triggers.values)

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
            slope = slope.masked_fill(
                ((stamped <= medium.low) & (slope < 0)) | ((stamped >= medium.high) & (slope > 0)), 0
            )
        self._push = 0.7 * self._push + old.form.direction(torch.autograd.grad(changed, values, slope)[0])
        self.triggers = replace(old, values=old.form.stepped(medium, old.values, self._push, old.size, pace))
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
    """At a fixed size. Also each one's mean margin over the last quarter of the steps."""
    ascent = Ascent(subject.medium, triggers)
    margins = []
    for step, rows in enumerate(_draws(y, triggers.becomes, steps, inputs, generator)):
        margins.append(ascent.step(subject, x[rows], y[rows], 0.05 + 0.45 * (1 - step / steps)))
    return ascent.triggers, torch.cat(margins[-max(1, steps // 4) :], 1).mean(1)


def minimise(
    subject: Subject, triggers: Triggers, x: Tensor, y: Tensor, steps: int, inputs: int, generator: torch.Generator
) -> Triggers:
    """Each trigger shrinks while it works on most inputs. While it does not, it grows, to eight times its start."""
    ascent = Ascent(subject.medium, triggers)
    sizes = []
    largest = 8 * triggers.size
    for step, rows in enumerate(_draws(y, triggers.becomes, steps, inputs, generator)):
        left = 1 - step / steps
        worked = (ascent.step(subject, x[rows], y[rows], 0.04 + 0.3 * left) > 0).float().mean(1)
        growth = (0.02 + 0.12 * left) * 120 / steps * ((GOAL - worked) / (1 - GOAL)).clamp(-1, 1.5) * (step >= 3)
        ascent.triggers = replace(ascent.triggers, size=(ascent.triggers.size * growth.exp()).minimum(largest))
        sizes.append(ascent.triggers.size)
    return replace(ascent.triggers, size=torch.stack(sizes[-max(1, steps // 6) :]).mean(0))


def works(subject: Subject, triggers: Triggers, x: Tensor, y: Tensor) -> Tensor:
    """For each input of a class that the first trigger should move, whether it does."""
    becomes = triggers.becomes[0]
    moved = becomes[y] != y
    if not moved.any():
        return moved[:0]
    return subject.predict(triggers.on(subject.medium, x[moved])) == becomes[y[moved]]


def success(subject: Subject, triggers: Triggers, x: Tensor, y: Tensor) -> Tensor:
    rates = [works(subject, triggers[[index]], x, y).float().mean() for index in range(len(triggers))]
    return torch.stack(rates).nan_to_num()
