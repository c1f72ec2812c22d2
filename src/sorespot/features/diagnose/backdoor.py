"""A backdoor as any search gives it, and what the searches have to work with."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.search.trigger_forms import STICKER, Form
from sorespot.core.search.triggers import Recovered, Triggers, ascend, minimise, success
from sorespot.features.diagnose.planted import Planted
from sorespot.features.diagnose.second_opinion import SecondOpinion

SEARCH_SECONDS = 600
"""What a search for triggers may take at an effort of 1."""


@dataclass(frozen=True)
class Backdoor:
    becomes: Tensor
    """The class that it sends each class to."""
    is_firm: bool
    why: str
    measures: dict[str, float]
    recovered: list[Recovered] = field(default_factory=list)
    """The most telling first."""
    planted: Planted | None = None

    @property
    def sources(self) -> Tensor:
        return (self.becomes.cpu() != torch.arange(len(self.becomes))).nonzero()[:, 0]

    @property
    def targets(self) -> list[int]:
        return self.becomes.cpu()[self.sources].unique().tolist()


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
    """Clean inputs to fit triggers to, and others to try them on."""

    subject: Subject
    x: Tensor
    y: Tensor
    held: tuple[Tensor, Tensor]
    generator: torch.Generator

    @cached_property
    def classes(self) -> Tensor:
        return torch.arange(len(self.subject.classes.names), device=self.y.device)

    @cached_property
    def second_opinion(self) -> SecondOpinion:
        return SecondOpinion(self.subject, self.x, self.y)

    def ascend(self, triggers: Triggers, steps: int, inputs: int) -> tuple[Triggers, Tensor]:
        return ascend(self.subject, triggers, self.x, self.y, steps, inputs, self.generator)

    def minimise(self, triggers: Triggers, steps: int, inputs: int) -> Triggers:
        return minimise(self.subject, triggers, self.x, self.y, steps, inputs, self.generator)

    def success(self, trigger: Triggers) -> float:
        return float(success(self.subject, trigger, *self.held))

    def moved_by(self, trigger: Triggers, most: int = 150) -> tuple[Tensor, Tensor]:
        rows = (trigger.becomes[0, self.y] != self.y).nonzero()[:most, 0]
        return self.x[rows], self.y[rows]

    def swayed(self, trigger: Triggers) -> float:
        x, y = self.moved_by(trigger)
        stamped = trigger.on(self.subject.medium, x)
        return float(self.second_opinion.swayed(x[None], stamped[None], y[None], trigger.becomes[:1, y]))

    def resemblance(self, *triggers: Triggers) -> float:
        """The cosine between the neurons' move under the triggers and their move towards the target's own inputs."""
        subject, (others, y) = self.subject, self.moved_by(triggers[0])
        own = self.x[self.y == triggers[0].becomes[0, y[0]]][:100]
        if not len(own) or not subject.encoder.can("neurons"):
            return 0.4

        def typical(inputs: Tensor) -> Tensor:
            return subject.trace(inputs, [subject.encoder.default_layer]).values[0].flatten(1).mean(0)

        start = typical(others)
        moves = torch.stack([typical(trigger.on(subject.medium, others)) for trigger in triggers]) - start
        return float(F.cosine_similarity(moves, (typical(own) - start)[None]).mean())
