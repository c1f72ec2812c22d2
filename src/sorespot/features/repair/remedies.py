"""The remedies: learn from mutants, train on, and unlearn a trigger."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.medium import Medium
from sorespot.core.medium.mutations import mutate
from sorespot.core.search.triggers import Ascent, Recovered, Triggers, movable
from sorespot.features.repair.retraining import Remedy, Step

_VARIETY = 0.25  # the strength of a mild mutant

_RIVAL_SIZES = ((1.5, 0.5), (2.5, 0.7))
"""For each rival: a multiple of the trigger's size, and the share of an ordinary target's size that caps it."""
_RIVAL_RATE = 0.3
_RESTART_EVERY = 40  # steps
_LEAST_STRENGTH = 0.5  # of a stamp
_MOST_STRENGTH = 2
_FEW_MOVED = 0.4  # the share of clean inputs below which a batch is filled with some that the trigger moves

_LEAST_LOG_BELIEF = -8  # of the student, in a poisoned row's class
_GUESS_BONUS = 2  # to the log belief in the class that the row seems to show
_SHARPENING = 2


def mutation() -> Remedy:
    """Train on mutants of the clean inputs, which stand in for a changed field. A small network can afford them."""

    def loss(step: Step) -> Tensor:
        return step.loss(mutate(step.student.medium, step.clean.x, step.keys(len(step.clean)), "repair"), step.clean.y)

    return Remedy("fine-tune", loss, passes=1, seconds=14)


def training_on() -> Remedy:
    """Plain further training, which trusts the labels over the original model."""
    return Remedy("train on", lambda step: step.loss(varied(step), step.clean.y), passes=1, seconds=20, distillation=0)


def varied(step: Step) -> Tensor:
    """The clean batch, half of it as mild mutants. Those stop a few thousand examples from being learnt by heart."""
    x = step.clean.x
    mild = mutate(step.student.medium, x, step.keys(len(x)), "variety", strength=_VARIETY)
    return torch.cat([mild[: len(x) // 2], x[len(x) // 2 :]])


def loss_against(targets: Tensor, step: Step, stamped: Tensor, soft: Tensor) -> Tensor:
    """The loss on stamped inputs. The `targets` get a head start, so that no lean towards them survives."""
    logits = step.student.logits(stamped, grad=True)
    return step.objective.loss(logits + step.student.head.certainty(targets), soft).mean()


class _Rivals:
    """A recovered trigger, and larger ones that are started again and again to find what is left of the backdoor."""

    def __init__(self, medium: Medium, found: Recovered) -> None:
        trigger = found.trigger
        self.found = trigger
        self._history = trigger
        sizes = [(trigger.size * scale).clamp_max(found.ordinary_size * cap) for scale, cap in _RIVAL_SIZES]
        self._blank = (trigger + trigger).afresh(medium, torch.cat(sizes))
        self._count = 0
        self._ascent = Ascent(medium, self._blank if trigger.form.is_searchable else trigger)

    def advance(self, step: Step, clean: Examples, inputs: int) -> None:
        if not self.found.form.is_searchable:
            return
        self._count += 1
        if self._count % _RESTART_EVERY == 0:
            self._history = self._history + self._ascent.triggers
            self._ascent = Ascent(step.student.medium, self._blank)
        rows = movable(clean.y, self._blank.becomes, inputs, step.generator)
        self._ascent.step(step.student, clean.x[rows], clean.y[rows], _RIVAL_RATE)

    def stamped(self, step: Step, x: Tensor) -> Tensor:
        """Each input gets the original, a current rival or an earlier one, at a strength of its own."""

        def draw(triggers: Triggers, count: int) -> Triggers:
            return triggers[torch.randint(len(triggers), (count,), generator=step.generator)]

        third = len(x) // 3
        drawn = draw(self.found, len(x) - 2 * third) + draw(self._ascent.triggers, third) + draw(self._history, third)
        uniform = torch.rand(len(x), generator=step.generator).to(x)
        strength = _LEAST_STRENGTH + (_MOST_STRENGTH - _LEAST_STRENGTH) * uniform
        values = drawn.form.scaled(drawn.values, strength)
        values[::2] = drawn.form.elsewhere(values[::2], step.generator)  # the real one may work anywhere
        return replace(drawn, values=values).stamp(step.student.medium, x[:, None])[:, 0]


def unlearning(medium: Medium, recovered: Sequence[Recovered], clean: Examples) -> Remedy:
    """Train stamped inputs to keep their classes.

    The recovered trigger is only the smallest that works. The real one has more to it, which rivals find in turn.
    """
    rivals = [_Rivals(medium, found) for found in recovered]
    becomes = recovered[0].trigger.becomes[0]
    moves_few = (becomes[clean.y] != clean.y).float().mean() < _FEW_MOVED

    def loss(step: Step) -> Tensor:
        x = varied(step)
        y = step.clean.y
        soft = step.soft
        head = step.student.head
        if moves_few:  # or a batch would hardly hold an input that the trigger works on
            rows = movable(clean.y, becomes[None], len(y) // 3, step.generator)[0]
            x = torch.cat([clean.x[rows], x[len(rows) :]])
            y = torch.cat([clean.y[rows], y[len(rows) :]])
            soft = torch.cat([head.certainty(clean.y[rows]), soft[len(rows) :]])
        stamped = torch.empty_like(x)
        for turn, one in enumerate(rivals[: len(y)]):
            one.advance(step, clean, max(2, len(y) // 4 // len(rivals)))
            stamped[turn :: len(rivals)] = one.stamped(step, x[turn :: len(rivals)])
        return loss_against(becomes[y], step, stamped, soft)

    return Remedy("unlearn", loss, passes=2, seconds=15, distillation=0.7)


def relabelling(poisoned: Examples, given: Tensor, becomes: Tensor) -> Remedy:
    """Train on the rows that carry the real trigger, towards a class that each may really be of.

    `poisoned` has the classes that they seem to show, and `given` their labels. As the student learns to look past the
    trigger it knows better than that guess, so its own opinion counts too.
    """
    classes = torch.arange(len(becomes), device=becomes.device)

    def loss(step: Step) -> Tensor:
        head = step.student.head
        rows = step.views.next_rows(poisoned.x, max(2, len(step.clean) // 2))
        labels = given[rows, None]
        logits = step.logits_of(step.views.varied(poisoned.x, rows))
        belief = logits.detach().log_softmax(1).clamp_min(_LEAST_LOG_BELIEF) + _GUESS_BONUS * head.certainty(
            poisoned.y[rows]
        )
        belief = belief.masked_fill((becomes != labels) | (classes == labels), -torch.inf)
        return head.loss(logits + head.certainty(labels[:, 0]), head.probabilities(_SHARPENING * belief)).mean()

    return Remedy("relabel", loss, passes=1, seconds=8, distillation=0.7, uses_views=True)
