"""`init`: a model card, from a model and some data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from sorespot.core import card as cards
from sorespot.core import notices, store
from sorespot.core.data import open_data
from sorespot.core.data.guessing import guessed_keys
from sorespot.core.errors import InputError
from sorespot.core.medium import medium_of
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.loading import Opened
from sorespot.core.model.subject import subject_of
from sorespot.core.runs.cards import card_bytes
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.folder import write_file
from sorespot.core.runs.options import Common, Data, PathLike
from sorespot.core.runs.report import Report, command_line
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, recipe_of, working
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


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Initialisation(Result):
    card: str
    """The card's text."""


def _drafted(opened: Opened, encoder: Encoder, data: Any, guessed: bool, quiet: bool) -> tuple[Draft, bool]:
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


def _seal(content: bytes) -> bytes:
    return f"\n# Written by sorespot init, checksum {store.fingerprint(content)[:12]}\n".encode()


def sealed(content: bytes) -> bytes:
    return content + _seal(content)


def check_card_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".toml" or path.is_dir():
        raise InputError(f"{path}: init writes one file. Give --out a name that ends in .toml.")
    if path.exists():
        if not overwrite:
            raise InputError(f"{path}: exists already. Choose another --out, or add --overwrite.")
        content = path.read_bytes()
        if not content.endswith(_seal(content[: -len(_seal(b""))])):
            raise InputError(f"{path}: was edited by hand, so it is not replaced. Choose another --out.")


@command
def init(spec: PathLike, data: Data | None = None, **common: Unpack[Common]) -> Initialisation:
    """Make a card, from what can be found of a model's input, task and classes. `out` is its file, and not a folder.

    Parameters
    ----------
    spec : str or path
        Such as "net.py:Net", "timm:NAME", "hf:ORG/NAME" or "model.onnx".
    data : path, array, (x, y), dict or dataset, optional
        Inputs that show the shape. With labels, mistakes in the card are corrected by trial.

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
        check_card_path(path, common.get("overwrite", False))
    with working(common) as noticed:
        opened = recipe_of(spec, common).opened()
        encoder, notes = recognised(opened, data)

        image = encoder.card.image
        guessed = image is not None and not image.model_fields_set & {"scale", "mean", "std"}
        if encoder.card.features and "features" not in opened.known:
            guessed = True
            notes.append("The model takes a spectrogram, which [features] computes.")
            notices.skip("features", "the sample rate, the window and the hop are guesses (compare the training code)")
        draft, takes_any_size = _drafted(opened, encoder, data, guessed, noticed.quiet)
        encoder, found, subject = draft.encoder, draft.found, subject_of(draft.encoder)
        notes, kind = notes + draft.notes, subject.task.card_check
        noticed.not_checked |= draft.left_open.not_checked
        noticed.warnings += draft.left_open.warnings
        if data is None:
            notices.skip("accuracy", f"no data was given, so {kind.WITHOUT_LABELS} known")
            if guessed and image:
                notices.skip("normalisation", "no data was given (set scale, mean and std as in the training code)")
        if guessed and subject.card.features:
            encoder = encoder.with_card(subject.card.model_copy(update={"features": subject.card.features.tidied()}))
            subject = subject_of(amended(encoder, {}))
        if subject.task.needs_threshold and subject.card.threshold is None:
            if found.threshold is None or found.problems:
                notices.skip("threshold", "it takes labelled speakers and a sound card, so none is written")
            else:
                subject = subject_of(amended(encoder, {"threshold": found.threshold}))
                notes.append(f"The threshold is that of the equal error rate on all pairs of {found.size:,} inputs.")

        ranges = [
            f"# {name} = {list(c.mutation)}\n"
            for name, c in subject.medium.changes.items()
            if c.mutation and not c.damage
        ]
        closing = (
            "# Changes that leave the class as it is. Narrow any that do not, or set them to false.\n# [mutations]\n"
        )
        closing = "" if subject.card.mutations else closing + "".join(ranges)
        guesses = _guesses(opened.known, subject.card, takes_any_size)
        guesses |= {"transform_input"} & noticed.not_checked.keys()
        content = card_bytes(subject.card, path and path.parent, closing, guesses)
        if path:
            write_file(path, sealed(content))
        session = Session("init", subject, None, common, noticed)
        verdict = f"Wrote {path}." if path else "Made a card."
        verdict += (
            "" if found.score is None else f" {kind.MEASURE.capitalize()} on a sample of the data is {found.score:.1%}."
        )
        step = [kind.NEXT[1], str(path), "LABELLED_DATA" if found.score is None else str(data)]
        notes += [f"Next: sorespot {command_line(step)}"] * bool(path)
        summary = {"card": path, "task": subject.card.task, **kind.summary(found.score, subject.card.threshold)}
        return session.finish(
            Initialisation,
            Report(verdict, notes=notes),
            summary,
            {},
            lambda: [("model.toml", card_bytes(subject.card, guessed=guesses))],
            card=content.decode(),
        )
