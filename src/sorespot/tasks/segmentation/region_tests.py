"""For `replay`: each labelled region is a test, and so is each picture's having no region of a class that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.stats.clusters import Clusters
from sorespot.features.replay.report import Outcome, Outcomes
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.overlays import Overlays
from sorespot.tasks.segmentation.scorecard import FOUND_IOU, MaskScorecard
from sorespot.tasks.segmentation.segmented import Segmented, SegmenterRunner

_NOTHING_ELSE = "no other class"
_LEAST_FALSE_SHARE = 0.01  # of the judged pixels


def _tests_of(card: MaskScorecard, place: int) -> Iterator[Outcome]:
    """A suite's picture tests only the regions that it was made to lose."""
    pictures = card.source
    records = {name: card.seen.records[name][place] for name in ("labelled", "said", "taken_for", "taken")}
    row = int(card.rows[place])
    digest = pictures.digest(row)

    def test(name: str, pixels: int, said: str, passed: bool) -> Outcome:
        own_digest = "h" + store.fingerprint(digest, name, pixels)[:11]
        return Outcome(row, f"{pictures.ids[row]} #{name}", own_digest, name, name if passed else said, passed)

    for label in np.flatnonzero(records["labelled"]).tolist():
        name = card.class_names[label]
        if pictures.tested is None or name in pictures.tested[row]:
            said = card.class_names[records["taken_for"][label]] if records["taken"][label] else "another shape"
            yield test(name, int(records["labelled"][label]), said, bool(card.ious[place, label] >= FOUND_IOU))
    if pictures.tested is None and not records["labelled"].all():
        invented = np.where(records["labelled"], 0, records["said"])
        is_clean = bool(invented.max() <= _LEAST_FALSE_SHARE * records["labelled"].sum())
        yield test(_NOTHING_ELSE, 0, card.class_names[int(invented.argmax())], is_clean)


@dataclass(frozen=True, kw_only=True)
class RegionOutcomes(Outcomes):
    overlays: Overlays

    @classmethod
    def of(cls, runner: SegmenterRunner, source: Pictures) -> Self:
        seen = Segmented.of(runner, source, source.labelled_rows)
        card = MaskScorecard(seen, Clusters.independent(len(source)))
        tests: list[Outcome] = []
        unread = []
        for place, row in enumerate(card.rows.tolist()):
            if card.answered[place]:
                tests += _tests_of(card, place)
            else:
                unread += [(test.id, source.skipped[row]) for test in _tests_of(card, place)]
        misfit = card.misfit() if source.tested is None else None
        return cls(source, Classes(seen.names), tests, unread, misfit, overlays=Overlays(source, {"model": seen}))

    def tiles(self) -> Iterator[Tile]:
        captions = {test.row: f"{test.label} → {test.predicted}" for test in self.gated}
        return self.overlays.tiles(list(captions), captions.__getitem__)

    def gallery(self) -> Gallery:
        return replace(super().gallery(), painting=self.overlays.painting())
