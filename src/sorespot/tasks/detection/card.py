"""A detector's card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator, model_validator

from sorespot.core.card import ClassNames, Size, Span
from sorespot.core.errors import suggestion
from sorespot.core.runs.cards import keys_text
from sorespot.tasks.detection.boxes import Layout

_CHOICES = ("task", "boxes", "fitting", "channel_order", "layout")
_LISTS = ("mean", "std")
_COMMENTS = {
    "model": "An .onnx file, hf:ORG/NAME, FILE.py:FACTORY, MODULE:FACTORY or predictions:FILE.",
    "threshold": "The least score of a box that you would keep. Without it, the best F1 on labelled data sets one.",
    "nms_iou": "Of two boxes of one class that overlap more, the less sure is dropped. Only for raw outputs.",
    "boxes": "The order of the model's four numbers: xywh, xyxy, cxcywh or yxyx.",
    "fitting": "letterbox keeps a photo's shape and pads it; stretch does not.",
}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        table = {key.lower().replace("-", "_"): value for key, value in given.items()}
        for key in table.keys() - cls.model_fields.keys():
            cure = "It belongs under [image]." if key in Picture.model_fields else suggestion(key, cls.model_fields)
            raise ValueError(f'"{key}" is not a key of a detector here. {cure}')
        for key in table.keys() & _CHOICES:
            table[key] = str(table[key]).strip().lower()
        for key in table.keys() & _LISTS:
            value = table[key]
            table[key] = (
                value.split(",") if isinstance(value, str) else [value] if isinstance(value, int | float) else value
            )
        return table


class Picture(_Table):
    size: Size | None = None
    """Without one, the model takes each photo at its own size."""
    fitting: Literal["letterbox", "stretch"] = "letterbox"
    channels: Literal[1, 3] = 3
    channel_order: Literal["rgb", "bgr"] = "rgb"
    scale: PositiveFloat = 1.0
    mean: tuple[float] | tuple[float, float, float] = (0.0,)
    std: tuple[PositiveFloat] | tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.0,)
    layout: Literal["channels_first", "channels_last"] = "channels_first"


class DetectorCard(_Table):
    model: str | None = None
    weights: str | None = None
    arguments: dict[str, Any] = {}
    task: Literal["detection"] = "detection"
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    nms_iou: Annotated[float, Field(gt=0, le=1)] = 0.7
    boxes: Layout | None = None
    """By default, that of the model's format."""
    classes: ClassNames = None
    image: Picture = Picture()
    natural: dict[str, Span | Literal[False]] = {}

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if classes and len(set(classes)) < len(classes):
            raise ValueError("a name is repeated. Give each class its own.")
        return classes

    def amended(self, keys: Mapping[str, Any]) -> "DetectorCard":
        return self.model_copy(update={**keys, "image": self.image.model_copy(update=keys.get("image"))})

    def text(self, folder: Path | None) -> bytes:
        keys = {"model": self.model, "task": self.task} | self.model_dump(exclude_defaults=True)
        if image := self.image.model_dump(exclude_unset=True, exclude_none=True):
            keys["image"] = image
        return keys_text(keys, folder, _COMMENTS).encode()
