"""A second opinion on each label alone: from the model, from its neighbours' logits, and from a linear probe."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.label_arrays import is_known
from sorespot.core.neural.logistic import logistic_near
from sorespot.core.neural.neighbours import nearest, neighbour_mean
from sorespot.core.neural.probes import Ridge
from sorespot.features.select.embedding_signals import whitened
from sorespot.tasks.multilabel.head import LabelHead

_WEIGHTS = np.array([0.6, 0.4, 0.0])
"""Of the three signals. They are not fitted: each run moves them by its own labels."""
_NEIGHBOURS = 8
_RIDGE = 0.3  # the probe's penalty
_PENALTY = 10  # how firmly the weights stay at their start
_MOST_EVIDENCE = 200_000  # labels that they are fitted to
_SUREST_LOGIT = 12  # so that one extreme neighbour cannot rule a mean
_LOGITS_PER_PROBABILITY = 4  # the logit's slope at one half


class LabelByLabel:
    def __init__(self, head: LabelHead, logits: Tensor, embeddings: Sequence[Tensor], labels: np.ndarray) -> None:
        """Rows are the pool's, and then the reference's, whose `labels` these are."""
        self._head = head
        self._logits = logits.clamp(-_SUREST_LOGIT, _SUREST_LOGIT)
        self._labels = labels
        self._points = torch.cat([whitened(space) for space in embeddings], 1) / len(embeddings) ** 0.5
        _, positions = nearest(self._points.numpy(), _NEIGHBOURS)
        self._around = torch.from_numpy(neighbour_mean(self._logits.numpy(), positions)) if len(logits) > 1 else logits

    def _probed(self, known: Tensor, y: Tensor) -> Tensor:
        """Logits from a ridge regression of the labels. A known row gets what it would get if it were left out."""
        ridge = Ridge(self._points[known], _RIDGE)
        targets = y.float() - y.float().mean(0)
        scores = self._points @ ridge.weights(targets)
        scores[known] = ridge.left_out(targets)
        return _LOGITS_PER_PROBABILITY * (scores + y.float().mean(0) - 0.5)

    def doubts(self, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of the pool, its risk and the labels that are suspected. `answers` are negative where none."""
        head = self._head
        labels = np.concatenate([answers, self._labels])
        known = torch.from_numpy(is_known(labels))
        y = torch.from_numpy(labels[is_known(labels)])
        signals = [self._logits, self._around, self._probed(known, y) if len(y) else torch.zeros_like(self._logits)]
        evidence = torch.randperm(y.numel(), generator=torch.Generator().manual_seed(0))[:_MOST_EVIDENCE]
        x = torch.stack([signal[known].flatten()[evidence] for signal in signals], 1).double().numpy()
        weights = logistic_near(_WEIGHTS, x, y.flatten()[evidence].numpy(), _PENALTY).tolist()
        belief = sum((w * signal[: len(answers)] for w, signal in zip(weights, signals)), torch.zeros(()))
        decided = head.decide(self._logits[: len(answers)])
        risk, mode = head.risk(head.probabilities(belief.double()), decided)
        return risk.numpy(), head.aim(decided, mode).numpy()
