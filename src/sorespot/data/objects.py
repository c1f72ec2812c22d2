"""Python objects that give one input at a time: torch and Hugging Face data sets, and lists."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from PIL import Image
from torch.utils import data as torch_data

from sorespot.data.classes import Classes
from sorespot.data.labels import by_name, typed_labels
from sorespot.data.source import Batch, RowNumbers, Source
from sorespot.errors import InputError
from sorespot.media.medium import Fitted, Medium

_INPUT_KEYS = ("x", "image", "img", "audio", "pixel_values", "input_values", "path")
_LABEL_KEYS = ("y", "label", "labels", "target")


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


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


def stored(value: Any) -> Path | bytes | np.ndarray:
    if isinstance(value, Mapping):
        if value.get("array") is None:
            return value.get("bytes") or Path(value["path"])
        buffer = io.BytesIO()
        soundfile.write(buffer, value["array"], value["sampling_rate"], "FLOAT", format="WAV")
        return buffer.getvalue()
    if isinstance(value, Image.Image):
        buffer = io.BytesIO()
        (value.convert("RGB") if value.mode == "CMYK" else value).save(
            buffer, "PNG", compress_level=0, exif=value.getexif()
        )
        return buffer.getvalue()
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
        return [(x[i], None if y is None else y[i]) for x, y in pairs for i in range(len(x))]
    if hasattr(items, "cast_column") and hasattr(items, "__len__") and not isinstance(items, Mapping):
        for column, feature in items.features.items():
            if getattr(feature, "decode", False) is True:  # we decode, so that a broken file is skipped
                items = items.cast_column(column, type(feature)(decode=False))
        return items
    if isinstance(items, torch_data.IterableDataset) or not hasattr(items, "__len__"):
        return list(items)
    return items


class ItemSource(Source):
    def __init__(self, name: str, medium: Medium, items: Any) -> None:
        self._items = indexable(items)
        self._features = getattr(self._items, "features", None) if hasattr(self._items, "cast_column") else None
        has_ids = self._features is not None and "id" in self._features
        super().__init__(name, medium, list(map(str, self._items["id"])) if has_ids else RowNumbers(len(self._items)))

    def _stored(self, row: int) -> Path | bytes | np.ndarray:
        return stored(split_item(self._items[row])[0])

    def _fitted(self, row: int) -> Fitted:
        value = self._stored(row)
        return self.medium.from_array(value[None]) if isinstance(value, np.ndarray) else self.medium.decode(value)

    def _load(self, rows: np.ndarray) -> Batch:
        return self._one_by_one(rows, self._fitted)

    def _raw(self, row: int) -> object:
        value = self._stored(row)
        if isinstance(value, Path):
            return value.read_bytes() if value.is_file() else b""
        return value if isinstance(value, bytes) else value.tobytes()

    def labels(self, classes: Classes) -> np.ndarray:
        values: Any = None
        if self._features is not None:
            if column := next((key for key in _LABEL_KEYS if key in self._features), None):
                names = getattr(self._features[column], "names", None)
                values = by_name(list(self._items[column]), names, classes)
        elif split_item(self._items[0])[1] is not None:
            values = [as_array(split_item(self._items[row])[1]) for row in range(len(self))]
        return typed_labels(values, len(self), classes, self.name)
