"""Healthy models of the same data, which show what a trigger does by its nature.

They learn from the clean inputs alone, so none can have been taught a trigger. Where plain pixels or spectra tell the
classes apart, a classifier of those serves. For photos, there is one on each of the model's earlier stages.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.model.pooled_neurons import by_depth
from sorespot.core.neural.probes import NeuronRidge
from sorespot.core.search.second_opinion import SecondOpinion

FEW_CLASSES = 6  # up to so many, the others are too few to show what a trigger ordinarily does
_MOST_FOLLOWED = 0.5  # the share of inputs on which the plain classifier may give the trigger's answer too
_MOST_SWAY = 0.5  # of a healthy model, as a share of the model's own
_MOST_REACH = 0.8  # the same, with what chance may add
_SPREADS = 2  # the standard deviations that chance may add
_TRANSFER = 0.55  # the share of an attack's effect that carries over to a model which it was not fitted to
_PLAIN_PAIR = 0.9  # the skill that a plain classifier needs between two classes, since even photos give it some
_TINY = 1e-6


@dataclass(frozen=True)
class Observed:
    """Inputs, with what the model makes of them."""

    x: Tensor
    logits: Tensor
    neurons: Tensor
    """Pooled."""

    def __getitem__(self, rows: Tensor | np.ndarray) -> "Observed":
        return Observed(self.x[rows], self.logits[rows], self.neurons[rows])


def _leads(scores: Tensor, y: Tensor, aim: Tensor) -> Tensor:
    """Of `aim` over `y`, for each row."""
    return scores.gather(1, torch.stack([y, aim], 1)).diff()[:, 0]


@dataclass(frozen=True)
class _Scale:
    """The scores that a classifier gives the typical input of each class. They make its moves comparable."""

    typical: Tensor

    @classmethod
    def of(cls, scores: Tensor, y: Tensor) -> "_Scale":
        classes = scores.shape[1]
        sums = F.one_hot(y, classes).float().T @ scores
        return cls(sums / y.bincount(minlength=classes).clamp_min(1)[:, None])

    def gap(self, y: Tensor, aim: Tensor) -> float:
        """How far the lead of `aim` moves between a typical input of `y` and one of its own."""
        return max(_TINY, float(_leads(self.typical[aim] - self.typical[y], y, aim).mean()))

    def sway(self, change: Tensor, y: Tensor, aim: Tensor) -> float:
        """The mean change of the scores towards `aim`, in such gaps."""
        return float(_leads(change, y, aim).mean()) / self.gap(y, aim)


@dataclass(frozen=True)
class _Probe:
    """A linear classifier of one stage's neurons."""

    weights: Tensor
    scale: _Scale

    @classmethod
    def of(cls, neurons: Tensor, targets: Tensor, y: Tensor) -> "_Probe":
        ridge = NeuronRidge(neurons)
        return cls(ridge.affine(targets)[0], _Scale.of(ridge.left_out(targets), y))

    def moved(self, change: Tensor, y: Tensor, aim: Tensor) -> tuple[float, float]:
        """Its sway by that change of the neurons, and the spread of the sway if each weight had a random sign."""
        each = (change * (self.weights.T[aim] - self.weights.T[y])).mean(0) / self.scale.gap(y, aim)
        return float(each.sum()), float(each.norm())


def _giving_way(sways: np.ndarray, spreads: np.ndarray, classes: int) -> float:
    """What is unlike all the data throws each healthy model one way or another, by the chance of its weights.

    Among few classes that may make it sure of one, so chance excuses a trigger. Among many it seldom does, and only
    the sway that chance cannot explain counts.
    """
    sway = max(0, float(sways.mean()))
    chance = _SPREADS * float(np.sqrt(np.square(spreads).mean()))
    if classes > FEW_CLASSES:
        return max(0, sway - chance) / _MOST_SWAY
    return max(sway / _MOST_SWAY, (sway + chance) / _MOST_REACH)


class Control:
    def __init__(self, subject: Subject, clean: Observed, y: Tensor, plain: SecondOpinion) -> None:
        self._subject = subject
        self._own = _Scale.of(clean.logits, y)
        self._plain = plain
        self._probes: list[_Probe] = []
        # A large model sees fine textures, which a plain view hides however well it tells the classes apart.
        is_plain = plain.skill >= _PLAIN_PAIR if len(subject.classes.names) == 2 else plain.is_sound
        if subject.budget.is_large or not is_plain:
            stages = by_depth(subject, clean.neurons)[:-1]
            earlier = stages[: (len(stages) + 1) // 2]
            self._probes = [_Probe.of(neurons, subject.head.certainty(y), y) for neurons in earlier]

    def yields(self, before: Observed, after: Observed, y: Tensor, aim: Tensor, may_be_attack: bool) -> float:
        """How far healthy models give way to a trigger that takes `before` to `after`. Above 1, they do.

        An attack is fitted to one model, and seldom changes the answer of another. There a smaller move counts.
        """
        # Some models go much further than others, so no more counts than reaching a typical input of `aim`.
        own = min(max(self._own.sway(after.logits - before.logits, y, aim), _TINY), 1)
        if may_be_attack:
            own *= _TRANSFER
        if self._probes:
            changes = by_depth(self._subject, after.neurons - before.neurons)
            sways, spreads = np.array([probe.moved(part, y, aim) for probe, part in zip(self._probes, changes)]).T
            return _giving_way(sways, spreads, len(self._subject.classes.names)) / own
        scores = self._plain.scores(after.x)
        if may_be_attack:
            sway = _Scale.of(self._plain.left_out, self._plain.y).sway(scores - self._plain.scores(before.x), y, aim)
            return max(0, sway) / _MOST_SWAY / own
        return float((scores.argmax(1) == aim).float().mean()) / _MOST_FOLLOWED
