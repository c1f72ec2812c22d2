"""Fingerprints, and the bounded cache that holds finished chunks of work."""

import contextlib
import hashlib
import os
import uuid
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs

from sorespot.core.errors import InputError

_TRIMS_TO_FILL = 200

Records = dict[str, np.ndarray]
"""Named arrays: what a piece of work leaves behind."""


def fingerprint(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        part = part.tolist() if isinstance(part, np.ndarray) and part.dtype == object else part
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            for block in np.array_split(np.atleast_1d(part), 1 + part.nbytes // 2**26):
                digest.update(block.tobytes())
        else:
            digest.update(part if isinstance(part, bytes) else repr(part).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def cache_folder() -> Path:
    return platformdirs.user_cache_path("sorespot")


@cache
def _code_fingerprint() -> str:
    """Work cached by other code is never reused, whatever the version number says."""
    return fingerprint(*(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def _entry(key: str) -> Path:
    return cache_folder() / f"{fingerprint(_code_fingerprint(), key)}.npz"


def holds(key: str) -> bool:
    return os.access(_entry(key), os.R_OK)


def recall(key: str) -> Records | None:
    try:
        with _entry(key).open("rb") as file, np.load(file) as saved:
            records = dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
    with contextlib.suppress(OSError):
        os.utime(_entry(key))
    return records


def remember(key: str, records: Records) -> None:
    """Best effort: a full or read-only cache costs time later, and never a result."""
    draft = cache_folder() / f"{uuid.uuid4().hex}.draft.npz"
    limit = cache_limit()
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        np.savez(draft, **records)  # type: ignore[arg-type]
        draft.replace(_entry(key))
        # Trimming looks at every entry, so a pass that writes many small ones does it only now and then.
        if int(fingerprint(key)[:4], 16) < 2**16 * _TRIMS_TO_FILL * _entry(key).stat().st_size / max(1, limit):
            _trim(limit)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def cache_limit() -> float:
    setting = os.environ.get("SORESPOT_CACHE_GB", "4")
    try:
        return float(setting) * 2**30
    except ValueError:
        raise InputError(f'SORESPOT_CACHE_GB is "{setting}". Set it to a number, such as 4.') from None


def _trim(limit: float) -> None:
    entries = [(path.stat(), path) for path in cache_folder().glob("*.npz")]
    used = 0
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        used += stat.st_size
        if used > limit:
            path.unlink(missing_ok=True)
