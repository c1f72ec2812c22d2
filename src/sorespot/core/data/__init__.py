"""Ids, inputs and labels from every form that users keep them in."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sorespot.core.data.arrays import ArraySource, metadata_in, open_arrays
from sorespot.core.data.files import FileSource, list_files, open_folder, open_manifest, read_manifest
from sorespot.core.data.frames import columns_in, open_columns
from sorespot.core.data.numpy_files import SUITE_KEYS
from sorespot.core.data.objects import ItemSource, as_array
from sorespot.core.data.source import Batch, Source
from sorespot.core.data.stored import FittedArray, StoredSource
from sorespot.core.data.tables import is_frame
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium

__all__ = ["Batch", "Source", "open_data"]


def open_data(data: Any, medium: Medium, role: str = "data") -> Source:
    """`role` names the data in messages where it has no path."""
    if isinstance(data, Source):
        return data
    source = _open(data, medium, role)
    source.suit_medium()
    return source


def _open(data: Any, medium: Medium, role: str) -> StoredSource:
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data).expanduser(), medium)
    if (columns := columns_in(data)) is not None:
        return open_columns(columns, medium, role)
    if (arrays := arrays_in(data)) is not None:
        source = ArraySource(role, medium, *arrays)
        if isinstance(data, Mapping):
            further = {key: data[key] for key in data if isinstance(key, str) and key not in ("x", "y")}
            source.read_metadata = partial(metadata_in, further, len(source))
        return source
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
    elif isinstance(data, tuple) and len(data) in (2, 3) and _are_inputs(data[0]):
        parts = (*data, None)[:3]
    elif isinstance(data, Mapping) and "x" in data:
        parts = (data["x"], data.get("y"), data.get("id"))
    else:
        return None
    x, y, ids = (
        part if part is None or (at == 1 and is_frame(part)) else as_array(part) for at, part in enumerate(parts)
    )
    assert x is not None
    is_suite = isinstance(data, Mapping) and all(key in data for key in SUITE_KEYS)
    return x.view(FittedArray) if is_suite else x, y, ids


def _are_inputs(values: Any) -> bool:
    """An array, or a list of its rows."""
    if isinstance(values, list) and values and all(isinstance(row, np.ndarray | torch.Tensor) for row in values):
        return len({tuple(row.shape) for row in values}) == 1
    return isinstance(values, np.ndarray | torch.Tensor)


def _is_suite(folder: Path) -> bool:
    return (folder / "tests.csv").exists() and (folder / "summary.json").exists()


def _open_folder(folder: Path, medium: Medium) -> StoredSource:
    if _is_suite(folder):
        return open_manifest(read_manifest(folder / "tests.csv"), medium)
    found = list_files(folder, medium.suffixes | {".parquet"}, tell=True)
    shards = [name for name in found if name.lower().endswith(".parquet")]
    if 2 * len(shards) > len(found):  # a data set's folder may also hold a picture for its README
        from sorespot.core.data.parquet import open_parquet

        return open_parquet(folder, medium, shards)
    files = [name for name in found if not name.lower().endswith(".parquet")]
    return open_folder(folder, medium, files, _holds_tests(folder))


def _holds_tests(folder: Path) -> bool:
    return folder.resolve().name == "tests" and _is_suite(folder.resolve().parent)


def _open_path(path: Path, medium: Medium) -> StoredSource:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if path.is_dir():
        return _open_folder(path, medium)
    if suffix in (".npy", ".npz"):
        return open_arrays(path, medium)
    if suffix in (".csv", ".tsv", ".txt"):
        return open_manifest(read_manifest(path), medium)
    if suffix == ".parquet":
        from sorespot.core.data.parquet import open_parquet

        return open_parquet(path, medium)
    if suffix in medium.suffixes:
        return FileSource(
            path, medium, [path.name], [path.name], lambda classes: classes.blank(1), _holds_tests(path.parent)
        )
    raise InputError(
        f"{path}: not a form of {medium.name} data. Give a folder, or a .npz, .npy, .csv or .parquet file. "
        "Unpack an archive first, and save a workbook as CSV."
    )
