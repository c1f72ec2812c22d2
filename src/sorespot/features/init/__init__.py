"""`init`: a model card, from a model and some data."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from sorespot.core import card as cards
from sorespot.core import notices, store
from sorespot.core.data import Source, open_data
from sorespot.core.data.guessing import class_names, guessed_keys
from sorespot.core.errors import InputError
from sorespot.core.model import Recipe, Subject
from sorespot.core.passes import Runner
from sorespot.core.preflight import examined
from sorespot.core.runs.cards import card_bytes
from sorespot.core.runs.folder import write_file
from sorespot.core.runs.options import Common, Data, PathLike, with_common_options
from sorespot.core.runs.report import Report
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, recipe_of, working

_USUAL_SIZES = (224, 32, 28, 64, 96, 128, 48, 256, 299)
_MOST_CURES = 4
"""Mending one mistake can uncover another."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Initialisation(Result):
    card: str
    """The card's text."""


def _guesses(found: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """What the data suggests first, and then the usual shapes."""
    if "image" not in found:
        yield found
        return
    channels, size = found["image"].get("channels", 3), found["image"].get("size")
    for side in (size, *_USUAL_SIZES) if size else _USUAL_SIZES:
        for count in (channels, 4 - channels):
            yield {"image": {"channels": count, "size": side}}


def _first_that_runs(recipe: Recipe, data: Any) -> Subject:
    failures: list[InputError] = []
    for guess in _guesses(guessed_keys(data, recipe.overrides, mixed=True)):
        try:
            return recipe.build(lambda known, guess=guess: {} if _other_medium(guess, known) else guess)  # type: ignore[misc]
        except InputError as error:
            failures.append(error)
            if "fails on inputs" not in str(error):
                break
    raise failures[0]


def _other_medium(guess: Mapping[str, Any], known: Mapping[str, Any]) -> bool:
    return ("image" in guess and "audio" in known) or ("audio" in guess and "image" in known)


def _same_labels(source: Source, one: Subject, other: Subject) -> bool:
    return bool((source.labels(one.classes) == source.labels(other.classes)).all())


def _seal(content: bytes) -> bytes:
    return f"\n# Written by sorespot init, checksum {store.fingerprint(content)[:12]}\n".encode()


def _check_free(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".toml" or path.is_dir():
        raise InputError(f"{path}: init writes one file. Give --out a name that ends in .toml.")
    if path.exists():
        if not overwrite:
            raise InputError(f"{path}: exists already. Choose another --out, or add --overwrite.")
        content = path.read_bytes()
        if not content.endswith(_seal(content[: -len(_seal(b""))])):
            raise InputError(f"{path}: was edited by hand, so it is not replaced. Choose another --out.")


@with_common_options
def init(spec: PathLike, data: Data | None = None, **common: Unpack[Common]) -> Initialisation:
    """Make a card, from what can be found of a model's input and classes. `out` is its file, and not a folder.

    Parameters
    ----------
    spec : str or path
        Such as "net.py:Net", "timm:NAME", "hf:ORG/NAME" or "model.onnx".
    data : path, array, (x, y), dict or dataset, optional
        Inputs that show the shape. With labels, mistakes in the card are corrected by trial.
    **common
        The options that every function takes, under Other Parameters.

    Returns
    -------
    Initialisation
        `card`: its text.

    Examples
    --------
    >>> "size = [6, 6]" in sorespot.init("net.py:net", "reference.npz", weights="net.safetensors").card
    True
    """
    out = common.pop("out", None)
    path = None if out is None else Path(out).expanduser()
    if not isinstance(spec, str | os.PathLike):
        raise InputError("init needs a spec that a card can name, such as net.py:Net, and not a module in memory.")
    if path:
        _check_free(path, common.get("overwrite", False))
    with working(common) as noticed:
        recipe, notes = recipe_of(spec, common), []
        subject = _first_that_runs(recipe, data)

        def amended(keys: Mapping[str, Any]) -> Subject:
            card = cards.validated(cards.merged(subject.card.model_dump(exclude_unset=True), keys), subject.name)
            return Subject(subject.encoder.with_card(card))

        if subject.card.classes is None:
            names = class_names(data)
            known = len(names) == len(subject.classes.names)
            subject = amended({"classes": names if known else subject.classes.names})
            notes += [] if known else ["The classes are only numbered. Name them in the card."]
        accuracy, cured, renamed, image = None, None, False, subject.card.image
        guessed = image is not None and not image.model_fields_set & {"scale", "mean", "std"}
        for attempt in range(_MOST_CURES + 1) if data is not None else ():
            with notices.listening(noticed.quiet) as latest:  # what an earlier card left open no longer holds
                source = open_data(data, subject.medium)
                accuracy, _, problems = examined(Runner(subject), source, guessed=guessed, renamed=renamed, cured=cured)
            mended = amended(problems[0].cure) if problems and problems[0].cure else None
            if mended and problems[0].kind == "class-order" and _same_labels(source, subject, mended):
                mended = None
                notes.append("The data's labels are positions, which no names in a card reorder. Label it by name.")
            if not mended or attempt == _MOST_CURES:
                notes += [problem.message for problem in problems]
                noticed.not_checked |= latest.not_checked
                noticed.warnings += latest.warnings
                break
            subject, cured = mended, problems[0]
            note = f"Corrected by trial on the data: the {cured.kind.replace('-', ' ')}."
            notes += [note] * (note not in notes)
            renamed |= cured.kind == "class-order"
        if data is None:
            notices.skip("accuracy", "no data was given, so the order of the classes is not known")
            if guessed:
                notices.skip("normalisation", "no data was given (set scale, mean and std as in the training code)")

        ranges = [
            f"# {name} = {list(c.mutation)}\n"
            for name, c in subject.medium.changes.items()
            if c.mutation and not c.damage
        ]
        closing = (
            "# Changes that leave the class as it is. Narrow any that do not, or set them to false.\n# [mutations]\n"
        )
        content = card_bytes(
            subject.card, path and path.parent, "" if subject.card.mutations else closing + "".join(ranges)
        )
        if path:
            write_file(path, content + _seal(content))
        session = Session("init", subject, None, common, noticed)
        verdict = f"Wrote {path}." if path else "Made a card."
        verdict += "" if accuracy is None else f" Accuracy on a sample of the data is {accuracy:.1%}."
        notes += [
            f"Next: sorespot scan {shlex.join([str(path), str(data) if accuracy is not None else 'LABELLED_DATA'])}"
        ] * bool(path)
        summary = {"card": path, "accuracy": accuracy}
        return session.finish(
            Initialisation,
            Report(verdict, notes=notes),
            summary,
            {},
            lambda: [("model.toml", card_bytes(subject.card))],
            card=content.decode(),
        )
