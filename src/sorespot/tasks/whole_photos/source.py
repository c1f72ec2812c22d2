"""Photos at their own size."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import ExifTags, Image

from sorespot.core.card import Card, ImageCard
from sorespot.core.data.classes import Classes
from sorespot.core.data.files import FileSource
from sorespot.core.errors import UnreadableError
from sorespot.media.image import Images
from sorespot.media.image.files import eight_bit, open_image, upright

_LOOKED_AT = ImageCard(size=(64, 64))
"""Enough to measure a photo's light, and to find its repeats."""
ON_ITS_SIDE = 5
"""The EXIF orientation from which a photo's stored width is its upright height."""


def header_of(file: Path) -> tuple[int, int, int]:
    """The stored width and height, and the EXIF orientation."""
    with open_image(file) as image:
        # Asked for its EXIF data, a PNG is decoded whole unless that came before its pixels.
        tags = image.getexif() if image.format != "PNG" or "exif" in image.info else dict[int, int]()
        turn = tags.get(ExifTags.Base.Orientation, 1) if image.format != "TIFF" else 1
        return image.width, image.height, turn if turn in range(1, 9) else 1


def _no_classes(size: int, classes: Classes) -> np.ndarray:
    return classes.blank(size)


def _short_ids(ids: Sequence[str]) -> Sequence[str]:
    """An absolute name tells of its owner's machine, so it loses the folders that all such names share."""
    absolute = [PureWindowsPath(sample) for sample in ids if PureWindowsPath(sample).root]
    if not absolute:
        return ids
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*(path.parent.parts for path in absolute)))))
    short = {path: "/".join(path.parts[max(1, shared) :]) for path in absolute}
    shortened = [short.get(PureWindowsPath(sample), sample) for sample in ids]
    return shortened if len(set(shortened)) == len(set(ids)) else ids


class WholePhotos(FileSource):
    sizes: np.ndarray
    """Width and height, upright. They are 0 where neither the file nor the labels tell."""

    def __init__(self, path: Path, ids: Sequence[str], files: Sequence[Path]) -> None:
        medium = Images(_LOOKED_AT, Card(image=_LOOKED_AT))
        absolute = [str(file.absolute()) for file in files]
        super().__init__(path, medium, _short_ids(ids), absolute, partial(_no_classes, len(files)))
        self.listed_ids = ids

    @property
    def readable(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self)), list(self.skipped))

    def picture(self, row: int, side: int) -> Image.Image | None:
        """Upright. A large JPEG comes at a fraction of its size, but at least that long on each side."""
        try:
            return upright(self.file(row), side, lambda image, _: eight_bit(image, "RGB").copy())
        except UnreadableError as error:
            self.skipped[row] = str(error)
            return None
