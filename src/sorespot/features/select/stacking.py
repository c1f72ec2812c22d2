"""Weighing the signals into a belief: tuned weights first, moved by whatever labels bear on this pool."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sorespot.core.model.head import Head
from sorespot.features.select.signals import PartialSignal, Signals

_PRIOR_SAMPLE = 300  # rows of the pool that stand for the tuned weights
_FOLDS = 5
_FLAT = 0.01  # the sharpness below which an opinion says nothing
_MOST_EVIDENCE = 2000  # labels that the weights are fitted to
_LEAST_DOUBT = 1e-3  # so that two sets on which the model is certain come out alike
_DOUBT_SLACK = 1.25  # the reference counts fully while the pool's doubt is at most this many times its own
_RELEVANCE_POWER = 6  # and beyond that falls off steeply
_WEIGHT_PENALTY = 0.01  # on the squared distance from the tuned weights
_MOST_ITERATIONS = 40


@dataclass(frozen=True)
class Stacked:
    logits: Tensor
    """For every row. A labelled one's are as they would be without its own label."""
    weights: dict[str, float]
    sharpness: dict[str, float] = field(default_factory=dict)
    """Of each of the encoders' signals, from 0 for one that is flat to 1."""

    @property
    def flat(self) -> tuple[str, ...]:
        return tuple(name for name, sharpness in self.sharpness.items() if sharpness < _FLAT)


def _relevance(signals: Signals) -> float:
    """How far the reference speaks for the pool: fully where the model doubts it as much, and little where far less."""
    if len(signals.log_p) == signals.pool_size or not signals.reference_weighs:
        return 0.0
    doubt = signals.head.risk(signals.log_p.exp(), signals.head.decide(signals.log_p))[0] + _LEAST_DOUBT
    of_pool = doubt[: signals.pool_size].mean()
    of_reference = doubt[signals.pool_size :].mean()
    return min(1, _DOUBT_SLACK * float(of_reference / of_pool)) ** _RELEVANCE_POWER


def folds_of(labels: Tensor) -> list[Tensor]:
    """A mask for each fold. The rows are dealt out class by class, so each class has labels outside every fold."""
    fold = labels.argsort(stable=True).argsort() % _FOLDS
    return [fold == number for number in fold.unique()]


def _out_of_fold(signals: Signals, y: Tensor, rows: Tensor) -> Tensor:
    """(rows, classes, signals), each row's as they are without its own label."""
    found = signals.log_p.new_empty(len(rows), signals.log_p.shape[1], len(signals.NAMES))
    for held in folds_of(y[rows]):
        found[held] = torch.stack([s[rows[held]] for s in signals.given(y.index_fill(0, rows[held], -1))], 2)
    return found


def fitted_weights(head: Head, x: Tensor, targets: Tensor, worth: Tensor, start: Tensor) -> Tensor:
    """The signals' weights that best predict the `targets`, which are probabilities.

    `x` is (rows, classes, signals), and `worth` says how much each row counts.
    """

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            weights = torch.from_numpy(values).to(x).requires_grad_()
            data_loss = worth @ head.loss(x @ weights, targets)
            penalty = _WEIGHT_PENALTY * (weights - start).square().sum()
            total = (data_loss + penalty) / worth.sum()
            return total.item(), torch.autograd.grad(total, weights)[0].cpu().double().numpy()

    fitted = minimize(loss, start.cpu().double().numpy(), jac=True, options={"maxiter": _MOST_ITERATIONS})
    return torch.from_numpy(fitted.x).to(x)


def _weighed(signals: Signals, partial_signals: Sequence[PartialSignal], y: Tensor) -> Stacked:
    head = signals.head
    generator = torch.Generator().manual_seed(0)
    further = [signal.table(signals.log_p) for signal in partial_signals]
    tables = [*signals.given(y), *further]
    weights = torch.cat([signals.tuned_weights(y), torch.tensor([signal.weight for signal in partial_signals])]).to(
        y.device
    )

    rows = (y >= 0).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_EVIDENCE]]
    unseen = torch.cat([_out_of_fold(signals, y, rows), *(table[rows, :, None] for table in further)], 2)
    worth = torch.where(rows < signals.pool_size, 1.0, _relevance(signals))
    if worth.any():
        # Rows of the pool, labelled by the tuned weights, are the prior that the real labels must outweigh.
        sample = torch.randperm(signals.pool_size, generator=generator)[:_PRIOR_SAMPLE]
        prior = torch.stack([table[sample] for table in tables], 2)
        targets = torch.cat([head.certainty(y[rows]), head.probabilities(prior @ weights)])
        worth = torch.cat([worth, worth.new_full(sample.shape, signals.PRIOR_ROWS / len(sample))])
        weights = fitted_weights(head, torch.cat([unseen, prior]), targets, worth, weights)

    logits = sum((weight * table for weight, table in zip(weights, tables)), torch.zeros(()))
    logits[rows] = unseen @ weights
    return Stacked(logits, dict(zip([*signals.NAMES, *(signal.name for signal in partial_signals)], weights.tolist())))


def stacked(parts: Sequence[tuple[Signals, float]], partial_signals: Sequence[PartialSignal], y: Tensor) -> Stacked:
    """The belief from all signals. `y` is the pool's answers, then the reference's labels, and negative elsewhere."""
    logits = torch.zeros(())
    weights = defaultdict[str, float](float)
    for signals, share in parts:
        part = _weighed(signals, partial_signals, y)
        logits = logits + share * part.logits
        for name, weight in part.weights.items():
            weights[name] += share * weight
    return Stacked(logits, dict(weights))
