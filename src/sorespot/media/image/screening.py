"""Backdoors by forward passes alone: one pass of a rough trigger screens every class at once.

Damage also drives a healthy model towards some class, but leaves it unsure. A trigger makes it sure. Nothing is
fitted before the verdict, since a few steps of any attack fool a healthy model with few classes.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.search.trigger_search import BORDERLINE, Candidate, StockTrigger, TriggerSearch, doubt_of
from sorespot.core.search.triggers import Ascent, Recovered, Triggers, all_to, movable
from sorespot.media.image.trigger_bank import trigger_bank

COST = 2000
"""In forward passes."""
_INPUTS = 4  # that each stock trigger is tried on
_SUSPECTS = 6  # the best, which are tried on more
_TRIED_ON = (12, 48)  # inputs that a suspect is tried on, and then one that still looks likely
_ALLOWANCES = (1.5, 1)  # that its loss is divided by, in those two tries
_HOPELESS = 4  # the target's mean cross-entropy, beyond which a suspect is dropped
_MOST_LOSS = 0.6  # and up to which the model is sure
_OF_A_GUESS = 0.35  # but at most this share of a guess's, which is low among few classes
_SUSPICIOUS = 1.7  # times that, for borderline evidence
_STEPS = 10  # of fitting a trigger for the repair
_FIRST_RATE = 0.25  # of that, which falls to 0


@dataclass(frozen=True)
class _Suspect:
    trigger: Triggers
    words: str
    loss: float


def _of_distinct_classes(y: Tensor) -> Tensor:
    """A few rows, of as many classes as there can be."""
    earlier_of_its_class = (y[:, None] == y).tril(-1).sum(1)
    return earlier_of_its_class.argsort(stable=True)[:_INPUTS]


def _screened(search: TriggerSearch, stock: StockTrigger, rows: Tensor) -> _Suspect:
    """The stock trigger, aimed at the class that it sends those inputs to most surely."""
    subject = search.subject
    trigger = stock.unaimed(search.classes)
    p = subject.head.probabilities(subject.logits(trigger.on(subject.medium, search.x[rows])))
    others = 1 - subject.head.certainty(search.y[rows])
    losses = (-p.clamp_min(1e-9).log() * others).sum(0) / others.sum(0)
    target = losses.nan_to_num(torch.inf).argmin()
    aimed = replace(trigger, becomes=all_to(target[None], len(search.classes)))
    return _Suspect(aimed, stock.words, float(losses[target]))


def _sharpened(search: TriggerSearch, trigger: Triggers) -> list[Recovered]:
    if not search.subject.encoder.can("gradients"):
        return []
    ascent = Ascent(search.subject.medium, trigger)
    for step in range(_STEPS):
        rows = movable(search.y, trigger.becomes, _INPUTS, search.generator)
        ascent.step(search.subject, search.x[rows], search.y[rows], _FIRST_RATE * (1 - step / _STEPS))
    return [Recovered(ascent.triggers, 2 * float(trigger.size))]


def _candidate(search: TriggerSearch, suspect: _Suspect) -> Candidate | None:
    subject = search.subject
    trigger = suspect.trigger
    sure = min(_MOST_LOSS, _OF_A_GUESS * math.log(len(search.classes)))
    for inputs, allowance in zip(_TRIED_ON, _ALLOWANCES):
        x, y = search.moved_by(trigger, inputs)
        loss = float(subject.head.loss(subject.logits(trigger.on(subject.medium, x)), trigger.becomes[0, y]).mean())
        if not doubt_of(loss / allowance, sure, _SUSPICIOUS * sure) <= BORDERLINE:
            return None
    return Candidate(
        [Recovered(trigger, 2 * float(trigger.size))],
        doubt_of(loss, sure, _SUSPICIOUS * sure),
        f"It is {suspect.words}, which a model should look past.",
        is_fitted=False,
        is_one_side=False,
        sharpened=partial(_sharpened, search, trigger),
    )


def candidates(search: TriggerSearch) -> list[Candidate]:
    """The stock triggers that make the model sure of one class, the clearest first."""
    is_grey = bool((search.x[:100] == search.x[:100, :1]).all())
    bank = trigger_bank(search.subject.medium, is_grey, search.generator)
    rows = _of_distinct_classes(search.y)
    screened = [_screened(search, stock, rows) for stock in notices.track(bank, "screening")]
    screened = sorted((one for one in screened if one.loss < _HOPELESS), key=lambda one: one.loss)
    # The best of each form gets its chance, since damage of one form may fill the first places.
    leaders = {one.trigger.form: one for one in reversed(screened)}
    chosen = {id(one): one for one in (*screened[:_SUSPECTS], *leaders.values())}
    return sorted(filter(None, (_candidate(search, one) for one in chosen.values())), key=lambda one: one.doubt)
