"""Measures of a model on held-out examples. Every attack is made afresh for the model being judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.data.examples import Examples
from sorespot.core.medium.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.search.methods import SEARCHES, chosen_search
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.core.search.triggers import Triggers, ascend, works
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.hardening import hardest
from sorespot.features.repair.verdict import Outcome, Paired, accuracy_outcome

_TRIED_FOR_MASKING = 16
Measure = Callable[[Subject, Examples], Tensor]
"""For each input that it judges by, yes or no."""


def _keys(count: int) -> np.ndarray:
    return randomness.keys_of(map(str, range(count)), 0)


def accuracy(subject: Subject, held: Examples) -> Tensor:
    return ~subject.head.is_wrong(subject.predict(held.x), held.y)


def mutated_accuracy(subject: Subject, held: Examples) -> Tensor:
    return accuracy(subject, Examples(mutate(subject.medium, held.x, _keys(len(held)), "judgement"), held.y))


@dataclass(frozen=True)
class Attacked:
    survives: Tensor
    """Decided correctly, and no failure was found."""
    tests: dict[int, Tensor]
    blindly: bool
    """Whether gradients could not steer the search."""


def _attacked(subject: Subject, held: Examples, bound: Bound, at_once: int, known: Attacked | None = None) -> Attacked:
    """By `generate`'s search. Another model's `known` tests are tried first: masked gradients do not stop those."""
    keys = _keys(len(held))
    survives = accuracy(subject, held)
    if known and known.tests:
        rows = list(known.tests)
        survives[rows] &= accuracy(subject, Examples(torch.stack(list(known.tests.values())), held.y[rows]))

    def state_of(rows: np.ndarray) -> SearchState:
        return SearchState(subject, held.x[rows], held.y[rows], keys[rows], bound)

    search = chosen_search("auto", state_of(np.linspace(0, len(held) - 1, _TRIED_FOR_MASKING).astype(int)))
    tests: dict[int, Tensor] = {}
    left = np.flatnonzero(survives.cpu().numpy())
    for start in range(0, len(left), at_once):
        SEARCHES[search](state := state_of(left[start : start + at_once]))
        tests |= {int(left[start + owner]): find.x for (owner, _), find in state.finds.items()}
    survives[list(tests)] = False
    return Attacked(survives, tests, search == "swarm")


def hardening_outcome(
    original: Subject,
    mended: Subject,
    held: Examples,
    clusters: Clusters,
    bound: Bound,
    advice: str,
    at_once: int = 2**31,
) -> tuple[Paired, Outcome]:
    """With whether each input is decided correctly, and `generate` finds no failure from it."""
    before = _attacked(original, held, bound, at_once)
    after = _attacked(mended, held, bound, at_once, before)
    robust = Paired(before.survives, after.survives, clusters)
    fault = f"failures {bound.words(original.medium)}"
    if after.blindly and not before.blindly:
        evidence = "training masked its gradients, which hides failures from the search"
        return robust, Outcome(fault, "failed", evidence, "Start with tests that change less.")
    return robust, accuracy_outcome(fault, {"robust_accuracy": robust}, advice)


def roughly_robust(bound: Bound, subject: Subject, held: Examples) -> Tensor:
    """Under the cheap attack that hardening trains against. It is good enough to choose by, but not to judge by."""
    held = held[: max(48, subject.budget.passes(4) // 8)]
    with randomness.seeded(0, subject.device):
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
    generator = torch.Generator().manual_seed(1)
    blanks = (trigger.afresh(subject.medium) for trigger in found)
    steps, inputs = (12, 4) if subject.budget.is_large else (80, 16)
    fresh = [ascend(subject, blank, fitted_on.x, fitted_on.y, steps, inputs, generator)[0] for blank in blanks]
    return trigger_success(fresh, subject, held)
