"""The photos with suspected labels, as a job for a labelling tool."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sorespot.core.data.cvat import SUSPECT
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.prelabels import labelling_files
from sorespot.tasks.detection.suspects import Suspects
from sorespot.tasks.whole_photos.copies import to_copy

_MOST_PHOTOS = 50
"""Each is copied at its full size, on every run."""
_MARKS = {"missing": "missing {}", "wrong_class": "may be {}", "shifted": "shifted {}"}


@dataclass(frozen=True)
class Mending:
    photos: Photos
    rows: np.ndarray
    """The likeliest first."""
    boxes: Boxes
    """Their labels, and a mark for each suspect."""
    names: list[str]

    @classmethod
    def of(cls, photos: Photos, suspects: Suspects, found: Boxes, classes: list[str]) -> Self:
        """`found` are the boxes that the suspects' witnesses are among, and `classes` name them."""
        rows = np.array(list(dict.fromkeys(suspects.boxes.photo.tolist())), int)
        rows = rows[np.isin(rows, photos.readable)][:_MOST_PHOTOS]
        witnesses = found[suspects.witnesses]
        is_shown = np.isin(witnesses.photo, rows)
        reasons = [reason for reason, is_kept in zip(suspects.reasons, is_shown) if is_kept]
        witnesses = witnesses[is_shown]
        # The export must be in the data's own terms, which may be numbers.
        names = classes if photos.names else [str(number) for number in range(len(classes))]
        mark_names = [SUSPECT + _MARKS[reason].format(names[label]) for reason, label in zip(reasons, witnesses.label)]
        names = [*names, *sorted(set(mark_names))]
        marks = replace(witnesses, label=np.array(list(map(names.index, mark_names)), int))
        boxes = Boxes.joined([photos.labelled_boxes, marks]).ordered()
        return cls(photos, to_copy(photos, rows), boxes, names)

    def files(self) -> Iterator[tuple[str, bytes]]:
        if len(self.rows):
            yield from labelling_files(self.photos, self.rows, self.rows, self.boxes, self.names, "suspects")
