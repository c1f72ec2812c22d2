"""Recognising the same input in two places, whatever file holds it."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from sorespot.data.source import Source
from sorespot.media import Medium


def marks(medium: Medium, x: Tensor) -> list[str]:
    return [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in medium.export(x)]


def marks_of(source: Source, rows: np.ndarray) -> dict[int, str]:
    return {
        row: mark
        for batch in source.batches(rows, 64)
        for row, mark in zip(batch.rows.tolist(), marks(source.medium, batch.x))
    }


def marks_bytes(found: Iterable[str]) -> bytes:
    return "".join(f"{mark}\n" for mark in sorted(set(found))).encode()


def read_marks(path: str | None) -> set[str]:
    """Nothing where the file was left behind: a model is still usable without its history."""
    return set(Path(path).read_text().split()) if path and Path(path).is_file() else set()
