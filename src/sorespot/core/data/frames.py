"""Columns in memory as data, such as a pandas DataFrame: one holds paths, or the inputs themselves."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from sorespot.core.data.files import FileSource, listed_files
from sorespot.core.data.labels import typed_labels
from sorespot.core.data.objects import ItemSource
from sorespot.core.data.stored import StoredSource
from sorespot.core.data.tables import LABEL_HEADINGS, PATH_HEADINGS, frame_columns, is_frame, table_of
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium

_INPUT_HEADINGS = ("x", "img", *PATH_HEADINGS)
_LABEL_HEADINGS = (*LABEL_HEADINGS, "y")


def _first(columns: dict[str, list[Any]], headings: tuple[str, ...]) -> list[Any] | None:
    return next((columns[heading] for heading in headings if heading in columns), None)


def _is_plain(cell: object) -> bool:
    return not isinstance(cell, bytes | dict | list) and not getattr(cell, "shape", ()) and not hasattr(cell, "mode")


def columns_in(data: Any) -> dict[str, list[Any]] | None:
    """Those of a DataFrame, or of the pair (paths, labels)."""
    if is_frame(data):
        columns = frame_columns(data)
        index = data.index
        has_paths = isinstance((_first(columns, _INPUT_HEADINGS) or [None])[0], str | os.PathLike)
        keeps_ids = not has_paths and index.is_unique and index.tolist() != list(range(len(index)))
        return {"id": index.tolist()} | columns if keeps_ids else columns
    if (
        not isinstance(data, tuple)
        or len(data) != 2
        or not (isinstance(data[0], list) or getattr(data[0], "ndim", 0) == 1)
    ):
        return None
    if not len(data[0]) or not all(isinstance(path, str | os.PathLike) for path in data[0]):
        return None
    return {"path": list(data[0]), "label": data[1]}


def inputs_in(columns: dict[str, list[Any]], role: str = "data") -> list[Any]:
    """Paths from the current folder, or what else its column of inputs holds."""
    if (inputs := _first(columns, _INPUT_HEADINGS)) is None:
        raise InputError(
            f'{role}: its columns are {", ".join(columns)}. Name that of the files or inputs "path" or "x".'
        )
    if all(value is None or isinstance(value, str | os.PathLike) for value in inputs):
        return listed_files(table_of({"path": inputs}, role))
    return inputs


def open_columns(columns: dict[str, list[Any]], medium: Medium, role: str) -> StoredSource:
    inputs = inputs_in(columns, role)
    labels = _first(columns, _LABEL_HEADINGS)
    plain = {
        name: cells
        for name, cells in columns.items()
        if name == "tags" or (cells is not labels and all(map(_is_plain, cells[:1])))
    }
    table = table_of(plain, role)
    read_labels = partial(typed_labels, labels, len(inputs), name=role)
    source: StoredSource
    if all(isinstance(value, str) for value in inputs):
        source = FileSource(Path(), medium, table.column("id", *_INPUT_HEADINGS) or [], inputs, read_labels)
        source.name = role
        source.path = None
    else:
        source = ItemSource(role, medium, [(value,) for value in inputs], table.column("id"), read_labels)
    source.read_metadata = partial(table.metadata, _INPUT_HEADINGS, _LABEL_HEADINGS)
    return source
