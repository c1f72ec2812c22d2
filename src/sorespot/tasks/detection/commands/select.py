"""`select`: the photos with most to fix, for the work of labelling them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.entries import several
from sorespot.core.data.ids import Names
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.runs.options import Common, budget_of, cluster_column, paths_among
from sorespot.core.runs.report import InRun, Next, Opens, Report, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.features.select import Selection
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes, ranks_within
from sorespot.tasks.detection.data import Photos, open_photos
from sorespot.tasks.detection.forecast import Forecast, Forecaster
from sorespot.tasks.detection.looks import PhotoLooks
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.numbering import Numbering
from sorespot.tasks.detection.prelabels import labelling_files, within_room
from sorespot.tasks.detection.session import Detections, detector_session, threshold_for

_SHOWN = 24
_FEWEST_KNOWN = 30  # labelled photos for a forecast to rest on


def rows_in(pool: Photos, export: Photos) -> np.ndarray:
    """Each photo's row of the pool, or -1. Tools put their own folders and prefixes before a file's name."""
    known = Names(pool.source.ids)

    def row_of(sample: str) -> int:
        parts = PurePosixPath(sample).parts
        names = ["/".join(parts[start:]) for start in range(len(parts))]
        names += [parts[-1].partition(mark)[2] for mark in ("__", "-")]
        names += [parts[-1].removesuffix(".png"), re.sub(r"_[a-zA-Z]+\.rf\..*", "", parts[-1])]
        return next((rows[0] for name in names if name and len(rows := known.rows(name)) == 1), -1)

    return np.array(list(map(row_of, export.source.ids)), int)


def _answers(pool: Photos, numbering: Numbering, labels: Any) -> tuple[np.ndarray, Boxes]:
    """The rows that earlier rounds labelled, and their boxes. A later file wins."""
    rows, truth = np.zeros(0, int), Boxes.joined([])
    for export in (open_photos(given, "--labels") for given in several(labels)):
        own, boxes = rows_in(pool, export), numbering.labels_of(export)
        if (own < 0).all():
            raise InputError(
                f'{export.source.name}: none of its photos, such as "{export.source.ids[0]}", is in the pool.'
            )
        if export.truth is None and export.names is None:
            raise InputError(f"{export.source.name}: has no labels. Give a COCO, YOLO or VOC export.")
        if stray := [sample for sample, row in zip(export.source.ids, own) if row < 0]:
            notices.skip(
                "answers",
                f"{count(len(stray), 'photo')} of {export.source.name} is not in the pool ({first_few(stray, 2)})",
            )
        boxes = replace(boxes, photo=own[boxes.photo])[own[boxes.photo] >= 0]
        if export.sizes.all() and pool.sizes.all():  # some tools resize what they export
            boxes = boxes.moved(
                pool.sizes[boxes.photo] / export.sizes[own.argsort()[np.searchsorted(np.sort(own), boxes.photo)]]
            )
        rows, truth = np.union1d(rows, own[own >= 0]), Boxes.joined([truth[~np.isin(truth.photo, own)], boxes])
    return rows, truth


def _forecaster(seen: Detections, known: Detections | None, rows: np.ndarray, truth: Boxes) -> Forecaster:
    """From the reference's photos, which are numbered after the pool's, and from the pool's answered `rows`."""
    found, sizes, size = seen.found[np.isin(seen.found.photo, rows)], seen.photos.sizes, len(seen.photos)
    if known:
        further = (replace(boxes, photo=boxes.photo + size) for boxes in (known.photos.labels, known.found))
        truth, found = (Boxes.joined(both) for both in zip((truth, found), further))
        rows, sizes = np.append(rows, size + np.arange(len(known.photos))), np.vstack([sizes, known.photos.sizes])
    matched = Matched.of(truth.ordered(), found, len(seen.names)) if len(truth) else None
    if len(rows) < _FEWEST_KNOWN:
        notices.skip(
            "the forecast",
            f"it rests on {count(len(rows), 'labelled photo')}, so it may be far off. Give more with --reference",
        )
    threshold = threshold_for(seen.detector, matched)[0]
    return (
        Forecaster.fitted(matched, sizes, rows, threshold) if matched and len(matched.found) else Forecaster(threshold)
    )


def _report(marks: pictures.Marks, rows: np.ndarray, forecast: Forecast, threshold: float, step: Next) -> Report:
    errors, objects = forecast.errors[rows].sum(), forecast.objects[rows].sum()
    verdict = f"Selected {len(rows):,} of {count(len(marks.photos), 'photo')}. "
    verdict += f"Expect about {errors:,.0f} errors to mend, and {objects:,.0f} objects in all."
    notes = [f"An error is a false box or a missed object, at a threshold of {threshold:g}."]

    def tiles() -> Iterator[Any]:
        for row in rows[:_SHOWN].tolist():
            yield from marks.tile(
                row, f"about {forecast.false_boxes[row]:.0f} false, {forecast.missed[row]:.0f} missed"
            )

    columns = {
        "expected_errors": forecast.errors[rows],
        "expected_false": forecast.false_boxes[rows],
        "expected_missed": forecast.missed[rows],
    }
    links = [("prelabels.json", "prelabels.json"), ("How to label them", "label-studio/README.txt")]
    text = "Those with most errors for the work of labelling come first. The boxes are the model's."
    section = Section("The photos", text, tiles=tiles, links=links, shows=Opens(f"See all {len(rows):,}", {}))
    figures = [
        (f"{errors:,.0f}", "errors are expected in the picks"),
        (f"{forecast.errors.mean():.1f}", "in an average photo of the pool"),
    ]
    return Report(
        verdict,
        "note",
        notes,
        figures,
        [section],
        step,
        gallery=lambda: Gallery(marks.photos.source, rows, columns, overlay=marks.overlay("photos")),
    )


def select(
    model: Any,
    pool: Any,
    common: Common,
    budget: int | str = "5%",
    reference: Any = None,
    labels: Any = None,
    cluster: str | None = None,
) -> Selection:
    with detector_session("select", model, common) as session:
        photos, detector = replace(session.photos(pool, "pool"), truth=None), session.detector
        source = photos.source
        wanted, cluster = budget_of(budget, len(photos)), cluster_column(source, cluster)
        known = None if reference is None else Detections.of(detector, session.photos(reference, "reference"))
        if known:
            seen = Detections(
                detector,
                photos,
                known.numbering,
                known.numbering.applied(detector.boxes_on(photos, np.arange(len(photos)))),
            )
            photos = replace(photos, category_ids=known.photos.category_ids)
        else:
            seen = Detections.of(detector, photos)
        answered, truth = _answers(photos, seen.numbering, labels)
        forecaster = _forecaster(seen, known, answered, truth)
        forecast, clusters = forecaster(seen.found, photos.sizes), PhotoLooks.of(photos, cluster).clusters
        order = np.argsort(-forecast.errors_for_work, kind="stable")
        order = order[~np.isin(order, answered) & (np.isin(order, photos.readable) | (not len(photos.readable)))]
        rows = order[np.argsort(ranks_within(clusters.numbers[order]), kind="stable")][:wanted]
        if len(rows) < wanted:
            notices.warn(f"only {len(rows)} photos are left to select, and the budget was {wanted}.")
        shown, copied = seen.found[seen.found.score >= forecaster.threshold], within_room(photos, rows)
        predicted = [";".join(seen.names[label] for label in np.unique(shown.on(row).label)) for row in rows.tolist()]
        ids, scores = [source.ids[row] for row in rows.tolist()], forecast.errors[rows].tolist()

        def files() -> Iterator[tuple[str, bytes]]:
            figures = (column[rows].tolist() for column in (forecast.false_boxes, forecast.missed, forecast.objects))
            lines = zip(range(1, len(rows) + 1), ids, predicted, scores, *figures)
            yield (
                "selection.csv",
                csv_bytes(["rank", "id", "predicted", "score", "false_boxes", "missed", "objects"], lines),
            )
            yield from labelling_files(photos, rows, copied, shown, seen.names)

        purpose = "mend the boxes in Label Studio or CVAT, export them as COCO, then select another round"
        step = session.next(
            purpose,
            "select",
            pool,
            budget=budget,
            reference=reference,
            cluster=cluster,
            labels=[*paths_among(labels), InRun("label-studio/export.json")],
        )
        marks = pictures.Marks(photos, seen.names, shown, np.full(len(shown), pictures.ANSWER), ("", "the model's box"))
        summary = {
            "method": "auto",
            "pool_size": len(photos),
            "clusters": clusters.count,
            "selected": len(rows),
            "answered": len(answered),
        }
        return session.finish(
            Selection,
            _report(marks, rows, forecast, forecaster.threshold, step),
            summary | {"expected_faults": sum(scores), "threshold": forecaster.threshold},
            {"budget": budget, "labels": paths_among(labels), "cluster": cluster},
            files,
            ids=tuple(ids),
            predicted=tuple(predicted),
            suspected=("",) * len(ids),
            scores=tuple(scores),
            audit_ids=(),
        )
