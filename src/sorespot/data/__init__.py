"""Ids, inputs and labels from every form that users keep them in."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sorespot.data.arrays import ArraySource, open_arrays
from sorespot.data.files import FileSource, open_folder, open_manifest
from sorespot.data.objects import ItemSource, as_array
from sorespot.data.source import Batch, Source
from sorespot.errors import InputError
from sorespot.media import Medium

__all__ = ["Batch", "Source", "open_data"]


def open_data(data: Any, medium: Medium, role: str = "data") -> Source:
    """`role` names the data in messages where it has no path."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data).expanduser(), medium)
    if (arrays := arrays_in(data)) is not None:
        return ArraySource(role, medium, *arrays)
    if isinstance(data, Mapping) or not (hasattr(data, "__getitem__") or hasattr(data, "__iter__")):
        raise InputError(
            f"{role}: cannot read a {type(data).__name__}. Give a path, an array, (x, y), "
            "a dict with x, or one split of a data set."
        )
    return ItemSource(role, medium, data)


def arrays_in(data: Any) -> tuple[np.ndarray, Any, Any] | None:
    """x, y and ids, where `data` is an array, a pair of them or a dict of them."""
    parts: tuple[Any, ...]
    if isinstance(data, np.ndarray | torch.Tensor):
        parts = (data, None, None)
    elif isinstance(data, tuple) and len(data) in (2, 3) and isinstance(data[0], np.ndarray | torch.Tensor):
        parts = (*data, None)[:3]
    elif isinstance(data, Mapping) and "x" in data:
        parts = (data["x"], data.get("y"), data.get("id"))
    else:
        return None
    x, y, ids = (None if part is None else as_array(part) for part in parts)
    assert x is not None
    return x, y, ids


def _open_path(path: Path, medium: Medium) -> Source:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if path.is_dir():
        is_suite = (path / "tests.csv").exists() and (path / "summary.json").exists()
        return open_manifest(path / "tests.csv", medium) if is_suite else open_folder(path, medium)
    if suffix in (".npy", ".npz"):
        return open_arrays(path, medium)
    if suffix in (".csv", ".tsv", ".txt"):
        return open_manifest(path, medium)
    if suffix == ".parquet":
        from sorespot.data.parquet import open_parquet

        return open_parquet(path, medium)
    if suffix in medium.suffixes:
        return FileSource(path, medium, [path.name], [path.name], lambda classes: np.array([-1]))
    raise InputError(
        f"{path}: not a form of {medium.name} data. Give a folder, or a .npz, .npy, .csv or .parquet file. "
        "Unpack an archive first, and save a workbook as CSV."
    )
