"""The boxes of many photos as one table, and which of them overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

Layout = Literal["xywh", "xyxy", "cxcywh", "yxyx"]
OBJECT = 0
CROWD = 1
DIFFICULT = 2
"""A box on a crowd, or on an object that is marked difficult, is neither right nor wrong."""
_PAIRS_AT_ONCE = 1_000_000
_CROWDED = 200
"""From so many boxes on both sides, a photo's pairs are sought by their place, and not tried one by one."""


@dataclass(frozen=True)
class Boxes:
    photo: np.ndarray
    """Each box's row of the data. `ordered` puts them in the order that pairing needs."""
    label: np.ndarray
    xywh: np.ndarray
    """Left, top, width and height, in the pixels of the upright photo."""
    score: np.ndarray
    kind: np.ndarray

    @classmethod
    def of(cls, photo: object, label: object, xywh: object, score: object = 1.0, kind: object = OBJECT) -> "Boxes":
        """All but `xywh` may be one value for all."""
        sides = np.asarray(xywh, float).reshape(-1, 4)
        columns = zip((photo, label, score, kind), (np.int64, np.int64, np.float64, np.int8))
        photos, labels, scores, kinds = (np.broadcast_to(np.asarray(c, t), len(sides)).copy() for c, t in columns)
        return cls(photos, labels, sides, scores, kinds)

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        parts = [cls.of(0, 0, []), *parts]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.photo)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Boxes":
        return Boxes(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def ordered(self) -> "Boxes":
        """By photo, and then the highest score first."""
        return self[np.lexsort((-self.score, self.photo))]

    def places_on(self, photo: int) -> slice:
        return slice(*np.searchsorted(self.photo, [photo, photo + 1]).tolist())

    def on(self, photo: int) -> "Boxes":
        return self[self.places_on(photo)]

    def moved(self, factor: object, offset: object = 0) -> "Boxes":
        """Each point goes to `point * factor + offset`. Both may have a value for each axis."""
        corner = self.xywh[:, :2]
        sides = self.xywh[:, 2:]
        return replace(self, xywh=np.hstack([corner * np.asarray(factor) + np.asarray(offset), sides * factor]))

    def clipped(self, size: object) -> "Boxes":
        corners = np.clip(corners_of(self.xywh).reshape(-1, 2, 2), 0, np.asarray(size).reshape(-1, 1, 2))
        return replace(self, xywh=as_xywh(corners.reshape(-1, 4), "xyxy"))

    @property
    def area(self) -> np.ndarray:
        return np.asarray(self.xywh[:, 2:].clip(0).prod(1))


def as_xywh(numbers: np.ndarray, layout: Layout) -> np.ndarray:
    first = numbers[:, :2]
    second = numbers[:, 2:]
    match layout:
        case "xyxy":
            return np.hstack([first, second - first])
        case "yxyx":
            return np.hstack([first[:, ::-1], (second - first)[:, ::-1]])
        case "cxcywh":
            return np.hstack([first - second / 2, second])
    return numbers


def corners_of(xywh: np.ndarray) -> np.ndarray:
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def overlaps(one: np.ndarray, other: np.ndarray, is_crowd: np.ndarray | bool = False) -> np.ndarray:
    """Intersection over union, along the last axis. With a crowd, it is the share of `one` that lies inside."""
    far = np.minimum(one[..., :2] + one[..., 2:], other[..., :2] + other[..., 2:])
    sides = (far - np.maximum(one[..., :2], other[..., :2])).clip(0)
    shared = sides[..., 0] * sides[..., 1]
    own = one[..., 2] * one[..., 3]
    union = np.where(is_crowd, own, own + other[..., 2] * other[..., 3] - shared)
    return np.asarray(shared / np.maximum(union, 1e-12))


class Pairs(NamedTuple):
    one: np.ndarray
    other: np.ndarray
    iou: np.ndarray

    def where(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))

    def best(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of `size` boxes: the other that it overlaps most, or -1; and that overlap."""
        other = np.full(size, -1)
        iou = np.zeros(size)
        order = np.lexsort((-self.iou, self.one))
        first = order[np.unique(self.one[order], return_index=True)[1]]
        other[self.one[first]] = self.other[first]
        iou[self.one[first]] = self.iou[first]
        return other, iou


def _by_size(boxes: Boxes, places: np.ndarray) -> list[tuple[np.ndarray, KDTree, float, float]]:
    """Groups whose longer sides lie within a factor of two: their places, centres, least side and most."""
    places = places[boxes[places].area > 0]
    longer = boxes.xywh[places, 2:].max(1)
    centres = boxes.xywh[places, :2] + boxes.xywh[places, 2:] / 2
    octaves = np.floor(np.log2(longer))
    groups = (octaves == octave for octave in np.unique(octaves))
    return [(places[own], KDTree(centres[own]), longer[own].min(), longer[own].max()) for own in groups]


def _near_pairs(ones: Boxes, places: np.ndarray, others: Boxes, least: float) -> tuple[np.ndarray, np.ndarray]:
    """For boxes of one crowded photo: those others that are near enough, and alike enough in size, to overlap."""
    on_photo = others.places_on(ones.photo[places[0]])
    groups = _by_size(others, np.arange(on_photo.start, on_photo.stop))
    found = [np.zeros((2, 0), int)]
    for own, own_centres, own_least, own_most in _by_size(ones, places):
        for theirs, their_centres, their_least, their_most in groups:
            is_unlike = own_most < least * their_least or their_most < least * own_least
            if is_unlike and not (others.kind[theirs] == CROWD).any():
                continue
            reach = (own_most + their_most) / 2
            near = own_centres.sparse_distance_matrix(their_centres, reach, np.inf, output_type="ndarray")
            found.append(np.array([own[near["i"]], theirs[near["j"]]]))
    one, other = np.hstack(found)
    order = np.lexsort((other, one))
    return one[order], other[order]


def pairs_in_parts(ones: Boxes, others: Boxes, least: float) -> Iterator[Pairs]:
    """The boxes of one photo that overlap by at least that much. All pairs of one of `ones` are in one part."""
    starts, stops = (np.searchsorted(others.photo, ones.photo + side) for side in (0, 1))
    counts = stops - starts
    is_crowded = (counts >= _CROWDED) & (np.bincount(ones.photo)[ones.photo] >= _CROWDED)
    work = np.where(is_crowded, _CROWDED, counts).cumsum()
    crowded_photo = np.where(is_crowded, ones.photo, -1)
    cuts = np.flatnonzero((np.diff(work // _PAIRS_AT_ONCE) != 0) | (np.diff(crowded_photo) != 0)) + 1
    for places in np.split(np.arange(len(ones)), cuts):
        if is_crowded[places].any():
            one, other = _near_pairs(ones, places, others, least)
        else:
            sizes = counts[places]
            one = places.repeat(sizes)
            other = np.arange(len(one)) + (starts[places] - (sizes.cumsum() - sizes)).repeat(sizes)
        iou = overlaps(ones.xywh[one], others.xywh[other], others.kind[other] == CROWD)
        yield Pairs(one, other, iou).where(iou >= least)


def pairs_of(ones: Boxes, others: Boxes, least: float) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*pairs_in_parts(ones, others, least))))
