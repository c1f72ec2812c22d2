"""For `select`: the pictures in which the model expects to miss most of each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data.sampling import ranks_within
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.runs.folder import Files
from sorespot.core.runs.options import cluster_column
from sorespot.core.runs.report import InRun, Next, Opens, Report, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.features.select.round import Round, RoundRequest
from sorespot.tasks.segmentation.data import Pictures, read_answers
from sorespot.tasks.segmentation.models import Runnable
from sorespot.tasks.segmentation.overlays import Overlays
from sorespot.tasks.segmentation.prelabels import EXPORT, labelling_files
from sorespot.tasks.segmentation.segmented import Segmented
from sorespot.tasks.whole_photos.traits import PhotoTraits


def shares_of_misses(seen: Segmented) -> np.ndarray:
    """(pictures, classes): each picture's share of the pixels of a class that the model expects to miss in the pool.

    So every class counts alike, as in mIoU. One that the model sees nowhere does not count.
    """
    expected = seen.records["expected_misses"]
    is_seen = seen.records["said"].any(0)
    return np.asarray(expected * is_seen / expected.sum(0).clip(1e-9) / is_seen.sum())


def _tell_what_is_unused(request: RoundRequest) -> None:
    if request.reference is not None:
        notices.skip("--reference", "a segmenter's pictures are ranked without it")
    if request.session.encoders_for(request.pool.medium):
        notices.skip("--encoder", "a segmenter's pictures are ranked without it")
    if not isinstance(request.session.model, Runnable):
        notices.skip("the model's doubt", "only its masks are known, so the length of their edges stands in")


@dataclass
class MaskRound(Round):
    seen: Segmented
    shares: np.ndarray
    picks: np.ndarray
    """Places among the pictures that were seen."""
    answered: int
    cluster: str | None

    LABELLING: ClassVar = f"mend the masks in CVAT, and unzip its export as {EXPORT}/"

    def __post_init__(self) -> None:
        names = self.seen.names
        self._rows = self.seen.rows[self.picks]
        self._overlays = Overlays(self.seen.pictures, {"model": self.seen})
        self.ids = [self.seen.pictures.ids[row] for row in self._rows.tolist()]
        largest = self.seen.records["said"][self.picks].argmax(1)
        of_the_others = np.where(np.arange(len(names)) == largest[:, None], -1, self.shares[self.picks])
        self.predicted = [names[label] for label in largest]
        self.suspected = [names[label] for label in of_the_others.argmax(1)]
        self.scores = self.shares[self.picks].sum(1).tolist()

    @classmethod
    def of(cls, request: RoundRequest) -> Self:
        pool = request.pool
        assert isinstance(pool, Pictures)
        _tell_what_is_unused(request)
        answered = list(read_answers(pool, request.labels))
        cluster = cluster_column(pool, request.cluster)
        seen = Segmented.of(request.runner, pool, np.arange(len(pool)), is_judged=False)
        shares = shares_of_misses(seen)
        clusters = PhotoTraits.of(request.runner, pool, cluster).clusters.dense[seen.rows]
        is_answered = np.isin(seen.rows, answered)
        order = np.lexsort([-shares.sum(1), ~is_answered])
        order = order[ranks_within(clusters[order]).argsort(kind="stable")]  # each cluster's first before any second
        return cls(seen, shares, order[~is_answered[order]][: request.wanted], len(answered), cluster)

    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        return [*given, InRun(EXPORT)]

    def summary(self) -> dict[str, Any]:
        return {"selected": len(self.picks), "answered": self.answered, "expected_share": sum(self.scores)}

    def files(self) -> Files:
        lines = zip(range(1, len(self.ids) + 1), self.ids, self.predicted, self.suspected, self.scores)
        yield "selection.csv", csv_bytes(["rank", "id", "predicted", "suspected", "score"], lines)
        yield from labelling_files(self.seen.runner.subject, self.seen.pictures, self._rows)

    def _gallery(self) -> Gallery:
        columns: dict[str, Any] = {"suspected": self.suspected, "score": np.array(self.scores)}
        titles = {"suspected": "most likely missed"}
        return Gallery(self.seen.pictures, self._rows, columns, titles=titles, painting=self._overlays.painting())

    def _sections(self) -> Iterator[Section]:
        captions = {row: f"may miss {name}" for row, name in zip(self._rows.tolist(), self.suspected)}
        tiles = partial(self._overlays.tiles, self._rows, captions.__getitem__)
        shows = Opens(f"See all {len(self.picks):,}", {})
        yield Section("The first picks", "Each beside the model's mask.", tiles=tiles, shows=shows)

    def report(self, step: Next) -> Report:
        size = f"{len(self.picks):,} of {count(len(self.seen.pictures), 'picture')}"
        share = f"{sum(self.scores):.0%}"
        return Report(
            f"Selected {size}. By the model's own doubt they hold {share} of its missed pixels, class by class.",
            notes=["That is a guess, and it cannot see the errors that the model is sure of."],
            figures=[(f"{len(self.picks):,}", "pictures to label"), (share, "of the expected misses")],
            sections=list(self._sections()),
            next=step,
            actions=[("How to label them", "cvat/README.txt")],
            gallery=self._gallery,
        )
