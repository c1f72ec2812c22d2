"""Correcting a card by trial, one mistake at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sorespot.core import card as cards
from sorespot.core import notices
from sorespot.core.data import Source, open_data
from sorespot.core.medium import medium_of
from sorespot.core.model import Subject
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.subject import subject_of
from sorespot.core.passes import Runner
from sorespot.core.preflight import Finding, Problem, card_check

_MOST_CURES = 4
"""Mending one mistake can uncover another."""


@dataclass
class Draft:
    encoder: Encoder
    found: Finding = field(default_factory=lambda: Finding(None, 0, []))
    notes: list[str] = field(default_factory=list)
    left_open: notices.Notices = field(default_factory=lambda: notices.Notices(quiet=True))
    """By the last trial. What an earlier card left open no longer holds."""


def amended(encoder: Encoder, keys: Mapping[str, Any]) -> Encoder:
    card = cards.validated(cards.merged(encoder.card.model_dump(exclude_unset=True), keys), encoder.name)
    return encoder.with_card(card)


def _same_labels(source: Source, one: Subject, other: Subject) -> bool:
    return bool((source.labels(one.classes) == source.labels(other.classes)).all())


def _correction(cured: Problem) -> str:
    return f"Corrected by trial on the data: the {cured.kind.replace('-', ' ')}."


def _first_draft(encoder: Encoder, data: Any) -> Draft:
    """A large model is spared a whole contest under a card that nobody believes."""
    subject = subject_of(encoder)
    if not (subject.is_large and subject.card.image):
        return Draft(encoder)
    with notices.listening(quiet=True):  # the full trial that follows tells the same
        guess = card_check(Runner(subject), open_data(data, medium_of(subject.card))).first_guess()
    return Draft(amended(encoder, guess.cure), notes=[_correction(guess)]) if guess else Draft(encoder)


def mended(encoder: Encoder, data: Any, guessed: bool, quiet: bool) -> Draft:
    """`guessed` says that nobody stated the normalisation, or the features."""
    draft = _first_draft(encoder, data) if guessed else Draft(encoder)
    cured = None
    renamed = False
    for attempt in range(_MOST_CURES + 1):
        subject = subject_of(draft.encoder)
        with notices.listening(quiet) as draft.left_open:
            source = open_data(data, medium_of(subject.card))
            check = card_check(Runner(subject, cached=True), source)
            draft.found = check.examined(guessed=guessed, renamed=renamed, cured=cured)
        problems = draft.found.problems
        better = amended(draft.encoder, problems[0].cure) if problems and problems[0].cure else None
        if better and problems[0].kind == "class-order" and _same_labels(source, subject, subject_of(better)):
            better = None
            draft.notes.append("The data's labels are positions, which no names in a card reorder. Label it by name.")
        if not better or attempt == _MOST_CURES:
            draft.notes += [problem.message for problem in problems]
            break
        draft.encoder = better
        cured = problems[0]
        if _correction(cured) not in draft.notes:
            draft.notes.append(_correction(cured))
        renamed |= cured.kind == "class-order"
    return draft
