"""Parquet tables, whole or in shards, with paths or with Hugging Face's embedded files."""

import json
import posixpath
import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.data.files import FileSource
from sorespot.core.data.labels import by_name, label_column, typed_labels
from sorespot.core.data.listed import Spellings, stamps
from sorespot.core.data.metadata import Metadata, as_texts, further, heading_of
from sorespot.core.data.source import Batch, RowNumbers
from sorespot.core.data.stored import StoredSource
from sorespot.core.data.tables import LABEL_HEADINGS, PATH_HEADINGS
from sorespot.core.errors import InputError, first_line
from sorespot.core.medium import Medium

_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")


class _Shard:
    """One Parquet file. It keeps no handle open, so that it can be sent to a worker."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.resolve()
        try:
            file = pyarrow.parquet.ParquetFile(path)
        except (OSError, pyarrow.ArrowException) as error:
            raise InputError(f"{path}: not a Parquet file ({first_line(error)}). Write it again.") from error
        self.schema = file.schema_arrow
        self.group_sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        self.spellings = Spellings(self.path.parent)
        if (inputs := self.heading("image", "img", "audio", *PATH_HEADINGS)) is None:
            raise InputError(
                f"{path}: has no path, image or audio column, only {', '.join(self.schema.names)}. Add one."
            )
        self.inputs = inputs
        self._kind = self.schema.field(inputs).type
        self.lists_files = pyarrow.types.is_string(self._kind) or pyarrow.types.is_large_string(self._kind)

    def heading(self, *choices: str) -> str | None:
        headings = {name.strip().lower(): name for name in self.schema.names}
        return next((headings[choice] for choice in choices if choice in headings), None)

    def column(self, name: str) -> Any:
        return pyarrow.parquet.ParquetFile(self.path).read([name]).column(0)

    def _texts(self, column: str) -> list[str]:
        return [str(value or "") if value != 0 else "0" for value in self.column(column).to_pylist()]

    def ids(self) -> list[str]:
        return self._texts(column) if (column := self.heading("id")) else []

    def paths(self) -> list[str]:
        """One for each row, and empty where an embedded file has none."""
        if self.lists_files:
            return [name.replace("\\", "/") for name in self._texts(self.inputs)]
        if not pyarrow.types.is_struct(self._kind) or self._kind.get_field_index("path") < 0:
            return [""] * sum(self.group_sizes)
        return [(cell and cell["path"]) or "" for cell in self.column(f"{self.inputs}.path").to_pylist()]

    def file(self, name: str) -> Path:
        return self.path.parent / self.spellings.on_disk(name.replace("\\", "/"))

    def class_lists(self) -> dict[str, list[str]]:
        """The names of each Hugging Face `ClassLabel` column."""
        described = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        lists = {column: feature.get("names") for column, feature in features.items() if isinstance(feature, dict)}
        return {
            column: names for column, names in lists.items() if isinstance(names, list) and column in self.schema.names
        }

    def metadata(self) -> Metadata:
        types = pyarrow.types
        lists = self.class_lists()
        plain = (types.is_primitive, types.is_string, types.is_large_string, types.is_dictionary)
        names = further(self.schema.names, [self.inputs, self.heading(*LABEL_HEADINGS)])
        names = [name for name in names if any(is_kind(self.schema.field(name).type) for is_kind in plain)]
        return {heading_of(name): as_texts(self.column(name).to_pylist(), lists.get(name)) for name in names}


def _metadata(shards: Sequence[_Shard]) -> Metadata:
    parts = [shard.metadata() for shard in shards]
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: [text for part in parts for text in part[name]] for name in shared}


class _Labels:
    def __init__(self, name: str, shards: Sequence[_Shard]) -> None:
        self._name = name
        self._shards = shards

    def __call__(self, classes: Classes) -> np.ndarray:
        return np.concatenate([self._of(shard, classes) for shard in self._shards])

    def _of(self, shard: _Shard, classes: Classes) -> np.ndarray:
        lists = shard.class_lists()
        values = None
        if column := shard.heading(*LABEL_HEADINGS) or label_column(lists, classes, self._name):
            values = by_name(shard.column(column).to_numpy(), lists.get(column), classes, self._name)
        return typed_labels(values, sum(shard.group_sizes), classes, shard.name)


class EmbeddedSource(StoredSource):
    """One row group is in memory at a time."""

    def __init__(self, path: Path, medium: Medium, ids: Sequence[str], shards: Sequence[_Shard]) -> None:
        super().__init__(str(path), medium, ids, path.resolve())
        self._shards = shards
        self._groups = [(shard, group) for shard in shards for group in range(len(shard.group_sizes))]
        self._starts = np.cumsum([0] + [size for shard in shards for size in shard.group_sizes])
        self._held: tuple[int, Any] = (-1, None)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_held": (-1, None)}

    def _cell(self, row: int) -> tuple[_Shard, bytes | str]:
        """A file's bytes, or else its path."""
        index = int(np.searchsorted(self._starts, row, "right")) - 1
        held = self._held
        shard, group = self._groups[index]
        if held[0] != index:
            table = pyarrow.parquet.ParquetFile(shard.path).read_row_group(group, [shard.inputs])
            held = self._held = (index, table.column(0))
        cell = held[1][row - int(self._starts[index])].as_py() or b""
        if isinstance(cell, dict):
            return shard, cell.get("bytes") or cell.get("path") or ""
        if not isinstance(cell, bytes | str):
            raise InputError(f"its {shard.inputs} column holds neither files nor paths. Save arrays as .npz.")
        return shard, cell

    def _stored(self, row: int) -> Path | bytes:
        shard, cell = self._cell(row)
        return cell if isinstance(cell, bytes) else shard.file(cell)

    def _within_reach(self) -> int:
        return int(self._starts[self._starts > 0][0])

    def _load(self, rows: np.ndarray) -> Batch:
        return self._one_by_one(rows, self._stored, self.medium.decode)

    def format_1_digest(self, row: int) -> str:
        """Files of format 1 know a cell that holds only a path by that path."""
        shard, cell = self._cell(row)
        return self.digest(row) if isinstance(cell, bytes) else "h" + store.fingerprint(shard.path.parent / cell)[:11]

    def _read_labels(self, classes: Classes) -> np.ndarray:
        return _Labels(self.name, self._shards)(classes)

    @cached_property
    def fingerprint(self) -> str:
        tables = [store.file_fingerprint(shard.path) for shard in self._shards]
        linked = stamps(shard.file(name) for shard in self._shards for name in shard.paths() if name)
        return store.fingerprint(tables, linked) if linked.any() or len(tables) > 1 else tables[0]


def open_parquet(path: Path, medium: Medium, shard_names: Sequence[str] = ()) -> StoredSource:
    """`path` is one file, or the folder that holds `shard_names`."""
    splits = {tuple(_SPLIT.findall(name.lower())[-1:]) for name in shard_names} - {()}
    if len(splits) > 1:
        raise InputError(
            f"{path}: holds several splits ({', '.join(sorted(split for (split,) in splits))}). "
            "Give one file, or a folder with the shards of one split."
        )
    shards = [_Shard(path / name) for name in shard_names] or [_Shard(path)]
    for shard in shards:
        if (set(shard.schema.names), shard.lists_files) != (set(shards[0].schema.names), shards[0].lists_files):
            raise InputError(f"{shard.name}: its columns differ from those of {shards[0].name}. Move it away.")
    source = _source_of(path, medium, shards, shard_names)
    source.read_metadata = partial(_metadata, shards)
    return source


def _source_of(path: Path, medium: Medium, shards: Sequence[_Shard], shard_names: Sequence[str]) -> StoredSource:
    ids = [given for shard in shards for given in shard.ids()]
    if shards[0].lists_files:
        folders = [name.rpartition("/")[0] for name in shard_names] or [""]
        files = [posixpath.join(folder, name) for folder, shard in zip(folders, shards) for name in shard.paths()]
        spellings = Spellings(path.resolve() if shard_names else path.resolve().parent)
        return FileSource(path, medium, ids or files, list(map(spellings.on_disk, files)), _Labels(str(path), shards))
    if ids:
        return EmbeddedSource(path, medium, ids, shards)
    names = [name for shard in shards for name in shard.paths()]
    distinct = all(names) and len(set(names)) == len(names)
    return EmbeddedSource(path, medium, names if distinct else RowNumbers(len(names)), shards)
