"""Trials of other cards for a detector."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.resampling import draws_of
from sorespot.tasks.detection.boxes import Layout
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.detections import DetectorRunner
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import average_precisions, by_photo
from sorespot.tasks.detection.models.detector import Detector, Runnable

_NORMALISATIONS = (
    {"scale": 1.0, "mean": (0.0,), "std": (1.0,)},
    {"scale": 255.0, "mean": (0.0,), "std": (1.0,)},
    {"scale": 1.0, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
)
_CLEAR_GAIN = 0.1  # as a share of the card's own AP
_CLEAR_POINTS = 0.03  # of AP, which matter however good the card is
_CLEAR_ERRORS = 2.5  # standard errors of the gain
_LIKELY_ERRORS = 1.0
_LEAST_GAIN = 0.002
_MOST_ROUNDS = 3
_FEWEST_PHOTOS = 5
_MOST_OBJECTS = 5000
"""That a card is tried on. More only cost time, and a wrong card can make every box overlap every other."""


@dataclass(frozen=True)
class Rival:
    kind: str
    keys: Mapping[str, Any]
    before: float = 0.0
    after: float = 0.0
    errors: float = 0.0
    """The gain, in its standard errors."""

    @property
    def setting(self) -> str:
        table = next((name for name in ("image", "arguments") if name in self.keys), None)
        stated = (self.keys[table] if table else self.keys).items()
        words = ", ".join(
            f'{key} = "{v}"' if isinstance(v, str) else f"{key} = {np.squeeze(v).tolist()}" for key, v in stated
        )
        return f"{words} under [{table}]" if table else words

    @property
    def is_proven(self) -> bool:
        return self.errors > _CLEAR_ERRORS

    @property
    def is_clear(self) -> bool:
        return self.is_proven and self.after - self.before > min(_CLEAR_GAIN * self.before, _CLEAR_POINTS)

    @property
    def message(self) -> str:
        gain = f"an AP of {self.after:.1%} for {self.before:.1%}"
        return f"with {self.setting}, its boxes fit the labels better ({gain}, whatever their class)."


def _rivals(detector: Detector) -> Iterator[Rival]:
    card = detector.card
    image = card.image
    if detector.usual_layout:
        yield from (Rival("box_format", {"boxes": one}) for one in get_args(Layout) if one != card.boxes)
    if not isinstance(detector, Runnable):
        return
    yield from (Rival("arguments", {"arguments": one}) for one in detector.other_arguments())
    if image.channels == 3:
        yield Rival("channel_order", {"image": {"channel_order": "bgr" if image.channel_order == "rgb" else "rgb"}})
    if not detector.prepares_its_input:
        if image.size:
            yield Rival("fitting", {"image": {"fitting": "stretch" if image.fitting == "letterbox" else "letterbox"}})
        own = image.model_dump(include={"scale", "mean", "std"})
        suited = _NORMALISATIONS[: 3 if image.channels == 3 else 2]
        yield from (Rival("normalisation", {"image": one}) for one in suited if one != own)


def _matched(runner: DetectorRunner, photos: Photos, rows: np.ndarray) -> Matched:
    """With all classes as one, so that their order has no part in it."""
    truth = photos.labelled_boxes[np.isin(photos.labelled_boxes.photo, rows)]
    found = runner.subject.found_on(runner, photos, rows)[0]
    return Matched.of(replace(truth, label=0 * truth.label), replace(found, label=0 * found.label), 1)


def _fit(matched: Matched, draws: np.ndarray | None = None) -> np.ndarray:
    """AP from IoU 0.5 to 0.95, for each draw."""
    return np.nan_to_num(average_precisions(matched, draws=draws)[:, 0].mean(1))


def _judged(rival: Rival, own: Matched, other: Matched, rows: np.ndarray, seed: int) -> Rival:
    """The rival with its figures on those rows."""
    rival = replace(rival, before=float(_fit(own)[0]), after=float(_fit(other)[0]), errors=0)
    if rival.after - rival.before <= _LEAST_GAIN:
        return rival
    draws = by_photo(draws_of(Clusters.independent(len(rows)), seed), rows)
    gains = _fit(other, draws) - _fit(own, draws)
    return replace(rival, errors=float(gains[0] / max(gains[1:].std(), 1e-9)))


def _affordable(photos: Photos, rows: np.ndarray) -> np.ndarray:
    objects = np.bincount(photos.labelled_boxes.photo, minlength=len(photos))[rows]
    return rows[: max(_FEWEST_PHOTOS, int(np.searchsorted(objects.cumsum(), _MOST_OBJECTS)))]


def _likely(runner: DetectorRunner, rivals: Sequence[Rival], photos: Photos, rows: np.ndarray) -> list[Rival]:
    """Those that seem to fit the labels of these rows better than the runner's own card."""
    own = _matched(runner, photos, rows)
    judged = []
    for rival in notices.track(rivals, "other cards"):
        try:
            other = _matched(replace(runner, subject=runner.subject.amended(rival.keys)), photos.twin(), rows)
        except InputError:  # under such a card its outputs make no sense
            continue
        judged.append(_judged(rival, own, other, rows, runner.seed))
    return [rival for rival in judged if rival.errors > _LIKELY_ERRORS]


def better_cards(
    runner: DetectorRunner, photos: Photos, rows: np.ndarray, more_rows: np.ndarray | None = None
) -> tuple[Detector, list[Rival]]:
    """The detector with every clear correction, and the rivals that seem to gain, in the order found.

    Where `rows` prove none of the gains that they show, the larger sample `more_rows` decides.
    """
    runner = runner.local
    rows = _affordable(photos, rows)
    more_rows = rows if more_rows is None else _affordable(photos, more_rows)
    found: list[Rival] = []
    for _ in range(_MOST_ROUNDS):
        untried = [rival for rival in _rivals(runner.subject) if rival.kind not in {one.kind for one in found}]
        likely = _likely(runner, untried, photos, rows)
        if likely and not any(rival.is_proven for rival in likely) and len(more_rows) > len(rows):
            likely = _likely(runner, likely, photos, more_rows)
        if not likely:
            break
        found.append(best := max(likely, key=lambda rival: (rival.is_proven, rival.after)))
        if not best.is_clear:
            break
        runner = replace(runner, subject=runner.subject.amended(best.keys))
    return runner.subject, found
