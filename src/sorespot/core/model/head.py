"""What algorithms may ask of a model's outputs.

                 one class of many     several labels           same or different speaker
logits           one for each class    one for each label       a trial's score, less the threshold
decision, `y`    a class               0 or 1 for each label    0 or 1
failure mode     another class         one label flipped        the other answer
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from sorespot.core.data.classes import Classes


class Head(ABC):
    """Every method works row by row, and is differentiable where it returns a score."""

    classes: Classes
    failure_modes: int
    """How many ways to fail are numbered."""
    rival_count: int
    """How many of those are open to any one input."""

    @abstractmethod
    def logits(self, outputs: Tensor) -> Tensor:
        """From the encoder's raw outputs."""

    def _kept(self, logits: Tensor) -> Tensor:
        """Of the classes that can be answered."""
        return logits[:, self.classes.outputs] if self.classes.are_some else logits

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor:
        """Along the last axis. They may be averaged, and `likeliest` and `risk` still apply."""

    @abstractmethod
    def certainty(self, y: Tensor) -> Tensor:
        """The probabilities that are sure of `y`."""

    @abstractmethod
    def decide(self, logits: Tensor) -> Tensor:
        """The model's answer, by the card's threshold if it has one."""

    @abstractmethod
    def likeliest(self, probabilities: Tensor) -> Tensor:
        """The best guess at the truth, whatever the threshold."""

    @abstractmethod
    def margin(self, logits: Tensor, y: Tensor) -> Tensor:
        """How far from wrong: below zero where the decision is not `y`."""

    @abstractmethod
    def log_odds(self, logits: Tensor, y: Tensor) -> Tensor:
        """Against `y`: a smooth negative margin. Unlike `loss`, it does not vanish on confident inputs."""

    @abstractmethod
    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """What training lowers. `target` is `y`, or probabilities."""

    @abstractmethod
    def rivals(self, logits: Tensor, y: Tensor) -> Tensor:
        """(inputs, failure modes): how near each way to fail is, at most 0, and minus infinity where it is not open."""

    @abstractmethod
    def aim(self, y: Tensor, mode: Tensor) -> Tensor:
        """The decision that fails in that way."""

    @abstractmethod
    def risk(self, probabilities: Tensor, decided: Tensor) -> tuple[Tensor, Tensor]:
        """The probability that the decision is wrong, and the likeliest way."""

    def lead(self, logits: Tensor, y: Tensor, other: Tensor) -> Tensor:
        """How much the logits favour the decision `other` over `y`."""
        return logits.gather(1, torch.stack([y, other], 1)).diff()[:, 0]

    def uncertainty(self, score: Callable[[Tensor], Tensor], probabilities: Tensor, worst: bool) -> Tensor:
        """By a `score` of one distribution. Of several decisions it is the sum, or that of the `worst`."""
        return score(probabilities)

    def is_wrong(self, decided: Tensor, y: Tensor) -> Tensor:
        return (decided != y)[..., None].flatten(1).any(1)

    def confidence(self, logits: Tensor) -> Tensor:
        return 1 - self.risk(self.probabilities(logits), self.decide(logits))[0]

    def failure_mode(self, logits: Tensor, y: Tensor) -> Tensor:
        """The nearest way to fail, which is the one taken where the decision is wrong."""
        return self.rivals(logits, y).max(1).indices
