"""What an ONNX file shows of a detector before it runs."""

from typing import Any

import numpy as np

from sorespot.core.errors import InputError
from sorespot.core.model.onnx_encoder import stated_names
from sorespot.tasks.detection.models.layouts import TENSORFLOW_BOXES
from sorespot.tasks.whole_photos.graphs import FINEST_STRIDE, SIZE_INPUTS, PhotoGraph

_BOX_TASKS = ("detect", "segment", "pose", "obb")  # as Ultralytics names them
_FEWEST_ROWS = 20
_NARROWEST_ROW = 4


class DetectorGraph(PhotoGraph):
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
            return 1 < (first[-2] or 0) <= (sides[-2] or 0) // FINEST_STRIDE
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
        image = self.image_keys(name)
        if "imgsz" in self._stated:
            image.setdefault("size", self._stated["imgsz"].strip("[]() "))
        if self.is_rt_detr or any(value.name in SIZE_INPUTS for value in self.feed.further):
            image["fitting"] = "stretch"  # as these families are trained
        return {"image": image} | ({"classes": names} if (names := stated_names(self._stated)) else {})
