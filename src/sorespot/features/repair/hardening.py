"""The remedies for a suite of tests. Both train on tests that are made afresh at every step."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.search.spaces import Bound, Natural
from sorespot.core.search.state import SearchState
from sorespot.features.repair.remedies import varied
from sorespot.features.repair.retraining import Remedy, Step

_CHANCES = (0.3, 0.6)
"""Of being in a combination, for a change that no test needed and for the one that most did."""
UNCHANGED = 0.2
"""The share of a batch that is left as it is."""
_LABEL_WEIGHT = 0.05
_NATURAL_CANDIDATES = 8  # for each seed, of which the hardest is taken
_RANDOM_START = 0.5  # as a share of the radius
_GRADIENT_STEPS = (1, 0.5)  # the same
_FRESH_FOR_EACH_SAVED = 8  # tests in a batch
_FEWEST_STEPS_FOR_THE_SAVED = 32  # a step draws at most one in so many of the saved tests
_TEST_WEIGHT = 0.5


def hardest(state: SearchState) -> Tensor:
    """A cheap stand-in for a whole search: for each seed, a candidate of high loss."""
    space = state.space
    subject = state.subject
    owner = state.everyone
    if isinstance(space, Natural):
        owner = owner.repeat_interleave(_NATURAL_CANDIDATES)
        x = space.inputs(owner, space.corners(len(owner)))
        losses = state.head.log_odds(subject.logits(x), state.y[owner]).view(len(state.y), -1)
        return x.unflatten(0, losses.shape)[state.everyone, losses.argmax(1)]
    x = space.step(owner, state.seeds, torch.randn_like(state.seeds), _RANDOM_START)
    for share in _GRADIENT_STEPS:
        _, slope = subject.gradient(x, lambda logits, rows: state.head.log_odds(logits, state.y[rows]))
        x = space.step(owner, x, slope, share)
    return x


def hardening(bound: Bound, saved: Examples | None = None, attack: Callable[[SearchState], Tensor] = hardest) -> Remedy:
    """For a small network: it learns the labels of the hardest tests, and of the saved ones."""

    def loss(step: Step) -> Tensor:
        x = varied(step)
        y = step.clean.y
        tests = attack(SearchState(step.student, x, y, step.keys(len(y)), bound))
        target = step.soft
        if saved is not None and len(saved):
            drawn = step.draw(
                saved, max(1, min(len(y) // _FRESH_FOR_EACH_SAVED, len(saved) // _FEWEST_STEPS_FOR_THE_SAVED))
            )
            tests = torch.cat([tests, drawn.x])
            target = torch.cat([target, step.student.head.certainty(drawn.y)])
        return _TEST_WEIGHT * step.loss(tests, target)

    return Remedy("harden", loss, passes=3, seconds=45, rate=0.025, distillation=0.9)


def combined(state: SearchState, needed: Mapping[str, float]) -> Tensor:
    """Natural changes at random, and more often those that more of the suite's seeds `needed`."""
    assert isinstance(state.space, Natural)
    least, most = _CHANCES
    busiest = max([1, *needed.values()])
    chances = {name: least + (most - least) * needed.get(name, 0) / busiest for name in state.subject.medium.changes}
    return state.space.inputs(state.everyone, state.space.combinations(len(state.y), chances))


def consistency(bound: Bound, needed: Mapping[str, float], saved: Examples | None = None) -> Remedy:
    """For a large network: a test should get the embedding that the original model gives its seed.

    That teaches far more in a step than a label does, and holds the network near the original.
    """
    is_natural = bound.kind == "natural"

    def loss(step: Step) -> Tensor:
        x = step.clean.x
        y = step.clean.y
        state = SearchState(step.student, x, y, step.keys(len(y)), bound)
        kept = round(UNCHANGED * len(y))
        tests = combined(state, needed) if is_natural else hardest(state)
        logits, embedding = step.student.embed(torch.cat([x[:kept], tests[kept:]]), grad=True)
        by_labels = step.student.head.loss(logits, y).mean()
        if saved is not None and len(saved):
            drawn = step.draw(saved, max(1, len(y) // _FRESH_FOR_EACH_SAVED))
            by_labels = by_labels + step.loss(drawn.x, drawn.y) / _FRESH_FOR_EACH_SAVED
        by_embedding = (embedding - step.embedding).square().mean() / step.embedding_variance
        return by_embedding + _LABEL_WEIGHT * by_labels

    passes = 1 if is_natural else 3
    return Remedy("harden", loss, passes, seconds=60, rate=0.035, keeps_clean=True, needs_early_layers=True)
