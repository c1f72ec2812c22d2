"""AP50 under blur, darkness, noise and compression, at five strengths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core import notices
from sorespot.core.card import Card, ImageCard
from sorespot.core.data.tables import csv_bytes
from sorespot.core.medium.conditions import Condition
from sorespot.core.runs.report import Section
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.stats.rates import Rate
from sorespot.media.image import Images
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.changes import Seed, as_picture
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.scorecard import DetectionScorecard
from sorespot.tasks.detection.session import Detections

_PHOTOS, _PHOTOS_IF_LARGE = 100, 20  # at an effort of 1
_USUAL_SIDE = 640


@dataclass(frozen=True)
class Curve:
    condition: Condition
    rates: Sequence[Rate]
    """Unchanged, and then at each strength."""


def measured_conditions(seen: Detections, scorecard: DetectionScorecard, effort: float) -> list[Curve]:
    detector, photos = seen.detector.runnable("--conditions"), seen.photos
    size = max(2, round(effort * (_PHOTOS_IF_LARGE if detector.is_large else _PHOTOS)))
    rows = np.sort(np.random.default_rng(scorecard.seed).permutation(photos.readable)[:size])
    if len(rows) < len(photos):
        notices.skip("conditions", f"they used {len(rows):,} of {len(photos):,} photos; --effort scales that")
    notices.skip("rotation", "a turned box has no exact upright box, so it is not among the conditions")
    spec = ImageCard(size=detector.card.image.size or (_USUAL_SIDE, _USUAL_SIDE))
    conditions = [one for one in Images(spec, Card(image=spec)).conditions() if one.change != "rotate"]
    found: dict[tuple[str, float], list[Boxes]] = {(c.name, s): [] for c in conditions for s in c.strengths}
    for row in notices.track(rows.tolist(), "conditions"):
        if seed := Seed.of(detector, photos, row, photos.labels):
            keys = photos.source.keys(np.array([row]), scorecard.seed)
            for condition, strength in ((one, strength) for one in conditions for strength in one.strengths):
                boxes = detector.detect(as_picture(condition.applied(seed.medium, seed.x, keys, strength)))
                found[condition.name, strength].append(
                    replace(boxes, photo=boxes.photo + row).moved(photos.sizes[row] / seed.size)
                )
    sample, truth = scorecard[rows], photos.labels[np.isin(photos.labels.photo, rows)]

    def rate(parts: list[Boxes]) -> Rate:
        matched = Matched.of(truth, seen.numbering.applied(Boxes.joined(parts)), len(seen.names))
        return replace(sample, matched=matched).interval("map50")

    return [Curve(c, [sample.interval("map50"), *(rate(found[c.name, s]) for s in c.strengths)]) for c in conditions]


def condition_files(curves: Sequence[Curve]) -> Iterator[tuple[str, bytes]]:
    rows = [
        [c.condition.name, *step]
        for c in curves
        for step in ((s, *r) for s, r in zip(c.condition.strengths, c.rates[1:]))
    ]
    if curves:
        yield (
            "conditions.csv",
            csv_bytes(["condition", "strength", "map50", "low", "high"], [["none", 0, *curves[0].rates[0]], *rows]),
        )


def condition_sections(curves: Sequence[Curve]) -> Iterator[Section]:
    def chart(curve: Curve) -> Curves:
        (values, low, high), names = np.transpose(curve.rates), ["none", *(f"{s:g}" for s in curve.condition.strengths)]
        line, top = (
            Line(range(len(names)), values, band=(low, high)),
            1.05 * max(r.high for c in curves for r in c.rates),
        )
        return Curves(
            curve.condition.name.capitalize(),
            curve.condition.unit,
            "mAP50",
            [line],
            "linear",
            x_names=names,
            y_range=(0, top),
        )

    if curves:
        yield Section(
            "Under other conditions", "The same sample of photos at each strength.", charts=list(map(chart, curves))
        )
