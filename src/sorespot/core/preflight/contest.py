"""A card against its alternatives, for any task that has a judge. The hopeless ones leave early."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.model.subject import Subject
from sorespot.core.preflight.judges import Judge, Marks
from sorespot.core.preflight.normalisations import Alternative, as_if, logits_if_accepted
from sorespot.core.preflight.problems import Problem, problem_of, tell_rivals

HEAT = 24  # the inputs that every alternative is tried on
_MOST_INPUTS = 216
_SURVIVORS = 4  # the alternatives that go on to more inputs
_CLEAR = 3.0  # the lead, in standard errors, that overrules a stated card
_LIKELY = 2.0  # and a guessed one
_LEANING = 1.0  # within this, two alternatives are level
_OFF_SCALE = 1.0  # further doublings of the logits, beyond which a usual alternative is not preferred to a rare one
_SMALL_GAIN = 0.02  # what a change must gain
_ERRORS_MENDED = 0.2  # and the share of the errors that it must mend


def _logits(subject: Subject, other: Alternative, x: Tensor) -> Tensor:
    if subject.card.image:
        return logits_if_accepted(subject, as_if(subject.card.image, other.keys, x))
    table = getattr(subject.card, other.table).model_copy(update=other.keys)
    encoder = subject.encoder.with_card(subject.card.model_copy(update={other.table: table}))
    return logits_if_accepted(Subject(encoder), x)


def contest(
    subject: Subject,
    x: Tensor,
    logits: Tensor,
    judge: Judge,
    entrants: Sequence[Alternative],
    guessed: bool,
    favourite: Alternative | None = None,
) -> Problem | None:
    """The alternative that is clearly better, if any. Those that the sample cannot rule out go to `notices.skip`.

    A `favourite` has other evidence behind it, and needs less from the labels.
    """
    if not guessed and judge.marks(logits[:_MOST_INPUTS]).error < _SMALL_GAIN:  # these have no room to gain
        entrants = [other for other in entrants if other.kind not in ("inverted", "channel-order")]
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
        hopeful, size = [other for other in hopeful if other in (favourite, *ahead[:_SURVIVORS])], min(len(x), 3 * size)

    def is_better(other: Alternative) -> bool:
        gain = own.error - marks[other].error
        enough = max(_ERRORS_MENDED * own.error, _SMALL_GAIN / (4 if guessed else 1))
        return leads[other] > (_LIKELY if guessed else _CLEAR) and gain >= enough and judge.beats_chance(found[other])

    check = "features" if subject.card.features else "normalisation"
    better = list(filter(is_better, hopeful))
    if favourite and leads[favourite] > (-_LEANING if guessed else _LEANING):
        better = [favourite]
    if better:
        best = min((marks[other] for other in better), key=lambda one: one.losses.mean())
        near = _LIKELY if subject.card.image else _LEANING
        level = [other for other in better if best.lead(marks[other]) < near]
        # Several often do about equally well. Training leaves a model nearly calibrated, which tells their gains
        # apart; of the rest, the commonest is the likeliest.
        calibrated = min(marks[other].miscalibration for other in level) + 0.5 if subject.card.image else math.inf
        chosen = next(other for other in level if marks[other].miscalibration <= calibrated)
        if chosen.is_rare:
            usual = (other for other in hopeful if not other.is_rare and leads[other] > _LEANING)
            usual = (other for other in usual if marks[other].miscalibration <= calibrated + _OFF_SCALE)
            chosen = next((other for other in usual if marks[chosen].lead(marks[other]) < _LIKELY), chosen)
        if subject.card.image and (rivals := [other for other in level if other is not chosen]):
            tell_rivals("this sample", chosen.name, rivals, check)
        figures = f"{judge.shown(own)}, and would be {judge.shown(marks[chosen])}"
        figures += ", and its batch norm agrees" * (chosen is favourite)
        return replace(
            problem_of(chosen, f"{judge.measure} on {size} inputs is {figures}"), score=1 - marks[chosen].error
        )
    if favourite:
        notices.warn(problem_of(favourite, "so says the model's batch norm, unless this data is unusual").message)
    if rivals := [other for other in entrants if leads[other] > -_LEANING and not other.is_twin]:
        tell_rivals("this sample", "the card's", rivals, check)
    return None
