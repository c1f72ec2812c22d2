"""Signs that a detector's boxes are misread, or are of other photos."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core.chance import Misfit
from sorespot.core.errors import capitalised, first_few
from sorespot.tasks.detection.boxes import Boxes, corners_of
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.detection.floors import tell_floor
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import map50_of
from sorespot.tasks.detection.models.detector import Runnable
from sorespot.tasks.detection.numbering import on_objects
from sorespot.tasks.detection.rivals import Rival, better_cards

LEAST_MAP50 = 0.02
_SUSPICIOUS_MAP50 = 0.05
"""Other cards cost passes, so a model that must be run tries them only below this."""
_SOUND_MAP50 = 0.5
"""Above this, no other reading can be `_FAR_BETTER`."""
_FAR_BETTER = 2  # times the AP
_LIKE_CHANCE = 1.25  # times the AP on other photos' labels
_FEWEST_OBJECTS = 20  # to call a model at chance
_PHOTOS_FOR_CARDS = 20
_PHOTOS_FOR_CHANCE = 150
_FEWEST_SEEN = 8  # boxes of one class on objects of another, to call it misnamed
_USUAL_SHARE = 0.75  # of the objects under one class's boxes that have one other class
_LEAST_AGREEMENT = 0.2  # of the sure boxes with their objects' classes; less suggests another order
_SURE_SCORE = 0.3
_FAR_CORNERS = 0.98  # the quantile that stands for the edge of the frame


def _misnamed(seen: Counter[tuple[int, int]]) -> dict[int, int]:
    """For each class whose boxes mostly lie on objects of one other class: that class."""
    sizes = Counter[int]()
    for (own, _), size in seen.items():
        sizes[own] += size
    usual = {own: true for (own, true), size in seen.items() if size >= max(_USUAL_SHARE * sizes[own], _FEWEST_SEEN)}
    return {own: true for own, true in usual.items() if own != true}


def _agreeing(seen: Counter[tuple[int, int]]) -> int:
    return sum(size for (own, true), size in seen.items() if own == true)


def _under_sure_boxes(found: Boxes, truth: Boxes) -> Counter[tuple[int, int]]:
    return on_objects(found[found.score >= _SURE_SCORE], truth)


def class_order_message(found: Boxes, truth: Boxes, names: Sequence[str]) -> str | None:
    seen = _under_sure_boxes(found, truth)
    wrong = _misnamed(seen)
    if not wrong and (seen.total() < 2 * _FEWEST_SEEN or _agreeing(seen) >= _LEAST_AGREEMENT * seen.total()):
        return None
    pairs = list(wrong.items()) or [pair for pair, _ in seen.most_common(3)]
    examples = first_few([f"its {names[own]} is the data's {names[true]}" for own, true in pairs], 3)
    return f"its classes seem to be in another order: {examples}. Give them in the model's order, with --classes."


def _on_other_photos(boxes: Boxes, rows: np.ndarray, step: int) -> Boxes:
    return replace(boxes, photo=np.roll(rows, -step)[np.searchsorted(rows, boxes.photo)]).ordered()


def _other_readings(found: Boxes, truth: Boxes, rows: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[Boxes, str]]:
    """The boxes as they may have been meant, each with the cause and the cure."""
    for step, side in ((-1, "before"), (1, "after")):
        cause = (
            f"Its boxes fit the labels of the photo {side} theirs, so the ids seem to be off by one. Number them alike."
        )
        yield _on_other_photos(found, rows, step), cause
    sure = found[found.score >= np.quantile(found.score, 1 - min(1, len(truth) / len(found)))]
    sizes = np.maximum(sizes, 1)
    cure = "Give them in the pixels of the photo."

    def reach(boxes: Boxes, sides: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.quantile(corners_of(boxes.xywh)[:, 2:] / sides, _FAR_CORNERS, 0).clip(1e-6))

    labels_reach = reach(truth, sizes[truth.photo])
    factor = labels_reach / reach(sure, sizes[sure.photo])
    yield (
        found.moved(factor),
        f"Its boxes seem to be at another scale, {1 / factor.mean():.2g} times the photo's. {cure}",
    )
    frame = reach(sure, 1) / labels_reach
    cause = f"Its boxes seem to be in the pixels of an input of about {frame[0]:.0f}x{frame[1]:.0f}. {cure}"
    yield found.moved(sizes[found.photo] / frame), cause


def _unrelated(seen: Detections, rows: np.ndarray, matched: Matched) -> str | None:
    """Why its boxes may have nothing to do with the labels. None if they have."""
    rows = rows[:_PHOTOS_FOR_CHANCE]
    matched = matched.on_photos(rows)
    truth = matched.objects
    found = matched.found

    def fit(boxes: Boxes) -> float:
        return map50_of(Matched.of(truth, boxes, matched.classes))

    if len(truth) < _FEWEST_OBJECTS:
        return None
    if not len(found):
        return "It has no box of the data's classes. Check its weights and its classes."
    own = map50_of(matched)
    for boxes, cause in _other_readings(found, truth, rows, seen.photos.sizes):
        if fit(boxes) > _FAR_BETTER * own + _SUSPICIOUS_MAP50:
            return cause
    far = len(rows) // 2
    # Where all photos have their objects in the same places, the others' labels are no control.
    has_control = fit(_on_other_photos(truth, rows, far)) < _SOUND_MAP50
    chance = fit(_on_other_photos(found, rows, far)) if has_control else 0
    if own > _LIKE_CHANCE * chance + LEAST_MAP50:
        return None
    return (
        "Its boxes fit their photos no better than they fit others. They may be of another split, or be raw outputs "
        "that still need decoding; or the weights or the card may be wrong. `sorespot check` tries other cards."
    )


@dataclass(frozen=True)
class Doubts:
    of_the_card: list[str]
    misfit: Misfit | None
    """Where they are so grave that no figure says anything of the model."""

    @classmethod
    def of(cls, seen: Detections, rows: np.ndarray, matched: Matched) -> "Doubts":
        """The doubts that the matches raise. `matched` is of `rows`, the photos that the model answered."""
        if not len(matched.objects):
            return cls([], None)
        map50 = map50_of(matched)
        rivals: list[Rival] = []
        if not isinstance(seen.detector, Runnable) or map50 < _SUSPICIOUS_MAP50:
            tried = np.unique(matched.objects.photo)[:_PHOTOS_FOR_CARDS]
            rivals = [rival for rival in better_cards(seen.runner, seen.photos, tried)[1] if rival.is_clear]
        order = class_order_message(matched.found, matched.objects, seen.names)
        messages = [*filter(None, [order]), *(rival.message for rival in rivals)]
        cure = "`sorespot init` writes a card with this and any other correction."
        grave = [f"{rival.message} {cure}" for rival in rivals if rival.after > _FAR_BETTER * rival.before]
        if order:
            named = _under_sure_boxes(matched.found, matched.objects)
            if _FAR_BETTER * _agreeing(named) < named.total():
                grave.append(order)
        cause = None
        if grave:
            cause = capitalised(grave[0])
        elif map50 < _SOUND_MAP50:
            cause = _unrelated(seen, rows, matched)
        if cause:
            return cls([], Misfit(f"does not fit the labels: its mAP50 is {map50:.1%}", cause))
        tell_floor(seen, matched)
        return cls([f"The card looks wrong: {message}" for message in messages], None)
