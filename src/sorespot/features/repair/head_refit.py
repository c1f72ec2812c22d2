"""Refitting the last linear layer on embeddings from the table, which takes no pass through the network."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.model import Subject
from sorespot.core.neural.probes import principal_axes
from sorespot.features.repair.objective import Objective
from sorespot.features.repair.parts import Part
from sorespot.features.repair.retraining import copy_of
from sorespot.features.repair.teacher import Lesson

_PENALTIES = (0.03, 0.1, 0.3, 1.0)
"""On the squared change, against the summed loss, for whitened embeddings of unit length. Tuned on photos."""
_CLEAN_WEIGHT = 3
"""How much more than one of the pool a clean input counts: those are often errors, whose gradients are far larger."""
_WHITENING_FLOOR = 0.3
"""Of the mean variance. Directions that hardly vary are not blown up beyond this."""
_ITERATIONS = 40
_CHANCE_ERRORS = 2  # so many must not cost a repair its gain in the pool
_VERIFIED_ON = 8  # inputs
_TOLERANCE = 0.02  # between the logits that a change gives and those that it should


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
        """The parameters of the last linear layer, or None if it has none.

        They are found by trial: a change to the right ones moves the logits just as the embedding says.
        """
        if subject.encoder.embedding is None or subject.encoder.random_outputs:
            return None
        twin = copy_of(subject)
        x = subject.medium.probes(2)
        logits, embedding = subject.embed(x)
        outputs = subject.encoder.probed.shape[1]
        parameters = dict(reversed(list(twin.encoder.module.named_parameters())))
        original = dict(subject.encoder.module.named_parameters())
        weight = torch.randn(outputs, embedding.shape[1], generator=torch.Generator().manual_seed(0)).to(embedding)
        weight *= (1 + logits.abs().max()) / embedding.norm(dim=1).max().clamp_min(1e-6)
        bias = (1 + logits.abs().max()) * weight[:, 0].sign()

        def works(layer: LastLayer) -> bool:
            change = HeadChange(weight, bias if layer.bias else torch.zeros_like(bias))
            layer._add(twin, change)
            agrees = _agree(twin.logits(x), change.logits(subject, logits, embedding), logits)
            for name in filter(None, (layer.weight, layer.bias)):
                parameters[name].data.copy_(original[name].data)
            return agrees

        def sized(count: int) -> list[str]:
            return [name for name, p in parameters.items() if p.numel() == count and p.is_floating_point()]

        without_bias = (cls(subject, *where, None) for where in product(sized(weight.numel()), (False, True)))
        found = next(filter(works, without_bias), None)
        if found is None:
            return None
        with_bias = (cls(subject, found.weight, found.transposed, name) for name in sized(outputs))
        return next(filter(works, with_bias), found)

    def _add(self, student: Subject, change: HeadChange) -> None:
        parameters = dict(student.encoder.module.named_parameters())
        moves = {self.weight: change.weight.T if self.transposed else change.weight, self.bias: change.bias}
        for name, move in moves.items():
            if name:
                parameters[name].data += move.reshape(parameters[name].shape).to(parameters[name])

    def changed(self, change: HeadChange, sample: Part) -> Subject | None:
        """A copy of the model with the change, unless it fails to give the refitted logits on real inputs."""
        student = copy_of(self.subject)
        self._add(student, change)
        expected = change.logits(self.subject, sample.logits, sample.embedding)
        return student if _agree(student.logits(sample.source.read(sample.rows).x), expected, sample.logits) else None

    def refit(self, clean: Part, lesson: Lesson, objective: Objective, penalty: float) -> HeadChange:
        """The least change, along whitened axes, that fits the labels: it is cheapest where few inputs feel it."""
        logits = torch.cat([clean.logits, lesson.part.logits])
        embedding = torch.cat([clean.embedding, lesson.part.embedding])
        centre = embedding.mean(0) if self.bias else torch.zeros_like(embedding[0])
        axes = _whitening(embedding - centre)
        points = (embedding - centre) @ axes
        change = points.new_zeros(points.shape[1], self.subject.encoder.probed.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([change], max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe")

        def total() -> Tensor:
            optimiser.zero_grad()
            at_home, in_pool = (logits + self.subject.head.logits(points @ change)).tensor_split([len(clean)])
            loss = _CLEAN_WEIGHT * objective.loss(at_home, clean.y).sum() + lesson.loss(objective, in_pool).sum()
            loss = loss + penalty * change.square().sum()
            loss.backward()
            return loss

        optimiser.step(total)
        weight = (axes @ change.detach()).T
        return HeadChange(weight, -weight @ centre)

    def cross_fitted_fall(self, clean: Part, lesson: Lesson, objective: Objective, penalty: float) -> int:
        """How many more of the clean inputs are wrong, each under a refit that left out its fold."""
        head = self.subject.head
        fall = 0
        for fold in np.unique(clean.folds).tolist():
            left_out = clean.only(fold)
            change = self.refit(clean.without(fold), lesson, objective, penalty)
            sides = left_out.logits, change.logits(self.subject, left_out.logits, left_out.embedding)
            before, after = (int(head.is_wrong(head.decide(logits), left_out.y).sum()) for logits in sides)
            fall += after - before
        return fall


def _penalty(layer: LastLayer, clean: Part, lesson: Lesson, objective: Objective, spendable: float) -> float:
    """The weakest penalty that clean accuracy allows. Cross-fitting lets every clean input both judge and train."""
    if objective.weights is not None:  # costs trade errors on purpose
        return _PENALTIES[0]
    allowed = max(_CHANCE_ERRORS, spendable * len(clean))
    affordable = (one for one in _PENALTIES[:-1] if layer.cross_fitted_fall(clean, lesson, objective, one) <= allowed)
    return next(affordable, _PENALTIES[-1])


def refitted(subject: Subject, clean: Part, lesson: Lesson, objective: Objective, spendable: float) -> Subject | None:
    """A copy whose last layer has learnt the lesson. None where that is no plain linear layer."""
    student = None
    if layer := LastLayer.of(subject):
        penalty = _penalty(layer, clean, lesson, objective, spendable)
        sample = lesson.part[np.arange(len(lesson.part))[:_VERIFIED_ON]]
        student = layer.changed(layer.refit(clean, lesson, objective, penalty), sample)
    if student is None:
        notices.skip("refitting the head", "it is no plain linear layer, so it is trained with the last stage")
    return student


def _whitening(centred: Tensor) -> Tensor:
    squares, axes = principal_axes(centred)
    variances = squares / len(centred)
    scales = (variances + _WHITENING_FLOOR * variances.sum() / centred.shape[1] + 1e-12).rsqrt()
    return axes * scales / (variances * scales.square()).sum().sqrt().clamp_min(1e-6)


def _agree(found: Tensor, expected: Tensor, before: Tensor) -> bool:
    """Whether logits are as expected, within a small share of the change and the rounding of half precision."""
    scale = (expected - before).abs().max() + before.abs().max()
    return bool((found - expected).abs().max() <= _TOLERANCE * scale)
