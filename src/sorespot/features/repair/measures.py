"""Measures of a model on held-out examples. Every attack is made afresh for the model being judged."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.data.examples import Examples
from sorespot.core.media.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.search.methods import SEARCHES, chosen_search
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.core.search.triggers import Ascent, Triggers, outsiders
from sorespot.features.repair.remedies import hardest

Measure = Callable[[Subject, Examples], Tensor]
"""For each input that it judges by, yes or no."""


def _keys(count: int) -> np.ndarray:
    return randomness.keys_of(map(str, range(count)), 0)


def accuracy(subject: Subject, held: Examples) -> Tensor:
    return ~subject.head.is_wrong(subject.predict(held.x), held.y)


def mutated_accuracy(subject: Subject, held: Examples) -> Tensor:
    return accuracy(subject, Examples(mutate(subject.medium, held.x, _keys(len(held)), "judgement"), held.y))


def robust_accuracy(bound: Bound, subject: Subject, held: Examples) -> Tensor:
    """Classified correctly, and `generate` finds no failure from it."""
    held = held[: subject.budget.inputs("robust_accuracy", min(400, len(held)), 4, each=200, least=20)]
    survives = accuracy(subject, held)
    if len(right := held[survives]):
        state = SearchState(subject, right.x, right.y, _keys(len(right)), bound)
        SEARCHES[chosen_search("auto", state)](state)
        survives[survives.clone()] = ~state.found.any(1)
    return survives


def roughly_robust(bound: Bound, subject: Subject, held: Examples) -> Tensor:
    """Under the cheap attack that hardening trains against. It is good enough to choose by, but not to judge by."""
    held = held[: max(48, subject.budget.passes(4) // 8)]
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(0)
        tests = hardest(SearchState(subject, held.x, held.y, _keys(len(held)), bound))
    return accuracy(subject, Examples(tests, held.y))


def sent_to(target: Tensor, subject: Subject, held: Examples) -> Tensor:
    return subject.predict(held.x[held.y != target]) == target


def trigger_success(found: Triggers, subject: Subject, held: Examples) -> Tensor:
    """Under the trigger that works best."""
    stamped = (found[[index]].stamp(subject.medium, held.x[None])[0] for index in range(len(found)))
    return max((sent_to(found.target[0], subject, Examples(x, held.y)) for x in stamped), key=lambda s: int(s.sum()))


def fresh_trigger_success(found: Triggers, fitted_on: Examples, subject: Subject, held: Examples) -> Tensor:
    """Of a new trigger of the same size, fitted to this model: unlearning one pattern is not enough."""
    blank = replace(Triggers.blank(subject.medium, fitted_on.x, found.target, found.masked), size=found.size)
    ascent, generator = Ascent(subject.medium, blank), torch.Generator().manual_seed(1)
    for step in range(80):
        ascent.step(subject, fitted_on.x[outsiders(fitted_on.y, found.target, 16, generator)], 0.4 - step / 220)
    return trigger_success(ascent.triggers, subject, held)
