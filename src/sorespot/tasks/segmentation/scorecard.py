"""A segmenter's measures on some pictures, as rules, groups and gates ask for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sorespot.core.chance import Misfit
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import OTHER
from sorespot.core.matches import NO_ANSWER, Matches
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, mean_over_classes
from sorespot.core.stats.resampling import draws_of, resampled_rate
from sorespot.features.evaluate.scorecard import Curve, Scorecard, Truth, ratio
from sorespot.tasks.segmentation.conditions import masks_under_conditions
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.doubts import misfit_of
from sorespot.tasks.segmentation.models import Segmenter
from sorespot.tasks.segmentation.segmented import Segmented, SegmenterRunner
from sorespot.tasks.segmentation.videos import clusters_of
from sorespot.tasks.whole_photos.traits import worth_of_photos

FOUND_IOU = 0.5
"""A region is all the pixels of one class in one picture. It is found from this IoU on."""


def _fraction(measure: str, records: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The numerator and the denominator of a measure, for each picture and class."""
    hits = records["hits"]
    labelled = records["labelled"]
    said = records["said"]
    if measure == "boundary_iou":
        return records["boundary_hits"], records["boundary_union"]
    if measure == "dice":
        return 2 * hits, labelled + said
    if measure == "precision":
        return hits, said
    return (hits, labelled) if measure in ("recall", "pixel_accuracy") else (hits, labelled + said - hits)


@dataclass(frozen=True)
class MaskScorecard(Scorecard):
    seen: Segmented
    every_cluster: Clusters
    """For every row of the data."""

    costs = None
    MEASURES: ClassVar[Sequence[str]] = ("miou", "dice", "boundary_iou", "pixel_accuracy")
    CLASS_MEASURES: ClassVar[Sequence[str]] = ("iou", "dice", "boundary_iou", "recall", "precision")
    WITH_INTERVALS: ClassVar[Sequence[str]] = (*MEASURES, "iou", "recall", "precision")
    GROUP_MEASURES: ClassVar[Sequence[str]] = MEASURES[1:]
    TITLES: ClassVar[Mapping[str, str]] = {"miou": "mIoU", "iou": "IoU", "dice": "Dice", "boundary_iou": "boundary IoU"}
    NOUN: ClassVar[str] = "pixel"
    ROW_NOUN: ClassVar[str] = "picture"
    RANKS_GROUPS: ClassVar[bool] = False
    ON_GROUPS: ClassVar[str] = "A group's mIoU is over the classes that it has, or that the model sees in it."
    LISTS_UNCHANGED: ClassVar[bool] = True

    @classmethod
    def classes_of(cls, model: Segmenter, source: Source) -> Classes:
        return Classes(model.names)

    @classmethod
    def truth_of(cls, model: Segmenter, source: Source, files: list[Any]) -> Truth:
        assert isinstance(source, Pictures)
        return Truth(source, np.zeros(len(source), int), source.labelled_rows)

    @classmethod
    def measured(cls, runner: SegmenterRunner, truth: Truth, cluster: str | None) -> Self:
        assert isinstance(truth.source, Pictures)
        return cls(Segmented.of(runner, truth.source, truth.rows), clusters_of(runner, truth.source, cluster))

    @property
    def source(self) -> Pictures:  # type: ignore[override]
        return self.seen.pictures

    @property
    def rows(self) -> np.ndarray:
        return self.seen.rows

    @cached_property
    def clusters(self) -> Clusters:
        return self.every_cluster[self.rows]

    @property
    def answered(self) -> np.ndarray:
        return self.seen.records["answered"]

    @property
    def class_names(self) -> Sequence[str]:
        return self.seen.names

    @property
    def absent_classes(self) -> list[str]:
        unjudged = self.source.coding.unjudged_class
        return [name for name in super().absent_classes if unjudged is None or name != self.class_names[unjudged]]

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, seen=self.seen[chosen])

    @cached_property
    def ious(self) -> np.ndarray:
        """(pictures, classes)."""
        return np.asarray(ratio(*_fraction("iou", self.seen.records)))

    @cached_property
    def matches(self) -> Matches:  # type: ignore[override]
        """Each labelled region is a decision."""
        places, labels = np.nonzero(self.seen.records["labelled"])
        ious = self.ious[places, labels]
        answers = np.select([~self.answered[places], ious >= FOUND_IOU], [NO_ANSWER, labels], OTHER)
        return Matches(self.rows[places], labels, answers, ious, self.clusters[places])

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        hits, labelled, said = (self.seen.records[name].sum(0) for name in ("hits", "labelled", "said"))
        return hits, labelled, said

    def _weighted(self, measure: str, counts: np.ndarray) -> np.ndarray:
        """(draws, classes), where `counts` say how often each picture counts in each draw."""
        above, below = (counts @ part.astype(float) for part in _fraction(measure, self.seen.records))
        if measure == "pixel_accuracy":
            above, below = (part.sum(1, keepdims=True) for part in (above, below))
        return np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)

    def drawn(self, measure: str, label: int | None, draws: Iterable[np.ndarray]) -> np.ndarray:
        values = self._weighted(measure, np.array(list(draws)))
        return mean_over_classes(values) if label is None else values[:, label]

    def by_class(self, measure: str) -> np.ndarray:
        return np.asarray(self._weighted(measure, np.ones((1, len(self))))[0])

    def measure(self, name: str) -> float:
        return float(self.drawn(name, None, [np.ones(len(self))])[0])

    def evidence(self, measure: str) -> int:
        """The labelled regions, where the pictures of one cluster share the worth of one."""
        regions = np.count_nonzero(self.seen.records["labelled"], axis=1)
        return round(regions @ worth_of_photos(self.clusters))

    @cached_property
    def _draws(self) -> np.ndarray:
        return np.array(list(draws_of(self.clusters, self.seen.runner.seed)))

    def interval(self, measure: str) -> Rate:
        return resampled_rate(self.drawn(measure, None, self._draws), self.clusters.count)

    def class_rates(self, measure: str) -> list[tuple[Rate, int]]:
        has_class = _fraction(measure, self.seen.records)[1] > 0
        scenes = [self.clusters[column].count if column.any() else 0 for column in has_class.T]
        drawn = self._weighted(measure, self._draws).T
        return [(resampled_rate(values, count), count) for values, count in zip(drawn, scenes)]

    def misfit(self) -> Misfit | None:
        answered = self[self.answered]
        return misfit_of(answered.seen.records, answered.measure("miou"), self.class_names)

    def under_conditions(self, runner: SegmenterRunner, effort: float) -> list[Curve]:
        sample, changed = masks_under_conditions(self.seen[self.answered], effort)
        unchanged = replace(self, seen=sample).main_rate
        return [
            Curve(condition, len(sample.rows), [unchanged, *(replace(self, seen=one).main_rate for one in each)])
            for condition, each in changed
        ]
