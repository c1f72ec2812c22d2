"""`evaluate`: a detector's AP, its kinds of error, its thresholds and its weak slices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.ids import Names
from sorespot.core.data.tables import PATH_HEADINGS, read_table
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.matching import cluster_notes
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import Common, PathLike, cluster_column, paths_among, positive
from sorespot.core.runs.result import Result
from sorespot.features.evaluate.measurable import split_by
from sorespot.features.evaluate.rules import read_rule
from sorespot.tasks.detection.commands.evaluate_report import Findings
from sorespot.tasks.detection.conditions import measured_conditions
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.doubts import better_cards, class_order_message
from sorespot.tasks.detection.looks import PhotoLooks
from sorespot.tasks.detection.measures.errors import Outcomes
from sorespot.tasks.detection.measures.scorecard import DetectionScorecard
from sorespot.tasks.detection.measures.slices import find_box_slices
from sorespot.tasks.detection.models.detector import Runnable
from sorespot.tasks.detection.session import Detections, detector_session, threshold_for
from sorespot.tasks.detection.suspects import find_suspects

_SUSPICIOUS_MAP50 = 0.05
_PHOTOS_TRIED = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DetectorEvaluation(Result):
    map: float
    map50: float
    low: float
    high: float
    """Of `map50`."""
    threshold: float
    lost_to: dict[str, float]
    recall: dict[str, float]
    slices: dict[str, tuple[str, ...]]
    broken: tuple[str, ...]


def read_columns(photos: Photos, tables: Any) -> None:
    """What `--labels` gives a detector: facts about its photos, by file name."""
    source, names, headings = photos.source, Names(photos.source.ids), (*PATH_HEADINGS, "id")
    for path in map(Path, paths_among(tables)):
        if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise InputError(f"--labels {path}: here it takes a table of facts about the photos. Give boxes as DATA.")
        table = read_table(path.expanduser(), headings)
        rows = [names.rows(name) for name in table.column(*headings) or ()]
        if stray := [at for at, found in enumerate(rows) if len(found) != 1]:
            notices.skip(f"rows of {path.name}", f"{len(stray):,} name no one photo, as in {table.where(stray[0])}")
        place = {found[0]: at for at, found in enumerate(rows) if len(found) == 1}
        columns = table.metadata(PATH_HEADINGS).items()
        photos.with_columns(
            {name: [cells[place[row]] if row in place else "" for row in range(len(source))] for name, cells in columns}
        )


def _card_doubts(seen: Detections, scorecard: DetectionScorecard) -> list[str]:
    """Other cards cost passes, so a model that must be run tries them only where its AP is suspicious."""
    doubts = [class_order_message(seen.found, seen.photos.labels, seen.names)]
    if not (isinstance(seen.detector, Runnable) and scorecard.measure("map50") >= _SUSPICIOUS_MAP50):
        rivals = better_cards(
            seen.detector, seen.photos, np.unique(seen.photos.labels.photo)[:_PHOTOS_TRIED], scorecard.seed
        )[1]
        doubts += [rival.message for rival in rivals if rival.is_clear]
    return [f"The card looks wrong: {doubt}" for doubt in doubts if doubt]


def evaluate(
    model: Any,
    data: Any,
    common: Common,
    labels: Any = None,
    by: str | Sequence[str] | None = None,
    cluster: str | None = None,
    conditions: bool = False,
    effort: float = 1,
    require: str | Sequence[str] | None = None,
    junit: PathLike | None = None,
) -> DetectorEvaluation:
    withdraw(junit)
    positive(effort=effort)
    if junit is not None and not require:
        raise InputError('--junit reports on rules, and there is none. Add one, such as --require "map50>=0.5".')
    with detector_session("evaluate", model, common) as session:
        photos, detector = session.photos(data, "data"), session.detector
        source, truth = photos.source, photos.labels
        read_columns(photos, labels)
        columns, cluster = [source.column_named(name, "--by") for name in several(by)], cluster_column(source, cluster)
        if conditions:
            detector.runnable("--conditions")
        seen = Detections.of(detector, photos)
        rules = [read_rule(text, DetectionScorecard, Classes(seen.names), source) for text in several(require)]
        matched, looks = seen.matched(), PhotoLooks.of(photos, cluster)
        threshold, origin = threshold_for(detector, matched)
        scorecard = DetectionScorecard(
            source, seen.names, matched, threshold, np.arange(len(photos)), looks.clusters, session.seed
        )
        if absent := [seen.names[label] for label in np.setdiff1d(range(len(seen.names)), truth.label)]:
            notices.skip(
                "classes", f"no object here is of {count(len(absent), 'class', 'classes')} ({first_few(absent, 3)})"
            )
        outcomes = Outcomes.of(matched)
        findings = Findings(
            seen,
            scorecard,
            origin,
            outcomes,
            find_box_slices(matched, threshold, photos, looks, session.seed),
            find_suspects(outcomes, photos.sizes, threshold),
            {column: dict(split_by(scorecard, column)) for column in columns},
            measured_conditions(seen, scorecard, effort) if conditions else [],
            [rule.judged(scorecard) for rule in rules],
            _card_doubts(seen, scorecard),
            cluster_notes(looks.clusters, cluster),
        )
        summary: Mapping[str, Any] = findings.summary()
        options: dict[str, Any] = {
            "labels": paths_among(labels),
            "by": columns,
            "conditions": conditions,
            "effort": effort,
        }
        options |= {"require": [rule.text for rule in rules], "junit": junit, "cluster": cluster}
        step = session.next("try other cards", "check", data) if findings.doubts else None
        return session.finish(
            DetectorEvaluation,
            replace(findings.report(), next=step),
            summary,
            options,
            findings.files,
            cases=lambda: [outcome.case for outcome in findings.rules],
            tables={"thresholds": findings.thresholds},
            **{name: summary[name] for name in ("map", "map50", "threshold", "lost_to", "recall")},
            low=summary["map50_low"],
            high=summary["map50_high"],
            slices={one.name: findings.ids_in(one) for one in findings.slices},
            broken=tuple(outcome.rule for outcome in findings.rules if not outcome.passed),
        )
