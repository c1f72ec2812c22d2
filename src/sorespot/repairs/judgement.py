"""Measures of a model on held-out examples. Every attack is made afresh for the model being judged."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from sorespot import chance
from sorespot.diagnosis.triggers import Ascent, Triggers, outsiders, success
from sorespot.generation.hunt import Hunt
from sorespot.generation.methods import SEARCHES, chosen_search
from sorespot.generation.spaces import Bound
from sorespot.media.mutations import mutate
from sorespot.model import Subject
from sorespot.repairs.retraining import Examples

Measure = Callable[[Subject, Examples], float]


def _keys(count: int) -> np.ndarray:
    return chance.keys_of(map(str, range(count)), 0)


def accuracy(subject: Subject, held: Examples) -> float:
    return float((subject.predict(held.x) == held.y).float().mean())


def mutated_accuracy(subject: Subject, held: Examples) -> float:
    return accuracy(subject, Examples(mutate(subject.medium, held.x, _keys(len(held)), "judgement"), held.y))


def robust_accuracy(bound: Bound, subject: Subject, held: Examples) -> float:
    """The share that is classified correctly and from which `generate` finds no failure."""
    held = held[: max(20, min(400, subject.passes_in(4) // 200))]
    right = held[subject.predict(held.x) == held.y]
    if not len(right):
        return 0
    hunt = Hunt(subject, right.x, right.y, _keys(len(right)), bound)
    SEARCHES[chosen_search("auto", hunt)](hunt)
    return int((~hunt.found.any(1)).sum()) / len(held)


def trigger_success(found: Triggers, subject: Subject, held: Examples) -> float:
    return float(success(subject, found, held.x, held.y).max())


def fresh_trigger_success(found: Triggers, fitted_on: Examples, subject: Subject, held: Examples) -> float:
    """Of a new trigger of the same size, fitted to this model: unlearning one pattern is not enough."""
    blank = replace(Triggers.blank(subject.medium, fitted_on.x, found.target, found.masked), size=found.size)
    ascent, generator = Ascent(subject.medium, blank), torch.Generator().manual_seed(1)
    for step in range(80):
        ascent.step(subject, fitted_on.x[outsiders(fitted_on.y, found.target, 16, generator)], 0.4 - step / 220)
    return trigger_success(ascent.triggers, subject, held)
