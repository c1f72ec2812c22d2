"""Pictures with a mask each, or with none."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from sorespot.core import notices, store
from sorespot.core.errors import InputError, UnreadableError
from sorespot.tasks.segmentation.data.masks import Coding, Mask, resized
from sorespot.tasks.whole_photos.source import ON_ITS_SIDE, WholePhotos, header_of

_SAME_SHAPE = 0.02  # the share by which a mask's aspect may differ from its picture's


class Pictures(WholePhotos):
    def __init__(self, path: Path, ids: Sequence[str], files: Sequence[Path], coding: Coding) -> None:
        super().__init__(path, ids, files)
        self.coding = coding
        self.masks: Mapping[int, Mask] = {}
        """By row, for those that have one."""
        self.tested: Mapping[int, Sequence[str]] | None = None
        """In a suite: for each row, the classes whose regions are its tests."""
        self.sizes = np.zeros((len(self), 2), int)
        self._turns = np.ones(len(self), int)
        for row in range(len(self)):
            try:
                width, height, self._turns[row] = header_of(self.file(row))
            except UnreadableError as error:
                self.skipped[row] = str(error)
                continue
            self.sizes[row] = (height, width) if self._turns[row] >= ON_ITS_SIDE else (width, height)

    @property
    def labelled_rows(self) -> np.ndarray:
        if not self.masks:
            raise InputError(
                f"{self.name}: has no masks. Give a folder with images/ and masks/, a table with the columns path and "
                "mask, a COCO file with polygons, or a Pascal VOC folder."
            )
        return np.array(sorted(self.masks))

    def add_masks(self, masks: Mapping[int, Mask]) -> None:
        if replaced := self.masks.keys() & masks.keys():
            notices.warn(f"--labels replaces {len(replaced):,} of the masks of {self.name}, by their pictures' names.")
        self.masks = {**self.masks, **masks}
        if any(self._turns[row] > 1 for row in masks):
            notices.warn(f"{self.name}: EXIF turns some pictures. Their masks are taken to be of the upright picture.")

    def without_masks(self) -> Self:
        twin = copy.copy(self)
        twin.masks = {}
        return twin

    def masks_key(self) -> str:
        """Changes when the masks do, or how they are read."""
        return store.fingerprint(self.coding, [(row, mask.stamp) for row, mask in self.masks.items()])

    @cached_property
    def edition(self) -> str:
        return store.fingerprint(super().edition, sorted(self.masks))

    def truth(self, row: int) -> np.ndarray | None:
        """The row's mask, at the size of its picture where that is known."""
        if row not in self.masks:
            return None
        mask = self.masks[row].read()
        width, height = self.sizes[row]
        if not width or mask.shape == (height, width):
            return mask
        if abs(mask.shape[1] / mask.shape[0] * height / width - 1) > _SAME_SHAPE:
            is_turned = self._turns[row] >= ON_ITS_SIDE
            cause = "EXIF turns the picture, and the mask was not" if is_turned else "One was cropped or stretched"
            raise InputError(
                f"{self.name}: {self.ids[row]} is {width}x{height}, and its mask {mask.shape[1]}x{mask.shape[0]}. "
                f"{cause}. Export both together."
            )
        return resized(mask, (width, height))
