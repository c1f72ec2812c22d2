"""Excitement and coverage over a whole set of inputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices, randomness
from sorespot.core.data import Source
from sorespot.core.medium.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.model.layers import channel_means
from sorespot.core.neural import coverage
from sorespot.core.neural.shapley import MAX_EXACT_PLAYERS, PATH_STEPS, Games, Loss
from sorespot.core.passes import Outputs, Runner

Estimator = Literal["path", "sampling", "exact"]
_MILD = 0.3  # the strength of a mutant
_PERMUTATIONS = 16  # for each input, where values are sampled
_PASSES_A_STEP = 3  # forwards and backwards
_EXCITED_QUANTILE = 0.99


def _path_steps(subject: Subject) -> int:
    """A large model's time is better spent on more inputs: the mean varies far more with those than with the steps."""
    return 1 if subject.is_large else PATH_STEPS


def shapley_passes(subject: Subject, estimator: Estimator) -> int:
    """For one input's values in every key layer."""
    players = [layer.channels for layer in subject.encoder.key_layers]
    if estimator == "path":
        return _PASSES_A_STEP * _path_steps(subject) * len(players) + 2
    if estimator == "sampling":
        return _PERMUTATIONS * sum(players)
    return sum(2 ** min(count, MAX_EXACT_PLAYERS) for count in players)


@dataclass(frozen=True)
class MeanValues:
    scores: Tensor
    """For the channels of the key layers in turn."""
    agreement: float
    """The rank correlation of the scores on two halves of the inputs, or NaN where that cannot be measured."""

    @classmethod
    def of(cls, values: Tensor) -> "MeanValues":
        """From (inputs, channels)."""
        ranks = [half.mean(0).argsort().argsort().float() for half in (values[::2], values[1::2])]
        agreement = float(torch.corrcoef(torch.stack(ranks))[0, 1]) if min(values.shape) > 1 else math.nan
        return cls(values.mean(0), agreement)


@dataclass(frozen=True)
class Survey:
    """Inputs without a label are taken at the model's prediction."""

    runner: Runner
    source: Source
    y: np.ndarray
    rows: np.ndarray

    def _batches(self, task: str) -> Iterator[Outputs]:
        batches = self.runner.read(self.source, self.rows).batches(size := self.runner.subject.encoder.batch_size)
        return iter(notices.track(batches, task, -(-len(self.rows) // size)))

    def _games(self, loss: Loss | None = None) -> Iterator[tuple[Games, np.ndarray]]:
        """Each input against a mild mutant of itself."""
        subject = self.runner.subject
        for seen in self._batches("Shapley values"):
            y = torch.from_numpy(self.y[seen.rows]).to(subject.device)
            twins = mutate(subject.medium, seen.x, seen.keys, "excitement", strength=_MILD)
            yield (
                Games(subject, seen.x, twins, torch.where(y < 0, subject.head.decide(seen.logits), y), loss),
                seen.keys,
            )

    def mean_shapley(self, estimator: Estimator, loss: Loss) -> MeanValues:
        subject = self.runner.subject
        layers = subject.encoder.key_layers
        values = []
        for games, keys in self._games(loss):
            if estimator == "path":
                values.append(games.paths(layers, _path_steps(subject)))
            elif estimator == "exact":
                values.append(torch.cat([games.exact(layer) for layer in layers], 1))
            else:
                seeds = randomness.salted(keys, "permutations").tolist()
                values.append(torch.cat([games.sampled(layer, _PERMUTATIONS, seeds) for layer in layers], 1))
        return MeanValues.of(torch.cat([part.cpu() for part in values]))

    def _rough_shapley(self) -> Iterator[list[Tensor]]:
        return (games.midpoint(self.runner.subject.encoder.key_layers)[1] for games, _ in self._games())

    def excitable_coverage(self, reference: "Survey") -> float:
        """The share of neurons that some input excites beyond nearly all of the layer's values on the reference."""
        usual = [torch.cat(column).abs().cpu().numpy() for column in zip(*reference._rough_shapley())]
        limits = [float(np.quantile(values, _EXCITED_QUANTILE)) for values in usual]
        reached = [
            torch.cat([(v > limit).any(0) for v, limit in zip(values, limits)]) for values in self._rough_shapley()
        ]
        return float(torch.stack(reached).any(0).float().mean())

    def _activations(self) -> Iterator[list[Tensor]]:
        subject = self.runner.subject
        layers = subject.encoder.key_layers if subject.card.layer else subject.encoder.activations
        return (subject.trace(seen.x, layers, reduce=channel_means).values for seen in self._batches("coverage"))

    def coverage(self, reference: "Survey", criteria: coverage.Criteria) -> dict[str, float]:
        lows, highs = zip(*(torch.cat(values, 1).aminmax(dim=0) for values in reference._activations()))
        low = torch.stack(lows).amin(0)
        high = torch.stack(highs).amax(0)
        reached: dict[str, Tensor] = {}
        for values in self._activations():
            for name, targets in coverage.covered(values, low, high, criteria).items():
                reached[name] = reached.get(name, targets) | targets
        return {name: float(targets.float().mean()) for name, targets in reached.items()}
