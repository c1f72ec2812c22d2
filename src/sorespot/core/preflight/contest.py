"""A card against its alternatives, for any task that has a judge. The hopeless ones leave early."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import first_few
from sorespot.core.model.subject import Subject
from sorespot.core.preflight.judges import Judge, Marks
from sorespot.core.preflight.normalisations import Alternative, as_if, logits_if_accepted
from sorespot.core.preflight.problems import Problem, problem_of

HEAT = 24  # the inputs that every alternative is tried on
_MOST_INPUTS = 216
_SURVIVORS = 4  # the alternatives that go on to more inputs
_CLEAR = 3.0  # the lead, in standard errors, that overrules a stated card
_LIKELY = 2.0  # and a guessed one
_LEANING = 1.0  # within this, two alternatives are level
_SMALL_GAIN = 0.02  # what a change must gain
_ERRORS_MENDED = 0.2  # and the share of the errors that it must mend


def _logits(subject: Subject, other: Alternative, x: Tensor) -> Tensor:
    if subject.card.image:
        return logits_if_accepted(subject, as_if(subject.card.image, other.keys, x))
    table = getattr(subject.card, other.table).model_copy(update=other.keys)
    encoder = subject.encoder.with_card(subject.card.model_copy(update={other.table: table}))
    return logits_if_accepted(Subject(encoder), x)


def contest(
    subject: Subject, x: Tensor, logits: Tensor, judge: Judge, entrants: Sequence[Alternative], guessed: bool
) -> Problem | None:
    """The alternative that is clearly better, if any. Those that the sample cannot rule out go to `notices.skip`."""
    x, hopeful = x[:_MOST_INPUTS], list(entrants)
    size = min(len(x), max(HEAT, subject.budget.passes(2) // max(1, len(entrants))))
    found = dict.fromkeys(entrants, logits[:0])
    marks: dict[Alternative, Marks] = {}
    leads: dict[Alternative, float] = {}
    while hopeful:
        own = judge.marks(logits[:size])
        for other in hopeful:
            more = _logits(subject, other, x[len(found[other]) : size]).cpu().nan_to_num(0, 0, 0)
            found[other] = torch.cat([found[other], more])
            marks[other] = judge.marks(found[other])
            leads[other] = marks[other].lead(own)
        if size == len(x):
            break
        ahead = sorted((other for other in hopeful if leads[other] > 0), key=lambda other: marks[other].losses.mean())
        ahead = [other for other in ahead if marks[ahead[0]].lead(marks[other]) < _LIKELY]
        hopeful, size = [other for other in hopeful if other in ahead[:_SURVIVORS]], min(len(x), 3 * size)

    def is_better(other: Alternative) -> bool:
        gain = own.error - marks[other].error
        enough = max(_ERRORS_MENDED * own.error, _SMALL_GAIN / (4 if guessed else 1))
        return leads[other] > (_LIKELY if guessed else _CLEAR) and gain >= enough and judge.beats_chance(found[other])

    if better := list(filter(is_better, hopeful)):
        best = min((marks[other] for other in better), key=lambda one: one.losses.mean())
        usual = (other for other in better if not other.is_fitted and best.lead(marks[other]) < _LIKELY)
        level = (other for other in better if best.lead(marks[other]) < _LEANING)
        chosen = next(chain(usual if subject.card.image else (), level))
        figures = f"{judge.shown(own)}, and would be {judge.shown(marks[chosen])}"
        return problem_of(chosen, f"{judge.measure} on {size} inputs is {figures}")
    if rivals := [other for other in entrants if leads[other] > -_LEANING and not other.is_twin]:
        notices.skip(
            "features" if subject.card.features else "normalisation",
            f"this sample cannot tell the card's from {first_few([other.name for other in rivals], 3)} "
            "(compare it with the training code)",
        )
    return None
