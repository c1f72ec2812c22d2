"""For `generate`: mild changes under which a found object is lost, saved with the labels moved to match."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sorespot.core import notices
from sorespot.core.card import Span
from sorespot.core.data.tables import csv_bytes
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count
from sorespot.core.medium import Preview, encoded
from sorespot.core.runs.report import Bar, Next, Report, Section, Table, Tile
from sorespot.core.stats.clusters import Clusters
from sorespot.features.generate.recognition import MOST_EXAMPLES, UNRECOGNISED, Question, Recognition
from sorespot.features.generate.searching import SearchRequest
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import OBJECT, Boxes
from sorespot.tasks.detection.changes import Seed
from sorespot.tasks.detection.crops import CROPS, Crops, cropped
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import category_ids, labels_json
from sorespot.tasks.detection.detections import Detections, DetectorRunner
from sorespot.tasks.detection.search import Attempt, Search
from sorespot.tasks.whole_photos.campaign import PhotoCampaign
from sorespot.tasks.whole_photos.changes import natural_spans
from sorespot.tasks.whole_photos.traits import PhotoTraits

_STEPS = 20
_SHOWN = 24


@dataclass(frozen=True)
class _Test:
    """A changed photo on which an object is lost. Its picture is kept as a file, which is smaller."""

    id: str
    seed_id: str
    png: bytes
    size: tuple[int, int]
    truth: Boxes
    """The most clearly lost first."""
    lost: np.ndarray
    """For each of those labels, as are its scores `before` and `after` the change."""
    before: np.ndarray
    after: np.ndarray
    changes: Sequence[str]
    words: str
    views: Sequence[tuple[str, Preview]]
    row: int
    places: np.ndarray
    """Of its labels among the seed's."""
    strength: float

    @property
    def picture(self) -> Image.Image:
        return Image.open(io.BytesIO(self.png))

    @classmethod
    def of(cls, number: int, row: int, seed_id: str, search: Search, attempt: Attempt) -> "_Test":
        focus = int(attempt.margins.argmin())
        views = []

        def view(picture: Image.Image, truth: Boxes, found: Boxes, tone: int) -> Preview:
            boxes = np.vstack([truth.xywh[focus], found.xywh[found.score >= search.threshold]])
            return pictures.drawn_on(picture, boxes, [tone, *[pictures.ANSWER] * len(boxes)], focus=0)

        if number < _SHOWN:
            views.append(("found", view(search.picture, search.seed.truth, search.found, pictures.LABEL)))
            views.append(("lost", view(attempt.picture, attempt.truth, attempt.found, pictures.MISSED)))
        kept = np.flatnonzero(attempt.truth.area > 0)
        kept = kept[np.argsort(attempt.margins[kept], kind="stable")]
        return cls(
            id=f"tests/{number:05}.png",
            seed_id=seed_id,
            png=encoded(attempt.picture, "PNG"),
            size=attempt.picture.size,
            truth=attempt.truth[kept],
            lost=attempt.lost[kept],
            before=search.before[kept],
            after=attempt.scores[kept],
            changes=list(attempt.amounts),
            words=search.seed.words(attempt.amounts),
            views=views,
            row=row,
            places=kept,
            strength=search.strength(attempt),
        )


def _lost_crops(encoder: Pretrained, tests: Sequence[_Test]) -> Tensor:
    shown = notices.track(tests, f"tests, by {encoder.name}")
    crops = (torch.stack([cropped(test.picture, xywh) for xywh in test.truth.xywh[test.lost]]) for test in shown)
    return F.normalize(torch.cat([encoder.embed(CROPS, x) for x in crops]))


def _recognition(tests: Sequence[_Test], seen: Detections, truth: Boxes, encoders: Sequence[Pretrained]) -> Recognition:
    """Whether a second opinion recognises each lost object, by its crop."""
    if not encoders or not tests:
        return Recognition.none(sum(int(test.lost.sum()) for test in tests))
    lost = np.concatenate([truth.places_on(test.row).start + test.places[test.lost] for test in tests])
    crops = Crops(seen.photos, truth)
    examples = seen.runner.sample(crops, MOST_EXAMPLES, "examples", np.flatnonzero(truth.kind == OBJECT), truth.label)
    asked = []
    for encoder in encoders:
        known = encoder.embedded(crops, np.union1d(examples, lost), "seeds")
        seeds = np.searchsorted(known.rows, lost)
        changed = partial(_lost_crops, encoder, tests)
        question = Question(F.normalize(known.values), truth.label[known.rows], seeds, changed, seen.names)
        asked.append((encoder, question))
    return Recognition.of(asked).told()


def _tests_json(tests: Sequence[_Test], seen: Detections) -> bytes:
    """The tests' labels in COCO's form, with the lost objects marked."""
    images = [
        {"id": number, "file_name": test.id, "width": test.size[0], "height": test.size[1], "seed_id": test.seed_id}
        for number, test in enumerate(tests, 1)
    ]
    renumbered = [replace(test.truth, photo=np.full_like(test.truth.photo, at)) for at, test in enumerate(tests)]
    categories = dict(zip(category_ids(seen.photos, len(seen.names)), seen.names))
    lost = [one for test in tests for one in test.lost.tolist()]
    return labels_json(images, Boxes.joined(renumbered), categories, {"test": lost})


def _tests_csv(tests: Sequence[_Test], names: Sequence[str], recognition: Recognition) -> bytes:
    """A row for each lost object."""
    failures = [(test, at) for test in tests for at in np.flatnonzero(test.lost)]
    lines = []
    for (test, at), unrecognised in zip(failures, recognition.cells()):
        label = names[test.truth.label[at]]
        scores = [float(test.before[at]), float(test.after[at])]
        box = test.truth.xywh[at].round(2).tolist()
        lines.append([test.id, test.seed_id, label, *scores, test.words, *box, test.strength, unrecognised])
    header = ["id", "seed_id", "label", "score_before", "score", "changes", "x", "y", "width", "height"]
    return csv_bytes([*header, "strength", "unrecognised"], lines)


def _tile(test: _Test, found: "BoxSearch") -> Tile:
    caption = f"{found.seen.names[test.truth.label[0]]}: {test.before[0]:.2f} → {test.after[0]:.2f}"
    detail = f"{test.words} · id {test.seed_id}"
    if test.id in found.unrecognised:
        detail += f" · {UNRECOGNISED}"
    return Tile(test.views, caption, detail, is_large=True)


def _report(found: "BoxSearch", step: Next) -> Report:
    tests = found.tests
    searched = len(found.searched)
    verdict = (
        f"Natural changes lose an object in {len(tests):,} of the {count(searched, 'photo')} in which one was found."
    )
    note = f"An object is lost when its score falls clearly, to below the threshold of {found.threshold:g}."
    if not tests or not found.mildness:
        return Report(verdict, notes=[note, "That proves nothing: more --steps or seeds may find some."])
    uses = Counter(name for test in tests for name in test.changes).most_common()
    table = Table(
        ["Change", "Tests that need it"], [[name, Bar(size / len(tests), f"{size:,}")] for name, size in uses]
    )
    tiles = [_tile(test, found) for test in tests[:_SHOWN]]
    legend = pictures.legend(("the label", "the model's boxes", "", "the lost object"))
    sections = [
        found.mildness.section(),
        Section("The tests", legend, tiles=lambda: tiles),
        Section("What they have in common", table=table),
    ]
    figures = [(f"{len(tests) / searched:.0%}", "of the photos lose an object"), *found.mildness.figures()]
    notes = [note, *found.recognition.notes()]
    return Report(f"{verdict} {found.mildness.sentence()}", "warning", notes, figures, sections, step)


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
class BoxSearch(PhotoCampaign):
    seen: Detections
    threshold: float
    tests: list[_Test] = field(default_factory=list)

    SEEDS = 100
    SEEDS_IF_LARGE = 20

    @classmethod
    def of(cls, request: SearchRequest) -> Self:
        photos = request.seeds
        rows = request.rows
        assert isinstance(photos, Photos)
        spans = natural_spans(request.runner.subject.card, photos.medium)
        encoders = request.encoders_for(CROPS)
        seen, threshold, truth = _before_the_search(request.runner, photos, rows)
        found = cls(seen, threshold, seeds=len(rows))
        found._search_each(request, lambda row: found._search(row, truth, spans, request.steps or _STEPS))
        tests = found.tests
        found._list_tests(request, [t.row for t in tests], [t.picture for t in tests], [t.strength for t in tests])
        found.y = np.array([test.truth.label[0] for test in tests], int)
        found.ids = [test.id for test in tests]
        found._mark(_recognition(found.tests, seen, truth, encoders))
        return found

    def _search(self, row: int, truth: Boxes, spans: Mapping[str, Span], steps: int) -> Search | None:
        seen = self.seen
        photos = self.seen.photos
        detector = seen.detector.runnable("`generate`")
        seed = Seed.of(detector, photos, row, truth)
        if not seed:
            return None
        generator = np.random.default_rng(photos.keys(np.array([row]), seen.runner.seed)[0])
        search = Search(
            seed, lambda one: seen.numbering.applied(detector.detect(one)), self.threshold, spans, generator
        )
        if attempt := search.run(steps):
            self.tests.append(_Test.of(len(self.tests), row, photos.ids[row], search, attempt))
        return search

    def _clusters(self, column: str | None) -> Clusters:
        return PhotoTraits.of(self.seen.runner, self.seen.photos, column).clusters

    def _mark(self, recognition: Recognition) -> None:
        """Keep the second opinion. A photo is unrecognised if each of its lost objects is."""
        self.recognition = recognition
        ids = np.array([test.id for test in self.tests for _ in range(test.lost.sum())], str)
        self.unrecognised = np.setdiff1d(ids, ids[~recognition.is_unrecognised]).tolist()

    def summary(self) -> dict[str, Any]:
        failures = sum(int(test.lost.sum()) for test in self.tests)
        return {"threshold": self.threshold, **super().summary(), "failures": failures}

    def files(self) -> Iterator[tuple[str, bytes]]:
        for test in self.tests:
            yield test.id, test.png
        yield "tests.json", _tests_json(self.tests, self.seen)
        yield "tests.csv", _tests_csv(self.tests, self.seen.names, self.recognition)

    def report(self, step: Next) -> Report:
        return _report(self, step)
