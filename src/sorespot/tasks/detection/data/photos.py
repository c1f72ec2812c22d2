"""What every format's reader gives, and the checks that all of them share."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import loose_name
from sorespot.core.data.files import FileSource
from sorespot.core.data.metadata import Metadata
from sorespot.core.errors import InputError, UnreadableError, count, first_few
from sorespot.tasks.detection.boxes import Boxes, Layout, as_xywh, corners_of
from sorespot.tasks.detection.data.layouts import possible_layouts, two_ways
from sorespot.tasks.whole_photos.source import ON_ITS_SIDE, WholePhotos, header_of

_SLACK = 0.02  # the share by which a stated side may differ from the file's
LARGEST_SHARE = 1.5
"""Where no number of any box is larger, they are shares of the sides."""
_MOST_STRAY = 0.1  # the share of boxes that may lie outside their photo
_FEW_STRAYS = 5  # so many are allowed in any case
_LEAST_INSIDE = 0.75  # of a box's area, or it counts as outside
_JUST_OVER_ONE = 1.01  # a share of a side that was rounded up


@dataclass(frozen=True)
class Listing:
    """A data set as its files state it."""

    ids: Sequence[str]
    files: Sequence[Path]
    truth: Boxes | None
    """None without labels."""
    names: Sequence[str] | None = None
    """Of its classes. None where they are only numbered."""
    sizes: np.ndarray | None = None
    """(photos, 2): the width and the height that it states, or 0."""
    is_relative: bool = False
    """Whether its boxes are shares of the upright photo's sides."""
    image_ids: Sequence[int | str] | None = None
    category_ids: Sequence[int] | None = None
    metadata: Metadata = field(default_factory=dict)
    tests: np.ndarray | None = None
    """In a suite: which labelled boxes are its tests."""
    lists_its_classes: bool = True
    """Otherwise its `names` are only those that occur, and a box of any other class is false."""
    has_classes: bool = True
    """Otherwise all its boxes are of one class, which it does not name."""
    layouts: Sequence[Layout] = ("xywh",)
    """What the four numbers of its boxes may mean."""
    label_files: Sequence[Path] = ()
    """Those that its boxes were read from, where they could pass for predictions."""
    is_upright: bool = False
    """Whether its boxes are of the upright photo even where it states the stored size."""


def unlabelled(folder: Path, images: Sequence[str]) -> Listing:
    return Listing(images, [folder / name for name in images], None)


def class_name(value: object) -> str:
    """As JSON gave it, inside `reading`."""
    if value is None or not str(value).strip():
        raise ValueError("a box has no class")
    return str(value).strip()


def numbered(classes: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each box's place among the names that occur, and those names. Spellings of one name are one class."""
    spellings = {name: loose_name(name) for name in sorted(set(classes))}
    names = {key: name for name, key in reversed(spellings.items())}
    places = {key: at for at, key in enumerate(sorted(names, key=names.__getitem__))}
    return [places[spellings[name]] for name in classes], sorted(names.values())


def turned(boxes: Boxes, turns: np.ndarray, sizes: np.ndarray) -> Boxes:
    """From the stored pixels to the upright ones, for the photos whose EXIF orientation in `turns` is 5 to 8."""
    turn = turns[boxes.photo][:, None]
    corners = corners_of(boxes.xywh)[:, [1, 0, 3, 2]]
    is_flipped = np.hstack([np.isin(turn, (6, 7)), np.isin(turn, (7, 8))] * 2)
    corners = np.where(is_flipped, np.tile(sizes[boxes.photo], 2) - corners[:, [2, 3, 0, 1]], corners)
    return replace(boxes, xywh=np.where(turn >= ON_ITS_SIDE, as_xywh(corners, "xyxy"), boxes.xywh))


def _frames(listing: Listing, source: FileSource) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's upright size, and the turn that its labels still need."""
    stated = np.zeros((len(source), 2)) if listing.sizes is None else listing.sizes
    sizes = stated.astype(float)
    turns = np.ones(len(source), int)
    doubtful = []
    for row in range(len(source)):
        try:
            width, height, turn = header_of(source.file(row))
        except UnreadableError as error:
            source.skipped[row] = str(error)
            continue
        sizes[row] = (height, width) if turn >= ON_ITS_SIDE else (width, height)
        is_upright, is_stored = (np.allclose(stated[row], sides, _SLACK, 1) for sides in (sizes[row], (width, height)))
        if stated[row].all() and not is_upright and not is_stored:
            raise InputError(
                f"{source.name}: says that {source.ids[row]} is {stated[row, 0]:g}x{stated[row, 1]:g}, but the file is "
                f"{sizes[row, 0]:g}x{sizes[row, 1]:g}. It was resized or turned after labelling; export both together."
            )
        if listing.is_upright or listing.is_relative:
            continue
        turns[row] = turn if is_stored and not is_upright else 1
        if turn > 1 and is_upright == is_stored:
            doubtful.append(source.ids[row])
    if doubtful and listing.truth:
        notices.warn(
            f"{source.name}: {count(len(doubtful), 'photo')} turned by EXIF ({first_few(doubtful, 3)}): the sizes do "
            "not show whether the labels are of the upright picture. They are taken to be; look at them in the viewer."
        )
    return sizes, turns


def _usable(truth: Boxes, sizes: np.ndarray, source: FileSource) -> np.ndarray:
    """Which labels have an area and lie in their photo. A box may reach past an edge, as many tools allow."""
    sides = sizes[truth.photo]
    if len(truth) and np.abs(truth.xywh).max() <= _JUST_OVER_ONE < sides.min():
        raise InputError(f"{source.name}: its boxes are shares of a photo, but this format has pixels. Convert them.")
    has_area = np.isfinite(truth.xywh).all(1) & (truth.xywh[:, 2:] > 0).all(1)
    inside = np.where(sides.all(1), truth.clipped(sides).area / np.maximum(truth.area, 1e-12), 1)
    stray = has_area & (inside < _LEAST_INSIDE)
    if stray.sum() > max(_FEW_STRAYS, _MOST_STRAY * len(truth)):
        raise InputError(
            f"{source.name}: {stray.sum():,} of its {len(truth):,} boxes reach far outside their photo, as in "
            f"{source.ids[truth.photo[stray][0]]}. They may be corners, where left, top, width and height belong."
        )
    for left_out, why in ((~has_area, "of no area"), (has_area & (inside == 0), "outside their photo")):
        if photos := [source.ids[row] for row in np.unique(truth.photo[left_out])]:
            boxes = count(int(left_out.sum()), "box", "boxes")
            notices.skip(f"labels {why}", f"{boxes} left out, in {first_few(photos, 3)}")
    return np.asarray(has_area & (inside > 0))


class Photos(WholePhotos):
    turns: np.ndarray
    """The EXIF orientation that each photo's labels were turned by."""

    def __init__(self, listing: Listing, path: Path) -> None:
        super().__init__(path, listing.ids, listing.files)
        self.read_metadata = partial(dict, listing.metadata)
        self.is_relative = listing.is_relative
        self.label_files = listing.label_files
        self.names = listing.names
        self.lists_its_classes = listing.lists_its_classes
        self.has_classes = listing.has_classes
        self.image_ids = listing.image_ids
        self.category_ids = listing.category_ids
        self.sizes, self.turns = _frames(listing, self)
        self.truth = listing.truth
        self.tests = listing.tests
        self.labelling_orders: list[np.ndarray] = []
        """Rows, in each order in which a person may have gone through them."""
        self.is_labelled = np.full(len(self), listing.truth is not None)
        if (truth := listing.truth) is not None:
            truth = self._in_pixels(truth, listing.layouts)
            order = np.argsort(truth.photo, kind="stable")
            order = order[_usable(truth, self.sizes, self)[order]]
            self.truth = truth[order]
            self.tests = None if listing.tests is None else listing.tests[order]

    def _in_pixels(self, written: Boxes, layouts: Sequence[Layout]) -> Boxes:
        """Of the upright photos, in the one layout that they allow."""
        sizes = np.maximum(self.sizes, 1) if self.is_relative else self.sizes
        readings = {}
        for layout in layouts:
            boxes = replace(written, xywh=as_xywh(written.xywh, layout))
            boxes = boxes.moved(sizes[boxes.photo]) if self.is_relative else boxes
            readings[layout] = turned(boxes, self.turns, self.sizes)
        if len(possible := possible_layouts(readings, sizes)) > 1:
            raise InputError(
                f"{self.name}: {two_ways(possible)}. Head the columns left,top,width,height or "
                f"x_center,y_center,width,height; or head a column of whole boxes {' or '.join(possible)}."
            )
        return readings[possible[0]]

    def twin(self) -> Self:
        """The same photos, with a record of their own of what was skipped."""
        twin = copy.copy(self)
        twin.skipped = dict(self.skipped)
        return twin

    def without_labels(self) -> Self:
        twin = copy.copy(self)
        twin.truth = twin.tests = None
        twin.is_labelled = np.zeros(len(self), bool)
        return twin

    def unlabel(self, rows: np.ndarray) -> None:
        """Of photos without boxes."""
        self.is_labelled = self.is_labelled & ~np.isin(np.arange(len(self)), rows)

    def relabel(self, rows: np.ndarray, boxes: Boxes) -> None:
        """Give those photos these boxes, and no others."""
        kept = self.truth[~np.isin(self.truth.photo, rows)] if self.truth else Boxes.joined([])
        self.truth = Boxes.joined([kept, boxes]).ordered()
        self.tests = None
        self.is_labelled = self.is_labelled | np.isin(np.arange(len(self)), rows)

    @property
    def labelled_boxes(self) -> Boxes:
        if self.truth is None or not len(self.truth):
            raise InputError(
                f"{self.name}: has no labelled boxes. Photos without objects count only beside "
                "some with. Labels are read from COCO JSON, YOLO text in labels/, VOC XML, LabelMe JSON and CSV."
            )
        return self.truth
