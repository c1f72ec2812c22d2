"""For `generate`: mild changes under which a found object is lost, saved with the labels moved to match."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from sorespot.core import notices
from sorespot.core.card import Span
from sorespot.core.data import Source
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.medium import Preview, encoded
from sorespot.core.runs.report import Bar, Next, Report, Section, Table, Tile
from sorespot.features.generate.searching import Searched, SearchRequest
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.changes import Seed, natural_spans
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import category_ids, labels_json
from sorespot.tasks.detection.detections import Detections, DetectorRunner
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.search import Attempt, Search

_SEEDS, _SEEDS_IF_LARGE, _STEPS, _SHOWN = 100, 20, 20, 24


@dataclass(frozen=True)
class _Test:
    """Its picture is kept as a file, which is smaller."""

    id: str
    seed_id: str
    png: bytes
    size: tuple[int, int]
    truth: Boxes
    lost: np.ndarray
    before: np.ndarray
    after: np.ndarray
    changes: Sequence[str]
    words: str
    views: Sequence[tuple[str, Preview]]

    @classmethod
    def of(cls, number: int, seed_id: str, search: Search, attempt: Attempt) -> "_Test":
        focus, views = int(attempt.margins.argmin()), []
        for name, picture, truth, found, tone in (
            ("found", search.picture, search.seed.truth, search.found, pictures.LABEL),
            ("lost", attempt.picture, attempt.truth, attempt.found, pictures.MISSED),
        ) * (number < _SHOWN):
            boxes = np.vstack([truth.xywh[focus], found.xywh[found.score >= search.threshold]])
            views.append((name, pictures.drawn_on(picture, boxes, [tone, *[pictures.ANSWER] * len(boxes)], 0)))
        kept = np.flatnonzero(attempt.truth.area > 0)
        kept = kept[np.argsort(attempt.margins[kept], kind="stable")]
        each = attempt.truth[kept], attempt.lost[kept], search.before[kept], attempt.scores[kept]
        content, words = encoded(attempt.picture, "PNG"), search.seed.words(attempt.amounts)
        return cls(
            f"tests/{number:05}.png", seed_id, content, attempt.picture.size, *each, list(attempt.amounts), words, views
        )


def _files(tests: Sequence[_Test], seen: Detections) -> Iterator[tuple[str, bytes]]:
    yield from ((test.id, test.png) for test in tests)
    images = [
        {"id": at + 1, "file_name": t.id, "width": t.size[0], "height": t.size[1], "seed_id": t.seed_id}
        for at, t in enumerate(tests)
    ]
    truth = Boxes.joined([replace(test.truth, photo=0 * test.truth.photo + at) for at, test in enumerate(tests)])
    categories = dict(zip(category_ids(seen.photos, len(seen.names)), seen.names))
    yield (
        "tests.json",
        labels_json(images, truth, categories, {"test": [one for test in tests for one in test.lost.tolist()]}),
    )
    lines = (
        [
            t.id,
            t.seed_id,
            seen.names[t.truth.label[at]],
            float(t.before[at]),
            float(t.after[at]),
            t.words,
            *t.truth.xywh[at].round(2).tolist(),
        ]
        for t in tests
        for at in np.flatnonzero(t.lost)
    )
    yield (
        "tests.csv",
        csv_bytes(["id", "seed_id", "label", "score_before", "score", "changes", "x", "y", "width", "height"], lines),
    )


def _report(tests: Sequence[_Test], names: Sequence[str], searched: int, threshold: float, step: Next) -> Report:
    verdict = (
        f"Natural changes lose an object in {len(tests):,} of the {count(searched, 'photo')} in which one was found."
    )
    note = f"An object is lost when its score falls clearly, to below the threshold of {threshold:g}."
    if not tests:
        return Report(verdict, notes=[note, "That proves nothing: more --steps or seeds may find some."])
    uses = Counter(name for test in tests for name in test.changes).most_common()
    table = Table(
        ["Change", "Tests that need it"], [[name, Bar(size / len(tests), f"{size:,}")] for name, size in uses]
    )
    tiles = [
        Tile(
            t.views,
            f"{names[t.truth.label[0]]}: {t.before[0]:.2f} → {t.after[0]:.2f}",
            f"{t.words} · id {t.seed_id}",
            is_large=True,
        )
        for t in tests[:_SHOWN]
    ]
    legend = pictures.legend(("the label", "the model's boxes", "", "the lost object"))
    sections = [Section("The tests", legend, tiles=lambda: tiles), Section("What they have in common", table=table)]
    return Report(
        verdict, "warning", [note], [(f"{len(tests) / searched:.0%}", "of the photos lose an object")], sections, step
    )


def _before_the_search(runner: DetectorRunner, photos: Photos, rows: np.ndarray) -> tuple[Detections, float, Boxes]:
    """The boxes, the threshold and the truth. The threshold is that of `evaluate`, which takes every photo."""
    is_fitted = photos.truth and not runner.subject.threshold
    seen = Detections.of(runner, photos, None if is_fitted else rows)
    threshold = seen.settled_threshold(seen.matched() if is_fitted else None)
    if photos.truth:
        return seen, threshold, photos.truth
    notices.skip("labels", "the photos have none, so the model's own boxes are taken for the truth")
    return seen, threshold, seen.found[seen.found.score >= threshold]


@dataclass
class BoxSearch(Searched):
    seen: Detections
    threshold: float
    seeds: int
    tests: list[_Test] = field(default_factory=list)
    searched: int = 0
    evaluations: int = 0

    @classmethod
    def strata(cls, model: Detector, seeds: Source) -> np.ndarray:
        return np.zeros(len(seeds), int)

    @classmethod
    def usual_seeds(cls, model: Detector, seeds: Source) -> tuple[None, int]:
        return None, _SEEDS_IF_LARGE if model.is_large else _SEEDS

    @classmethod
    def seeds_of_a_scan(cls, model: Detector, seeds: Source, effort: float) -> int:
        return max(2, round(effort * cls.usual_seeds(model, seeds)[1] / 2))

    @classmethod
    def of(cls, request: SearchRequest) -> Self:
        photos, rows = request.seeds, request.rows
        assert isinstance(photos, Photos)
        spans = natural_spans(request.runner.subject.card, photos.medium)
        seen, threshold, truth = _before_the_search(request.runner, photos, rows)
        found = cls(seen, threshold, len(rows))
        found.stopped_after = None
        with request.stop.on_interrupt():
            for reached, row in enumerate(notices.track(rows.tolist(), "searching")):
                if request.stop:
                    found.stopped_after = reached, len(rows)
                    break
                found._search(row, truth, spans, request.steps or _STEPS)
        found._list_tests()
        return found

    def _search(self, row: int, truth: Boxes, spans: Mapping[str, Span], steps: int) -> None:
        seen, photos = self.seen, self.seen.photos
        detector = seen.detector.runnable("`generate`")
        if not (seed := Seed.of(detector, photos, row, truth)):
            return
        generator = np.random.default_rng(photos.keys(np.array([row]), seen.runner.seed)[0])
        search = Search(
            seed, lambda one: seen.numbering.applied(detector.detect(one)), self.threshold, spans, generator
        )
        if attempt := search.run(steps):
            self.tests.append(_Test.of(len(self.tests), photos.ids[row], search, attempt))
        self.searched += bool(search.targets.any())
        self.evaluations += search.evaluations

    def _list_tests(self) -> None:
        self.x = np.empty(len(self.tests), object)
        for at, test in enumerate(self.tests):
            self.x[at] = np.array(Image.open(io.BytesIO(test.png)))
        self.y = np.array([test.truth.label[0] for test in self.tests], int)
        self.ids = [test.id for test in self.tests]
        self.seed_ids = [test.seed_id for test in self.tests]
        self.predicted = [""] * len(self.tests)

    def summary(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "seeds": self.seeds,
            "searched_seeds": self.searched,
            "broken_seeds": len(self.tests),
            "evaluations": self.evaluations,
            "failures": sum(int(test.lost.sum()) for test in self.tests),
        }

    def files(self) -> Iterator[tuple[str, bytes]]:
        return _files(self.tests, self.seen)

    def report(self, step: Next) -> Report:
        return _report(self.tests, self.seen.names, self.searched, self.threshold, step)
