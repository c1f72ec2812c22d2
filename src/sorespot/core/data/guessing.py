"""What data says about the inputs of a model that has no card."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.data import arrays_in
from sorespot.core.data.classes import special_label
from sorespot.core.data.files import list_files, listed_files, read_manifest, splits_among
from sorespot.core.data.frames import columns_in, inputs_in
from sorespot.core.data.metadata import as_texts
from sorespot.core.data.numpy_files import read_arrays
from sorespot.core.data.objects import split_item, stored
from sorespot.core.data.tables import LABEL_HEADINGS
from sorespot.core.errors import UnreadableError
from sorespot.core.medium import all_media, all_suffixes

_LOOKED_AT = 50


def guessed_keys(data: Any, known: Mapping[str, Any], mixed: bool = False, embeds: bool = False) -> dict[str, Any]:
    """Card keys that `known` lacks. Files of several sizes say nothing, unless `mixed` allows the commonest."""
    stated = [medium for medium in all_media() if known.get(medium.name)]
    if data is None or any(medium.shape_keys <= known[medium.name].keys() for medium in stated):
        return {}
    examples = _examples(data)
    found = {medium: medium.recognised(examples) for medium in stated or all_media()}
    medium = max(found, key=lambda medium: len(found[medium]))
    return medium.suggested_keys(found[medium], known.get(medium.name, {}), mixed, embeds) if found[medium] else {}


def _examples(data: Any) -> list[Any]:
    columns = columns_in(data)
    if columns is None and (arrays := arrays_in(data)) is not None:
        return [np.asarray(row) for row in arrays[0][:1] if row.ndim]
    if not isinstance(data, str | os.PathLike):
        items = getattr(data, "dataset", data) if columns is None else inputs_in(columns)
        if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")) or isinstance(items, Mapping):
            return []
        examples = []
        for row in range(min(len(items), _LOOKED_AT)):
            with suppress(UnreadableError):
                examples.append(stored(split_item(items[row])[0]))
        return examples
    path = Path(data).expanduser()
    if path.suffix.lower() in (".npy", ".npz"):
        x = read_arrays(path)[0]
        return list(x[:1]) if len(x.shape) > 1 else []
    if path.is_dir():
        files = [path / name for name in list_files(path, all_suffixes())]
    elif path.suffix.lower() in (".csv", ".tsv"):
        files = [path.parent / name for name in listed_files(read_manifest(path))]
    else:
        files = [path]
    return files[:: max(1, len(files) // _LOOKED_AT)]


def label_names_in(data: Any) -> list[str]:
    """Those of `class_names`, or the labels of arrays."""
    is_archive = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".npz"
    arrays = read_arrays(Path(data).expanduser()) if is_archive else arrays_in(data)
    if arrays is None or not isinstance(y := arrays[1], np.ndarray) or y.ndim != 1:
        return class_names(data)
    return sorted(name for name in set(as_texts(y.tolist())) if special_label(name) is None and name != "-1")


def class_names(data: Any) -> list[str]:
    """The names that label the data, sorted as training code usually sorts them."""
    if not isinstance(data, str | os.PathLike):
        return []
    path = Path(data).expanduser()
    if path.is_dir():
        files = list_files(path, all_suffixes())
        return [] if splits_among(files) else sorted({file.partition("/")[0] for file in files if "/" in file})
    if path.suffix.lower() in (".csv", ".tsv"):
        return sorted(set(read_manifest(path).column(*LABEL_HEADINGS) or []) - {"", "_other", "_unsure"})
    y = read_arrays(path)[1] if path.suffix.lower() == ".npz" else None
    return sorted(set(y.astype(str).tolist())) if y is not None and y.dtype.kind in "US" else []
