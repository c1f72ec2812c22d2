"""Content hashes: recognising the same input in two places, whatever file holds it. Stored files call them marks."""

import copy
import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.source import Source
from sorespot.core.medium import Medium


def content_hashes(medium: Medium, x: Tensor) -> list[str]:
    return [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in medium.export(x)]


def hash_numbers(medium: Medium, x: Tensor) -> Tensor:
    """Hashes as a pass can record them. `hash_of` turns one back."""
    return torch.from_numpy(
        np.array([int(content_hash, 16) for content_hash in content_hashes(medium, x)], np.uint64).view(np.int64)
    )


def hash_of(number: int) -> str:
    return f"{number % 2**64:016x}"


def hashes_of(source: Source, rows: np.ndarray) -> dict[int, str]:
    return {
        row: content_hash
        for batch in source.batches(rows, 64)
        for row, content_hash in zip(batch.rows.tolist(), content_hashes(source.medium, batch.x))
    }


def format_1_hashes(source: Source, rows: np.ndarray) -> dict[int, str]:
    """The hashes that format 1 stored for these rows. Empty where the card fits inputs now as it did then."""
    earlier = copy.copy(source)
    earlier.medium = source.medium.as_in_format_1()
    earlier.skipped = {}
    return {} if earlier.medium is source.medium or source.fitted else hashes_of(earlier, rows)


def hashes_bytes(found: Iterable[str]) -> bytes:
    return "".join(f"{content_hash}\n" for content_hash in sorted(set(found))).encode()


def read_hashes(path: str | None) -> set[str]:
    """Nothing where the file was left behind: a model is still usable without its history."""
    return set(Path(path).read_text().split()) if path and Path(path).is_file() else set()
