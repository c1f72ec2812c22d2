"""A detector's measures on some photos, as rules and groups ask for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from sorespot.core.data import Source
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, rate_of
from sorespot.features.evaluate.scorecard import ratio
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import average_precisions, interval_of, mean_over_classes, resampled


@dataclass(frozen=True)
class DetectionScorecard:
    source: Source
    class_names: Sequence[str]
    matched: Matched
    threshold: float
    rows: np.ndarray
    clusters: Clusters
    """Of all the source's photos."""
    seed: int = 0

    MEASURES: ClassVar[Sequence[str]] = ("map50", "map", "precision", "recall", "f1")
    CLASS_MEASURES: ClassVar[Sequence[str]] = MEASURES
    WITH_INTERVALS: ClassVar[Sequence[str]] = MEASURES[:-1]
    NOUN: ClassVar[str] = "object"

    @classmethod
    def knows(cls, measure: str) -> bool:
        return measure in cls.MEASURES

    @classmethod
    def has_interval(cls, measure: str) -> bool:
        return measure in cls.WITH_INTERVALS

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, rows=self.rows[chosen], matched=self.matched.on_photos(self.rows[chosen]))

    @cached_property
    def _areas(self) -> np.ndarray:
        return average_precisions(self.matched, draws=resampled(self.rows, self.clusters[self.rows], self.seed))

    def drawn(self, measure: str) -> np.ndarray:
        """(draws, classes) of an AP. The first draw is the data as it is."""
        return self._areas[:, :, 0] if measure == "map50" else self._areas.mean(2)

    def _trials(self, measure: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outcome, class and photo of each box or object that the rate is a share of."""
        matched = self.matched
        if measure == "precision":
            shown = matched.shown(self.threshold)
            return matched.hits[0, shown], matched.found.label[shown], matched.found.photo[shown]
        return matched.found_at >= self.threshold, matched.objects.label, matched.objects.photo

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Hits, objects and boxes."""
        (is_found, labels, _), called = self._trials("recall"), self._trials("precision")[1]
        hits, objects, boxes = (
            np.bincount(some, minlength=len(self.class_names)) for some in (labels[is_found], labels, called)
        )
        return hits, objects, boxes

    def _rates(self, measure: str, hits: np.ndarray, objects: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return np.asarray(
            ratio(*{"recall": (hits, objects), "precision": (hits, boxes), "f1": (2 * hits, objects + boxes)}[measure])
        )

    def by_class(self, measure: str) -> np.ndarray:
        return self.drawn(measure)[0] if measure.startswith("map") else self._rates(measure, *self.class_counts())

    def measure(self, name: str) -> float:
        if name.startswith("map"):
            return float(mean_over_classes(self.by_class(name)))
        return float(self._rates(name, *(counts.sum() for counts in self.class_counts())))

    def evidence(self, measure: str) -> int:
        return len(self._trials(measure)[0])

    def interval(self, measure: str) -> Rate:
        hits, labels, photos = self._trials(measure)
        if measure.startswith("map"):
            return interval_of(mean_over_classes(self.drawn(measure)), labels, self.clusters[photos])
        return rate_of(hits, self.clusters[photos])

    def class_rates(self, measure: str) -> list[tuple[Rate, int]]:
        (hits, labels, photos), rates = self._trials(measure), []
        drawn = self.drawn(measure) if measure.startswith("map") else None
        for label in range(len(self.class_names)):
            clusters = self.clusters[photos[own := labels == label]]
            rate = (
                rate_of(hits[own], clusters) if drawn is None else interval_of(drawn[:, label], labels[own], clusters)
            )
            rates.append((rate, len(clusters)))
        return rates
