"""What a repair hands over beside the model: the table that it trained on, and the inputs that would prove it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import UNLABELLED, equal
from sorespot.core.data.labelled import MODEL_LABELLED, Labelled
from sorespot.core.data.tables import csv_bytes
from sorespot.core.passes import Runner
from sorespot.core.runs.folder import Files
from sorespot.core.runs.guides import Guide
from sorespot.core.runs.labelling import page_links, previews, sample_files
from sorespot.core.runs.proof import Proof
from sorespot.core.runs.report import Next, Section, Tile
from sorespot.features.repair.field import Scored
from sorespot.features.repair.parts import Part
from sorespot.features.repair.teacher import Lesson

_TILES = 24
_AT_ONCE = 64


@dataclass(frozen=True)
class Taught:
    """Rows of one source that were trained on."""

    role: str
    part: Part
    origins: Sequence[str]
    """Where each label came from."""
    confidence: Sequence[float]

    @classmethod
    def of_labels(cls, role: str, part: Part) -> "Taught":
        return cls(role, part, [role] * len(part), [1] * len(part))

    @classmethod
    def of_lesson(cls, lesson: Lesson) -> "Taught":
        origins = np.where(lesson.is_answer, "answer", MODEL_LABELLED).tolist()
        return cls("pool", lesson.part, origins, [round(one, 4) for one in lesson.confidence.tolist()])

    def paths(self) -> list[str]:
        source = self.part.source
        own = (f"training/{self.role}-{row}{source.medium.test_suffix}" for row in self.part.rows.tolist())
        return [str(source.file(row) or path) for row, path in zip(self.part.rows.tolist(), own)]

    def files(self) -> Files:
        """Rows that have no file of their own get one, so that the table can be used as data."""
        source = self.part.source
        paths = dict(zip(self.part.rows.tolist(), self.paths()))
        for batch in source.batches(np.array([row for row in paths if not source.file(row)], int), _AT_ONCE):
            for row, x, length in zip(batch.rows.tolist(), batch.x, batch.lengths.tolist()):
                yield paths[row], source.medium.encode(x, length)

    def lines(self, classes: Classes) -> Iterator[list[object]]:
        """An id begins with its source's role, as two sources may share one."""
        ids = (f"{self.role}/{self.part.source.ids[row]}" for row in self.part.rows.tolist())
        names = map(classes.name, self.part.y.cpu().numpy())
        return map(list, zip(ids, self.paths(), names, self.origins, self.confidence))


def training_files(taught: Sequence[Taught], classes: Classes) -> Files:
    header = ["id", "path", "label", "source", "confidence"]
    lines = [line for one in taught for line in one.lines(classes)]
    if not any(one.part.source.file(0) and not one.part.source.fitted for one in taught):
        header.append("fitted")  # all are in the model's own shape, and must not be cropped again
        lines = [[*line, "true"] for line in lines]
    yield "training.csv", csv_bytes(header, lines)
    for one in taught:
        yield from one.files()


@dataclass(frozen=True)
class ProofRequest:
    """The held-out part of a pool, and those of its inputs to label."""

    runner: Runner
    held: Scored
    asked: np.ndarray
    data: Labelled
    """For examples of each class."""
    cost: Sequence[str]
    cluster: str | None
    step: Next
    """The command that decides."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self._pool.ids[row] for row in self.asked.tolist())

    @property
    def _pool(self) -> Source:
        return self.held.part.source

    def _answers(self) -> bytes:
        pool = self._pool
        classes = self.runner.subject.classes
        known = self.held[~equal(self.held.y, UNLABELLED)]
        rows = zip(known.part.rows.tolist(), known.y)
        return csv_bytes(
            ["id", "label", "digest"], ([pool.ids[row], classes.name(y), pool.digest(row)] for row, y in rows)
        )

    def files(self, objections: list[str], caution: str) -> Files:
        pool = self._pool
        digests = {pool.ids[row]: pool.digest(row) for row in self.held.part.rows.tolist()}
        models = {"old": self.held.original.fingerprint, "new": self.held.mended.fingerprint}
        yield from Proof(digests, objections, list(self.cost), models, self.cluster, caution).files()
        if not equal(self.held.y, UNLABELLED).all():
            yield "labelled.csv", self._answers()
        if not len(self.asked):
            return
        old, new = (answer.cpu().numpy()[self.held.is_changed] for answer in self.held.answers)
        guide = Guide.of(self.runner, pool, [self.data], (old, new))
        yield from sample_files(pool, self.runner.subject.classes, self.asked, guide)

    def links(self) -> list[tuple[str, str]]:
        return page_links(self._pool, "selection", len(self.asked))

    def section(self) -> Section:
        text = (
            "A random sample of the held-out inputs whose answer changed. Where both models agree, a label cannot "
            "change the difference. Answer from the top, and press Save CSV."
        )
        return Section("Label these to decide", text, links=self.links())


def corrections(lesson: Lesson, runner: Runner) -> list[Section]:
    """Some of the inputs that were taught another class than the model's, evenly from sure to unsure."""
    subject = runner.subject
    old = subject.head.decide(lesson.part.logits)
    places = np.flatnonzero(subject.head.is_wrong(old, lesson.part.y).cpu().numpy() & ~lesson.is_answer)
    if not len(places):
        return []
    confidence = lesson.confidence.cpu().numpy()
    shown = places[np.argsort(-confidence[places], kind="stable")][:: -(-len(places) // _TILES)]
    source = lesson.part.source
    name = subject.classes.name

    def tiles() -> Iterator[Tile]:
        for place, view in zip(shown.tolist(), previews(source, lesson.part.rows[shown])):
            caption = f"{name(int(old[place]))} → {name(int(lesson.part.y[place]))}"
            yield Tile(
                [("", view)], caption, f"{confidence[place]:.0%} sure · id {source.ids[lesson.part.rows[place]]}"
            )

    text = (
        f"{len(places):,} unlabelled inputs were taught another class than the model gave them. These labels are "
        "model-labelled, and all are in training.csv. If many here are wrong, "
        "label a round of `select` and repair again."
    )
    return [Section("What it was taught", text, tiles=tiles)]
