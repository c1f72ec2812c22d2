"""From a detector's numbers for its classes to the classes of the data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, count, first_few
from sorespot.tasks.detection.boxes import OBJECT, Boxes, pairs_of
from sorespot.tasks.detection.chosen_classes import are_kept, readable_names
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.models.detector import Detector

_BY_ID = "the data's category ids"
_FROM_0 = "positions from 0"
_FROM_1 = "positions from 1"
_WITH_GAPS = "ids with gaps, in the classes' order"
# by which one reading must beat another
_CLEAR_FACTOR = 2
_CLEAR_LEAD = 5
_MOST_COMPARED = 50_000  # boxes
_MOST_CLASSES = 100_000
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
"""Results for its 80 classes have these, whatever format the labels were converted to."""
_PLACEHOLDERS = ("N/A", "__background__")


def on_objects(found: Boxes, truth: Boxes) -> Counter[tuple[int, int]]:
    """For each object that has a box on it: the number of the surest such box, and the object's own."""
    found = found[:_MOST_COMPARED]
    truth = truth[truth.kind == OBJECT]
    pairs = pairs_of(found, truth, 0.5)
    objects, first = np.unique(pairs.other, return_index=True)
    return Counter(zip(found.label[pairs.one[first]].tolist(), truth.label[objects].tolist()))


def _places(names: Sequence[str], among: Sequence[str]) -> dict[int, int]:
    places = enumerate(map(Classes(among).find, names))
    return {number: place for number, place in places if place is not None and place >= 0}


def _readings(
    detector: Detector, numbers: list[int], photos: Photos, names: Sequence[str]
) -> dict[str, dict[int, int]]:
    """Each takes a number to a class, or to -1 for one that the data lacks. The likeliest comes first."""
    own = readable_names(detector) or names
    places = dict.fromkeys(range(len(own)), -1) | _places(own, names)
    readings = {_FROM_0: places, _FROM_1: {number + 1: place for number, place in places.items()}}
    if photos.category_ids:
        by_id = {_BY_ID: {number: place for place, number in enumerate(photos.category_ids)}}
        readings = readings | by_id if detector.numbers_are_positions or detector.names else by_id | readings
    if len(own) == len(_COCO_IDS):
        readings["COCO's own ids, from 1 to 90"] = dict(zip(_COCO_IDS, places.values()))
    if len(numbers) == len(own):
        readings[_WITH_GAPS] = dict(zip(numbers, places.values()))
    return readings


def _best_fit(
    detector: Detector, readings: Mapping[str, Mapping[int, int]], found: Boxes, photos: Photos
) -> tuple[str, str | None]:
    """The reading that the labels show; and, where that must not be taken on trust, why."""
    numbers = set(np.unique(found.label).tolist())
    usual = next(iter(readings))
    is_possible = {how: table.keys() >= numbers for how, table in readings.items()}
    if detector.names and detector.numbers_are_positions and is_possible[usual]:
        return usual, None
    seen = on_objects(found, photos.truth or found[:0])
    agreeing = {how: sum(n for (own, true), n in seen.items() if one.get(own) == true) for how, one in readings.items()}
    best = max(readings, key=lambda how: (agreeing[how], is_possible[how]))
    is_clear = agreeing[best] > _CLEAR_FACTOR * agreeing[usual] + _CLEAR_LEAD
    if is_clear and is_possible[usual] and usual == _BY_ID:
        return (
            best,
            f"its classes fit the labels as {best} ({agreeing[best]:,} objects), "
            f"and not as {usual} ({agreeing[usual]:,})",
        )
    if is_possible[usual]:  # another reading must then explain every number too
        return (best if is_clear and is_possible[best] else usual), None
    return (best if is_clear or is_possible[best] else usual), None


def _chosen(detector: Detector, found: Boxes, photos: Photos, names: Sequence[str]) -> dict[int, int]:
    """A model that is held to an earlier one gets no reading of its own, or a shift of its numbers would not show."""
    earlier = detector.earlier or {}
    numbers = earlier.get("numbers") or np.unique(found.label).tolist()
    readings = _readings(detector, numbers, photos, names)
    usual = next(iter(readings))
    form = [usual, detector.numbers_are_positions]
    best, doubt = _best_fit(detector, readings, found, photos)
    used = best
    if "numbering" in earlier:
        is_like_it = earlier["form"] == form or earlier["numbering"] == best
        used = earlier["numbering"] if is_like_it and earlier["numbering"] in readings else usual
    elif doubt:
        raise InputError(
            f"{detector.name}: {doubt}. Renumber them, or name them in the order of their numbers with --classes."
        )
    if used != best:
        notices.warn(
            f"{detector.name}: the numbers of its classes would fit as {best}, but are read as {used}, "
            "like the earlier "
            "model's. If that is meant, give it a card with its classes in the order of their numbers."
        )
    elif used != usual:
        notices.warn(f"{detector.name}: the numbers of its classes are read as {used}, which fits the data best.")
    detector.read |= {"numbering": used, "form": form} | ({"numbers": numbers} if used == _WITH_GAPS else {})
    return readings[used]


def _refuse_classless(detector: Detector, found: Boxes, photos: Photos) -> None:
    """Nothing shows which of several classes such labels are of."""
    if photos.truth and not photos.has_classes and len(np.unique(found.label)) > 1:
        raise InputError(
            f"{photos.name}: its boxes have no class, and {detector.name} has several. Add a column class."
        )


def class_names(photos: Photos, *detectors: Detector) -> Sequence[str] | None:
    """The data's come first. Where it does not list its classes, the models' others follow."""
    names = list(photos.names or ())
    for own in (readable_names(one) or () for one in detectors if not (photos.names and photos.lists_its_classes)):
        known = _places(own, names)
        names += [
            name
            for at, name in enumerate(own)
            if at not in known and not (photos.names and name.startswith(_PLACEHOLDERS))
        ]
    return names or None


@dataclass(frozen=True)
class Numbering:
    names: Sequence[str]
    """The data's where it has any, and else the model's."""
    table: Mapping[int, int]
    dropped: frozenset[int] = frozenset()
    """The numbers of the classes that the card does not keep."""

    @classmethod
    def of(cls, detector: Detector, found: Boxes, photos: Photos, given: Sequence[str] | None = None) -> "Numbering":
        _refuse_classless(detector, found, photos)
        highest = max(int(boxes.label.max(initial=0)) for boxes in (found, photos.truth or found))
        if not (names := given or class_names(photos, detector)):
            names = list(map(str, range(min(highest, _MOST_CLASSES) + 1)))
        if photos.truth and photos.truth.label.max() >= len(names):
            raise InputError(
                f"{photos.name}: has the class {photos.truth.label.max()}, but {detector.name} has "
                f"{len(names)}, numbered from 0. Name the data's classes in a classes.txt or a data.yaml."
            )
        table = _chosen(detector, found, photos, names)
        if detector.card.keep is None:
            return cls(names, table)
        is_kept = are_kept(detector, names)
        dropped = frozenset(number for number, place in table.items() if place < 0 or not is_kept[place])
        return cls(names, table | dict.fromkeys(dropped, -1), dropped)

    def _labels(self, found: Boxes) -> np.ndarray:
        numbers, places = np.unique(found.label, return_inverse=True)
        return np.asarray(np.array([self.table.get(number, -1) for number in numbers.tolist()], int)[places])

    def unlisted(self, found: Boxes) -> Boxes:
        """Those that the model may answer, and whose classes the data does not have."""
        return found[(self._labels(found) < 0) & ~np.isin(found.label, list(self.dropped))]

    def applied(self, found: Boxes) -> Boxes:
        """Without the boxes of classes that the data does not have."""
        labels = self._labels(found)
        return replace(found, label=labels)[labels >= 0]

    def tell(self, detector: Detector, found: Boxes, photos: Photos) -> None:
        """Of the classes that only one side has."""
        own = dict(enumerate(readable_names(detector) or ()))
        unjudged = [own.get(n, str(n)) for n in np.unique(self.unlisted(found).label).tolist()]
        unjudged = [name for name in unjudged if not name.startswith(_PLACEHOLDERS)]
        labelled = set(photos.truth.label.tolist()) if photos.truth else set()
        lacking = [self.names[label] for label in sorted(labelled - set(self.table.values()))]
        if lacking and len(lacking) == len(labelled) and len(found):
            raise InputError(
                f"{detector.name}: has none of the data's classes ({first_few(lacking, 4)}); its own are "
                f"{first_few(unjudged, 4)}. Give them the data's names, under [names] in the card or with --classes."
            )
        if unjudged:
            classes = count(len(unjudged), "class", "classes")
            notices.skip(
                "boxes of other classes",
                f"the data lacks {classes} ({first_few(unjudged, 3)}), "
                f"whose {len(self.unlisted(found)):,} boxes are left out",
            )
        if lacking:
            notices.skip(
                "classes that the model never names",
                f"the objects of {first_few(lacking, 5)} count as missed. If it calls them otherwise, "
                "give it the data's names under [names]",
            )

    def labels_of(self, photos: Photos) -> Boxes:
        """Of further data, whose classes may be in another order. Those that are not among these are left out."""
        table = _places(photos.names, self.names) if photos.names else {n: n for n in range(len(self.names))}
        return Numbering(self.names, table).applied(photos.truth or Boxes.joined([]))
