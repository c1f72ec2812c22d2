"""Python objects that give one input at a time: torch and Hugging Face data sets, and lists."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from sorespot.core.data.classes import Classes, warn_of_positions
from sorespot.core.data.labels import by_name, label_column, typed_labels
from sorespot.core.data.metadata import Metadata, as_texts, further, heading_of
from sorespot.core.data.source import Batch, RowNumbers
from sorespot.core.data.stored import FittedArray, Stored, StoredSource, are_fitted
from sorespot.core.errors import InputError
from sorespot.core.medium import Fitted, Medium, all_media

_INPUT_KEYS = ("x", "image", "img", "audio", "pixel_values", "input_values", "path")
_PLAIN_KINDS = ("int", "uint", "float", "bool", "string", "large_string", "date", "timestamp")
_LABEL_KEYS = ("y", "label", "labels", "target")


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values).view(FittedArray) if are_fitted(values) else np.asarray(values)


def split_item(item: Any) -> tuple[Any, Any]:
    """An item's input and its label, if it has one."""
    if isinstance(item, Mapping):
        key = next((key for key in _INPUT_KEYS if key in item), None)
        if key is None:
            raise InputError(f"its items have the keys {', '.join(map(str, item))}. Name the input x or image.")
        return item[key], next((item[key] for key in _LABEL_KEYS if key in item), None)
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def stored(value: Any) -> Stored:
    if file := next(filter(None, (medium.as_file(value) for medium in all_media())), None):
        return file
    if isinstance(value, Mapping):
        return value.get("bytes") or Path(value["path"])
    if isinstance(value, str | Path):
        return Path(value)
    return value if isinstance(value, bytes) else as_array(value)


def indexable(items: Any) -> Any:
    """Something with a length and rows. Ids follow the data set's order, however a loader shuffles."""
    if isinstance(items, torch_data.DataLoader):
        whole = type(items.sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler)
        if whole and items.batch_size and items.collate_fn is torch_data.default_collate:
            return indexable(items.dataset)
        pairs = (split_item(batch) for batch in items)
        rows = [(x[i], None if y is None else y[i]) for x, y in pairs for i in range(len(x))]
        if isinstance(dataset := _described(items), list | np.ndarray) and _are_tests(dataset):
            return [(as_array(x).view(FittedArray), y) for x, y in rows]  # collating made tensors of them
        return rows
    if hasattr(items, "cast_column") and hasattr(items, "__len__") and not isinstance(items, Mapping):
        for column, feature in items.features.items():
            if getattr(feature, "decode", False) is True:  # we decode, so that a broken file is skipped
                items = items.cast_column(column, type(feature)(decode=False))
        return items
    if isinstance(items, torch_data.IterableDataset) or not hasattr(items, "__len__"):
        return list(items)
    return items


def _are_tests(items: Any) -> bool:
    return are_fitted([split_item(item)[0] for item in items])


def _described(items: Any) -> Any:
    """The data set inside loaders and subsets, which is the one that knows its classes."""
    while isinstance(items, torch_data.DataLoader | torch_data.Subset):
        items = items.dataset
    return items


def _class_lists(dataset: Any) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column of a Hugging Face data set."""
    features = (dataset.features or {}) if hasattr(dataset, "cast_column") else {}
    return {column: feature.names for column, feature in features.items() if getattr(feature, "names", None)}


def _folder_classes(dataset: Any) -> list[str] | None:
    """The names that torchvision's data sets keep, unless their labels are changed on the way out."""
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None) is not None:
        return None
    numbers = getattr(dataset, "class_to_idx", None)
    if isinstance(numbers, Mapping) and all(name in numbers for name in names):
        if sorted(numbers[name] for name in names) != list(range(len(names))):
            return None
        names = sorted(names, key=numbers.__getitem__)
    return list(names) if all(isinstance(name, str) for name in names) else None


class ItemSource(StoredSource):
    def __init__(
        self,
        name: str,
        medium: Medium,
        items: Any,
        ids: Sequence[str] | None = None,
        labels: Callable[[Classes], np.ndarray] | None = None,
    ) -> None:
        """`ids` and `labels` are for items that hold neither."""
        self._items = indexable(items)
        self._labels = labels
        self._class_lists = _class_lists(_described(items))
        self._folder_classes = _folder_classes(_described(items))
        self._features = getattr(self._items, "features", None) if hasattr(self._items, "cast_column") else None
        if self._features is not None and "id" in self._features:
            ids = list(map(str, self._items["id"]))
        super().__init__(name, medium, ids or RowNumbers(len(self._items)))
        self.read_metadata = self._further_columns

    def _further_columns(self) -> Metadata:
        features = self._features or {}
        kinds = {
            name: str(getattr(features[name], "dtype", "")) for name in further(features, _INPUT_KEYS + _LABEL_KEYS)
        }
        plain = [name for name, kind in kinds.items() if kind.startswith(_PLAIN_KINDS)]
        table = self._items.with_format(None) if plain else {}
        return {heading_of(name): as_texts(table[name], self._class_lists.get(name)) for name in plain}

    def _stored(self, row: int) -> Stored:
        return stored(split_item(self._items[row])[0])

    def _fitted(self, value: Stored) -> Fitted:
        if isinstance(value, np.ndarray):
            return self.medium.from_array(np.asarray(value)[None], are_fitted(value))
        return self.medium.decode(value)

    def _load(self, rows: np.ndarray) -> Batch:
        def fetch(row: int) -> Stored:
            value = self._stored(row)  # a data set may refill this array while it waits for a thread
            return value.copy() if isinstance(value, np.ndarray) else value

        return self._one_by_one(rows, fetch, self._fitted)

    def _read_labels(self, classes: Classes) -> np.ndarray:
        if self._labels:
            return self._labels(classes)
        column = next((key for key in _LABEL_KEYS if key in (self._features or self._class_lists)), None)
        values: Any = None
        if self._features is not None:
            column = column or label_column(self._class_lists, classes, self.name)
            values = list(self._items[column]) if column else None
        elif split_item(first := self._items[0])[1] is not None:
            values = [as_array(split_item(self._items[row])[1]) for row in range(len(self))]
        elif isinstance(first, Mapping) and (column := label_column(self._class_lists, classes, self.name)):
            values = [self._items[row].get(column) for row in range(len(self))]
        names = self._class_lists.get(column or "")
        if values is not None and (folders := self._folder_classes):
            # Training numbered these folders as they sort, with "10" before "2". Only a card's names say otherwise.
            if classes.are_named:
                names = folders
            elif any(classes.find(name) not in (None, position) for position, name in enumerate(folders)):
                warn_of_positions(folders, self.name)
        return typed_labels(by_name(values, names, classes, self.name), len(self), classes, self.name)
