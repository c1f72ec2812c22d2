"""For `select`: the photos with most to fix, for the work of labelling them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data.sampling import ranks_within
from sorespot.core.data.tables import csv_bytes
from sorespot.core.encoders import Pretrained, reader_among
from sorespot.core.errors import count
from sorespot.core.runs.folder import Files
from sorespot.core.runs.options import cluster_column
from sorespot.core.runs.report import InRun, Next, Opens, Report, Section, Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.stats.clusters import Clusters
from sorespot.features.select.round import Round, RoundRequest
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.answers import EXPORT, read_labels
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.crop_opinion import CropOpinion, CropReader, is_doubtful
from sorespot.tasks.detection.crops import CROPS, Crops
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.detection.forecast import Forecast, Forecaster, shifted
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.models.recorded import require_scores
from sorespot.tasks.detection.prelabels import labelling_files
from sorespot.tasks.whole_photos.copies import to_copy
from sorespot.tasks.whole_photos.traits import PhotoTraits

_SHOWN = 24
_FEWEST_KNOWN = 30  # labelled photos for a forecast to rest on
_MOST_KNOWN_CROPS = 600  # of labelled boxes, that set the weight of an encoder's opinion
_SHORTLIST = 2  # times the picks: the photos whose boxes it sees. Those further down seldom rise among the picks.


@dataclass(frozen=True)
class _Evidence:
    """The pool's answered photos, and the reference's, which are numbered after the pool's."""

    matched: Matched | None
    sizes: np.ndarray
    rows: np.ndarray


def _evidence(seen: Detections, known: Detections | None, answers: Photos) -> _Evidence:
    rows = np.flatnonzero(answers.is_labelled)
    truth = seen.numbering.labels_of(answers)
    found = seen.found[np.isin(seen.found.photo, rows)]
    sizes = seen.photos.sizes
    if known:
        after = len(seen.photos)
        labels = known.photos.labelled_boxes
        truth = Boxes.joined([truth, replace(labels, photo=labels.photo + after)])
        found = Boxes.joined([found, replace(known.found, photo=known.found.photo + after)])
        rows = np.append(rows, after + np.flatnonzero(known.answered))
        sizes = np.vstack([sizes, known.photos.sizes])
    matched = Matched.of(truth.ordered(), found, len(seen.names)) if len(truth) else None
    return _Evidence(matched, sizes, rows)


def _reference_detections(request: RoundRequest) -> Detections | None:
    if request.reference is None:
        return None
    reference = request.session.data(request.reference, "reference")
    assert isinstance(reference, Photos)
    return Detections.of(request.runner, reference)


def _open_to_labelling(pool: Photos, answers: Photos) -> np.ndarray:
    """Which photos have no answer yet, and can be shown."""
    if not len(pool.readable):  # boxes from a file can be ranked even where none of the photos is at hand
        return ~answers.is_labelled
    return np.isin(np.arange(len(pool)), pool.readable) & ~answers.is_labelled


def _forecaster(seen: Detections, evidence: _Evidence) -> Forecaster:
    matched = evidence.matched
    if len(evidence.rows) < _FEWEST_KNOWN:
        labelled = count(len(evidence.rows), "labelled photo")
        notices.skip("the forecast", f"it rests on {labelled}, so it may be far off. Give more with --reference")
    threshold = seen.settled_threshold(matched)
    if not matched or not len(matched.found):
        return Forecaster(threshold)
    return Forecaster.fitted(matched, evidence.sizes, evidence.rows, threshold)


def _crop_reader(encoders: Sequence[Pretrained], seen: Detections, known: Detections | None) -> CropReader | None:
    if reader := reader_among(encoders):
        crops = [Crops(one.photos, one.found) for one in (seen, known) if one and len(one.found)]
        return CropReader(reader, seen.names, crops) if len(seen.found) else None  # else there is nothing to judge
    if encoders:
        notices.skip("--encoder", "a detector's boxes need one that reads the classes' names, as `auto` does")
    return None


def _crop_opinion(reader: CropReader, forecaster: Forecaster, evidence: _Evidence) -> CropOpinion | None:
    """The encoder's opinion, weighted by how it does on labelled boxes. None where it is no help.

    The pool's boxes come first, as they are most like the rest, and were seen before.
    """
    matched = evidence.matched
    if not matched or not forecaster.boxes:
        notices.skip("--encoder", "no labelled box sets the weight of its opinion. Give some with --reference")
        return None
    chances = forecaster.chances(matched.found, evidence.sizes)
    places = np.flatnonzero(is_doubtful(chances) & ~matched.ignored[0])[:_MOST_KNOWN_CROPS]
    known = matched.found[places]
    opinion = CropOpinion.fitted(reader.odds(known), known.label, chances[places], matched.hits[0, places])
    if not opinion:
        boxes = count(len(places), "doubtful box", "doubtful boxes")
        notices.skip("--encoder", f"its opinion is not used, as it was no clear help on {boxes} with labels")
    return opinion


def _in_order(forecast: Forecast, is_open: np.ndarray, clusters: Clusters) -> np.ndarray:
    """The open photos, those with most errors for the work first. The clusters take turns."""
    order = np.argsort(-forecast.errors_for_work, kind="stable")
    order = order[is_open[order]]
    return order[np.argsort(ranks_within(clusters.numbers[order]), kind="stable")]


@dataclass
class BoxRound(Round):
    marks: pictures.Marks
    """The model's boxes from the threshold up."""
    rows: np.ndarray
    forecast: Forecast
    threshold: float
    cluster: str | None
    clusters: Clusters
    answered: int
    judged_boxes: int
    """Those of the pool on which an encoder's opinion counts."""

    LABELLING: ClassVar = "mend the boxes in Label Studio or CVAT, export them"

    def __post_init__(self) -> None:
        marks = self.marks
        rows = self.rows.tolist()
        self.ids = [marks.photos.ids[row] for row in rows]
        self.predicted = [
            ";".join(marks.names[label] for label in np.unique(marks.boxes.on(row).label)) for row in rows
        ]
        self.suspected = [""] * len(rows)
        self.scores = self.forecast.errors[rows].tolist()
        self._copied = to_copy(marks.photos, self.rows)

    @classmethod
    def of(cls, request: RoundRequest) -> Self:
        pool = request.pool
        runner = request.runner
        assert isinstance(pool, Photos)
        require_scores(runner.subject, "`select`")
        answers = pool.without_labels()
        read_labels(answers, request.labels)
        cluster = cluster_column(answers, request.cluster)

        known = _reference_detections(request)
        if known:
            pool.category_ids = known.photos.category_ids
        seen = Detections.of(runner, pool, numbering=known.numbering if known else None)
        evidence = _evidence(seen, known, answers)
        forecaster = _forecaster(seen, evidence)
        chances = forecaster.chances(seen.found, pool.sizes)
        forecast = forecaster(seen.found, pool.sizes, chances)
        clusters = PhotoTraits.of(runner, answers, cluster).clusters
        is_open = _open_to_labelling(pool, answers)

        # An encoder's opinion of the doubtful boxes in the best photos revises the forecast.
        judged = np.zeros(0, int)
        reader = _crop_reader(request.session.encoders_for(CROPS), seen, known)
        if reader and (opinion := _crop_opinion(reader, forecaster, evidence)):
            shortlist = _in_order(forecast, is_open, clusters)[: _SHORTLIST * request.wanted]
            judged = np.flatnonzero(is_doubtful(chances) & np.isin(seen.found.photo, shortlist))
            shifts = opinion.shifts(reader.odds(seen.found[judged]), seen.found.label[judged], chances[judged])
            forecast = forecaster(seen.found, pool.sizes, shifted(chances, judged, shifts))

        rows = _in_order(forecast, is_open, clusters)[: request.wanted]
        shown = seen.found[seen.found.score >= forecaster.threshold]
        marks = pictures.Marks(pool, seen.names, shown, np.full(len(shown), pictures.ANSWER), ("", "the model's box"))
        answered = int(answers.is_labelled.sum())
        return cls(marks, rows, forecast, forecaster.threshold, cluster, clusters, answered, len(judged))

    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        return [*given, InRun(EXPORT)]

    def summary(self) -> dict[str, Any]:
        return {
            "clusters": self.clusters.count,
            "answered": self.answered,
            "expected_faults": sum(self.scores),
            "threshold": self.threshold,
            "judged_boxes": self.judged_boxes,
        }

    def files(self) -> Files:
        forecast = self.forecast
        marks = self.marks
        figures = (column[self.rows].tolist() for column in (forecast.false_boxes, forecast.missed, forecast.objects))
        lines = zip(range(1, len(self.rows) + 1), self.ids, self.predicted, self.scores, *figures)
        header = ["rank", "id", "predicted", "score", "false_boxes", "missed", "objects"]
        yield "selection.csv", csv_bytes(header, lines)
        yield from labelling_files(marks.photos, self.rows, self._copied, marks.boxes, marks.names)

    def _tiles(self) -> Iterator[Tile]:
        forecast = self.forecast
        for row in self.rows[:_SHOWN].tolist():
            yield from self.marks.tile(
                row, f"about {forecast.false_boxes[row]:.0f} false, {forecast.missed[row]:.0f} missed"
            )

    def _gallery(self) -> Gallery:
        forecast = self.forecast
        rows = self.rows
        columns = {
            "expected_errors": forecast.errors[rows],
            "expected_false": forecast.false_boxes[rows],
            "expected_missed": forecast.missed[rows],
        }
        return Gallery(self.marks.photos, rows, columns, overlay=self.marks.overlay("photos"))

    def report(self, step: Next) -> Report:
        errors = sum(self.scores)
        verdict = (
            f"Selected {len(self.rows):,} of {count(len(self.marks.photos), 'photo')}. Expect about {errors:,.0f} "
            f"errors to mend, and {self.forecast.objects[self.rows].sum():,.0f} objects in all."
        )
        notes = [f"An error is a false box or a missed object, at a threshold of {self.threshold:g}."]
        if self.judged_boxes:
            notes.append(f"The encoder judged {count(self.judged_boxes, 'doubtful box', 'doubtful boxes')}.")
        section = Section(
            "The photos",
            "Those with most errors for the work of labelling come first. The boxes are the model's.",
            tiles=self._tiles,
            links=[("prelabels.json", "prelabels.json"), ("How to label them", "label-studio/README.txt")],
            shows=Opens(f"See all {len(self.rows):,}", {}),
        )
        figures = [
            (f"{errors:,.0f}", "errors are expected in the picks"),
            (f"{self.forecast.errors.mean():.1f}", "in an average photo of the pool"),
        ]
        return Report(verdict, "note", notes, figures, [section], step, gallery=self._gallery)
