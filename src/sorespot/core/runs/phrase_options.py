"""From `--encoder` and `--attribute` to the phrases that a command tries."""

from collections.abc import Sequence
from typing import Any

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.model.pretrained import is_auto
from sorespot.core.runs.session import Session
from sorespot.core.slices import Phrases
from sorespot.core.task import HeadTask

_NO_READER = "only an encoder that reads texts, such as SigLIP, is used there"


def attributes_of(given: Any) -> list[str]:
    """Each of `--attribute` once."""
    if not all(isinstance(phrase, str) and phrase.strip() for phrase in several(given)):
        raise InputError('--attribute is a phrase, such as "held in a hand".')
    return list(dict.fromkeys(" ".join(phrase.split()) for phrase in several(given)))


def _refuse_attributes(session: Session, source: Source, no_slices: str | None) -> None:
    if no_slices:
        raise InputError(f"--attribute is for slices, and {no_slices}. Leave it out.")
    if not source.inputs.medium.phrases:
        raise InputError(f"--attribute: no encoder reads texts about {source.inputs.medium.name} inputs. Leave it out.")
    raise InputError(
        f"--attribute needs an encoder that reads texts, and `{session.command}` has none. Add --encoder auto."
    )


def phrases_for(
    session: Session,
    source: Source,
    encoder: Any,
    effort: float,
    attributes: Sequence[str] = (),
    no_slices: str | None = None,
) -> Phrases | None:
    """It tells of the encoders that the command has no use for. All give an opinion on a choice of one class.

    `no_slices` says why the command seeks none for this task.
    """
    medium = source.inputs.medium
    encoders = session.encoders_for(medium)
    if "weak slices" in session.task.cannot:
        no_slices = f"none are sought for {session.task.name}"
    phrases = None if no_slices else Phrases.among(encoders, medium, session.seed, attributes, effort)
    if attributes and not phrases:
        _refuse_attributes(session, source, no_slices)
    if isinstance(session.task, HeadTask) and session.task.chooses_one_class:
        return phrases
    unused = [one for one in encoders if not phrases or one is not phrases.reader]
    if phrases and any(map(is_auto, several(encoder))):  # it asks for no one encoder, but for what suits the command
        unused = [one for one in unused if f"hf:{one.name}" not in medium.encoders]
    for one in unused:
        reason = f"it would name slices, and {no_slices}" if no_slices else _NO_READER
        notices.skip(f"--encoder {one.name} in `{session.command}`", reason)
    return phrases
