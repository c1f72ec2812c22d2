"""Measures of a model on held-out examples. Every attack is made afresh for the model being judged."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.data.examples import Examples
from sorespot.core.media.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.search.methods import SEARCHES, chosen_search, is_costly
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.core.search.triggers import Triggers, ascend, works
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


def sent_to(becomes: Tensor, subject: Subject, held: Examples) -> Tensor:
    """For the inputs of the classes that a backdoor moves, whether they get the answer that it wants."""
    moved = held[becomes[held.y] != held.y]
    return subject.predict(moved.x) == becomes[moved.y] if len(moved) else moved.y.bool()


def trigger_success(found: Sequence[Triggers], subject: Subject, held: Examples) -> Tensor:
    """Under the trigger that works best."""
    held = held[: max(60, subject.budget.passes(1))]
    return max((works(subject, trigger, held.x, held.y) for trigger in found), key=lambda worked: int(worked.sum()))


def fresh_trigger_success(found: Sequence[Triggers], fitted_on: Examples, subject: Subject, held: Examples) -> Tensor:
    """Of new triggers of the same size, fitted to this model: unlearning one pattern is not enough."""
    generator, blanks = torch.Generator().manual_seed(1), (trigger.afresh(subject.medium) for trigger in found)
    steps, inputs = (12, 4) if is_costly(subject) else (80, 16)
    fresh = [ascend(subject, blank, fitted_on.x, fitted_on.y, steps, inputs, generator)[0] for blank in blanks]
    return trigger_success(fresh, subject, held)
