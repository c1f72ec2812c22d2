"""Changing a whole photo, with its labels moved to match."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.models.detector import Runnable
from sorespot.tasks.whole_photos.changes import Amounts, SeedPhoto


@dataclass(frozen=True)
class Seed(SeedPhoto):
    truth: Boxes
    """At the seed's size."""

    @classmethod
    def of(cls, detector: Runnable, photos: Photos, row: int, truth: Boxes) -> "Seed | None":
        if not (photo := SeedPhoto.read(photos, row, detector.side)):
            return None
        return cls(photo.x, photo.medium, truth.on(row).moved(photo.size / photos.sizes[row]))

    def changed(self, amounts: Amounts, draws: np.ndarray) -> tuple[Image.Image, Boxes]:
        """The changed photo, and its labels moved to match. They are not clipped, to show what has left the picture."""
        return self.picture_under(amounts, draws), self.truth.moved(*self.motion(amounts))
