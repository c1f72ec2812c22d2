"""A detector's card."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from sorespot.core.card import Kept, Lower
from sorespot.tasks.detection.boxes import Layout
from sorespot.tasks.whole_photos.card import PhotoCard

_COMMENTS = {
    "model": "An .onnx file, hf:ORG/NAME, FILE.py:FACTORY, MODULE:FACTORY or predictions:FILE.",
    "threshold": "The least score of a box that you would keep. Without it, the best F1 on labelled data sets one.",
    "nms_iou": "Of two boxes of one class that overlap more, the less sure is dropped. Only for raw outputs.",
    "boxes": "The order of the model's four numbers: xywh, xyxy, cxcywh or yxyx.",
    "fitting": "letterbox keeps a photo's shape and pads it; stretch does not.",
}


class DetectorCard(PhotoCard):
    task: Annotated[Literal["detection"], Lower] = "detection"
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    nms_iou: Annotated[float, Field(gt=0, le=1)] = 0.7
    boxes: Annotated[Layout | None, Lower] = None
    """By default, that of the model's format."""
    keep: Kept = None
    names: dict[str, str] = Field(default_factory=dict)

    COMMENTS: ClassVar[Mapping[str, str]] = _COMMENTS
