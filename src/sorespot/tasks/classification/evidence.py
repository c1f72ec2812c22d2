"""What labelled inputs say about a model's answers: against chance, and against other answers."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.model.head import Head

_LABEL_NOISE = 0.01
"""Bounds the loss of one input, so that a wrong label cannot decide a comparison."""
_SHUFFLES = 300
_POWERS: list[float] = np.linspace(-3, 3, 25).tolist()


@dataclass(frozen=True)
class Answers:
    """To the first rows of a sample."""

    predicted: np.ndarray
    right: np.ndarray
    losses: np.ndarray
    """The labels' negative log-likelihood at the best temperature: confidence alone wins nothing."""
    miscalibration: float


def answers(head: Head, logits: Tensor, y: np.ndarray) -> Answers:
    logits, y = logits.cpu().nan_to_num(0, 0, 0), y[: len(logits)]
    rows = torch.arange(len(y))
    chances = torch.stack([head.probabilities(logits * 2**power)[rows, y] for power in _POWERS])
    losses = -((1 - _LABEL_NOISE) * chances + _LABEL_NOISE / logits.shape[1]).log()
    predicted = head.decide(logits).numpy()
    best = int(losses.mean(1).argmin())
    return Answers(predicted, predicted == y, losses[best].numpy(), abs(_POWERS[best]))


def accuracy_gain(right: np.ndarray, than: np.ndarray) -> tuple[float, float]:
    """With its standard error, as in McNemar's test."""
    than = than[: len(right)]
    return float(right.mean() - than.mean()), float(np.sqrt(max(1, (right != than).sum())) / len(right))


def balanced_accuracy(predicted: np.ndarray, y: np.ndarray) -> float:
    """The mean recall of the classes present."""
    sizes = np.bincount(y)
    return float(((predicted == y) / sizes[y]).sum() / np.count_nonzero(sizes))


def beats_chance(predicted: np.ndarray, y: np.ndarray) -> bool:
    """A permutation test of balanced accuracy, at 1%."""
    generator = np.random.default_rng(0)
    shuffled = [balanced_accuracy(generator.permutation(predicted), y) for _ in range(_SHUFFLES)]
    return bool(balanced_accuracy(predicted, y) > np.quantile(shuffled, 0.99) + 1e-9)
