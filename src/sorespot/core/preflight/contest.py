"""A card against its alternatives, for any task that has a judge. The hopeless ones leave early."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt

import torch
from torch import Tensor

from sorespot.core.model.subject import Subject
from sorespot.core.preflight.judges import Judge, Marks
from sorespot.core.preflight.normalisations import Alternative, as_if, logits_if_accepted
from sorespot.core.preflight.problems import Problem, problem_of, tell_favourite, tell_rivals

HEAT = 24  # the inputs that every alternative is tried on
_HEAT_SECONDS = 2
_MOST_INPUTS = 216
_SURVIVORS = 4  # the alternatives that go on to more inputs
_CLEAR = 3.0  # the lead, in standard errors, that overrules a stated card
_LIKELY = 2.0  # and a guessed one
_LEANING = 1.0  # within this, two alternatives are level
_DECIDED = 5.0  # the lead at which a lone survivor needs no more inputs, though it was looked at more than once
GROWTH = 3  # of the inputs, from one heat to the next
_CALIBRATED = 0.5  # doublings of the logits beyond the best calibrated alternative, within which others count as such
_OFF_SCALE = 1.5  # further doublings, beyond which a usual alternative does not stand in for a rare one
_SMALL_GAIN = 0.02  # what a change must gain
_ERRORS_MENDED = 0.2  # and the share of the errors that it must mend


def _logits(subject: Subject, other: Alternative, x: Tensor) -> Tensor:
    if subject.card.image:
        return logits_if_accepted(subject, as_if(subject.card.image, other.keys, x))
    table = getattr(subject.card, other.table).model_copy(update=other.keys)
    encoder = subject.encoder.with_card(subject.card.model_copy(update={other.table: table}))
    return logits_if_accepted(Subject(encoder), x)


@dataclass(frozen=True)
class _Standings:
    """After the heats. The `finalists` were tried on all `size` inputs, and come in the entrants' order."""

    size: int
    own: Marks
    finalists: list[Alternative]
    logits: dict[Alternative, Tensor]
    marks: dict[Alternative, Marks]
    leads: dict[Alternative, float]
    """Over the card, on the inputs that each was tried on."""


def first_heat(subject: Subject, entrants: int, inputs: int) -> int:
    """How many inputs every entrant is tried on. A small model can afford more than the least."""
    affordable = 0 if subject.is_large else subject.budget.passes(_HEAT_SECONDS) // max(1, entrants)
    return min(inputs, max(HEAT, affordable))


def may_catch_up(lead: float, tried: int, inputs: int) -> bool:
    """Whether a lead on the inputs `tried` would count for anything on all the `inputs`, if it held at that rate."""
    return lead * sqrt(inputs / tried) > _LEANING


def _heats(
    subject: Subject,
    x: Tensor,
    logits: Tensor,
    judge: Judge,
    entrants: Sequence[Alternative],
    favourite: Alternative | None,
) -> _Standings:
    hopeful = list(entrants)
    size = first_heat(subject, len(entrants), len(x))
    found = dict.fromkeys(entrants, logits[:0])
    marks: dict[Alternative, Marks] = {}
    leads: dict[Alternative, float] = {}
    while True:
        own = judge.marks(logits[:size])
        for other in hopeful:
            more = _logits(subject, other, x[len(found[other]) : size]).cpu().nan_to_num(0, 0, 0)
            found[other] = torch.cat([found[other], more])
            marks[other] = judge.marks(found[other])
            leads[other] = marks[other].lead(own)
        if size == len(x):
            return _Standings(size, own, hopeful, found, marks, leads)
        ahead = [other for other in hopeful if may_catch_up(leads[other], size, len(x))]
        ahead.sort(key=lambda other: marks[other].losses.mean())
        ahead = [other for other in ahead if marks[ahead[0]].lead(marks[other]) < _LIKELY]
        hopeful = [other for other in hopeful if other in (favourite, *ahead[:_SURVIVORS])]
        is_decided = len(hopeful) == 1 and leads[hopeful[0]] > _DECIDED
        if is_decided or not hopeful:
            return _Standings(size, own, hopeful, found, marks, leads)
        size = min(len(x), GROWTH * size)


def _usual_instead(standings: _Standings, chosen: Alternative) -> Alternative:
    """The commonest alternative that does about as well as a rare one, or else the chosen one itself."""
    if not chosen.is_rare:
        return chosen
    marks = standings.marks
    for other in standings.finalists:
        is_level = standings.leads[other] > _LEANING and marks[chosen].lead(marks[other]) < _LIKELY
        is_on_scale = marks[other].miscalibration <= marks[chosen].miscalibration + _OFF_SCALE
        if is_level and is_on_scale and not other.is_rare:
            return other
    return chosen


def _likeliest(
    standings: _Standings, better: Sequence[Alternative], is_image: bool
) -> tuple[Alternative, list[Alternative]]:
    """The cure for a card that the `better` ones have beaten, and the others that do about as well.

    Training leaves a model nearly calibrated, which tells alike answers apart. Of the rest, the commonest is taken.
    """
    marks = standings.marks
    best = min((marks[other] for other in better), key=lambda one: one.losses.mean())
    if not is_image:
        return next(other for other in better if best.lead(marks[other]) < _LEANING), []
    # The right one need not be among those whose own lead refuted the card.
    ahead = [other for other in standings.finalists if other in better or standings.leads[other] > _LEANING]
    level = [other for other in ahead if best.lead(marks[other]) < _LIKELY]
    least = min(marks[other].miscalibration for other in level)
    chosen = next(other for other in level if marks[other].miscalibration <= least + _CALIBRATED)
    chosen = _usual_instead(standings, chosen)
    return chosen, [other for other in level if other is not chosen]


def _is_upheld(standings: _Standings, favourite: Alternative) -> bool:
    """Whether the labels have nothing against it: the card is not ahead of it, nor is any rival clearly."""
    marks = standings.marks[favourite]
    is_beaten = any(standings.marks[other].lead(marks) > _CLEAR for other in standings.finalists)
    return standings.leads[favourite] > -_LEANING and not is_beaten


def wins_a_heat(subject: Subject, x: Tensor, judge: Judge, other: Alternative) -> bool:
    """Whether it is ahead of the card on these inputs."""
    own = judge.marks(subject.logits(x).cpu().nan_to_num(0, 0, 0))
    return judge.marks(_logits(subject, other, x).cpu().nan_to_num(0, 0, 0)).lead(own) > _LEANING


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
    standings = _heats(subject, x[:_MOST_INPUTS], logits, judge, entrants, favourite)
    own = standings.own
    marks = standings.marks
    leads = standings.leads

    def is_better(other: Alternative) -> bool:
        gain = own.error - marks[other].error
        enough = max(_ERRORS_MENDED * own.error, _SMALL_GAIN / (4 if guessed else 1))
        is_clear = leads[other] > (_LIKELY if guessed else _CLEAR)
        return is_clear and gain >= enough and judge.beats_chance(standings.logits[other])

    check = "features" if subject.card.features else "normalisation"
    if favourite and not _is_upheld(standings, favourite):
        favourite = None
    if favourite and (guessed or (leads[favourite] > _LEANING and marks[favourite].error <= own.error)):
        chosen = favourite
    elif better := list(filter(is_better, standings.finalists)):
        chosen, rivals = _likeliest(standings, better, subject.card.image is not None)
        if rivals:
            tell_rivals("this sample", chosen.name, rivals, check)
    else:
        if favourite:
            tell_favourite("this sample", favourite)
        elif rivals := [other for other in entrants if leads[other] > -_LEANING and not other.is_twin]:
            tell_rivals("this sample", "the card's", rivals, check)
        return None
    evidence = f"{judge.measure} on {standings.size} inputs is {judge.shown(own)}"
    evidence += f", and would be {judge.shown(marks[chosen])}"
    if chosen is favourite:
        evidence += ", and its batch norm agrees"
    return replace(problem_of(chosen, evidence), score=1 - marks[chosen].error)
