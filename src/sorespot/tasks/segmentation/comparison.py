"""Two segmenters on the same labelled pictures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.chance import Misfit
from sorespot.core.data.classes import Classes
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.gate import Gate, Versions
from sorespot.core.gate.classes import COLLAPSE, LOST_RECALL
from sorespot.core.runs.folder import Files
from sorespot.core.runs.options import cluster_column
from sorespot.core.runs.report import InRun, Opens, Section, Table
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.resampling import Estimated
from sorespot.features.diff.comparison import Comparison, Details, Request
from sorespot.features.diff.verdict import points_of
from sorespot.features.evaluate import Measure
from sorespot.features.evaluate.scorecard import percent
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.error_report import picture_mious
from sorespot.tasks.segmentation.overlays import Overlays
from sorespot.tasks.segmentation.scorecard import FOUND_IOU, MaskScorecard
from sorespot.tasks.segmentation.segmented import Segmented
from sorespot.tasks.segmentation.videos import clusters_of

_FEWEST_SCENES = 3  # that have a class, for its fall to hold up the gate
_LEAST_COLLAPSE = 0.03  # of IoU


@dataclass(frozen=True)
class MaskGate(Gate):
    unjudged: str | None = None
    """The class that stands for ignored pixels."""

    DECISION: ClassVar = "region"

    @cached_property
    def absent(self) -> list[str]:
        return [name for name in super().absent if name != self.unjudged]


@dataclass(frozen=True)
class MaskComparison(Comparison):
    request: Request
    old: MaskScorecard
    new: MaskScorecard

    NO_SLICES = "a segmenter's are not sought"

    @classmethod
    def settled(cls, request: Request) -> None:
        """A segmenter's card leaves nothing open."""

    @classmethod
    def compared(cls, request: Request, settled: None) -> Self:
        pictures = request.source
        assert isinstance(pictures, Pictures)
        rows = pictures.labelled_rows
        if unlabelled := len(pictures) - len(rows):
            notices.skip("pictures without a mask", f"{unlabelled:,} of {len(pictures):,} are not compared")
        request = replace(request, cluster=cluster_column(pictures, request.cluster))
        clusters = clusters_of(request.old.runner, pictures, request.cluster)
        old, new = (Segmented.of(side.runner, pictures, rows) for side in (request.old, request.new))
        return cls(request, MaskScorecard(old, clusters), MaskScorecard(new, clusters))

    @property
    def clusters(self) -> Clusters:
        return self.old.clusters

    @cached_property
    def _versions(self) -> Versions:
        regions = len(self.old.matches)
        return Versions(self.old.matches, self.new.matches, np.zeros(regions), np.ones(regions, bool))

    def misfits(self) -> tuple[Misfit | None, Misfit | None]:
        return self.old.misfit(), self.new.misfit()

    def change_in(self, measure: Measure) -> Estimated:
        return measure.change(self.old, self.new, self._versions, self.request.seed)

    def _falling_classes(self) -> Iterator[Measure]:
        """Those whose IoU falls far. A mean over many classes would hide one, and a thin class has no found region."""
        old, new = (card[self.old.answered] for card in (self.old, self.new))
        for name, (rate, scenes), after in zip(old.class_names, old.class_rates("iou"), new.by_class("iou")):
            far = max(_LEAST_COLLAPSE, self.request.tolerance, min(LOST_RECALL, COLLAPSE * rate.value))
            if scenes >= _FEWEST_SCENES and rate.value - np.nan_to_num(after) > far:
                yield Measure("iou", label=name)

    def gate(self) -> Gate:
        measures = [Measure("miou"), *self._falling_classes()]
        names = self.old.class_names
        unjudged = self.old.source.coding.unjudged_class
        return MaskGate(
            self._versions,
            Classes(names),
            self.request.tolerance,
            measured={measure.name + measure.about: self.change_in(measure) for measure in measures},
            unjudged=None if unjudged is None else names[unjudged],
        )

    def details(self, gate: Gate, budget: int | str | None, effort: float) -> Details:
        return MaskDetails(self.old, self.new, self._versions)


@dataclass
class MaskDetails(Details):
    old: MaskScorecard
    new: MaskScorecard
    versions: Versions

    LABELLING: ClassVar = ""

    def __post_init__(self) -> None:
        self.asked = np.zeros(0, int)
        self._before = picture_mious(self.old)
        self._after = picture_mious(self.new)
        self._order = np.argsort(self._after - self._before, kind="stable")
        self._overlays = Overlays(self.old.source, {"old": self.old.seen, "new": self.new.seen})

    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        return list(given)

    def summary(self) -> dict[str, Any]:
        sides = {"old": self.old, "new": self.new}
        measures = {role: {name: card.measure(name) for name in card.MEASURES} for role, card in sides.items()}
        return {"inputs": len(self.old), "clusters": self.old.clusters.count, **measures}

    def notes(self) -> list[str]:
        fixed, regressed = (int(mask.sum()) for mask in (self.versions.fixed, self.versions.regressed))
        regions = count(len(self.old.matches), "region")
        return [
            f"Of {regions}, {fixed:,} are newly found and {regressed:,} no longer. A region is one class in one "
            f"picture, and is found at an IoU of {FOUND_IOU:g}."
        ]

    def advice(self, gate: Gate) -> Iterator[str]:
        if not (self.old.answered & self.new.answered).all():
            yield "Some pictures lack an answer, and count against the gate. Mend or remove them."
        yield "More labelled pictures, from other scenes, or a larger --tolerance would decide."

    def figures(self) -> list[tuple[str | Opens, str]]:
        return [
            (f"{percent(self.old.measure(name))} → {percent(self.new.measure(name))}", self.old.title(name))
            for name in self.old.MEASURES
        ]

    def _class_section(self) -> Section:
        before, after = (card.by_class("iou") for card in (self.old, self.new))
        gains = np.nan_to_num(after) - np.nan_to_num(before)
        rows = [
            [self.old.class_names[at], percent(before[at]), percent(after[at]), points_of(gains[at], 1)]
            for at in np.argsort(gains, kind="stable")
            if not np.isnan([before[at], after[at]]).all()
        ]
        return Section(
            "IoU by class", "The greatest loss comes first.", table=Table(["Class", "Old", "New", "Points"], rows)
        )

    def _caption(self, row: int) -> str:
        place = np.searchsorted(self.old.rows, row)
        return f"mIoU {percent(self._before[place])} → {percent(self._after[place])}"

    def sections(self, by_class: list[Section]) -> list[Section]:
        gains = (self._after - self._before)[self._order]
        rows = self.old.rows[self._order]
        pictured = [
            Section(title, self._overlays.legend(), tiles=partial(self._overlays.tiles, own, self._caption))
            for title, own in (("Most worsened", rows[gains < 0]), ("Most improved", rows[gains > 0][::-1]))
            if len(own)
        ]
        regions = [replace(section, title="Regions found, by class") for section in by_class]
        return [self._class_section(), *pictured, *regions]

    def files(self) -> Files:
        ids = self.old.source.ids
        lines = ([ids[self.old.rows[at]], float(self._before[at]), float(self._after[at])] for at in self._order)
        yield "changes.csv", csv_bytes(["id", "old_miou", "new_miou"], lines)

    def gallery(self) -> Gallery:
        """An item for each region that changed, and then for each other picture."""
        versions = self.versions
        regions = np.concatenate([np.flatnonzero(versions.regressed), np.flatnonzero(versions.fixed)])
        changed = np.searchsorted(self.old.rows, versions.old.rows[regions])
        others = self._order[~np.isin(self._order, changed)]
        places = np.concatenate([changed, others])
        outcomes = np.where(versions.fixed[regions], "fixed", "regressed").tolist()
        columns: dict[str, Any] = {
            "outcome": [*outcomes, *["unchanged"] * len(others)],
            "label": [*(self.old.class_names[label] for label in versions.old.truth[regions]), *[""] * len(others)],
            "old": self._before[places],
            "new": self._after[places],
        }
        return Gallery(self.old.source, self.old.rows[places], columns, painting=self._overlays.painting())
