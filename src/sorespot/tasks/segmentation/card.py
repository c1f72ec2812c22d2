"""A segmenter's card."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from sorespot.core.card import Lower
from sorespot.tasks.whole_photos.card import PhotoCard, Picture


class StretchedPicture(Picture):
    fitting: Annotated[Literal["letterbox", "stretch"], Lower] = "stretch"


class SegmenterCard(PhotoCard):
    task: Annotated[Literal["segmentation"], Lower] = "segmentation"
    ignore: int | None = None
    reduce_labels: bool = False
    output: Annotated[Literal["logits", "probabilities"] | None, Lower] = None
    """By default, as the model's outputs on a trial picture suggest."""
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    image: StretchedPicture = StretchedPicture()

    COMMENTS: ClassVar[Mapping[str, str]] = {
        "model": "An .onnx file, hf:ORG/NAME, FILE.py:FACTORY, MODULE:FACTORY or predictions:FOLDER.",
        "ignore": "The value in a mask whose pixels are not judged.",
        "reduce_labels": "In a mask, 0 is not judged, and 1 is the first class.",
        "threshold": "For one channel: the probability from which a pixel is of the second class.",
        "fitting": "letterbox keeps a picture's shape and pads it; stretch does not.",
    }
