"""A detector that is known only by its boxes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices, store
from sorespot.core.errors import InputError, UnsupportedError, first_few
from sorespot.core.passes import ChunkRunner
from sorespot.tasks.detection.boxes import Boxes, Layout, as_xywh, pairs_of
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import id_text
from sorespot.tasks.detection.data.layouts import MEANINGS, possible_layouts, two_ways
from sorespot.tasks.detection.data.photos import LARGEST_SHARE, turned
from sorespot.tasks.detection.models.detector import Detector, Origin
from sorespot.tasks.detection.models.predictions import read_stored
from sorespot.tasks.detection.models.predictions.photo_rows import part_holding, photo_rows
from sorespot.tasks.detection.unfinished import unfinished_run

_CLEAR_FACTOR = 2  # by which the boxes must meet more labels in one layout than in another
_HARD_ANSWERS = (
    "its boxes have none, so all count as sure. AP then rests on one point of its curve, and is about precision times "
    "recall: lower than the model's own, and not to be compared with an AP from scores"
)


def has_scores(detector: Detector) -> bool:
    return not isinstance(detector, RecordedDetector) or detector.stored.has_scores


def require_scores(detector: Detector, purpose: str) -> None:
    if not has_scores(detector):
        raise UnsupportedError(
            f"{detector.name}: {purpose} needs a score for each box, and it has none. Save them too."
        )


def refuse_unlike_scores(detector: Detector) -> None:
    """Of a model that is held to an earlier one. AP is higher with scores, whatever the model."""
    if detector.earlier is not None and detector.earlier.get("has_scores", True) != has_scores(detector):
        raise InputError(
            f"{detector.name}: only one of the two models has scores for its boxes, so their APs cannot be compared. "
            "Save the scores of both, or keep only the boxes above the threshold, without scores, for both."
        )


class RecordedDetector(Detector):
    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(origin)
        self.stored = read_stored(path)
        self.numbers_are_positions = self.stored.numbers_are_positions
        self.usual_layout = self.stored.layouts[0]
        self._file = path
        self._claims: dict[Photos, np.ndarray] = {}
        self._mentioned: dict[Photos, np.ndarray] = {}
        self._answered: dict[Photos, np.ndarray] = {}
        boxes = self.stored.boxes
        if not (np.isfinite(boxes.xywh).all() and np.all((boxes.score >= 0) & (boxes.score <= 1))):
            raise InputError(
                f"{path}: has a score outside 0 to 1, or a value that is no number. Divide percent by 100."
            )
        self.weights_fingerprint = store.fingerprint(
            self.stored.keys, boxes.photo, boxes.label, boxes.xywh, boxes.score
        )
        self._are_shares = self.stored.are_shares or np.abs(boxes.xywh).max(initial=0) <= LARGEST_SHARE

    @property
    def names(self) -> Sequence[str] | None:
        return self.stored.names or self.card.classes

    def _of_other_photos(self, photos: Photos) -> InputError:
        names = [file or sample for sample, file in self.stored.keys]
        its_photos = f"its photos ({first_few(names, 2)})"
        if folder := part_holding(names, photos):
            return InputError(
                f"{self.name}: {its_photos} lie in {folder}, and are not of the part that is read from {photos.name}. "
                "Give their part as the data, or the predictions for this one."
            )
        return InputError(
            f'{self.name}: none of {its_photos} is in {photos.name}, which has "{photos.ids[0]}". '
            "Use the same image ids or file names."
        )

    def _claimed(self, photos: Photos) -> np.ndarray:
        """Each key's row. Two sets of data may use one id for different photos, so the first to ask keeps it."""
        if photos in self._claims:
            return self._claims[photos]
        rows = photo_rows(self.stored.keys, photos)
        keys = self.stored.keys
        if keys and (rows < 0).all():
            raise self._of_other_photos(photos)
        for other, taken in self._claims.items():
            for row, theirs in zip(rows.tolist(), taken.tolist()):
                if min(row, theirs) >= 0 and Path(photos.ids[row]).name != Path(other.ids[theirs]).name:
                    raise InputError(
                        f"{self.name}: one image id means {photos.ids[row]} and {other.ids[theirs]}. "
                        "Add file_name to each prediction, or give the two sets of data different ids."
                    )
        self._claims[photos] = rows
        return rows

    def _check_ids(self, photos: Photos, rows: np.ndarray) -> None:
        """Photos that are numbered from 0 in one file and from 1 in the other all but match."""
        stray = [sample for (sample, file), row in zip(self.stored.keys, rows) if row < 0 and not file]
        ids = {id_text(one) for one in photos.image_ids or ()}
        used = {sample for sample, _ in self.stored.keys}
        if len(stray) == 1 and stray[0].isdigit() and all(map(str.isdigit, used)):
            for step in (-1, 1):
                if len(used) > 2 and {str(int(sample) + step) for sample in used} <= ids:
                    raise InputError(
                        f"{self.name}: its image ids are off by one from those of {photos.name}, which has no "
                        f"{stray[0]}. Number the photos alike in both."
                    )

    def mentions(self, photos: Photos) -> np.ndarray:
        if photos not in self._mentioned:
            rows = np.append(self._claimed(photos), photo_rows(self.stored.listed, photos))
            self._mentioned[photos] = np.isin(np.arange(len(photos)), rows)
        return self._mentioned[photos]

    def _never_run(self, photos: Photos) -> np.ndarray:
        """Where it has no box on the first or the last of the photos with objects, and on too many for chance."""
        with_objects = np.unique(photos.truth.photo) if photos.truth else np.zeros(0, int)
        is_bare = ~self.mentions(photos)
        rows = np.concatenate([unfinished_run(order, is_bare) for order in (with_objects, with_objects[::-1])])
        photos.skipped |= dict.fromkeys(
            rows.tolist(), f"{self.name} seems cut short: it has no box on a long run of photos."
        )
        return rows

    def _is_turned(self, boxes: Boxes, as_labels: Boxes, truth: Boxes) -> bool:
        """Whether its boxes are in the stored pixels of photos that EXIF turns."""
        if self.earlier is not None:
            return bool(self.earlier.get("turned"))
        return len(pairs_of(as_labels, truth, 0.5).one) > len(pairs_of(boxes, truth, 0.5).one)

    def _check_hard_answers(self, photos: Photos) -> None:
        """Labels are boxes without scores too."""
        file = self._file.resolve()
        if any(own.resolve().is_relative_to(file) for own in photos.label_files):
            raise InputError(f"{self.name}: these are the labels of {photos.name}. Give the model's boxes.")
        self.read["has_scores"] = False
        notices.skip(f"scores of {self._file.name}", _HARD_ANSWERS)

    def _check_classless(self, photos: Photos) -> None:
        if photos.truth and len(np.unique(photos.truth.label)) > 1:
            raise InputError(f"{self.name}: its boxes have no class, and {photos.name} has several. Add one to each.")

    def _settle(self, key: str, own: str, subject: str) -> None:
        """What a file leaves open must be read alike for two models, or the reading would mend one of them."""
        earlier = (self.earlier or {}).get(key, own)
        if earlier != own:
            raise InputError(
                f'{self.name}: {subject} read as "{own}", and those of the earlier model as "{earlier}". '
                "Write both alike."
            )
        self.read[key] = own

    def _in_pixels(self, written: Boxes, layout: Layout, photos: Photos) -> Boxes:
        boxes = replace(written, xywh=as_xywh(written.xywh, layout))
        return boxes.moved(np.maximum(photos.sizes, 1)[boxes.photo]) if self._are_shares else boxes

    def _fitting_layouts(self, written: Boxes, photos: Photos) -> list[Layout]:
        """Those in which its boxes lie in their photos, and meet about as many labels as in any."""
        readings = {layout: self._in_pixels(written, layout, photos) for layout in self.stored.layouts}
        possible = possible_layouts(readings, np.maximum(photos.sizes, 1) if self._are_shares else photos.sizes)
        if len(possible) == 1 or not photos.truth:
            return possible
        met = {layout: len(np.unique(pairs_of(readings[layout], photos.truth, 0.5).other)) for layout in possible}
        return [layout for layout in possible if _CLEAR_FACTOR * met[layout] >= max(met.values())]

    def _layout(self, written: Boxes, photos: Photos) -> Layout:
        """One for the whole file, whichever data asks first."""
        if self.card.boxes or len(self.stored.layouts) == 1 or not len(written):
            return self.card.boxes or self.stored.layouts[0]
        if "layout" not in self.read:
            fitting = self._fitting_layouts(written, photos)
            fitting = [one for one in fitting if MEANINGS[one] == (self.earlier or {}).get("layout")] or fitting
            if len(fitting) > 1:
                raise InputError(
                    f"{self.name}: {two_ways(fitting)}. Say which in a card: "
                    + " or ".join(f'boxes = "{layout}"' for layout in fitting)
                )
            self._settle("layout", MEANINGS[fitting[0]], "its boxes")
        return next(layout for layout, meaning in MEANINGS.items() if meaning == self.read["layout"])

    def found_on(self, runner: ChunkRunner[Any], photos: Photos, rows: np.ndarray) -> tuple[Boxes, np.ndarray]:
        self._check_ids(photos, claimed := self._claimed(photos))
        if not self.stored.has_scores:
            self._check_hard_answers(photos)
        if not self.stored.has_classes:
            self._check_classless(photos)
        if self.stored.order:
            self._settle("order", self.stored.order, "its PredictionStrings")
        if self._are_shares != photos.is_relative:  # only a photo's size relates shares to pixels
            if not photos.sizes.all(1).any():
                raise photos.nothing_readable()
            rows = rows[photos.sizes[rows].all(1)]
        rows = np.setdiff1d(rows, self._never_run(photos))
        self._answered[photos] = np.union1d(self._answered.get(photos, rows), rows)
        boxes = replace(self.stored.boxes, photo=claimed[self.stored.boxes.photo])
        boxes = boxes[boxes.photo >= 0].ordered()
        boxes = self._in_pixels(boxes[np.isin(boxes.photo, rows)], self._layout(boxes, photos), photos)
        if self._are_shares or photos.truth is None or not (photos.turns > 1).any():
            return boxes, rows
        as_labels = turned(boxes, photos.turns, photos.sizes)
        if not self.read.setdefault("turned", self._is_turned(boxes, as_labels, photos.truth)):
            return boxes, rows
        notices.warn(f"{self.name}: on photos that EXIF turns, its boxes fit the stored pixels, and were turned too.")
        return as_labels, rows

    def _tell_unseen(self) -> None:
        """The boxes on a photo that cannot be read were judged all the same."""
        for photos, rows in self._answered.items():
            if unseen := sorted(photos.skipped.keys() & rows.tolist()):
                named = f"{len(unseen):,} cannot be read ({first_few([photos.ids[row] for row in unseen], 2)})"
                notices.skip("pictures", f"{named}, so their light and their repeats are unknown")
                photos.skipped = {row: photos.skipped[row] for row in photos.skipped.keys() - unseen}

    def tell_unused(self) -> None:
        self._tell_unseen()
        is_used = np.any([rows >= 0 for rows in self._claims.values()], 0)
        if self._claims and (
            unused := [file or sample for (sample, file), used in zip(self.stored.keys, is_used) if not used]
        ):
            notices.warn(
                f"{self.name}: has boxes on {len(unused):,} photos that are not here ({first_few(unused, 3)})."
            )
