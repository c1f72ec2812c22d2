"""A pandas DataFrame as data: a column of paths, or of the inputs themselves."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from sorespot.core.data.files import FileSource, listed_files
from sorespot.core.data.labels import typed_labels
from sorespot.core.data.objects import ItemSource
from sorespot.core.data.stored import StoredSource
from sorespot.core.data.tables import LABEL_HEADINGS, PATH_HEADINGS, frame_columns, table_of
from sorespot.core.errors import InputError
from sorespot.core.media import Medium

_INPUT_HEADINGS, _LABEL_HEADINGS = ("x", "img", *PATH_HEADINGS), (*LABEL_HEADINGS, "y")


def _first(columns: dict[str, list[Any]], headings: tuple[str, ...]) -> list[Any] | None:
    return next((columns[heading] for heading in headings if heading in columns), None)


def _is_plain(cell: object) -> bool:
    return not isinstance(cell, bytes | dict | list) and not getattr(cell, "shape", ()) and not hasattr(cell, "mode")


def inputs_in(frame: Any, role: str = "data") -> list[Any]:
    """Paths from the current folder, or what else its column of inputs holds."""
    if (inputs := _first(columns := frame_columns(frame), _INPUT_HEADINGS)) is None:
        raise InputError(
            f'{role}: its columns are {", ".join(columns)}. Name that of the files or inputs "path" or "x".'
        )
    if all(value is None or isinstance(value, str | os.PathLike) for value in inputs):
        return listed_files(table_of({"path": inputs}, role))
    return inputs


def open_frame(frame: Any, medium: Medium, role: str) -> StoredSource:
    columns, inputs = frame_columns(frame), inputs_in(frame, role)
    labels = _first(columns, _LABEL_HEADINGS)
    plain = {name: cells for name, cells in columns.items() if all(map(_is_plain, cells[:1]))}
    table = table_of(plain, role)
    read_labels = partial(typed_labels, labels, len(inputs), name=role)
    source: StoredSource
    if all(isinstance(value, str) for value in inputs):
        source = FileSource(Path(), medium, table.column("id", *_INPUT_HEADINGS) or [], inputs, read_labels)
        source.name, source.path = role, None
    else:
        source = ItemSource(role, medium, [(value,) for value in inputs], table.column("id"), read_labels)
    source.read_metadata = partial(table.metadata, _INPUT_HEADINGS, _LABEL_HEADINGS)
    return source
