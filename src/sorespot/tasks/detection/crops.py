"""What boxes enclose, as inputs for an encoder."""

from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sorespot.core import store
from sorespot.core.card import Card, ImageCard
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.source import Batch, RowNumbers
from sorespot.media.image import Images
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos

_SIDE = 224
_CARD = ImageCard(size=(_SIDE, _SIDE))
CROPS = Images(_CARD, Card(image=_CARD))
_WITH_CONTEXT = 1.2  # times a box's sides
_MOST_STRETCHED = 2  # a thinner box gets more of its surroundings
_DECODED_SIDE = 1024  # a larger JPEG may be read at a fraction of its size


def cropped(picture: Image.Image, xywh: np.ndarray) -> Tensor:
    """One input in the shape of `CROPS`: the box, with a little of what is around it."""
    sides = _WITH_CONTEXT * np.maximum(xywh[2:], xywh[2:].max() / _MOST_STRETCHED)
    centre = xywh[:2] + xywh[2:] / 2
    near = np.clip(centre - sides / 2, 0, np.array(picture.size) - 1)
    far = np.clip(centre + sides / 2, near + 1, picture.size)
    crop = picture.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, (near[0], near[1], far[0], far[1]))
    return torch.from_numpy(np.array(crop)).permute(2, 0, 1) / 255


class Crops(Source):
    """A row for each of some boxes, which are in the order of their photos."""

    fitted = True

    def __init__(self, photos: Photos, boxes: Boxes) -> None:
        super().__init__(photos.name, CROPS, RowNumbers(len(boxes)))
        self.photos = photos
        self._boxes = boxes

    @cached_property
    def fingerprint(self) -> str | None:
        return self.photos.fingerprint and store.fingerprint(
            self.photos.fingerprint, self._boxes.photo, self._boxes.xywh
        )

    def rows_of(self, photos: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Of its boxes on those photos with those `xywh`. Boxes that differ only in their class share a row."""
        rows = []
        for photo, xywh in zip(photos.tolist(), sides):
            places = self._boxes.places_on(photo)
            rows.append(places.start + (self._boxes.xywh[places] == xywh).all(1).argmax())
        return np.array(rows, int)

    def _load(self, rows: np.ndarray) -> Batch:
        crops: dict[int, Tensor] = {}
        for photo, own in groupby(rows.tolist(), lambda row: int(self._boxes.photo[row])):
            if picture := self.photos.picture(photo, _DECODED_SIDE):
                scale = np.tile(picture.size / self.photos.sizes[photo], 2)
                crops |= {row: cropped(picture, scale * self._boxes.xywh[row]) for row in own}
        x = torch.stack(list(crops.values())) if crops else torch.zeros(0, *CROPS.shape)
        return Batch(np.array(list(crops), int), x, np.full(len(x), _SIDE))

    def _raw(self, row: int) -> object:
        return self.photos.digest(int(self._boxes.photo[row])), self._boxes.xywh[row].tolist()

    def labels(self, classes: Classes) -> np.ndarray:
        return self._boxes.label
