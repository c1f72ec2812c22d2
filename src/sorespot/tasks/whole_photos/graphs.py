"""An ONNX file that takes a photo."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core.errors import InputError, first_few, import_extra
from sorespot.core.model.exported import unreadable

FINEST_STRIDE = 8
"""Of a detector's grid."""
SIZE_INPUTS: Mapping[str, Callable[[int, int], Any]] = {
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
                one = SIZE_INPUTS[value.name](height, width)
            inputs[value.name] = np.array([one] * len(photos), _type_of(value))
        return inputs


class PhotoGraph:
    def __init__(self, path: Path) -> None:
        onnx = import_extra("onnx", "onnx")
        try:
            self.model = onnx.load(path)
        except Exception as error:
            raise unreadable(path, "ONNX", error, "Export it again.") from error
        weights = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [deepcopy(value) for value in self.model.graph.input if value.name not in weights]
        further = [value for value in inputs if value.name in (*SIZE_INPUTS, _MASK_INPUT)]
        photos = [value for value in inputs if value not in further]
        if len(photos) != 1:
            raise InputError(
                f"{path}: takes {first_few([value.name for value in inputs], 4) or 'no input'}. It must take "
                f"one photo, and beside it at most {', '.join(SIZE_INPUTS)} and {_MASK_INPUT}. Export it so."
            )
        self.feed = Feed(photos[0], further)
        self._stated = {entry.key: entry.value for entry in self.model.metadata_props}
        self._outputs = {output.name.lower(): _sides(output) for output in self.model.graph.output}

    @property
    def gives_maps(self) -> bool:
        """Whether its first output is as fine as a mask, and none is of boxes. A detector's grid is coarser."""
        first = next(iter(self._outputs.values()))
        sides = self.feed.sides
        if len(first) != 4 or len(sides) != 4 or any("box" in name for name in self._outputs):
            return False
        output_side = first[2]
        input_side = sides[2]
        return output_side is None or input_side is None or output_side > input_side // FINEST_STRIDE

    def image_keys(self, name: str) -> dict[str, Any]:
        """What its input's shape says of the card's [image]."""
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
        if all(size):
            image["size"] = size
        return image
