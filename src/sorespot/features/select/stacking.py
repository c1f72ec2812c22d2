"""Weighing the signals into class probabilities: tuned weights first, moved by whatever labels bear on this pool."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sorespot.core.model.head import Head
from sorespot.features.select.signals import DoubtSignals, SceneSignals, Signals, has_telling_outputs

_PRIOR_SAMPLE = 300  # rows of the pool that stand for the tuned weights
_FOLDS = 5
_MOST_EVIDENCE = 2000  # labels that the weights are fitted to


@dataclass(frozen=True)
class Stacked:
    logits: Tensor
    """For the pool's rows."""
    weights: dict[str, float]


def _relevance(signals: Signals) -> float:
    """How far the reference speaks for the pool: fully where the model doubts it as much, and little where far less."""
    doubt = signals.head.risk(signals.log_p.exp(), signals.head.decide(signals.log_p))[0] + 1e-3
    return min(1, 1.25 * float(doubt[signals.pool_size :].mean() / doubt[: signals.pool_size].mean())) ** 6


def _out_of_fold(signals: Signals, y: Tensor, rows: Tensor) -> Tensor:
    """(rows, classes, signals), each row's as they are without its own label."""
    # Dealing the rows out class by class leaves each class some labels in every fold.
    fold = y[rows].argsort(stable=True).argsort() % _FOLDS
    found = signals.log_p.new_empty(len(rows), signals.log_p.shape[1], len(signals.NAMES))
    for held in (fold == number for number in fold.unique()):
        found[held] = torch.stack([s[rows[held]] for s in signals.given(y.index_fill(0, rows[held], -1))], 2)
    return found


def _fitted(head: Head, x: Tensor, targets: Tensor, worth: Tensor, start: Tensor) -> Tensor:
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            weights = torch.from_numpy(values).to(x).requires_grad_()
            total = (worth @ head.loss(x @ weights, targets) + 0.01 * (weights - start).square().sum()) / worth.sum()
            return total.item(), torch.autograd.grad(total, weights)[0].cpu().double().numpy()

    return torch.from_numpy(minimize(loss, start.cpu().double().numpy(), jac=True, options={"maxiter": 40}).x).to(x)


def _weighed(signals: Signals, y: Tensor) -> Stacked:
    head, size, generator = signals.head, signals.pool_size, torch.Generator().manual_seed(0)
    found, rows = signals.given(y), (y >= 0).nonzero()[:, 0]
    coverage = len(y[rows].unique()) / head.failure_modes
    weights = torch.tensor(signals.UNLABELLED_WEIGHTS).lerp(torch.tensor(signals.WEIGHTS), coverage).to(y.device)
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_EVIDENCE]]
    worth = torch.where(
        rows < size, 1.0, _relevance(signals) if len(y) > size and signals.reference_is_answered else 0.0
    )
    if len(rows):
        sample = torch.randperm(size, generator=generator)[:_PRIOR_SAMPLE]
        prior = torch.stack([signal[sample] for signal in found], 2)
        x = torch.cat([_out_of_fold(signals, y, rows), prior])
        targets = torch.cat([head.certainty(y[rows]), head.probabilities(prior @ weights)])
        weights = _fitted(
            head, x, targets, torch.cat([worth, x.new_full(sample.shape, signals.PRIOR_ROWS / len(sample))]), weights
        )
    logits = sum((weight * signal[:size] for weight, signal in zip(weights, found)), torch.zeros(()))
    return Stacked(logits, dict(zip(signals.NAMES, weights.tolist())))


def stacked(signals: Signals, y: Tensor) -> Stacked:
    """`y` holds the pool's answers so far and then the reference's labels, and is negative elsewhere."""
    apart = SceneSignals if signals.sees_inputs or has_telling_outputs(signals.head) else DoubtSignals
    shares = [(signals, 1 - signals.new_scenes), (apart(**vars(signals)), signals.new_scenes)]
    logits, weights = torch.zeros(()), defaultdict[str, float](float)
    for part, share in ((_weighed(kind, y), share) for kind, share in shares if share):
        logits = logits + share * part.logits
        for name, weight in part.weights.items():
            weights[name] += share * weight
    return Stacked(logits, dict(weights))
