"""The remedy for anything in an input that must stop mattering: twins with and without it keep their class."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sorespot.core.concepts.twins import Twins
from sorespot.core.data.examples import Examples
from sorespot.features.repair.retraining import Remedy, Step

_MOST_VALUES = 50_000_000  # of each twin's inputs, in memory
_MOST_DRAWS = 8  # of twins for one input
_AT_ONCE = 64
_SMOOTHING = 0.05
_AGREEMENT = 0.3  # the weight of the squared difference between the twins' logits
_REAL_WEIGHT = 0.5
_SECONDS = 30
_EPOCHS = 50
_MARGIN = 0.5  # in logits. A class that leant on a concept has learnt the least else, so it must win by more


@dataclass(frozen=True)
class Pairs:
    twins: Twins
    y: Tensor
    becomes: Tensor
    """For each class, the one that the mark pulls it to."""

    @classmethod
    def of(cls, make: Callable[[Tensor], Twins], clean: Examples, rows: Tensor, becomes: Tensor) -> "Pairs":
        """`make` gives the twins of some rows. Each of the `rows` gets several, as far as memory allows."""
        rows = rows.repeat(_MOST_DRAWS)[: max(_AT_ONCE, _MOST_VALUES // clean.x[0].numel())]
        made = [make(part) for part in rows.split(_AT_ONCE)]
        twins = Twins(torch.cat([one.with_it for one in made]), torch.cat([one.without for one in made]))
        return cls(twins, clean.y[rows], becomes)

    def by_labels(self, step: Step, logits: Tensor, y: Tensor) -> Tensor:
        handicap = _MARGIN * step.student.head.certainty(self.becomes[y])
        return step.objective.loss(logits - handicap, _smoothed(step, y)).mean()

    def loss(self, step: Step) -> Tensor:
        rows = step.views.next_rows(self.twins.with_it, len(step.clean) // 2)
        logits = step.logits_of(torch.cat([step.views.varied(twin, rows) for twin in vars(self.twins).values()]))
        with_it, without = (logits - logits.mean(1, keepdim=True)).chunk(2)
        return self.by_labels(step, logits, self.y[rows].repeat(2)) + _AGREEMENT * (with_it - without).square().mean()


def _smoothed(step: Step, y: Tensor) -> Tensor:
    sure = step.student.head.certainty(y)
    return sure.lerp(torch.full_like(sure, 1 / sure.shape[1]), _SMOOTHING)


def ignoring(pairs: Pairs, clean: Examples, weights: Tensor) -> Remedy:
    """The clean inputs as they are keep the copy from learning the twins' seams. They are drawn by their `weights`."""

    def loss(step: Step) -> Tensor:
        rows = torch.multinomial(weights, len(step.clean) // 2, replacement=True, generator=step.generator)
        logits = step.logits_of(step.views.varied(clean.x, rows))
        return pairs.loss(step) + _REAL_WEIGHT * pairs.by_labels(step, logits, clean.y[rows])

    enough = 2 * _EPOCHS * len(clean)
    return Remedy("ignore", loss, 1.5, _SECONDS, keeps_clean=True, uses_views=True, enough_inputs=enough)
