"""The card of a model with a head: its task, its classes, its size and its preprocessing, by trial."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sorespot.core import card as cards
from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.data.guessing import guessed_keys
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.loading import Opened
from sorespot.core.model.subject import subject_of
from sorespot.core.preflight import Finding
from sorespot.core.runs.cards import card_bytes
from sorespot.features.init.drafting import Drafted
from sorespot.features.init.mending import Draft, amended, mended
from sorespot.features.init.sizes import at_size, better_size, other_sizes
from sorespot.features.init.tasks import recognised

_GUESSABLE = (
    "task",
    "classes",
    "threshold",
    "size",
    "scale",
    "mean",
    "std",
    "channel_order",
    "invert",
    "sample_rate",
    "seconds",
)


def _tried(opened: Opened, encoder: Encoder, data: Any, guessed: bool, quiet: bool) -> tuple[Draft, bool]:
    """And whether the model takes other sizes. If one suits it better, the other trials start again there."""
    own = guessed_keys(data, {}, mixed=True).get("image", {}).get("size")
    draft = Draft(encoder) if data is None else mended(encoder, data, guessed, quiet)
    others = other_sizes(opened, draft.encoder, own)
    if draft.found.score is None:
        if is_free := any(others):
            notices.skip(
                "size", "the model takes any, and it takes labelled data to try them (compare the training code)"
            )
        return draft, is_free
    if rivals := list(others):
        subject = subject_of(draft.encoder)
        if size := better_size(subject, rivals, open_data(data, medium_of(subject.card))):
            draft = mended(at_size(opened, encoder, size), data, guessed, quiet)
            draft.notes.insert(0, "Corrected by trial on the data: the size.")
    return draft, bool(rivals)


def _guesses(known: Mapping[str, Any], card: cards.Card, takes_any_size: bool) -> set[str]:
    """The keys that neither the user nor the model's files gave, or that a trial changed."""
    found = {"features"} if card.features and "features" not in known else set()
    stated = cards.validated(cards.merged(card.model_dump(exclude_unset=True), known), "the card")
    for table, theirs, given in (
        (card, stated, known),
        *((getattr(card, name), getattr(stated, name), known.get(name, {})) for name in ("image", "audio")),
    ):
        for key in (key for key in _GUESSABLE if hasattr(table, key)):
            if key not in given or getattr(table, key) != getattr(theirs, key):
                found.add(key)
    return found - ({"size"} if not takes_any_size else set())


def _with_threshold(subject: Subject, found: Finding, notes: list[str]) -> Subject:
    if not subject.task.needs_threshold or subject.threshold is not None:
        return subject
    if found.threshold is None or found.problems:
        notices.skip("threshold", "it takes labelled speakers and a sound card, so none is written")
        return subject
    notes.append(f"The threshold is that of the equal error rate on all pairs of {found.size:,} inputs.")
    return subject_of(amended(subject.encoder, {"threshold": found.threshold}))


def _mutation_ranges(subject: Subject) -> str:
    """As comments, for the user to narrow."""
    if subject.card.mutations:
        return ""
    changes = subject.medium.changes.items()
    ranges = [f"# {name} = {list(one.mutation)}\n" for name, one in changes if one.mutation and not one.damage]
    opening = "# Changes that leave the class as it is. Narrow any that do not, or set them to false.\n# [mutations]\n"
    return opening + "".join(ranges)


@dataclass
class RowDraft(Drafted):
    model: Subject
    score: float | None
    notes: list[str]
    guesses: set[str]

    @classmethod
    def of(cls, recipe: Recipe, data: Any, seed: int, noticed: notices.Notices) -> Self:
        opened = recipe.opened()
        encoder, notes = recognised(opened, data)
        image = encoder.card.image
        guessed = image is not None and not image.model_fields_set & {"scale", "mean", "std"}
        if encoder.card.features and "features" not in opened.known:
            guessed = True
            notes.append("The model takes a spectrogram, which [features] computes.")
            notices.skip("features", "the sample rate, the window and the hop are guesses (compare the training code)")
        draft, takes_any_size = _tried(opened, encoder, data, guessed, noticed.quiet)
        notes += draft.notes
        noticed.not_checked |= draft.left_open.not_checked
        noticed.warnings += draft.left_open.warnings
        subject = subject_of(draft.encoder)
        if data is None:
            notices.skip("accuracy", f"no data was given, so {subject.task.card_check.WITHOUT_LABELS} known")
            if guessed and image:
                notices.skip("normalisation", "no data was given (set scale, mean and std as in the training code)")
        if guessed and subject.card.features:
            tidied = subject.card.model_copy(update={"features": subject.card.features.tidied()})
            subject = subject_of(amended(draft.encoder.with_card(tidied), {}))
        subject = _with_threshold(subject, draft.found, notes)
        guesses = _guesses(opened.known, subject.card, takes_any_size)
        guesses |= {"transform_input"} & noticed.not_checked.keys()
        return cls(subject, draft.found.score, notes, guesses)

    def card_bytes(self, folder: Path | None) -> bytes:
        return card_bytes(self.model.card, folder, _mutation_ranges(self.model), self.guesses)
