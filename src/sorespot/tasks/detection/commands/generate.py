"""`generate --natural`: mild changes under which a found object is lost, saved with the labels moved to match."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import InputError, count
from sorespot.core.medium import Preview, encoded
from sorespot.core.runs.options import Common, at_least, positive
from sorespot.core.runs.report import Bar, InRun, Next, Report, Section, Table, Tile
from sorespot.core.runs.result import Result
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.changes import Seed, natural_spans
from sorespot.tasks.detection.data.coco import category_ids, labels_json
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.search import Attempt, Search
from sorespot.tasks.detection.session import Detections, detector_session, threshold_for

_SEEDS, _SEEDS_IF_LARGE, _STEPS, _SHOWN = 100, 20, 20, 24


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DetectorTests(Result):
    ids: tuple[str, ...]
    seed_ids: tuple[str, ...]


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


def usual_seeds(detector: Detector) -> int:
    return _SEEDS_IF_LARGE if detector.is_large else _SEEDS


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


def generate(
    model: Any,
    seeds: Any,
    common: Common,
    natural: bool = False,
    limit: int | None = None,
    sample: int | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
) -> DetectorTests:
    """Natural changes are the only search for a detector, so `natural` changes nothing."""
    at_least(1, limit=limit, sample=sample, steps=steps)
    positive(time_limit=time_limit)
    if limit and sample:
        raise InputError("--limit takes the first seeds, and --sample draws them. Give one of the two.")
    with detector_session("generate", model, common) as session:
        detector, photos = session.detector.runnable("`generate`"), session.photos(seeds, "seeds")
        spans, generator = natural_spans(detector.card, photos.source.medium), np.random.default_rng(session.seed)
        rows = (
            np.arange(len(photos))[:limit]
            if limit
            else np.sort(generator.permutation(len(photos))[: sample or usual_seeds(detector)])
        )
        if not (limit or sample) and len(rows) < len(photos):
            notices.skip("seeds", f"it drew {len(rows):,} of {len(photos):,} photos; --sample sets the number")
        # The threshold is that of `evaluate`, which takes every photo.
        seen = Detections.of(detector, photos, rows if detector.card.threshold or not photos.truth else None)
        threshold = threshold_for(detector, seen.matched() if photos.truth else None)[0]
        if not photos.truth:
            notices.skip("labels", "the photos have none, so the model's own boxes are taken for the truth")
        truth, deadline = (
            photos.truth or seen.found[seen.found.score >= threshold],
            time.time() + (time_limit or np.inf),
        )
        tests, reached, searched, evaluations, interrupted = list[_Test](), 0, 0, 0, False
        try:
            for row, key in notices.track(
                list(zip(rows.tolist(), photos.source.keys(rows, session.seed))), "searching"
            ):
                if time.time() > deadline:
                    break
                if seed := Seed.of(detector, photos, row, truth):
                    search = Search(
                        seed,
                        lambda one: seen.numbering.applied(detector.detect(one)),
                        threshold,
                        spans,
                        np.random.default_rng(key),
                    )
                    if attempt := search.run(steps or _STEPS):
                        tests.append(_Test.of(len(tests), photos.source.ids[row], search, attempt))
                    searched, evaluations = searched + bool(search.targets.any()), evaluations + search.evaluations
                reached += 1
        except KeyboardInterrupt:
            interrupted = True
        if reached < len(rows):
            notices.skip("the search", f"it was stopped early, after {reached} of {len(rows)} seeds")
        summary = {
            "status": "partial" if reached < len(rows) else "complete",
            "interrupted": interrupted,
            "threshold": threshold,
        }
        summary |= {
            "seeds": len(rows),
            "searched_seeds": searched,
            "broken_seeds": len(tests),
            "evaluations": evaluations,
        }
        step = session.next("record a baseline, to catch regressions in later models", "replay", InRun())
        return session.finish(
            DetectorTests,
            _report(tests, seen.names, searched, threshold, step),
            summary | {"failures": sum(int(test.lost.sum()) for test in tests)},
            {"natural": True, "limit": limit, "sample": sample, "steps": steps, "time_limit": time_limit},
            lambda: _files(tests, seen),
            ids=tuple(test.id for test in tests),
            seed_ids=tuple(test.seed_id for test in tests),
        )
