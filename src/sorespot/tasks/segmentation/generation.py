"""For `generate`: mild changes under which a found region is lost, saved with the masks moved to match."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import Image

from sorespot.core import notices
from sorespot.core.card import Span
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.medium import encoded
from sorespot.core.runs.report import Bar, Next, Report, Section, Table, Tile
from sorespot.core.stats.clusters import Clusters
from sorespot.features.generate.recognition import Recognition
from sorespot.features.generate.searching import SearchRequest
from sorespot.tasks.segmentation.data import TESTED_HEADING, Pictures
from sorespot.tasks.segmentation.data.masks import IGNORED
from sorespot.tasks.segmentation.data.palette import Palette
from sorespot.tasks.segmentation.overlays import KIND_COLOURS, TILES, Overlays, legend_of
from sorespot.tasks.segmentation.scorecard import FOUND_IOU
from sorespot.tasks.segmentation.search import Attempt, Search
from sorespot.tasks.segmentation.segmented import SegmenterRunner, in_classes_of
from sorespot.tasks.segmentation.videos import clusters_of
from sorespot.tasks.whole_photos.campaign import PhotoCampaign
from sorespot.tasks.whole_photos.changes import SeedPhoto, natural_spans

_STEPS = 10
_HEADER = ["path", "mask", "seed_id", TESTED_HEADING, "iou_before", "iou", "changes", "strength"]


@dataclass(frozen=True)
class _Test:
    row: int
    attempt: Attempt
    before: float
    """The IoU, in the seed, of the class that is most clearly lost."""
    words: str
    strength: float

    @property
    def label(self) -> int:
        return int(self.attempt.margins.argmin())


@dataclass
class MaskSearch(PhotoCampaign):
    runner: SegmenterRunner
    pictures: Pictures
    tests: list[_Test] = field(default_factory=list)

    SEEDS = 20
    SEEDS_IF_LARGE = 10

    @classmethod
    def of(cls, request: SearchRequest) -> Self:
        pictures = request.seeds
        assert isinstance(pictures, Pictures)
        spans = natural_spans(request.runner.subject.card, pictures.medium)
        if unlabelled := len(set(request.rows.tolist()) - set(pictures.masks)):
            notices.skip("labels", f"{count(unlabelled, 'seed has', 'seeds have')} none, so the model's mask stands in")
        found = cls(request.runner, pictures, seeds=len(request.rows))
        found._search_each(request, lambda row: found._search(row, spans, request.steps or _STEPS))
        tests = found.tests
        changed = [test.attempt.picture for test in tests]
        found._list_tests(request, [test.row for test in tests], changed, [test.strength for test in tests])
        found.y = np.array([test.label for test in tests], int)
        found.ids = [f"tests/{at:05}.png" for at in range(len(tests))]
        found.recognition = Recognition.none(len(tests))
        found.unrecognised = []
        return found

    def _mask_of(self, picture: Image.Image) -> np.ndarray:
        segmenter = self.runner.subject.runnable("`generate`")
        answer = in_classes_of(self.pictures, segmenter, segmenter.segment(picture))
        return answer.mask if answer else np.full(picture.size[::-1], IGNORED, np.uint8)

    def _search(self, row: int, spans: Mapping[str, Span], steps: int) -> Search | None:
        pictures = self.pictures
        if not (seed := SeedPhoto.read(pictures, row, self.runner.subject.runnable("`generate`").side)):
            return None
        generator = np.random.default_rng(pictures.keys(np.array([row]), self.runner.seed)[0])
        search = Search(seed, pictures.truth(row), self._mask_of, len(pictures.coding.names), spans, generator)
        if attempt := search.run(steps):
            before = float(search.before[attempt.margins.argmin()])
            self.tests.append(_Test(row, attempt, before, seed.words(attempt.amounts), search.strength(attempt)))
        return search

    def _clusters(self, column: str | None) -> Clusters:
        return clusters_of(self.runner, self.pictures, column)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"failures": sum(int(test.attempt.lost.sum()) for test in self.tests)}

    def files(self) -> Iterator[tuple[str, bytes]]:
        """The masks are in colours with a table of their names, so that no card can read them otherwise."""
        palette = Palette.of(self.pictures.coding, unjudged_name="void")
        lines = []
        for sample, seed_id, test in zip(self.ids, self.seed_ids, self.tests):
            attempt = test.attempt
            mask_file = sample.replace("tests/", "masks/")
            yield sample, encoded(attempt.picture, "PNG")
            yield mask_file, palette.png(attempt.truth)
            lost = ";".join(self.pictures.coding.names[label] for label in np.flatnonzero(attempt.lost))
            after = float(attempt.ious[test.label])
            lines.append([sample, mask_file, seed_id, lost, test.before, after, test.words, test.strength])
        yield "labelmap.txt", palette.labelmap()
        yield "tests.csv", csv_bytes(_HEADER, lines)

    def _tiles(self, overlays: Overlays) -> Iterator[Tile]:
        for test, seed_id in zip(self.tests[:TILES], self.seed_ids):
            attempt = test.attempt
            caption = (
                f"{self.pictures.coding.names[test.label]}: IoU {test.before:.2f} → {attempt.ious[test.label]:.2f}"
            )
            view = overlays.sheet(attempt.picture, attempt.truth, attempt.mask)
            yield Tile([("", view)], caption, f"{test.words} · id {seed_id}", is_sheet=True)

    def report(self, step: Next) -> Report:
        tests = self.tests
        verdict = f"Natural changes lose a region in {len(tests):,} of {count(len(self.searched), 'picture')}."
        note = f"A region is one class in one picture. It is lost when its IoU falls clearly, to below {FOUND_IOU:g}."
        if not tests or not self.mildness:
            return Report(verdict, notes=[note, "That proves nothing: more --steps or seeds may find some."])
        uses = Counter(name for test in tests for name in test.attempt.amounts).most_common()
        rows = [[name, Bar(size / len(tests), f"{size:,}")] for name, size in uses]
        overlays = Overlays(self.pictures, {})
        sections = [
            self.mildness.section(),
            Section("The tests", legend_of(KIND_COLOURS), tiles=lambda: self._tiles(overlays)),
            Section("What they have in common", table=Table(["Change", "Tests that need it"], rows)),
        ]
        figures = [
            (f"{len(tests) / len(self.searched):.0%}", "of the pictures lose a region"),
            *self.mildness.figures(),
        ]
        return Report(f"{verdict} {self.mildness.sentence()}", "warning", [note], figures, sections, step)
