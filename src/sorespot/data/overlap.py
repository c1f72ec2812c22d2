"""Recognising the same input in two places, whatever file holds it."""

import copy
import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sorespot.data.source import Source
from sorespot.media import Medium


def marks(medium: Medium, x: Tensor) -> list[str]:
    return [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in medium.export(x)]


def mark_numbers(medium: Medium, x: Tensor) -> Tensor:
    """Marks as a pass can record them. `mark_of` turns one back."""
    return torch.from_numpy(np.array([int(mark, 16) for mark in marks(medium, x)], np.uint64).view(np.int64))


def mark_of(number: int) -> str:
    return f"{number % 2**64:016x}"


def marks_of(source: Source, rows: np.ndarray) -> dict[int, str]:
    return {
        row: mark
        for batch in source.batches(rows, 64)
        for row, mark in zip(batch.rows.tolist(), marks(source.medium, batch.x))
    }


def format_1_marks(source: Source, rows: np.ndarray) -> dict[int, str]:
    """The marks that format 1 stored for these rows. Empty where the card fits inputs now as it did then."""
    earlier = copy.copy(source)
    earlier.medium, earlier.skipped = source.medium.as_in_format_1(), {}
    return {} if earlier.medium is source.medium or source.fitted else marks_of(earlier, rows)


def marks_bytes(found: Iterable[str]) -> bytes:
    return "".join(f"{mark}\n" for mark in sorted(set(found))).encode()


def read_marks(path: str | None) -> set[str]:
    """Nothing where the file was left behind: a model is still usable without its history."""
    return set(Path(path).read_text().split()) if path and Path(path).is_file() else set()
