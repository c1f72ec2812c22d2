"""Refitting the last linear layer on embeddings from the table, which takes no pass through the network."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.neural.probes import principal_axes
from sorespot.features.repair.parts import Part
from sorespot.features.repair.retraining import copy_of

PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
"""On the squared change, against the summed loss, for whitened embeddings of unit length. Tuned on photos."""
_CLEAN_WEIGHT = 3
"""How much more than an answer a clean input counts: the answers are mostly errors, and pull much harder."""
_WHITENING_FLOOR = 0.3
"""Of the mean variance. Directions that hardly vary are not blown up beyond this."""
_ITERATIONS = 40


@dataclass(frozen=True)
class HeadChange:
    weight: Tensor
    """(outputs, embedding)"""
    bias: Tensor

    def logits(self, subject: Subject, logits: Tensor, embedding: Tensor) -> Tensor:
        return logits + subject.head.logits(embedding @ self.weight.T + self.bias)


@dataclass(frozen=True)
class LastLayer:
    """Where the module keeps its last linear layer, by the parameters' names."""

    subject: Subject
    weight: str
    transposed: bool
    bias: str | None

    @classmethod
    def of(cls, subject: Subject) -> "LastLayer | None":
        """A change to the right parameters moves the logits just as the embedding says. None if none does."""
        if subject.encoder.embedding is None or subject.encoder.random_outputs:
            return None
        twin, x = copy_of(subject), subject.medium.probes(2)
        (logits, embedding), outputs = subject.embed(x), subject.encoder.probed.shape[1]
        parameters = dict(reversed(list(twin.encoder.module.named_parameters())))
        original = dict(subject.encoder.module.named_parameters())
        weight = torch.randn(outputs, embedding.shape[1], generator=torch.Generator().manual_seed(0)).to(embedding)
        weight *= (1 + logits.abs().max()) / embedding.norm(dim=1).max().clamp_min(1e-6)

        def works(layer: LastLayer) -> bool:
            change = HeadChange(weight, (1 + logits.abs().max()) * weight[:, 0].sign() * bool(layer.bias))
            layer._add(twin, change)
            agrees = _agree(twin.logits(x), change.logits(subject, logits, embedding), logits)
            for name in filter(None, (layer.weight, layer.bias)):
                parameters[name].data.copy_(original[name].data)
            return agrees

        def sized(count: int) -> list[str]:
            return [name for name, p in parameters.items() if p.numel() == count and p.is_floating_point()]

        layers = (cls(subject, *where, None) for where in product(sized(weight.numel()), (False, True)))
        if (found := next(filter(works, layers), None)) is None:
            return None
        return next(filter(works, (cls(subject, found.weight, found.transposed, b) for b in sized(outputs))), found)

    def _add(self, student: Subject, change: HeadChange) -> None:
        parameters = dict(student.encoder.module.named_parameters())
        moves = {self.weight: change.weight.T if self.transposed else change.weight, self.bias: change.bias}
        for name, move in moves.items():
            if name:
                parameters[name].data += move.reshape(parameters[name].shape).to(parameters[name])

    def changed(self, change: HeadChange, sample: Part) -> Subject | None:
        """A copy of the model with the change, unless it fails to give the refitted logits on real inputs."""
        self._add(student := copy_of(self.subject), change)
        expected = change.logits(self.subject, sample.logits, sample.embedding)
        return student if _agree(student.logits(sample.source.read(sample.rows).x), expected, sample.logits) else None

    def refit(self, clean: Part, answers: Part, penalty: float) -> HeadChange:
        """The least change, along whitened axes, that fits the labels: it is cheapest where few inputs feel it."""
        parts, head = [clean, answers], self.subject.head
        logits, embedding, y = (torch.cat(c) for c in zip(*((p.logits, p.embedding, p.y) for p in parts)))
        weights = torch.ones_like(logits[:, 0])
        weights[: len(y) - len(answers)] = _CLEAN_WEIGHT
        centre = embedding.mean(0) * bool(self.bias)
        axes = _whitening(embedding - centre)
        points = (embedding - centre) @ axes
        change = points.new_zeros(points.shape[1], self.subject.encoder.probed.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([change], max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimiser.zero_grad()
            loss = weights @ head.loss(logits + head.logits(points @ change), y) + penalty * change.square().sum()
            loss.backward()
            return loss

        optimiser.step(objective)
        weight = (axes @ change.detach()).T
        return HeadChange(weight, -weight @ centre)

    def cross_validated(self, clean: Part, answers: Part, penalty: float, scored: list[Part]) -> list[Tensor]:
        """For each part that is `scored`: each row's logits under a refit that left out its fold."""
        found = [part.logits.clone() for part in scored]
        for fold in np.unique(np.concatenate([part.folds for part in scored])).tolist():
            change = self.refit(clean.without(fold), answers.without(fold), penalty)
            for part, logits in zip(scored, found):
                left_out = part.only(fold)
                logits[part.folds == fold] = change.logits(self.subject, left_out.logits, left_out.embedding)
        return found


def _whitening(centred: Tensor) -> Tensor:
    squares, axes = principal_axes(centred)
    variances = squares / len(centred)
    scales = (variances + _WHITENING_FLOOR * variances.sum() / centred.shape[1] + 1e-12).rsqrt()
    return axes * scales / (variances * scales.square()).sum().sqrt().clamp_min(1e-6)


def _agree(found: Tensor, expected: Tensor, before: Tensor) -> bool:
    """Within a small share of the change, and the rounding of half precision."""
    return bool((found - expected).abs().max() <= 0.02 * ((expected - before).abs().max() + before.abs().max()))
