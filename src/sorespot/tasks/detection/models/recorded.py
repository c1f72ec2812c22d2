"""A detector that is known only by its boxes: COCO results, or a folder of YOLO text files with scores."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sorespot.core import notices, store
from sorespot.core.data.files import list_files
from sorespot.core.data.ids import Names
from sorespot.core.data.prediction_rows import is_of_other_data
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError, first_few
from sorespot.core.passes import ChunkRunner
from sorespot.tasks.detection.boxes import Boxes, as_xywh, pairs_of
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import id_text
from sorespot.tasks.detection.data.photos import reading, turned
from sorespot.tasks.detection.data.yolo import lines_of
from sorespot.tasks.detection.models.detector import Detector, Origin
from sorespot.tasks.detection.unfinished import unfinished_run

_LARGEST_SHARE = 1.5  # where no number of a box is larger, they are shares of the sides


@dataclass(frozen=True)
class _Stored:
    boxes: Boxes
    """With their four numbers as they were written, and with places among the `keys` for their photos."""
    keys: Sequence[tuple[str, str]]
    """A photo's id and its file's name. Either may be empty."""
    names: Sequence[str] | None = None
    listed: Sequence[tuple[str, str]] = ()
    """Such keys of the photos that the file lists, with boxes or without."""


def _results(path: Path) -> _Stored:
    keys: dict[tuple[str, str], int] = defaultdict(lambda: len(keys))
    with reading(path, "COCO results, a list of image_id, category_id, bbox and score"):
        content = json.loads(read_text(path))
        records, files, named = content, {}, {}
        if isinstance(content, dict):  # some tools write a whole data set, with a score for each box
            records, files = (
                content["annotations"],
                {id_text(one["id"]): one["file_name"] for one in content.get("images", ())},
            )
            named = {int(one["id"]): str(one["name"]) for one in content.get("categories", ())}
        named |= {int(one["category_id"]): str(one["category_name"]) for one in records if "category_name" in one}
        photo = [
            keys[(sample := id_text(one["image_id"])), one.get("file_name") or files.get(sample, "")] for one in records
        ]
        if any(len(one["bbox"]) != 4 for one in records):
            raise ValueError("a bbox does not have four numbers")
        boxes = Boxes.of(photo, *([one[key] for one in records] for key in ("category_id", "bbox", "score")))
        if not named:
            return _Stored(boxes, list(keys), listed=list(files.items()))
        place = {number: at for at, number in enumerate(named)}
        return _Stored(
            replace(boxes, label=np.array([place[n] for n in boxes.label.tolist()], int)),
            list(keys),
            list(named.values()),
            list(files.items()),
        )


def _text_files(folder: Path) -> _Stored:
    files, rows = [name for name in list_files(folder, {".txt"}) if Path(name).name != "classes.txt"], []
    if not files and any(folder.iterdir()):
        raise InputError(f"{folder}: has no .txt files. Give the folder of YOLO predictions, or COCO results as .json.")
    for place, name in enumerate(files):
        for where, values in lines_of(folder / name):
            if len(values) != 6:
                raise InputError(f"{where}: needs a class, a box and a score. With Ultralytics, set save_conf=True.")
            rows.append([place, *values])
    table = np.reshape(rows, (-1, 7))
    keys = [("", name[: -len(".txt")].removeprefix("labels/")) for name in files]
    return _Stored(Boxes.of(table[:, 0], table[:, 1], table[:, 2:6], table[:, 6]), keys)


def _rows(keys: Sequence[tuple[str, str]], photos: Photos) -> np.ndarray:
    """A file's name says more than an id, which each export numbers afresh."""
    by_id = {id_text(sample): row for row, sample in enumerate(photos.image_ids or ())}
    by_name = Names(photos.listed_ids)

    def named(name: str) -> list[int]:
        return by_name.rows(name) or by_name.rows(Path(name.replace("\\", "/")).name)

    # An id may be a file's name. One reading holds for the whole file: ids, unless names fit far more of it.
    bare = [sample for sample, file in keys if not file]
    has_ids = sum(sample in by_id for sample in bare)
    are_ids = has_ids == len(bare) or 2 * has_ids >= max(1, sum(bool(named(sample)) for sample in bare))

    def row_of(sample: str, file: str) -> int:
        if not file and are_ids:
            return by_id.get(sample, -1)
        if len(found := named(file or sample)) > 1:
            raise InputError(f'a prediction for "{file or sample}" fits several photos of {photos.name}.')
        return found[0] if found else -1

    rows = np.array([row_of(*key) for key in keys], int)
    return _without_other_parts(rows, [file for _, file in keys], photos, by_name)


def _without_other_parts(rows: np.ndarray, files: Sequence[str], photos: Photos, by_name: Names) -> np.ndarray:
    """A data set's parts often use the same names for their files, and only their folders tell them apart."""
    under = defaultdict(list)
    for at, file in enumerate(files):
        if file and rows[at] >= 0 and not by_name.rows(file):
            under[PurePosixPath(file.replace("\\", "/")).parent.as_posix()].append(at)
    for folder, places in under.items():
        if is_of_other_data(folder, {rows[at]: files[at] for at in places}, photos):
            rows[places] = -1
    return rows


class RecordedDetector(Detector):
    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(origin)
        self._is_yolo = self.numbers_are_positions = path.is_dir()
        self._stored, self._claims = _text_files(path) if self._is_yolo else _results(path), dict[Photos, np.ndarray]()
        self._mentioned: dict[Photos, np.ndarray] = {}
        self._answered: dict[Photos, np.ndarray] = {}
        self.usual_layout = "cxcywh" if self._is_yolo else "xywh"
        boxes = self._stored.boxes
        if not (np.isfinite(boxes.xywh).all() and np.all((boxes.score >= 0) & (boxes.score <= 1))):
            raise InputError(
                f"{path}: has a score outside 0 to 1, or a value that is no number. Divide percent by 100."
            )
        self.weights_fingerprint = store.fingerprint(
            self._stored.keys, boxes.photo, boxes.label, boxes.xywh, boxes.score
        )

    @property
    def names(self) -> Sequence[str] | None:
        return self._stored.names or self.card.classes

    def _claimed(self, photos: Photos) -> np.ndarray:
        """Each key's row. Two sets of data may use one id for different photos, so the first to ask keeps it."""
        if photos in self._claims:
            return self._claims[photos]
        rows, keys = _rows(self._stored.keys, photos), self._stored.keys
        if keys and (rows < 0).all():
            raise InputError(
                f"{self.name}: none of its photos ({first_few([file or sample for sample, file in keys], 2)}) is in "
                f'{photos.name}, which has "{photos.ids[0]}". Use the same image ids or file names.'
            )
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
        stray = [sample for (sample, file), row in zip(self._stored.keys, rows) if row < 0 and not file]
        ids, used = {id_text(one) for one in photos.image_ids or ()}, {sample for sample, _ in self._stored.keys}
        if len(stray) == 1 and stray[0].isdigit() and all(map(str.isdigit, used)):
            for step in (-1, 1):
                if len(used) > 2 and {str(int(sample) + step) for sample in used} <= ids:
                    raise InputError(
                        f"{self.name}: its image ids are off by one from those of {photos.name}, which has no "
                        f"{stray[0]}. Number the photos alike in both."
                    )

    def mentions(self, photos: Photos) -> np.ndarray:
        if photos not in self._mentioned:
            rows = np.append(self._claimed(photos), _rows(self._stored.listed, photos))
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

    def found_on(self, runner: ChunkRunner[Any], photos: Photos, rows: np.ndarray) -> tuple[Boxes, np.ndarray]:
        self._check_ids(photos, claimed := self._claimed(photos))
        are_shares = self._is_yolo or np.abs(self._stored.boxes.xywh).max(initial=0) <= _LARGEST_SHARE
        if not are_shares and photos.is_relative:  # without a photo's size, its labels cannot be put in pixels
            rows = rows[photos.sizes[rows].all(1)]
        rows = np.setdiff1d(rows, self._never_run(photos))
        self._answered[photos] = np.union1d(self._answered.get(photos, rows), rows)
        boxes = replace(self._stored.boxes, photo=claimed[self._stored.boxes.photo])
        boxes = boxes[np.isin(boxes.photo, rows)].ordered()
        boxes = replace(boxes, xywh=as_xywh(boxes.xywh, self.card.boxes or self.usual_layout or "xywh"))
        if are_shares:
            return boxes.moved(np.maximum(photos.sizes, 1)[boxes.photo]), rows
        if photos.truth is None or not (photos.turns > 1).any():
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
            unused := [file or sample for (sample, file), used in zip(self._stored.keys, is_used) if not used]
        ):
            notices.warn(
                f"{self.name}: has boxes on {len(unused):,} photos that are not here ({first_few(unused, 3)})."
            )
