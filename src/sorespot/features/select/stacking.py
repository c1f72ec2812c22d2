"""Weighing the signals into a belief: tuned weights first, moved by whatever labels bear on this pool."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sorespot.core.model.head import Head
from sorespot.features.select.signals import Look, Signals

_PRIOR_SAMPLE = 300  # rows of the pool that stand for the tuned weights
_FOLDS = 5
_FLAT = 0.01  # the sureness below which an opinion says nothing
_MOST_EVIDENCE = 2000  # labels that the weights are fitted to


@dataclass(frozen=True)
class Stacked:
    logits: Tensor
    """For every row. A labelled one's are as they would be without its own label."""
    weights: dict[str, float]
    sureness: dict[str, float] = field(default_factory=dict)
    """Of each of the encoders' signals, from 0 for one that is flat to 1."""

    @property
    def flat(self) -> tuple[str, ...]:
        return tuple(name for name, sureness in self.sureness.items() if sureness < _FLAT)


def _relevance(signals: Signals) -> float:
    """How far the reference speaks for the pool: fully where the model doubts it as much, and little where far less."""
    if len(signals.log_p) == signals.pool_size or not signals.reference_weighs:
        return 0.0
    doubt = signals.head.risk(signals.log_p.exp(), signals.head.decide(signals.log_p))[0] + 1e-3
    return min(1, 1.25 * float(doubt[signals.pool_size :].mean() / doubt[: signals.pool_size].mean())) ** 6


def folds_of(labels: Tensor) -> list[Tensor]:
    """Masks. Dealing the rows out class by class leaves each class some labels outside every fold."""
    fold = labels.argsort(stable=True).argsort() % _FOLDS
    return [fold == number for number in fold.unique()]


def _out_of_fold(signals: Signals, y: Tensor, rows: Tensor) -> Tensor:
    """(rows, classes, signals), each row's as they are without its own label."""
    found = signals.log_p.new_empty(len(rows), signals.log_p.shape[1], len(signals.NAMES))
    for held in folds_of(y[rows]):
        found[held] = torch.stack([s[rows[held]] for s in signals.given(y.index_fill(0, rows[held], -1))], 2)
    return found


def fitted_weights(head: Head, x: Tensor, targets: Tensor, worth: Tensor, start: Tensor) -> Tensor:
    """`x` is (rows, classes, signals), `targets` are probabilities, and `worth` says how much each row counts."""

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            weights = torch.from_numpy(values).to(x).requires_grad_()
            total = (worth @ head.loss(x @ weights, targets) + 0.01 * (weights - start).square().sum()) / worth.sum()
            return total.item(), torch.autograd.grad(total, weights)[0].cpu().double().numpy()

    return torch.from_numpy(minimize(loss, start.cpu().double().numpy(), jac=True, options={"maxiter": 40}).x).to(x)


def _weighed(signals: Signals, looks: Sequence[Look], y: Tensor) -> Stacked:
    head = signals.head
    generator = torch.Generator().manual_seed(0)
    further = [look.table(signals.log_p) for look in looks]
    tables = [*signals.given(y), *further]
    weights = torch.cat([signals.tuned_weights(y), torch.tensor([look.weight for look in looks])]).to(y.device)
    rows = (y >= 0).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_EVIDENCE]]
    unseen = torch.cat([_out_of_fold(signals, y, rows), *(table[rows, :, None] for table in further)], 2)
    worth = torch.where(rows < signals.pool_size, 1.0, _relevance(signals))
    if worth.any():
        sample = torch.randperm(signals.pool_size, generator=generator)[:_PRIOR_SAMPLE]
        prior = torch.stack([table[sample] for table in tables], 2)
        targets = torch.cat([head.certainty(y[rows]), head.probabilities(prior @ weights)])
        worth = torch.cat([worth, worth.new_full(sample.shape, signals.PRIOR_ROWS / len(sample))])
        weights = fitted_weights(head, torch.cat([unseen, prior]), targets, worth, weights)
    logits = sum((weight * table for weight, table in zip(weights, tables)), torch.zeros(()))
    logits[rows] = unseen @ weights
    return Stacked(logits, dict(zip([*signals.NAMES, *(look.name for look in looks)], weights.tolist())))


def stacked(parts: Sequence[tuple[Signals, float]], looks: Sequence[Look], y: Tensor) -> Stacked:
    """`y` holds the pool's answers so far and then the reference's labels, and is negative elsewhere."""
    logits = torch.zeros(())
    weights = defaultdict[str, float](float)
    for signals, share in parts:
        part = _weighed(signals, looks, y)
        logits = logits + share * part.logits
        for name, weight in part.weights.items():
            weights[name] += share * weight
    return Stacked(logits, dict(weights))
