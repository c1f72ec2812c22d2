"""Varied versions of the inputs that a repair trains on, as they reach the weights that are trained."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.medium.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.model.cuts import Cut

MILD = 0.3  # the strength of a mutation that is only for variety
_MOST_VIEWS = 3  # that are kept of one input
_SECONDS = 8  # for making one set's views, at an effort of 1
_AT_ONCE = 32
_TRIED = 64  # clean inputs, to tell whether a view is harmless
_MOST_HARM = 0.05  # to their accuracy


def random_keys(count: int, generator: torch.Generator) -> np.ndarray:
    return torch.randint(2**62, (count,), generator=generator).numpy().astype(np.uint64)


@dataclass
class Shuffled:
    """Places in random order. Each comes once before any comes twice."""

    size: int
    generator: torch.Generator
    _waiting: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))

    def next(self, count: int) -> Tensor:
        while len(self._waiting) < count:
            self._waiting = torch.cat([self._waiting, torch.randperm(self.size, generator=self.generator)])
        rows, self._waiting = self._waiting.tensor_split([count])
        return rows


def _harmless_views(subject: Subject, clean: Examples) -> list[Callable[[Tensor], Tensor]]:
    """A mirror changes a letter, and not a dog. The model's accuracy on clean inputs tells which is the case."""
    some = clean[:: 1 + len(clean) // _TRIED]

    def error(x: Tensor) -> float:
        return float(subject.head.is_wrong(subject.predict(x), some.y).float().mean())

    plain = error(some.x)
    return [view for view in subject.medium.views.values() if error(view(some.x)) <= plain + _MOST_HARM][:1]


@dataclass
class Views:
    """With a cut, a few views of each input are made once and kept. Without one, each is made afresh."""

    original: Subject
    cut: Cut | None
    clean: Examples
    generator: torch.Generator
    effort: float = 1
    _kept: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """By the id of a set of inputs: those, and their (inputs, views, ...) at the cut."""
    _means: dict[int, Tensor] = field(default_factory=dict)
    _orders: dict[int, Shuffled] = field(default_factory=dict)

    def __post_init__(self) -> None:
        harmless = _harmless_views(self.original, self.clean) if self.cut else []
        self._makers = [torch.clone, *harmless, *[self._mutated] * _MOST_VIEWS][:_MOST_VIEWS]

    def _mutated(self, x: Tensor) -> Tensor:
        return mutate(self.original.medium, x, random_keys(len(x), self.generator), "variety", strength=MILD)

    def _made(self, cut: Cut, x: Tensor) -> Tensor:
        count = max(1, int(self.effort * self.original.budget.passes(_SECONDS)) // len(x))
        at_cut = partial(cut.values, self.original)
        parts = notices.track(x.split(_AT_ONCE), "preparing")
        views = (torch.stack([at_cut(make(part)) for make in self._makers[:count]], 1) for part in parts)
        return torch.cat([part.bfloat16() for part in views])

    def next_rows(self, x: Tensor, count: int) -> Tensor:
        """Places among these inputs, in their own shuffled order."""
        return self._orders.setdefault(id(x), Shuffled(len(x), self.generator)).next(count)

    def kept(self, x: Tensor) -> Tensor:
        """(inputs, views, ...). The first view is the input as it is."""
        if self.cut is None:
            return x[:, None]
        if id(x) not in self._kept:
            self._kept[id(x)] = x, self._made(self.cut, x)
        return self._kept[id(x)][1]

    def plain(self, x: Tensor, rows: Tensor) -> Tensor:
        return self.kept(x)[rows, 0].float()

    def varied(self, x: Tensor, rows: Tensor) -> Tensor:
        """One view of each of those rows."""
        if self.cut is None:
            half = len(rows) // 2
            return torch.cat([x[rows[:half]], self._mutated(x[rows[half:]])])
        kept = self.kept(x)
        return kept[rows, torch.randint(kept.shape[1], rows.shape, generator=self.generator)].float()

    def mean(self, x: Tensor) -> Tensor:
        """Of these inputs as they are."""
        if id(x) not in self._means:
            self._means[id(x)] = self.kept(x)[:, 0].mean(0, dtype=torch.float32)
        return self._means[id(x)]

    def embed(self, student: Subject, views: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and embeddings, with gradients."""
        return self.cut.embed(student, views) if self.cut else student.embed(views, grad=True)

    def logits(self, student: Subject, views: Tensor) -> Tensor:
        return self.cut.embed(student, views)[0] if self.cut else student.logits(views, grad=True)
