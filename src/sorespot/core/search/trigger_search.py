"""What a detector of backdoors has to work with, and what it proposes. It gives no verdict."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.search.second_opinion import SecondOpinion
from sorespot.core.search.trigger_forms import STICKER, Form
from sorespot.core.search.triggers import Recovered, Triggers, ascend, minimise

SEARCH_SECONDS = 600
"""What a search for triggers may take at an effort of 1."""
BORDERLINE = 1.25
"""The most doubt that a detector proposes. Up to 1, its evidence is firm."""
_TYPICAL_RESEMBLANCE = 0.4  # stands in where it cannot be measured
_MOST_TARGET_INPUTS = 100  # enough for the mean of the target's neurons


def doubt_of(weakness: float, firm: float, borderline: float) -> float:
    """A detector's own measure on the scale that all share, where its `firm` is 1 and its `borderline` BORDERLINE."""
    if weakness <= firm:
        return weakness / firm
    return float(BORDERLINE ** (math.log(weakness / firm) / math.log(borderline / firm)))


@dataclass(frozen=True)
class Candidate:
    """Triggers that may be a backdoor's. They send the same classes to the same targets."""

    recovered: list[Recovered]
    """The most telling first."""
    doubt: float
    """How ordinary the detector finds it that they work. See `doubt_of`."""
    why: str
    measures: dict[str, float] = field(default_factory=dict)
    is_fitted: bool = True
    """To the model's gradients, and not taken from a bank."""
    is_one_side: bool = True
    """Whether it adds to another candidate for the same classes, as a further side of the trigger to repair."""
    sharpened: Callable[[], Sequence[Recovered]] = tuple
    """Fits further triggers for a repair. They are no evidence, so this is called only for a finding."""

    @property
    def becomes(self) -> Tensor:
        return self.recovered[0].trigger.becomes[0]


Rounds = Iterator[list[Candidate]]
"""A later round is searched only if the earlier ones held no backdoor."""


@dataclass(frozen=True)
class StockTrigger:
    """An entry in a medium's bank. A backdoor's neurons answer to much that is only like its real trigger."""

    form: Form
    values: Tensor
    words: str
    is_telling: bool = False
    """Whether no healthy model is expected to give way to it."""

    def unaimed(self, classes: Tensor) -> Triggers:
        values = self.values[None].to(classes.device)
        size = values[:, :1].sum() if self.form is STICKER else values.norm()
        return Triggers(self.form, classes[None], size[None], values)


@dataclass(frozen=True)
class TriggerSearch:
    """Clean inputs to fit triggers to. Those that judge the triggers are kept from it."""

    subject: Subject
    x: Tensor
    y: Tensor
    second_opinion: SecondOpinion
    generator: torch.Generator

    @cached_property
    def classes(self) -> Tensor:
        return torch.arange(len(self.subject.classes.names), device=self.y.device)

    def ascend(self, triggers: Triggers, steps: int, inputs: int) -> tuple[Triggers, Tensor]:
        return ascend(self.subject, triggers, self.x, self.y, steps, inputs, self.generator)

    def minimise(self, triggers: Triggers, steps: int, inputs: int) -> Triggers:
        return minimise(self.subject, triggers, self.x, self.y, steps, inputs, self.generator)

    def moved_by(self, trigger: Triggers, most: int = 150) -> tuple[Tensor, Tensor]:
        """Inputs of the classes that it is meant to move, with their labels."""
        rows = (trigger.becomes[0, self.y] != self.y).nonzero()[:most, 0]
        return self.x[rows], self.y[rows]

    def resemblance(self, *triggers: Triggers) -> float:
        """The cosine between the neurons' move under the triggers and their move towards the target's own inputs."""
        subject = self.subject
        others, y = self.moved_by(triggers[0])
        target = triggers[0].becomes[0, y[0]]
        own = self.x[self.y == target][:_MOST_TARGET_INPUTS]
        if not len(own) or not subject.encoder.can("neurons"):
            return _TYPICAL_RESEMBLANCE

        def typical(inputs: Tensor) -> Tensor:
            return subject.trace(inputs, [subject.encoder.default_layer]).values[0].flatten(1).mean(0)

        start = typical(others)
        moves = torch.stack([typical(trigger.on(subject.medium, others)) for trigger in triggers]) - start
        return float(F.cosine_similarity(moves, (typical(own) - start)[None]).mean())
