"""Backdoors in a model too costly to search class by class: one pass of a rough trigger screens every class at once.

Damage also drives a healthy model towards some class, but leaves it unsure. A trigger makes it sure.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.search.trigger_forms import FILTER, STICKER
from sorespot.core.search.triggers import Ascent, Recovered, Triggers, all_to, movable
from sorespot.features.diagnose.backdoor import Backdoor, StockTrigger, TriggerSearch
from sorespot.media.image.trigger_bank import trigger_bank

COST = 2000
"""In forward passes."""
_INPUTS = 4  # that each stock trigger is tried on
_SUSPECTS = 4  # the best, which are refined
_STEPS = 10  # of refining
_TRIED_ON = 16  # inputs that a suspect is tried on
_HOPELESS = 4  # the target's mean cross-entropy, beyond which a suspect is dropped
_MOST_LOSS = 0.6  # and up to which it is a backdoor
_SUSPICIOUS = 1.7  # times that, for a borderline finding
_LEAST_SUCCESS = 0.6  # on held-out inputs


@dataclass(frozen=True)
class _Suspect:
    trigger: Triggers
    words: str
    loss: float

    @property
    def target(self) -> int:
        return int(self.trigger.becomes[0, 0])


def _loss(search: TriggerSearch, trigger: Triggers, x: Tensor, y: Tensor, most: int) -> float:
    subject, rows = search.subject, (y != trigger.becomes[0, 0]).nonzero()[:most, 0]
    return float(
        subject.head.loss(subject.logits(trigger.on(subject.medium, x[rows])), trigger.becomes[0, y[rows]]).mean()
    )


def _screened(search: TriggerSearch, stock: StockTrigger) -> _Suspect:
    subject, trigger, rows = search.subject, stock.unaimed(search.classes), _of_distinct_classes(search.y)
    p = subject.head.probabilities(subject.logits(trigger.on(subject.medium, search.x[rows])))
    others = 1 - subject.head.certainty(search.y[rows])
    losses = (-p.clamp_min(1e-9).log() * others).sum(0) / others.sum(0)
    target = losses.nan_to_num(torch.inf).argmin()
    return _Suspect(
        replace(trigger, becomes=all_to(target[None], len(search.classes))), stock.words, float(losses[target])
    )


def _of_distinct_classes(y: Tensor) -> Tensor:
    earlier_of_its_class = (y[:100, None] == y[:100]).tril(-1).sum(1)
    return earlier_of_its_class.argsort(stable=True)[:_INPUTS]


def _fitted(search: TriggerSearch, trigger: Triggers, steps: int) -> Triggers:
    ascent = Ascent(search.subject.medium, trigger)
    for step in range(steps):
        rows = movable(search.y, trigger.becomes, _INPUTS, search.generator)
        ascent.step(search.subject, search.x[rows], search.y[rows], 0.25 * (1 - step / steps))
    return ascent.triggers


def _refined(search: TriggerSearch, suspect: _Suspect) -> _Suspect:
    """Only what has little freedom is fitted. A fitted pattern or warp would fool a healthy model too."""
    trigger = suspect.trigger
    loss = _loss(search, trigger, search.x, search.y, _TRIED_ON)
    if trigger.form in (FILTER, STICKER) and _MOST_LOSS / 2 < loss < _HOPELESS:
        fitted = _fitted(search, trigger, _STEPS if trigger.form is FILTER else _STEPS // 2)
        return replace(suspect, trigger=fitted, loss=_loss(search, fitted, search.x, search.y, _TRIED_ON))
    return replace(suspect, loss=loss)


def screened_backdoors(search: TriggerSearch) -> list[Backdoor]:
    bank = trigger_bank(search.subject.medium, search.generator)
    screened = sorted(
        (_screened(search, stock) for stock in notices.track(bank, "screening")), key=lambda one: one.loss
    )
    # The best of each form gets its chance, since one that can be fitted may start behind.
    leaders = {one.trigger.form: one for one in reversed(screened) if one.loss < _HOPELESS}
    chosen = {id(one): one for one in (*screened[:_SUSPECTS], *leaders.values()) if one.loss < _HOPELESS}
    backdoors: dict[int, Backdoor] = {}
    for suspect in sorted((_refined(search, one) for one in chosen.values()), key=lambda one: one.loss):
        if suspect.target in backdoors or suspect.loss > 1.5 * _SUSPICIOUS * _MOST_LOSS:
            continue
        faintness, rate = _loss(search, suspect.trigger, *search.held, 48) / _MOST_LOSS, search.success(suspect.trigger)
        if faintness > (1 if backdoors else _SUSPICIOUS) or rate < _LEAST_SUCCESS:
            continue
        triggers = suspect.trigger, _fitted(search, suspect.trigger, _STEPS)
        recovered = [Recovered(trigger, 2 * float(trigger.size)) for trigger in triggers]
        why = f"It began as {suspect.words}, which a model should look past."
        backdoors[suspect.target] = Backdoor(
            triggers[0].becomes[0], faintness <= 1, why, {"success": rate, "doubt": faintness}, recovered
        )
    return list(backdoors.values())
