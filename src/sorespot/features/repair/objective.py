"""The loss that every remedy lowers, with what each mistake costs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.costs import MistakeCosts
from sorespot.core.model import Subject
from sorespot.core.model.head import Head

_LEAST_COST = 1e-3  # as a share of the mean; a free class would have no finite logit
_TEMPERATURES = (0.5, 0.7, 1, 1.4, 2, 3, 4)
_DOUBT = 1.0  # in the summed loss, for a temperature of e or 1/e
_EXTREME = 1e-4  # no threshold is nearer to 0 or 1


@dataclass(frozen=True)
class Objective:
    head: Head
    weights: Tensor | None = None
    """Of each class, by its cost. Their mean is 1."""

    @classmethod
    def of(cls, subject: Subject, costs: MistakeCosts | None) -> "Objective":
        if costs is None:
            return cls(subject.head)
        weights = (costs.by_class / costs.by_class.mean()).clip(_LEAST_COST)
        return cls(subject.head, torch.from_numpy(weights).float().to(subject.device))

    @property
    def sets_threshold(self) -> bool:
        return self.weights is not None and len(self.weights) == 2

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """For each row. Costs move the decision towards the dear classes, unless a threshold will do that."""
        if self.weights is None:
            return self.head.loss(logits, target)
        probabilities = target if target.is_floating_point() else self.head.certainty(target)
        if self.sets_threshold:  # the weights then only say where to be exact, and the outputs stay probabilities
            logits = logits + self.weights.log()
        return self.head.loss(logits, probabilities * self.weights)

    def threshold(self, logits: Tensor, y: Tensor) -> float:
        """The one of least expected cost (Bayes), once the logits are calibrated on these untrained inputs."""
        assert self.weights is not None

        def misfit(temperature: float) -> float:
            return float(self.head.loss(logits / temperature, y).sum()) + _DOUBT * float(np.log(temperature)) ** 2

        log_odds = min(_TEMPERATURES, key=misfit) * (self.weights[0] / self.weights[1]).log()
        return round(float(log_odds.sigmoid().clamp(_EXTREME, 1 - _EXTREME)), 4)
