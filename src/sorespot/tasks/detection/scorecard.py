"""A detector's measures on some photos, as rules, groups and gates ask for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sorespot.core.chance import Misfit
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import OTHER
from sorespot.core.matches import NO_ANSWER, Matches
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, mean_over_classes, rate_of
from sorespot.core.stats.resampling import draws_of
from sorespot.features.evaluate.scorecard import Curve, Scorecard, Truth, ratio
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.conditions import boxes_under_conditions
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.detections import Detections, DetectorRunner
from sorespot.tasks.detection.doubts import Doubts
from sorespot.tasks.detection.measures.matching import IOUS, Matched
from sorespot.tasks.detection.measures.precision import average_precisions, by_photo, interval_of
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.models.recorded import refuse_unlike_scores
from sorespot.tasks.detection.numbering import class_names
from sorespot.tasks.whole_photos.traits import PhotoTraits, worth_of_photos

_LEVELS = {"map50": 1, "map": len(IOUS)}
"""For each AP, how many IoUs it averages."""


class _Trials(NamedTuple):
    """The boxes or the objects that a rate is a share of."""

    hits: np.ndarray
    label: np.ndarray
    photo: np.ndarray


def _rate(measure: str, hits: Any, objects: Any, boxes: Any) -> np.ndarray:
    parts = {"recall": (hits, objects), "precision": (hits, boxes), "f1": (2 * hits, objects + boxes)}
    return np.asarray(ratio(*parts[measure]))


def object_matches(objects: Boxes, is_found: np.ndarray, answered: np.ndarray, clusters: Clusters) -> Matches:
    """Each object is a decision. `answered` and `clusters` are for every photo."""
    answer = np.select([~answered[objects.photo], is_found], [NO_ANSWER, objects.label], OTHER)
    return Matches(objects.photo, objects.label, answer, objects.score, clusters[objects.photo])


@dataclass(frozen=True)
class BoxScorecard(Scorecard):
    seen: Detections
    traits: PhotoTraits
    matched: Matched
    threshold: float
    photo_rows: np.ndarray
    weights: np.ndarray | None = None
    """For a sample of the photos: how many each stands for, by row of the data. Only `drawn` reads them."""

    costs = None
    MEASURES: ClassVar[Sequence[str]] = ("map50", "map", "precision", "recall", "f1")
    CLASS_MEASURES: ClassVar[Sequence[str]] = MEASURES
    WITH_INTERVALS: ClassVar[Sequence[str]] = MEASURES[:-1]
    GROUP_MEASURES: ClassVar[Sequence[str]] = MEASURES[1:-1]
    WITHOUT_THRESHOLD: ClassVar[Sequence[str]] = tuple(_LEVELS)
    TITLES: ClassVar[Mapping[str, str]] = {"map50": "mAP50", "map": "mAP", "f1": "F1 at the threshold"}
    NOUN: ClassVar[str] = "object"
    ROW_NOUN: ClassVar[str] = "photo"
    RANKS_GROUPS: ClassVar[bool] = False
    ON_GROUPS: ClassVar[str] = "A group's mAP50 is over its own classes, and is flattered where they are rare."
    LISTS_UNCHANGED: ClassVar[bool] = True

    def __post_init__(self) -> None:
        refuse_unlike_scores(self.seen.detector)

    @classmethod
    def classes_of(cls, model: Detector, source: Source) -> Classes:
        assert isinstance(source, Photos)
        highest = source.truth.label.max() if source.truth else 0
        return Classes(class_names(source, model) or map(str, range(highest + 1)))

    @classmethod
    def truth_of(cls, model: Detector, source: Source, files: list[Any]) -> Truth:
        assert isinstance(source, Photos)
        return Truth(source, source.labelled_boxes.label, np.flatnonzero(source.is_labelled))

    @classmethod
    def measured(cls, runner: DetectorRunner, truth: Truth, cluster: str | None) -> Self:
        assert isinstance(truth.source, Photos)
        seen = Detections.of(runner, truth.source, truth.rows)
        matched = seen.matched()
        traits = PhotoTraits.of(runner, seen.photos, cluster)
        return cls(seen, traits, matched, seen.settled_threshold(matched), truth.rows)

    @property
    def source(self) -> Photos:  # type: ignore[override]
        return self.seen.photos

    @property
    def rows(self) -> np.ndarray:
        return self.photo_rows

    @cached_property
    def clusters(self) -> Clusters:
        return self.traits.clusters[self.rows]

    @property
    def answered(self) -> np.ndarray:
        return np.asarray(self.seen.answered[self.rows])

    @property
    def class_names(self) -> Sequence[str]:
        return self.seen.names

    @cached_property
    def matches(self) -> Matches:  # type: ignore[override]
        is_found = self.matched.found_at >= self.threshold
        return object_matches(self.matched.objects, is_found, self.seen.answered, self.traits.clusters)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        rows = self.rows[chosen]
        if len(rows) == len(self.rows):
            return self
        return replace(self, photo_rows=rows, matched=self.matched.on_photos(rows))

    @cached_property
    def _objects(self) -> _Trials:
        return _Trials(self.matches.right, self.matches.truth, self.matches.rows)

    @cached_property
    def _boxes(self) -> _Trials:
        """An object on a photo without an answer also counts as a false box, or precision would not see it."""
        matched = self.matched
        unanswered = ~self.matches.answered
        shown = matched.shown(self.threshold)
        found = _Trials(matched.hits[0, shown], matched.found.label[shown], matched.found.photo[shown])
        return _Trials(*(np.append(own, theirs[unanswered]) for own, theirs in zip(found, self._objects)))

    def _trials(self, measure: str) -> _Trials:
        return self._boxes if measure == "precision" else self._objects

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels = self._objects.label[self._objects.hits], self._objects.label, self._boxes.label
        hits, objects, boxes = (np.bincount(some, minlength=len(self.class_names)) for some in labels)
        return hits, objects, boxes

    @cached_property
    def _areas(self) -> np.ndarray:
        """(classes, IoUs)."""
        return np.asarray(average_precisions(self.matched)[0])

    @cached_property
    def _drawn_areas(self) -> np.ndarray:
        """(draws, classes, IoUs)."""
        draws = by_photo(draws_of(self.clusters, self.seen.runner.seed), self.rows)
        return average_precisions(self.matched, draws=draws)

    def by_class(self, measure: str) -> np.ndarray:
        if measure in _LEVELS:
            return np.asarray(self._areas[:, : _LEVELS[measure]].mean(1))
        return _rate(measure, *self.class_counts())

    def measure(self, name: str) -> float:
        if name in _LEVELS:
            return float(mean_over_classes(self.by_class(name)))
        return float(_rate(name, *(counts.sum() for counts in self.class_counts())))

    def evidence(self, measure: str) -> int:
        return self._observations(self._trials(measure).photo)

    @cached_property
    def _worth(self) -> np.ndarray:
        """For every photo."""
        worth = worth_of_photos(self.traits.clusters)
        if self.weights is None:
            return worth
        # A sample shows as much as a whole that was drawn as densely as its most closely sampled part.
        return np.asarray(worth * self.weights / self.weights[self.weights > 0].min())

    def _observations(self, photos: np.ndarray) -> int:
        return round(self._worth[photos].sum())

    def drawn(self, measure: str, label: int | None, draws: Iterable[np.ndarray]) -> np.ndarray:
        counts = by_photo(draws, self.rows)
        if self.weights is not None:
            counts = counts * self.weights[: counts.shape[1]]
        if measure in _LEVELS:
            areas = average_precisions(self.matched, _LEVELS[measure], counts).mean(2)
            return mean_over_classes(areas) if label is None else areas[:, label]

        def total(trials: _Trials, among: np.ndarray | bool) -> np.ndarray:
            counted = among & (trials.label == (trials.label if label is None else label))
            return np.asarray(counts @ np.bincount(trials.photo[counted], minlength=counts.shape[1]))

        objects = self._objects
        return _rate(measure, total(objects, objects.hits), total(objects, True), total(self._boxes, True))

    def interval(self, measure: str) -> Rate:
        hits, labels, photos = self._trials(measure)
        if measure not in _LEVELS:
            return rate_of(hits, self.traits.clusters[photos])
        drawn = mean_over_classes(self._drawn_areas[:, :, : _LEVELS[measure]].mean(2))
        return interval_of(drawn, labels, self.traits.clusters[photos])

    def class_rates(self, measure: str) -> list[tuple[Rate, int]]:
        hits, labels, photos = self._trials(measure)
        rates = []
        for label in range(len(self.class_names)):
            own = labels == label
            clusters = self.traits.clusters[photos[own]]
            if measure in _LEVELS:
                rate = interval_of(self._drawn_areas[:, label, : _LEVELS[measure]].mean(1), labels[own], clusters)
            else:
                rate = rate_of(hits[own], clusters)
            rates.append((rate, self._observations(photos[own])))
        return rates

    @cached_property
    def doubts(self) -> Doubts:
        answered = self[self.answered]
        return Doubts.of(self.seen, answered.rows, answered.matched)

    def misfit(self) -> Misfit | None:
        return self.doubts.misfit

    def under_conditions(self, runner: DetectorRunner, effort: float) -> list[Curve]:
        rows, found = boxes_under_conditions(self.seen, self.rows[self.answered], effort)
        sample = self[np.isin(self.rows, rows)]
        truth = self.source.labelled_boxes
        truth = truth[np.isin(truth.photo, rows)]

        def rate(boxes: Boxes) -> Rate:
            return replace(sample, matched=Matched.of(truth, boxes, len(self.class_names))).main_rate

        return [Curve(condition, len(rows), [sample.main_rate, *map(rate, each)]) for condition, each in found]
