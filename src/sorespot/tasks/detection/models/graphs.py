"""What an ONNX file shows of a detector before it runs."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.errors import InputError, first_few, import_extra
from sorespot.core.model.exported import unreadable
from sorespot.core.model.onnx_encoder import stated_names
from sorespot.tasks.detection.models.layouts import TENSORFLOW_BOXES

_BOX_TASKS = ("detect", "segment", "pose", "obb")  # as Ultralytics names them
_FEWEST_ROWS = 20
_NARROWEST_ROW = 4
_FINEST_STRIDE = 8
_SIZE_INPUTS: Mapping[str, Callable[[int, int], Any]] = {
    # Exports differ in whether the width comes first. With sides of 1 the boxes are shares either way.
    "orig_target_sizes": lambda height, width: (1, 1),
    "im_shape": lambda height, width: (height, width),
    "scale_factor": lambda height, width: (1, 1),
}
_MASK_INPUT = "pixel_mask"


def _sides(value: Any) -> list[int | None]:
    return [side.dim_value if side.dim_value > 0 else None for side in value.type.tensor_type.shape.dim]


def _type_of(value: Any) -> Any:
    return import_extra("onnx", "onnx").helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


@dataclass(frozen=True)
class Feed:
    """The inputs of a graph."""

    photo: Any
    further: Sequence[Any]

    @property
    def sides(self) -> list[int | None]:
        return _sides(self.photo)

    @property
    def is_channels_last(self) -> bool:
        return self.sides[-1] in (1, 3) and self.sides[-3] not in (1, 3)

    @property
    def takes_bytes(self) -> bool:
        return _type_of(self.photo) == np.uint8

    def of(self, photos: np.ndarray) -> dict[str, np.ndarray]:
        """The graph is told that the photos were not resized or padded, so that its boxes are in their frame."""
        height, width = photos.shape[-3:-1] if self.is_channels_last else photos.shape[-2:]
        inputs = {self.photo.name: (photos.round() if self.takes_bytes else photos).astype(_type_of(self.photo))}
        for value in self.further:
            if value.name == _MASK_INPUT:
                one = np.ones([side or own for side, own in zip(_sides(value)[1:], (height, width))])
            else:
                one = _SIZE_INPUTS[value.name](height, width)
            inputs[value.name] = np.array([one] * len(photos), _type_of(value))
        return inputs


class DetectorGraph:
    def __init__(self, path: Path) -> None:
        onnx = import_extra("onnx", "onnx")
        try:
            self.model = onnx.load(path)
        except Exception as error:
            raise unreadable(path, "ONNX", error, "Export it again.") from error
        weights = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [deepcopy(value) for value in self.model.graph.input if value.name not in weights]
        further = [value for value in inputs if value.name in (*_SIZE_INPUTS, _MASK_INPUT)]
        photos = [value for value in inputs if value not in further]
        if len(photos) != 1:
            raise InputError(
                f"{path}: takes {first_few([value.name for value in inputs], 4) or 'no input'}. A detector must take "
                f"one photo, and beside it at most {', '.join(_SIZE_INPUTS)} and {_MASK_INPUT}. Export it so."
            )
        self.feed = Feed(photos[0], further)
        self._stated = {entry.key: entry.value for entry in self.model.metadata_props}
        self._outputs = {output.name.lower(): _sides(output) for output in self.model.graph.output}

    @property
    def is_rt_detr(self) -> bool:
        """Ultralytics names its head, or in older exports only the model's file."""
        stated = self._stated.get("head") or self._stated.get("description", "")
        return "rtdetr" in stated.lower().replace("-", "")

    @property
    def is_tensorflows(self) -> bool:
        return any(TENSORFLOW_BOXES in name for name in self._outputs)

    @property
    def gives_boxes(self) -> bool:
        """By its metadata, its outputs' names, its NMS, or a table for each photo where a classifier has a row."""
        if self._stated.get("task") in _BOX_TASKS or any("box" in name or name == "dets" for name in self._outputs):
            return True
        if any(node.op_type == "NonMaxSuppression" for node in self.model.graph.node):
            return True
        first, *others = self._outputs.values()
        sides = self.feed.sides
        if len(first) > 3 and len(sides) == 4:  # a coarse grid, which is then refused as such
            return 1 < (first[-2] or 0) <= (sides[-2] or 0) // _FINEST_STRIDE
        if len(first) != 3:
            return False
        lengths = [side or np.inf for side in first[1:]]
        is_table = min(lengths) >= _NARROWEST_ROW and max(lengths) > _FEWEST_ROWS
        has_row = any(len(other) == 2 for other in others)
        return is_table and ("names" in self._stated or (len(sides) == 4 and not has_row))

    def card_keys(self, name: str) -> dict[str, Any]:
        """From its input's shape, and from the metadata of an Ultralytics export."""
        if (task := self._stated.get("task")) in ("pose", "obb"):
            raise InputError(f'{name}: is a model for "{task}". Only upright boxes can be tested.')
        if len(self.feed.sides) not in (3, 4):
            raise InputError(f"{name}: takes an input of shape {self.feed.sides}, which is no photo.")
        image: dict[str, Any] = {}
        channels, *size = self.feed.sides[-3:]
        if self.feed.is_channels_last:
            *size, channels = self.feed.sides[-3:]
            image["layout"] = "channels_last"
        if channels == 1:
            image["channels"] = 1
        if self.feed.takes_bytes:
            image["scale"] = 255
        if all(size) or "imgsz" in self._stated:
            image["size"] = size if all(size) else self._stated["imgsz"].strip("[]() ")
        if self.is_rt_detr or any(value.name in _SIZE_INPUTS for value in self.feed.further):
            image["fitting"] = "stretch"  # as these families are trained
        return {"image": image} | ({"classes": names} if (names := stated_names(self._stated)) else {})
