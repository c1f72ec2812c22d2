"""What the model's confidence is worth: its calibration, and how much can be accepted at what accuracy."""

from dataclasses import dataclass

import numpy as np

from sorespot.core import notices
from sorespot.core.matches import Matches
from sorespot.core.runs.report import Opens, Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.stats.clusters import CHANCE
from sorespot.core.stats.rates import Count, wilson
from sorespot.core.stats.thresholds import Sweep
from sorespot.features.evaluate.scorecard import percent, ratio

BINS = 10
_TARGETS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.999)
_STEPS = 20
_SHARES = np.append(np.arange(1, _STEPS + 1) / _STEPS, [0.975, 0.99])
"""The shares of the inputs that acceptance is tried at. More would be finer, but need a larger correction."""
_FEWEST_IN_A_BIN = 5


@dataclass(frozen=True)
class Reliability:
    """For each of the equal bins of confidence that has rows."""

    size: np.ndarray
    confidence: np.ndarray
    hits: np.ndarray
    unanswered: int

    @classmethod
    def of(cls, matches: Matches) -> "Reliability":
        confidence = matches.confidence[matches.answered]
        correct = matches.right[matches.answered]
        bins = np.searchsorted(np.arange(1, BINS) / BINS, confidence)
        size, total, hits = (np.bincount(bins, weights, BINS) for weights in (None, confidence, correct))
        return cls(size[size > 0], ratio(total, size)[size > 0], hits[size > 0], len(matches) - len(bins))

    @property
    def ece(self) -> float:
        """The expected calibration error. An input without an answer has the widest gap there is."""
        gaps = np.abs(self.hits - self.size * self.confidence).sum()
        return float(ratio(gaps + self.unanswered, self.size.sum() + self.unanswered))


def acceptance(matches: Matches) -> list[dict[str, float]]:
    """For each target accuracy, the largest share of the most confident inputs that is shown to reach it.

    The thresholds that are tried do not depend on the labels, so correcting for their number is enough.
    """
    if not matches.has_confidences:
        notices.skip("confidence", "the file has answers alone, so nothing that needs a score was measured")
        return []
    confidence = np.nan_to_num(matches.confidence, nan=-1)
    thresholds = np.unique(np.quantile(confidence[matches.answered], 1 - _SHARES, method="lower")).tolist()
    tried = []
    for threshold in thresholds:
        is_accepted = confidence >= threshold
        hits = matches.right[is_accepted]
        low = Count.of(hits, matches.clusters[is_accepted]).lower_limit(CHANCE / len(_SHARES))
        tried.append((low, {"share": is_accepted.mean(), "confidence": threshold, "accuracy": hits.mean()}))

    found = []
    for target in _TARGETS:
        if entry := next((entry for low, entry in tried if low >= target), None):
            found.append({"target": target} | entry)
    # Of the targets that are reached by accepting everything, only the highest is worth showing.
    reached_by_all = sum(entry["confidence"] == thresholds[0] for entry in found)
    return found[max(0, reached_by_all - 1) :]


def _accuracy_line(x: np.ndarray, hits: np.ndarray, size: np.ndarray, design_effect: float) -> Line:
    return Line(x, hits / size, band=wilson(hits / design_effect, size / design_effect))


def _calibration_chart(bins: Reliability, design_effect: float) -> Curves:
    shown = bins.size >= min(_FEWEST_IN_A_BIN, bins.size.max())
    measured = _accuracy_line(bins.confidence[shown], bins.hits[shown], bins.size[shown], design_effect)
    return Curves("Calibration", "confidence", "accuracy", [measured, Line([0, 1], [0, 1], "perfect", is_guide=True)])


def _acceptance_chart(matches: Matches, design_effect: float) -> Curves:
    answered = matches[matches.answered]
    sweep = Sweep.of(answered.confidence, answered.right)
    shown = sweep.accepted >= len(answered) / _STEPS
    accepted = sweep.accepted[shown]
    line = _accuracy_line(accepted / len(matches), sweep.hits[shown], accepted, design_effect)
    return Curves("Accepting only the surest", "share accepted", "accuracy of those", [line])


def _acceptance_row(entry: dict[str, float]) -> list[object]:
    least = f"{entry['confidence']:.6g}"
    share = Opens(percent(entry["share"]), {"confidence": f"{least}.."})
    return [f"{100 * entry['target']:g}%", share, least, percent(entry["accuracy"])]


def confidence_section(matches: Matches) -> Section:
    if not matches.has_confidences:
        return Section("Confidence", "The predictions have none, so it was not measured.")
    design_effect = matches.clusters.design_effect(matches.right)
    bins = Reliability.of(matches)
    charts = [_calibration_chart(bins, design_effect), _acceptance_chart(matches, design_effect)]
    text = (
        f"Its mean confidence is {percent(matches.confidence[matches.answered].mean())}, at an accuracy of "
        f"{percent(matches.right.mean())}. The expected calibration error is {100 * bins.ece:.1f} points. "
    )
    rows = [_acceptance_row(entry) for entry in acceptance(matches)]
    if not rows:
        text += f"No threshold on confidence is shown to give {_TARGETS[0]:.0%} accuracy on these inputs."
        return Section("Confidence", text, charts=charts)
    text += "Each threshold below reaches the accuracy wanted with 95% confidence."
    header = ["Accuracy wanted", "Share accepted", "Least confidence", "Accuracy measured"]
    return Section("Confidence", text, table=Table(header, rows), charts=charts)
