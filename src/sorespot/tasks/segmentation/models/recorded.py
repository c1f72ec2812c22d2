"""A segmenter that is known only by a folder of its masks."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from sorespot.core import notices, store
from sorespot.core.data.files import list_files
from sorespot.core.data.listed import stamps
from sorespot.core.errors import InputError
from sorespot.media.image import Images
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.data.masks import IGNORED, Coding, colours_near, resized, spread_sample, stored_values
from sorespot.tasks.segmentation.data.pairing import paired
from sorespot.tasks.segmentation.models.segmenter import Answer, Origin, Segmenter

_MASKS_LOOKED_AT = 64  # to count the classes of a model that names none


class RecordedSegmenter(Segmenter):
    def __init__(self, folder: Path, origin: Origin) -> None:
        super().__init__(origin)
        self._folder = folder
        self._listed = list_files(folder, Images.suffixes) if folder.is_dir() else []
        if not self._listed:
            raise InputError(f"{folder}: is not a folder of masks. Give one with a PNG for each picture.")
        self._files = [folder / name for name in self._listed]
        self._by_row: dict[str, dict[int, Path]] = {}
        if not self.card.classes and (colours := colours_near(folder)):
            self.card = self.card.amended({"classes": tuple(colours.values())})
        self.name_classes(max(2, len(self.card.classes)) if self.card.classes else self._counted_classes())
        self.code_key = store.fingerprint(stamps(self._files))

    def _counted_classes(self) -> int:
        looked_at = islice(spread_sample(self._files, _MASKS_LOOKED_AT), _MASKS_LOOKED_AT)
        highest = max(int(values[values != IGNORED].max(initial=1)) for values in map(stored_values, looked_at))
        notices.skip("the model's classes", f"its masks suggest {highest + 1}. Name them with --classes")
        return highest + 1

    @cached_property
    def weights_fingerprint(self) -> str:  # type: ignore[override]
        return store.fingerprint(self._listed, list(map(store.file_fingerprint, self._files)))

    @cached_property
    def _coding(self) -> Coding:
        """Its masks are in the model's own numbers, whatever the labels' are."""
        is_void_a_number = self.coding.unjudged_class is None and not self.card.reduce_labels
        coding = Coding(self.names, self.card.ignore if is_void_a_number and self.card.ignore != IGNORED else None)
        if len(self.names) == 2 or colours_near(self._folder):
            return coding.suited_to(self._files, self._folder)
        return coding

    def answer(self, pictures: Pictures, row: int, size: Sequence[int] | None) -> Answer | None:
        if pictures.fingerprint not in self._by_row:
            self._by_row[pictures.fingerprint] = paired(pictures.ids, self._folder, self._listed, tell=False)
        if not (file := self._by_row[pictures.fingerprint].get(row)):
            pictures.skipped[row] = f"{self._folder.name} has no mask for it."
            return None
        mask = self._coding.classes_in(file)
        if size is not None and mask.shape == tuple(size) and size[0] != size[1]:
            raise InputError(f"{file}: lies on its side, as its picture is {size[0]}x{size[1]}. Save masks upright.")
        return Answer(np.asarray(mask) if size is None else resized(mask, size), None)
