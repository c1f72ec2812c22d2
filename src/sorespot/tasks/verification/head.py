"""Same or different: a trial's cosine against a threshold. Beyond that it is a choice between two classes."""

import torch.nn.functional as F
from torch import Tensor

from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError
from sorespot.core.model.encoder import Encoder
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.verification.model import unit_embeddings
from sorespot.tasks.verification.trials import DECISIONS

SHARPNESS = 32.0
"""Logits for each unit of cosine, as is usual in training. The probabilities that follow are not calibrated."""


class TrialHead(ClassHead):
    def __init__(self, name: str, threshold: float | None) -> None:
        super().__init__(DECISIONS)
        self._name = name
        self._threshold = threshold

    @property
    def threshold(self) -> float:
        if self._threshold is None:
            raise InputError(
                f"{self._name}: has no threshold, and there are no labelled trials of both kinds to take one from. "
                "Set threshold in the card, or give clips with their speakers' names (for select, as --reference)."
            )
        return self._threshold

    def logits(self, outputs: Tensor) -> Tensor:
        return F.pad(SHARPNESS * (outputs - self.threshold), (1, 0))

    def cosines(self, logits: Tensor) -> Tensor:
        return logits[:, 1] / SHARPNESS + self.threshold


class EmbeddingHead(ClassHead):
    """For the table of outputs, whose logits are then unit embeddings. It decides nothing."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(Classes(map(str, range(encoder.probed.shape[1]))))
        self._encoder = encoder

    def logits(self, outputs: Tensor) -> Tensor:
        return unit_embeddings(self._encoder, outputs)
