"""Several labels: a sigmoid for each, against its own threshold. An input is wrong when any label is."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.card import Card
from sorespot.core.errors import InputError
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.head import Head
from sorespot.tasks.multilabel.labels import LabelSets

_DEFAULT_THRESHOLD = 0.5
_FEWEST_TELLING_VALUES = 6  # fewer logits may all lie between 0 and 1 by chance


def _thresholds(card: Card, labels: LabelSets, name: str) -> list[float]:
    """One threshold for each kept label, from the card's single number, list or table."""
    given = card.threshold or _DEFAULT_THRESHOLD
    count = len(labels.whole.names)
    if isinstance(given, dict):
        by_output = {labels.whole.position(label, f"{name}: threshold"): value for label, value in given.items()}
        return [by_output.get(output, _DEFAULT_THRESHOLD) for output in labels.outputs]
    if not isinstance(given, tuple):
        return [given] * len(labels.names)
    if len(given) == len(labels.names):
        return list(given)
    if len(given) != count:
        raise InputError(f"{name}: has {count} labels, but {len(given)} thresholds. Give one, or one for each.")
    return [given[output] for output in labels.outputs]


def _outputs_are_probabilities(encoder: Encoder) -> bool:
    """As the card says, or else as the model's last operation or its outputs show."""
    if encoder.ending_removed:
        return False
    if encoder.card.output != "auto":
        return encoder.card.output == "probabilities"
    outputs = encoder.probed
    lie_within_unit = outputs.numel() >= _FEWEST_TELLING_VALUES and bool(((outputs >= 0) & (outputs <= 1)).all())
    return lie_within_unit or encoder.ending == "sigmoid"


class LabelHead(Head):
    classes: LabelSets

    def __init__(self, labels: LabelSets, thresholds: list[float], gives_probabilities: bool = False) -> None:
        self.classes = labels
        self.thresholds = thresholds
        self._gives_probabilities = gives_probabilities
        self.failure_modes = self.rival_count = len(labels.names)
        self._threshold_logits = torch.tensor(thresholds, dtype=torch.double).logit()

    @classmethod
    def of(cls, encoder: Encoder) -> "LabelHead":
        card = encoder.card
        count = encoder.probed.shape[1]
        if encoder.ending in ("softmax", "log_softmax"):
            raise InputError(f"{encoder.name}: ends in a softmax, so its classes exclude one another. Remove the task.")
        if len(names := card.classes or tuple(map(str, range(count)))) != count:
            raise InputError(
                f"{encoder.name}: the model has {count} labels, but {len(names)} are named. Name each, in order."
            )
        labels = LabelSets(names).chosen(card.keep, card.names, encoder.name)
        return cls(labels, _thresholds(card, labels, encoder.name), _outputs_are_probabilities(encoder))

    def judged(self, logits: Tensor) -> Tensor:
        """Each logit less its threshold: above zero where the label applies."""
        return logits - self._threshold_logits.to(logits)

    def _against(self, logits: Tensor, y: Tensor) -> Tensor:
        """How far each label lies on the wrong side of its threshold."""
        return self.judged(logits) * (1 - 2 * y)

    def logits(self, outputs: Tensor) -> Tensor:
        return self._kept(outputs.logit(1e-7) if self._gives_probabilities else outputs)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def certainty(self, y: Tensor) -> Tensor:
        return y.float()

    def decide(self, logits: Tensor) -> Tensor:
        return (self.judged(logits) > 0).to(torch.int8)

    def likeliest(self, probabilities: Tensor) -> Tensor:
        return (probabilities > 0.5).to(torch.int8)

    def margin(self, logits: Tensor, y: Tensor) -> Tensor:
        return -self._against(logits, y).amax(1)

    def log_odds(self, logits: Tensor, y: Tensor) -> Tensor:
        return self._against(logits, y).logsumexp(1)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, target.to(logits), reduction="none").sum(1)

    def rivals(self, logits: Tensor, y: Tensor) -> Tensor:
        against = self._against(logits, y)
        return against - against.amax(1, keepdim=True).clamp_min(0)

    def aim(self, y: Tensor, mode: Tensor) -> Tensor:
        return y ^ F.one_hot(mode.long(), self.failure_modes).to(y)

    def lead(self, logits: Tensor, y: Tensor, other: Tensor) -> Tensor:
        return (logits * (other - y)).sum(1)

    def uncertainty(self, score: Callable[[Tensor], Tensor], probabilities: Tensor, worst: bool) -> Tensor:
        """Each label is a choice between two, about its own threshold."""
        judged = self.judged(probabilities.logit())
        each = score(torch.stack([-judged, judged], 2).sigmoid().flatten(0, 1)).view_as(probabilities)
        return each.amax(1) if worst else each.sum(1)

    def risk(self, probabilities: Tensor, decided: Tensor) -> tuple[Tensor, Tensor]:
        wrong = (probabilities - decided).abs()
        log_all_right = (-wrong).log1p().sum(1)
        return -log_all_right.expm1(), wrong.argmax(1)
