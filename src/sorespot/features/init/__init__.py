"""`init`: a model card, from a model and some data."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from sorespot.core.errors import InputError, capitalised
from sorespot.core.runs.cards import is_sealed, sealed
from sorespot.core.runs.folder import write_file
from sorespot.core.runs.options import Common, Data, PathLike
from sorespot.core.runs.report import Report, command_line
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, recipe_of, task_in, working
from sorespot.features.check import Inspection
from sorespot.features.init.drafting import Drafted


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Initialisation(Result):
    card: str
    """The card's text."""


def _check_card_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".toml" or path.is_dir():
        raise InputError(f"{path}: init writes one file. Give --out a name that ends in .toml.")
    if path.exists():
        if not overwrite:
            raise InputError(f"{path}: exists already. Choose another --out, or add --overwrite.")
        if not is_sealed(path.read_bytes(), "init"):
            raise InputError(f"{path}: was edited by hand, so it is not replaced. Choose another --out.")


def init(spec: PathLike, data: Data | None = None, **common: Unpack[Common]) -> Initialisation:
    """Make a card, from what can be found of a model's input, task and classes. `out` is its file, and not a folder.

    Parameters
    ----------
    spec : str or path
        Such as "net.py:Net", "timm:NAME", "hf:ORG/NAME" or "model.onnx".
    data : path, array, (x, y), dict or dataset, optional
        Inputs that show the shape. With labels, mistakes in the card are corrected by trial.
    **common
        The options that all functions share. The most used are `out` (the .toml file), `overwrite`, and card keys that
        are known already, such as `weights`, `task`, `classes` and `size`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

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
        _check_card_path(path, common.get("overwrite", False))
    with working(common) as noticed:
        recipe = recipe_of(spec, common)
        draft = task_in(recipe).part(Drafted).of(recipe, data, common.get("seed", 0), noticed)
        content = draft.card_bytes(path and path.parent)
        session = Session("init", draft.model, None, common, noticed)
        inspection = session.task.part(Inspection)(session.passes)
        verdict = f"Wrote {path}." if path else "Made a card."
        if draft.score is not None:
            verdict += f" {capitalised(inspection.measure)} on a sample of the data is {draft.score:.1%}."
        notes = list(draft.notes)
        if path:
            write_file(path, sealed(content, "init"))
            step = [inspection.next[1], str(path), "LABELLED_DATA" if draft.score is None else str(data)]
            notes.append(f"Next: sorespot {command_line(step)}")
        return session.finish(
            Initialisation,
            Report(verdict, notes=notes),
            {"card": path, **inspection.scores(draft.score, draft.model.threshold)},
            {},
            lambda: [("model.toml", draft.card_bytes(None))],
            card=content.decode(),
        )
