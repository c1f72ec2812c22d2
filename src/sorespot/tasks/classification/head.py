"""One class of many: a softmax over the logits, and the largest wins. Between two, a threshold may decide."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, UnsupportedError
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.head import Head
from sorespot.core.model.scores import are_probabilities
from sorespot.core.task import all_tasks


def _own(logits: Tensor, y: Tensor) -> Tensor:
    return logits.gather(1, y[:, None].long())[:, 0]


def _others(logits: Tensor, y: Tensor) -> Tensor:
    return logits.scatter(1, y[:, None].long(), -torch.inf)


class ClassHead(Head):
    def __init__(self, classes: Classes, gives_probabilities: bool = False, threshold: float | None = None) -> None:
        self._threshold_logit = math.log(threshold / (1 - threshold)) if threshold else 0
        self.classes = classes
        self.gives_probabilities = gives_probabilities
        self.failure_modes = len(classes.names)
        self.rival_count = len(classes.names) - 1

    @classmethod
    def of(cls, encoder: Encoder) -> "ClassHead":
        card = encoder.card
        outputs = encoder.probed
        _require_classifier(encoder)
        count = max(2, outputs.shape[1])
        if len(names := card.classes or tuple(map(str, range(count)))) != count:
            raise InputError(
                f"{encoder.name}: the model tells {count} classes apart, but {len(names)} are named. "
                "Name one for each output, in order."
            )
        classes = Classes(names).chosen(card.keep, card.names, encoder.name)
        kept = len(classes.names)
        if kept < 2:
            raise InputError(f"{encoder.name}: keep leaves it one class, which it could never get wrong. Keep more.")
        if card.threshold is not None and kept > 2:
            raise InputError(f"{encoder.name}: a threshold decides between two classes, but it has {kept}. Remove it.")
        as_probabilities = card.output == "probabilities" or (card.output == "auto" and are_probabilities(outputs))
        gives_probabilities = not encoder.ending_removed and (as_probabilities or encoder.ending == "sigmoid")
        return cls(classes, gives_probabilities, card.one_threshold)

    def _judged(self, logits: Tensor) -> Tensor:
        """Logits whose largest is the decision."""
        return logits - logits.new_tensor([0, self._threshold_logit]) if self._threshold_logit else logits

    def logits(self, outputs: Tensor) -> Tensor:
        if outputs.shape[1] > 1:
            return self._kept(outputs.clamp_min(1e-38).log() if self.gives_probabilities else outputs)
        return F.pad(outputs.logit(1e-7) if self.gives_probabilities else outputs, (1, 0))

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def certainty(self, y: Tensor) -> Tensor:
        return F.one_hot(y, self.failure_modes).float()

    def decide(self, logits: Tensor) -> Tensor:
        return self._judged(logits).argmax(-1)

    def likeliest(self, probabilities: Tensor) -> Tensor:
        return probabilities.argmax(-1)

    def margin(self, logits: Tensor, y: Tensor) -> Tensor:
        logits = self._judged(logits)
        return _own(logits, y) - _others(logits, y).amax(1)

    def log_odds(self, logits: Tensor, y: Tensor) -> Tensor:
        logits = self._judged(logits)
        return _others(logits, y).logsumexp(1) - _own(logits, y)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(logits, target, reduction="none")

    def rivals(self, logits: Tensor, y: Tensor) -> Tensor:
        logits = self._judged(logits)
        return _others(logits - logits.amax(1, keepdim=True), y)

    def aim(self, y: Tensor, mode: Tensor) -> Tensor:
        return mode

    def risk(self, probabilities: Tensor, decided: Tensor) -> tuple[Tensor, Tensor]:
        # Summing the others keeps small risks apart, where 1 - p would round them to zero.
        others = _others(probabilities, decided)
        return others.clamp_min(0).sum(1).clamp(0, 1), others.argmax(1)


def _require_classifier(encoder: Encoder) -> None:
    """Refuses where another task's sign is clear, and warns where it is not. The card's `output` overrules them."""
    if encoder.card.output != "auto" or not (signs := [sign for task in all_tasks() if (sign := task.sign(encoder))]):
        return
    sign = max(reversed(signs), key=lambda sign: sign.is_clear)
    task = sign.task
    or_classes = " or name the classes" if task.gives_embeddings else ""
    cure = (
        f'task = "{task.name}" in the card, or give --task {task.name}. If exactly one output is the right class '
        f'of each input, set output = "logits"{or_classes} in the card.'
    )
    if sign.is_clear:
        raise UnsupportedError(f"{encoder.name}: {sign.seen}, so it is {task.model_noun}. Set {cure}")
    notices.warn(
        f"{encoder.name}: is taken for a classifier, but {sign.seen}. If it is {task.model_noun}, "
        f"these results mean nothing: set {cure}"
    )
