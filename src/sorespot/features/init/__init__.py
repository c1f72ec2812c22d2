"""`init`: a model card, from a model and some data."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from sorespot.core import card as cards
from sorespot.core import notices, store
from sorespot.core.data import Source, open_data
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.passes import Runner
from sorespot.core.preflight import Finding, examined
from sorespot.core.runs.cards import card_bytes
from sorespot.core.runs.folder import write_file
from sorespot.core.runs.options import Common, Data, PathLike, with_common_options
from sorespot.core.runs.report import Report
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, recipe_of, working
from sorespot.features.init.tasks import recognised

_MOST_CURES = 4
"""Mending one mistake can uncover another."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Initialisation(Result):
    card: str
    """The card's text."""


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
    """Make a card, from what can be found of a model's input, task and classes. `out` is its file, and not a folder.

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
        opened = recipe_of(spec, common).opened()
        encoder, notes = recognised(opened, data)

        def amended(keys: Mapping[str, Any]) -> Subject:
            card = cards.validated(cards.merged(encoder.card.model_dump(exclude_unset=True), keys), encoder.name)
            return Subject(encoder.with_card(card))

        subject, image = amended({}), encoder.card.image
        found, cured, renamed = Finding(None, 0, []), None, False
        guessed = image is not None and not image.model_fields_set & {"scale", "mean", "std"}
        if encoder.card.features and "features" not in opened.known:
            guessed = True
            notes.append("The model takes a spectrogram, which [features] computes.")
            notices.skip("features", "the sample rate, the window and the hop are guesses (compare the training code)")
        for attempt in range(_MOST_CURES + 1) if data is not None else ():
            with notices.listening(noticed.quiet) as latest:  # what an earlier card left open no longer holds
                source = open_data(data, subject.medium.single)
                found = examined(Runner(subject), source, guessed=guessed, renamed=renamed, cured=cured)
            problems = found.problems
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
            encoder = subject.single.encoder.with_card(subject.card)
            note = f"Corrected by trial on the data: the {cured.kind.replace('-', ' ')}."
            notes += [note] * (note not in notes)
            renamed |= cured.kind == "class-order"
        if data is None:
            unknown = "the error rate" if subject.compares else "the order of the classes"
            notices.skip("accuracy", f"no data was given, so {unknown} is not known")
            if guessed and image:
                notices.skip("normalisation", "no data was given (set scale, mean and std as in the training code)")
        if guessed and subject.card.features:
            encoder = encoder.with_card(subject.card.model_copy(update={"features": subject.card.features.tidied()}))
            subject = amended({})
        if subject.compares and subject.card.threshold is None:
            if found.threshold is None or found.problems:
                notices.skip("threshold", "it takes labelled speakers and a sound card, so none is written")
            else:
                subject = amended({"threshold": found.threshold})
                notes.append(f"The threshold is that of the equal error rate on all pairs of {found.size:,} inputs.")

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
        verdict += "" if found.accuracy is None else f" Accuracy on a sample of the data is {found.accuracy:.1%}."
        verdict += "" if found.eer is None else f" The equal error rate on a sample of the data is {found.eer:.1%}."
        step = [
            "evaluate" if subject.compares else "scan",
            str(path),
            str(data) if found.is_scored else "LABELLED_DATA",
        ]
        notes += [f"Next: sorespot {shlex.join(step)}"] * bool(path)
        summary: dict[str, Any] = {"card": path, "task": subject.card.task, "accuracy": found.accuracy}
        summary |= {"eer": found.eer, "threshold": subject.card.threshold} if subject.compares else {}
        return session.finish(
            Initialisation,
            Report(verdict, notes=notes),
            summary,
            {},
            lambda: [("model.toml", card_bytes(subject.card))],
            card=content.decode(),
        )
