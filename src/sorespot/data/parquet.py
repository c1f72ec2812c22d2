"""Parquet tables, with paths or with Hugging Face's embedded files."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from sorespot import store
from sorespot.data.classes import Classes
from sorespot.data.files import LABEL_HEADINGS, PATH_HEADINGS, FileSource
from sorespot.data.labels import by_name, typed_labels
from sorespot.data.source import Batch, RowNumbers, Source
from sorespot.errors import InputError, first_line
from sorespot.media import Medium


class EmbeddedSource(Source):
    """One row group is in memory at a time."""

    def __init__(self, path: Path, medium: Medium, ids: Any, column: str, labels: "_Labels") -> None:
        super().__init__(str(path), medium, ids, path.resolve())
        self._file, self._column, self._labels = path.resolve(), column, labels
        metadata = pyarrow.parquet.read_metadata(path)
        self._starts = np.cumsum([0] + [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)])
        self._held: tuple[int, Any] = (-1, None)

    def _raw(self, row: int) -> Any:
        group, held = int(np.searchsorted(self._starts, row, "right")) - 1, self._held
        if held[0] != group:
            table = pyarrow.parquet.ParquetFile(self._file).read_row_group(group, [self._column])
            held = self._held = (group, table.column(0))
        cell = held[1][row - int(self._starts[group])].as_py() or b""
        if isinstance(cell, dict):
            return cell.get("bytes") or self._file.parent / (cell.get("path") or "")
        return cell

    def _load(self, rows: np.ndarray) -> Batch:
        return self._one_by_one(rows, lambda row: self.medium.decode(self._raw(row)))

    def labels(self, classes: Classes) -> np.ndarray:
        return self._labels(classes)

    @cached_property
    def fingerprint(self) -> str:
        return store.file_fingerprint(self._file)


class _Labels:
    def __init__(self, path: Path, column: str | None) -> None:
        self._path, self._column = path.resolve(), column

    def __call__(self, classes: Classes) -> np.ndarray:
        file, values = pyarrow.parquet.ParquetFile(self._path), None
        if self._column:
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            names = described.get("info", {}).get("features", {}).get(self._column, {}).get("names")
            values = by_name(file.read([self._column]).column(0).to_numpy(), names, classes)
        return typed_labels(values, file.metadata.num_rows, classes, str(self._path))


def open_parquet(path: Path, medium: Medium) -> Source:
    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a Parquet file ({first_line(error)}). Write it again.") from error
    schema = file.schema_arrow
    headings = {name.strip().lower(): name for name in schema.names}

    def heading(*choices: str) -> str | None:
        return next((headings[choice] for choice in choices if choice in headings), None)

    def texts(column: str) -> list[str]:
        return [str(value or "") if value != 0 else "0" for value in file.read([column]).column(0).to_pylist()]

    column = heading("image", "img", "audio", *PATH_HEADINGS)
    if column is None:
        raise InputError(f"{path}: has no path, image or audio column, only {', '.join(schema.names)}. Add one.")
    id_column, labels = heading("id"), _Labels(path, heading(*LABEL_HEADINGS))
    ids: Any = texts(id_column) if id_column else None
    kind = schema.field(column).type
    if pyarrow.types.is_string(kind) or pyarrow.types.is_large_string(kind):
        files = [name.replace("\\", "/") for name in texts(column)]
        return FileSource(path, medium, ids or files, files, labels)
    if ids is None and pyarrow.types.is_struct(kind) and kind.get_field_index("path") >= 0:
        names = [cell and cell["path"] for cell in file.read([f"{column}.path"]).column(0).to_pylist()]
        ids = names if all(names) and len(set(names)) == len(names) else None
    return EmbeddedSource(path, medium, ids or RowNumbers(file.metadata.num_rows), column, labels)
