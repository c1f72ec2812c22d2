"""The keys that the cards of detectors and segmenters share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, PositiveFloat, field_validator

from sorespot.core.card import CardTable, ClassNames, Listed, Lower, Size, Span
from sorespot.core.errors import suggestion
from sorespot.core.runs.cards import keys_text


class _Table(CardTable, BaseModel):  # named, so that linters know its fields for pydantic ones
    @classmethod
    def about_unknown(cls, key: str) -> str:
        cure = "It belongs under [image]." if key in Picture.model_fields else suggestion(key, cls.model_fields)
        return f'"{key}" is not a key of this kind of model here. {cure}'


class Picture(_Table):
    size: Size | None = None
    """Without one, the model takes each photo at its own size."""
    fitting: Annotated[Literal["letterbox", "stretch"], Lower] = "letterbox"
    channels: Literal[1, 3] = 3
    channel_order: Annotated[Literal["rgb", "bgr"], Lower] = "rgb"
    scale: PositiveFloat = 1.0
    mean: Annotated[tuple[float] | tuple[float, float, float], Listed] = (0.0,)
    std: Annotated[tuple[PositiveFloat] | tuple[PositiveFloat, PositiveFloat, PositiveFloat], Listed] = (1.0,)
    layout: Annotated[Literal["channels_first", "channels_last"], Lower] = "channels_first"


class PhotoCard(_Table):
    model: str | None = None
    weights: str | None = None
    arguments: dict[str, Any] = {}
    task: str
    classes: ClassNames = None
    image: Picture = Picture()
    natural: dict[str, Span | Literal[False]] = {}

    COMMENTS: ClassVar[Mapping[str, str]]

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if classes and len(set(classes)) < len(classes):
            raise ValueError("a name is repeated. Give each class its own.")
        return classes

    def amended(self, keys: Mapping[str, Any]) -> Self:
        return self.model_copy(update={**keys, "image": self.image.model_copy(update=keys.get("image"))})

    def text(self, folder: Path | None) -> bytes:
        keys = {"model": self.model, "task": self.task} | self.model_dump(exclude_defaults=True)
        if image := self.image.model_dump(exclude_unset=True, exclude_none=True):
            keys["image"] = image
        return keys_text(keys, folder, self.COMMENTS).encode()
