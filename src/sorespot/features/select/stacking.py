"""Weighing the signals into class probabilities: tuned weights first, moved by whatever labels bear on this pool."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sorespot.core.model.head import Head
from sorespot.features.select.signals import Signals

WEIGHTS = (-0.17, 2.62, 0.85, 3.19, 0.61)
_UNLABELLED_WEIGHTS = (-0.15, 1.87, 1.2, -2.0, 0.65)
"""Where every class has labels, and where none has. `tuning` in benchmarks/select/photos.py fits both."""
_PRIOR_ROWS = 12  # the labels that those weights are worth
_PRIOR_SAMPLE = 300  # rows of the pool that stand for those
_FOLDS = 5
_MOST_EVIDENCE = 2000  # labels that the weights are fitted to


@dataclass(frozen=True)
class Stacked:
    probabilities: Tensor
    """For the pool's rows."""
    weights: list[float]


def _relevance(signals: Signals) -> float:
    """How far the reference speaks for the pool: fully where the model doubts it as much, and little where far less."""
    doubt = signals.head.risk(signals.log_p.exp(), signals.head.decide(signals.log_p))[0] + 1e-3
    return min(1, 1.25 * float(doubt[signals.pool_size :].mean() / doubt[: signals.pool_size].mean())) ** 6


def _out_of_fold(signals: Signals, y: Tensor, rows: Tensor) -> Tensor:
    """(rows, classes, signals), each row's as they are without its own label."""
    # Dealing the rows out class by class leaves each class some labels in every fold.
    fold = y[rows].argsort(stable=True).argsort() % _FOLDS
    found = torch.empty(len(rows), signals.log_p.shape[1], len(WEIGHTS))
    for held in (fold == number for number in fold.unique()):
        found[held] = torch.stack([s[rows[held]] for s in signals.given(y.index_fill(0, rows[held], -1))], 2)
    return found


def _fitted(head: Head, x: Tensor, targets: Tensor, worth: Tensor, start: Tensor) -> Tensor:
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
            total = (worth @ head.loss(x @ weights, targets) + 0.01 * (weights - start).square().sum()) / worth.sum()
            return total.item(), torch.autograd.grad(total, weights)[0].double().numpy()

    return torch.from_numpy(minimize(loss, start.double().numpy(), jac=True, options={"maxiter": 40}).x).float()


def stacked(signals: Signals, y: Tensor) -> Stacked:
    """`y` holds the pool's answers so far and then the reference's labels, and is negative elsewhere."""
    head, size, generator = signals.head, signals.pool_size, torch.Generator().manual_seed(0)
    found, rows = signals.given(y), (y >= 0).nonzero()[:, 0]
    weights = torch.tensor(_UNLABELLED_WEIGHTS).lerp(torch.tensor(WEIGHTS), len(y[rows].unique()) / head.failure_modes)
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_EVIDENCE]]
    worth = torch.where(rows < size, 1.0, _relevance(signals) if len(y) > size else 0.0)
    if len(rows):
        sample = torch.randperm(size, generator=generator)[:_PRIOR_SAMPLE]
        prior = torch.stack([signal[sample] for signal in found], 2)
        x = torch.cat([_out_of_fold(signals, y, rows), prior])
        targets = torch.cat([head.certainty(y[rows]), head.probabilities(prior @ weights)])
        weights = _fitted(
            head, x, targets, torch.cat([worth, torch.full(sample.shape, _PRIOR_ROWS / len(sample))]), weights
        )
    logits = sum((weight * signal[:size] for weight, signal in zip(weights, found)), torch.zeros(()))
    return Stacked(head.probabilities(logits), weights.tolist())
