"""What the model's confidence is worth: its calibration, and how much can be accepted at what accuracy."""

from dataclasses import dataclass

import numpy as np

from sorespot.core.intervals import wilson
from sorespot.core.runs.report import Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.thresholds import Sweep
from sorespot.features.evaluate.scorecard import Scorecard, percent, ratio

BINS = 10
_TARGETS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.999)
_FEWEST_IN_A_BIN = 5


@dataclass(frozen=True)
class Reliability:
    """For each of the equal bins of confidence that has rows."""

    size: np.ndarray
    confidence: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, card: Scorecard) -> "Reliability":
        answered = ~np.isnan(card.records["confidence"])
        confidence, correct = card.records["confidence"][answered], card.correct[answered]
        bins = np.searchsorted(np.arange(1, BINS) / BINS, confidence)
        size, total, hits = (np.bincount(bins, weights, BINS) for weights in (None, confidence, correct))
        return cls(size[size > 0], ratio(total, size)[size > 0], hits[size > 0])

    @property
    def ece(self) -> float:
        return float(ratio(np.abs(self.hits - self.size * self.confidence).sum(), self.size.sum()))


def acceptance(card: Scorecard) -> list[dict[str, float]]:
    """For each target, the most that can be accepted with the interval's lower end still there."""
    sweep = Sweep.of(card.records["confidence"], card.correct)
    low, found = wilson(sweep.hits, sweep.accepted)[0], []
    for target in _TARGETS:
        for at in np.flatnonzero(low >= target)[-1:]:
            share, threshold, accuracy = sweep.accepted[at] / len(card), sweep.thresholds[at], sweep.precision[at]
            found.append({"target": target, "share": share, "confidence": float(threshold), "accuracy": accuracy})
    whole = sum(entry["share"] == 1 for entry in found)
    return found[max(0, whole - 1) :]


def confidence_section(card: Scorecard) -> Section:
    bins, sweep = Reliability.of(card), Sweep.of(card.records["confidence"], card.correct)
    shown = bins.size >= min(_FEWEST_IN_A_BIN, bins.size.max())
    hits, size = bins.hits[shown], bins.size[shown]
    reliability = [
        Line(bins.confidence[shown], hits / size, band=wilson(hits, size)),
        Line([0, 1], [0, 1], "", None, True),
    ]
    shown = sweep.accepted >= len(card) / 20
    hits, size = sweep.hits[shown], sweep.accepted[shown]
    accepted = Line(size / len(card), hits / size, band=wilson(hits, size))
    charts = [
        Curves("Calibration", "confidence", "accuracy", reliability),
        Curves("Accepting only the surest", "share accepted", "accuracy of those", [accepted]),
    ]
    rows = [
        [f"{100 * e['target']:g}%", percent(e["share"]), f"{e['confidence']:.6g}", percent(e["accuracy"])]
        for e in acceptance(card)
    ]
    text = (
        f"Its mean confidence is {percent(card.records['confidence'].mean())}, at an accuracy of "
        f"{percent(card.correct.mean())}. The expected calibration error is {100 * bins.ece:.1f} points. "
    )
    if not rows:
        text += f"No threshold on confidence is shown to give {_TARGETS[0]:.0%} accuracy on these inputs."
        return Section("Confidence", text, charts=charts)
    text += "Each threshold below keeps the lower end of the 95% interval at the accuracy wanted."
    header = ["Accuracy wanted", "Share accepted", "Least confidence", "Accuracy measured"]
    return Section("Confidence", text, table=Table(header, rows), charts=charts)
