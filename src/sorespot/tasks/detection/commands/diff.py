"""`diff`: whether a new detector may replace an old one, and the objects that it gains and loses."""

import os
from dataclasses import replace
from typing import Any

from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.core.matching import cluster_notes
from sorespot.core.runs.junit import Case, withdraw
from sorespot.core.runs.options import Common, PathLike, cluster_column, paths_among
from sorespot.core.runs.report import InRun
from sorespot.core.runs.session import recipe_of
from sorespot.core.stats.paired import PASSING
from sorespot.features.diff import Diff, tolerance_of
from sorespot.features.diff.versions import new_model
from sorespot.tasks.detection.commands.diff_findings import by_labels, by_likeness
from sorespot.tasks.detection.commands.evaluate import read_columns
from sorespot.tasks.detection.looks import PhotoLooks
from sorespot.tasks.detection.models.loading import load_detector
from sorespot.tasks.detection.numbering import class_names
from sorespot.tasks.detection.session import Detections, detector_session


def diff(
    old: Any,
    new: Any,
    data: Any,
    common: Common,
    labels: Any = None,
    budget: int | str | None = None,
    tolerance: float | str | None = None,
    cluster: str | None = None,
    junit: PathLike | None = None,
) -> Diff:
    withdraw(junit)
    share = tolerance_of(tolerance)
    with detector_session("diff", old, common) as session:
        try:
            other = load_detector(recipe_of(*new_model(old, new, common)))
        except InputError as error:
            raise InputError(f"NEW: {error}") from error
        if (
            other.fingerprint == session.detector.fingerprint
            and other.card.threshold == session.detector.card.threshold
        ):
            notices.warn("OLD and NEW have the same weights and settings. Unless that is meant, check their paths.")
        photos = session.photos(data, "data")
        read_columns(photos, labels)
        cluster, before = (
            cluster_column(photos.source, cluster),
            Detections.of(session.detector, photos, names=class_names(photos, session.detector, other)),
        )
        both, clusters = (
            (before, Detections.of(other, photos, names=before.names)),
            PhotoLooks.of(photos, cluster).clusters,
        )
        compared = (
            by_labels(both, clusters, share, session.seed)
            if photos.truth
            else by_likeness(both, clusters, share, budget, session.seed)
        )
        report, passed = compared.report(share, cluster_notes(clusters, cluster)), compared.verdict in PASSING
        if compared.asked:
            purpose = "label the sample of photos in label-studio/, save the export there, and compare"
            named = new if isinstance(new, str | os.PathLike) else "NEW"
            report = replace(
                report,
                next=session.next(purpose, "diff", named, InRun("label-studio/export.json"), tolerance=tolerance),
            )
        summary = {"verdict": compared.verdict, "passed": passed, **compared.summary, "inputs": len(photos)}
        summary |= {"clusters": clusters.count, "selected": len(compared.asked)}
        for role, detector in (("old", session.detector), ("new", other)):
            summary[role] = {"name": detector.name, "fingerprint": detector.fingerprint, **summary[role]}
        return session.finish(
            Diff,
            report,
            summary,
            {
                "labels": paths_among(labels),
                "budget": budget,
                "tolerance": tolerance,
                "cluster": cluster,
                "junit": junit,
            },
            compared.files,
            cases=lambda: [
                Case("the new model is no worse", "sorespot.diff", "passed" if passed else "failure", report.verdict)
            ],
            **{name: summary[name] for name in ("verdict", "change", "low", "high")},
            fixed=compared.ids("gained") if photos.truth else (),
            regressed=compared.ids("lost") if photos.truth else (),
            to_label=tuple(photos.source.ids[row] for row in compared.asked),
            layers={},
        )
