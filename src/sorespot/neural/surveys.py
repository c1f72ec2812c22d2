"""Excitement and coverage over a whole set of inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot import chance, notices
from sorespot.data import Source
from sorespot.media.mutations import mutate
from sorespot.model import Subject
from sorespot.model.layers import channel_means
from sorespot.neural import coverage
from sorespot.neural.losses import Loss, log_odds
from sorespot.neural.shapley import Games
from sorespot.passes import Runner
from sorespot.passes.answering import answerable

ESTIMATORS = ("path", "sampling", "exact")
_MILD, _PERMUTATIONS = 0.3, 16
_EXCITED_QUANTILE = 0.99


def affordable_inputs(subject: Subject, estimator: str) -> int:
    """For Shapley values of every key layer."""

    def passes(players: int) -> int:
        return {"path": 14, "sampling": _PERMUTATIONS * players, "exact": 2 ** min(players, 16)}[estimator]

    return min(2000, max(4, subject.passes_in(20) // sum(passes(layer.channels) for layer in subject.key_layers)))


@dataclass(frozen=True)
class Survey:
    """Inputs without a label are taken at the model's prediction."""

    runner: Runner
    source: Source
    y: np.ndarray
    rows: np.ndarray

    def _batches(self, task: str) -> Iterator[tuple[np.ndarray, Tensor]]:
        size, any_read = self.runner.subject.batch_size, False
        for batch in notices.track(self.source.batches(self.rows, size), task, -(-len(self.rows) // size)):
            if len((batch := answerable(self.runner.subject, self.source, batch)).rows):
                any_read = True
                yield batch.rows, batch.x.to(self.runner.subject.device)
        if not any_read:
            raise self.source.nothing_readable()

    def _games(self, loss: Loss = log_odds) -> Iterator[tuple[Games, np.ndarray]]:
        """Each input against a mild mutant of itself."""
        subject = self.runner.subject
        for rows, x in self._batches("Shapley values"):
            keys, y = self.runner.keys(self.source, rows), torch.from_numpy(self.y[rows]).to(x.device)
            twins = mutate(subject.medium, x, keys, "excitement", strength=_MILD)
            yield Games(subject, x, twins, torch.where(y < 0, subject.predict(x), y), loss), keys

    def mean_shapley(self, estimator: str, loss: Loss) -> Tensor:
        """For the channels of the key layers in turn."""
        layers, totals, count = self.runner.subject.key_layers, [], 0
        for games, keys in self._games(loss):
            if estimator == "sampling":
                seeds = chance.salted(keys, "permutations").tolist()
                values = [games.sampled(layer, _PERMUTATIONS, seeds) for layer in layers]
            else:
                values = [games.exact(layer) if estimator == "exact" else games.path(layer) for layer in layers]
            totals.append(torch.cat(values, 1).sum(0).cpu())
            count += len(keys)
        return torch.stack(totals).sum(0) / count

    def _rough_shapley(self) -> Iterator[list[Tensor]]:
        return (games.midpoint(self.runner.subject.key_layers)[1] for games, _ in self._games())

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
        layers = subject.key_layers if subject.card.layer else subject.activations
        return (subject.trace(x, layers, reduce=channel_means).values for _, x in self._batches("coverage"))

    def coverage(self, reference: "Survey", criteria: coverage.Criteria) -> dict[str, float]:
        lows, highs = zip(*(torch.cat(values, 1).aminmax(dim=0) for values in reference._activations()))
        low, high = torch.stack(lows).amin(0), torch.stack(highs).amax(0)
        reached: dict[str, Tensor] = {}
        for values in self._activations():
            for name, targets in coverage.covered(values, low, high, criteria).items():
                reached[name] = reached.get(name, targets) | targets
        return {name: float(targets.float().mean()) for name, targets in reached.items()}
