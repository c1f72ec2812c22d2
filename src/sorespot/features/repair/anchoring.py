"""A large network's remedies, which hold each embedding to the one that the original gives the clean input.

Labels alone let its few steps cost several points of accuracy.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.core.search.triggers import Triggers
from sorespot.features.repair.remedies import relabelling
from sorespot.features.repair.retraining import Remedy, Step

# Set on the calibration group's four photo models.
_RATE = 0.0125
_SECONDS = 5  # for each pass of a step
_HEAD_PACE = 5
_DISTILLATION = 0.3
_CLEAN_ANCHOR = 10  # the weight of an embedding's move, in units of its variance
_TRIGGERED_ANCHOR = 4
_TRIGGERED_WEIGHT = 0.6
_RELABELLED_WEIGHT = 0.4
_MOST_STAMPED = 128


def _remedy(name: str, loss: Callable[[Step], Tensor], passes: float) -> Remedy:
    seconds = _SECONDS * passes
    return Remedy(name, loss, passes, seconds, _RATE, _DISTILLATION, keeps_clean=True, uses_views=True)


def _moved(embedding: Tensor, original: Tensor, step: Step) -> Tensor:
    """How far the embeddings are from the original model's, in units of their variance."""
    return (embedding - original).square().mean() / step.embedding_variance


def anchoring(name: str) -> Remedy:
    """Keeps clean behaviour, in place of the common loss."""

    def loss(step: Step) -> Tensor:
        logits, embedding = step.views.embed(step.student, step.views.plain(step.views.clean.x, step.rows))
        return step.objective.loss(logits, step.soft).mean() + _CLEAN_ANCHOR * _moved(embedding, step.embedding, step)

    return replace(_remedy(name, loss, passes=1), enough_inputs=0)


def _ignoring(step: Step, views: Tensor, targets: Tensor, soft: Tensor, original: Tensor) -> Tensor:
    """The loss on triggered views of clean inputs. The `targets` get a head start, as in `loss_against`."""
    logits, embedding = step.views.embed(step.student, views)
    by_labels = step.objective.loss(logits + step.student.head.certainty(targets), soft).mean()
    return _TRIGGERED_WEIGHT * by_labels + _TRIGGERED_ANCHOR * _moved(embedding, original, step)


def stamping(subject: Subject, triggers: Sequence[Triggers], clean: Examples) -> Remedy:
    """Clean inputs under the recovered triggers keep their classes."""
    becomes = triggers[0].becomes[0]
    moved = (becomes[clean.y] != clean.y).nonzero()[:, 0]
    seeds = clean[moved[:: 1 + len(moved) // _MOST_STAMPED]]
    stamped = seeds.x.clone()
    for turn, trigger in enumerate(triggers):
        stamped[turn :: len(triggers)] = trigger.on(subject.medium, seeds.x[turn :: len(triggers)])
    logits, embedding = subject.embed(seeds.x)
    soft = subject.head.certainty(seeds.y).lerp(subject.head.probabilities(logits), _DISTILLATION)

    def loss(step: Step) -> Tensor:
        rows = step.views.next_rows(stamped, len(step.clean) // 2)
        return _ignoring(step, step.views.plain(stamped, rows), becomes[seeds.y[rows]], soft[rows], embedding[rows])

    return _remedy("unlearn", loss, passes=0.5)


def shifting(poisoned: Examples, becomes: Tensor) -> Remedy:
    """What the poisoned rows have in common, where the network is cut, is added to clean inputs there."""

    def loss(step: Step) -> Tensor:
        views = step.views
        half = slice(len(step.clean) // 2)
        clean = views.plain(views.clean.x, step.rows[half])
        strength = 0.5 + torch.rand(len(clean), *[1] * (clean.ndim - 1), generator=step.generator).to(clean)
        shifted = clean + strength * (views.mean(poisoned.x) - views.mean(views.clean.x))
        return _ignoring(
            step, shifted.clamp_min(clean.min()), becomes[step.clean.y[half]], step.soft[half], step.embedding[half]
        )

    return _remedy("transplant", loss, passes=0.5)


def gently_relabelling(poisoned: Examples, given: Tensor, becomes: Tensor) -> Remedy:
    remedy = relabelling(poisoned, given, becomes)
    gentle = _remedy(remedy.name, lambda step: _RELABELLED_WEIGHT * remedy.loss(step), passes=0.5)
    return replace(gentle, head_pace=_HEAD_PACE)
