"""Loading a model's folder from another place, to see whether it holds all that the model needs."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from sorespot.core import notices, randomness
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.devices import reason_for
from sorespot.core.model.user_files import is_library
from sorespot.core.runs.folder import Files

_PROBES = 3
_LEAST_TOLERANCE = 1e-6
_DOWNLOADS = {".cache", "hub"}  # any machine fills these for itself
_FEWEST_PARTS = 3  # "/" and "/tmp" are on any machine


@dataclass(frozen=True)
class Trial:
    failure: str | None = None
    """The rest of a sentence about the copy."""
    outside: tuple[str, ...] = ()
    """The files outside the folder that it read."""


def trial_load(subject: Subject, files: Files, card: str) -> Trial:
    """Whether the `card` among those files gives the subject's outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        for name, content in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        try:
            # From inside it, so that a path from the working folder fails as it would elsewhere.
            with chdir(folder), notices.listening(quiet=True), _noting_opened() as opened:
                outputs = _outputs_of_card(folder / card, subject)
        except Exception as error:  # the user's code may fail in any way
            return Trial(f"does not load ({reason_for(error).replace(f'{folder}{os.sep}', '')})")
    own = _probed(subject)
    tolerance = subject.encoder.rounding * float(own.abs().max()) + _LEAST_TOLERANCE
    if own.shape != outputs.shape or not torch.allclose(own, outputs, rtol=0, atol=tolerance):
        return Trial("gives other outputs")
    return Trial(outside=tuple(str(file) for file in opened if _is_users_file(file, folder)))


def existing_paths(values: Iterable[object]) -> list[str]:
    """Those that are full paths on this machine. Compiled code reads files unseen, so such a path counts as read."""
    paths = (Path(os.path.expanduser(value)) for value in values if isinstance(value, str))  # noqa: PTH111
    full = (path for path in paths if path.is_absolute() and len(path.parts) >= _FEWEST_PARTS)
    return [str(path) for path in full if os.path.exists(path)]  # noqa: PTH110, since Path's own raise on long texts


def _outputs_of_card(card: Path, like: Subject) -> Tensor:
    with randomness.seeded(0, like.device):
        return _probed(Recipe(card, device=like.device, batch_size=like.encoder.origin.batch_size).build())


def _probed(subject: Subject) -> Tensor:
    with randomness.seeded(0, subject.device):
        return subject.encoder.outputs(subject.medium.probes(_PROBES))


def _is_users_file(file: Path, folder: Path) -> bool:
    # The system's own files, such as those under /proc, have no suffix.
    is_outside = bool(file.suffix) and not file.is_relative_to(folder) and file.is_file()
    return is_outside and not is_library(str(file)) and not _DOWNLOADS.intersection(file.parts)


@contextmanager
def _noting_opened() -> Iterator[list[Path]]:
    """The files that Python code opens to read. An audit hook would see more, but can never be removed."""
    opened: list[Path] = []
    plain_open = io.open

    def noting_open(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if isinstance(file, str | os.PathLike) and "r" in mode:
            opened.append(Path(file).resolve())
        return plain_open(file, mode, *arguments, **options)

    with patch("builtins.open", noting_open), patch("io.open", noting_open):
        yield opened
