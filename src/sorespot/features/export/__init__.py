"""`export`: the model as ONNX, written only if it answers as the model does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import UnsupportedError, import_extra
from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.runs.options import Common, Data, Model, path_of
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, working
from sorespot.features.export.agreement import Reference
from sorespot.features.export.attempts import best_attempt
from sorespot.features.export.destination import Destination, check_onnx_path
from sorespot.features.export.report import Exported

_MOST_CHECKED = 1000  # inputs


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Export(Result):
    onnx: bytes | None
    """The file's content. None where it failed the check."""
    card: Path | None
    """Where its card was written."""
    checked: int
    """How many inputs both answered."""
    largest_gap: float
    """Between an output of the model and the same output of the file."""
    tolerance: float
    """The largest gap that passes."""


def _exportable(subject: Subject) -> TorchEncoder:
    encoder = subject.encoder
    if not isinstance(encoder, TorchEncoder):
        raise UnsupportedError(f"{subject.name}: is ONNX already. To compare it with its source, run `sorespot diff`.")
    if encoder.random_outputs:
        raise UnsupportedError(
            f"{subject.name}: gives random outputs even in eval mode, so no export can be checked against it. "
            "Switch off its dropout or noise."
        )
    return encoder


def _rows_to_check(session: Session, source: Source) -> np.ndarray:
    rows = session.passes.sample(source, _MOST_CHECKED, "export")
    if len(rows) < len(source):
        notices.skip("the rest of the data", f"a random {len(rows):,} of its {len(source):,} inputs were compared")
    return rows


def export(model: Model, data: Data, **common: Unpack[Common]) -> Export:
    """Convert a model to ONNX, and check that its outputs match. `out` is the .onnx file, and not a folder.

    A card is written beside the file. Nothing is written unless the check passes.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        Inputs on which the two are compared. They need no labels.
    **common
        The options that all functions share. The most used are `out` (the .onnx file), `overwrite`, and card keys such
        as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see `sorespot.core.runs.options.Common` or
        docs/reference/python.md.

    Returns
    -------
    Export
        `passed`; `onnx`: the file's content; `card`: its card's path; `checked`, `largest_gap` and `tolerance`.

    Examples
    --------
    >>> exported = sorespot.export("model.toml", "reference.npz", out="model.onnx")
    >>> exported.passed, exported.card.name
    (True, 'model.onnx.toml')
    """
    out = common.pop("out", None)
    path = None if out is None else Path(out).expanduser()
    overwrite = common.get("overwrite", False)
    if path:
        check_onnx_path(path, overwrite)
    with working(common) as noticed:
        session = Session("export", model, data, common, noticed)
        source = session.single_inputs(data, "data")
        subject = session.subject.reader_of(source)
        encoder = _exportable(subject)
        for package in ("onnx", "onnxruntime"):
            import_extra(package, "onnx")
        destination = Destination.of(path, session.subject, overwrite)

        reference = Reference.of(subject, source, _rows_to_check(session, source), session.subject.card)
        attempt = best_attempt(encoder, reference, destination)
        exported = Exported(attempt, destination, path_of(data) or "DATA")
        exported.tell_limits()
        if attempt.passed and path:
            destination.write(attempt.onnx)

        files = destination.files(attempt.onnx) if attempt.passed else {}
        return session.finish(
            Export,
            exported.report(),
            exported.summary(),
            {},
            files.items,
            onnx=attempt.onnx if attempt.passed else None,
            card=destination.card_path if attempt.passed else None,
            checked=attempt.agreement.checked,
            largest_gap=attempt.agreement.largest_gap,
            tolerance=attempt.agreement.tolerance,
        )
