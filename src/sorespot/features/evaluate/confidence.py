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
_SHARES = np.append(np.arange(1, 21) / 20, [0.975, 0.99])
"""Those of the inputs that are tried. More would place a threshold more finely, and ask more of each."""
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
        """An input without an answer has the widest gap there is."""
        gaps = np.abs(self.hits - self.size * self.confidence).sum()
        return float(ratio(gaps + self.unanswered, self.size.sum() + self.unanswered))


def acceptance(matches: Matches) -> list[dict[str, float]]:
    """For each target, the most that is shown to reach it. The labels have no part in placing the thresholds tried."""
    if not matches.has_confidences:
        notices.skip("confidence", "the file has answers alone, so nothing that needs a score was measured")
        return []
    sure = np.nan_to_num(matches.confidence, nan=-1)
    shown = []
    for threshold in np.unique(np.quantile(sure[matches.answered], 1 - _SHARES, method="lower")).tolist():
        hits = matches.right[accepted := sure >= threshold]
        low = Count.of(hits, matches.clusters[accepted]).lower_limit(CHANCE / len(_SHARES))
        shown.append((low, {"share": accepted.mean(), "confidence": threshold, "accuracy": hits.mean()}))
    most = {target: next((entry for low, entry in shown if low >= target), None) for target in _TARGETS}
    found = [{"target": target} | entry for target, entry in most.items() if entry]
    whole = sum(entry is shown[0][1] for entry in most.values())
    return found[max(0, whole - 1) :]


def confidence_section(matches: Matches) -> Section:
    if not matches.has_confidences:
        return Section("Confidence", "The predictions have none, so it was not measured.")
    answered = matches[matches.answered]
    effect = matches.clusters.design_effect(matches.right)
    bins = Reliability.of(matches)
    sweep = Sweep.of(answered.confidence, answered.right)
    shown = bins.size >= min(_FEWEST_IN_A_BIN, bins.size.max())
    hits = bins.hits[shown]
    size = bins.size[shown]
    reliability = [
        Line(bins.confidence[shown], hits / size, band=wilson(hits / effect, size / effect)),
        Line([0, 1], [0, 1], "perfect", is_guide=True),
    ]
    shown = sweep.accepted >= len(answered) / 20
    hits = sweep.hits[shown]
    size = sweep.accepted[shown]
    accepted = Line(size / len(matches), hits / size, band=wilson(hits / effect, size / effect))
    charts = [
        Curves("Calibration", "confidence", "accuracy", reliability),
        Curves("Accepting only the surest", "share accepted", "accuracy of those", [accepted]),
    ]
    rows = [
        [
            f"{100 * e['target']:g}%",
            Opens(percent(e["share"]), {"confidence": f"{e['confidence']:.6g}.."}),
            f"{e['confidence']:.6g}",
            percent(e["accuracy"]),
        ]
        for e in acceptance(matches)
    ]
    text = (
        f"Its mean confidence is {percent(answered.confidence.mean())}, at an accuracy of "
        f"{percent(matches.right.mean())}. The expected calibration error is {100 * bins.ece:.1f} points. "
    )
    if not rows:
        text += f"No threshold on confidence is shown to give {_TARGETS[0]:.0%} accuracy on these inputs."
        return Section("Confidence", text, charts=charts)
    text += "Each threshold below reaches the accuracy wanted with 95% confidence."
    header = ["Accuracy wanted", "Share accepted", "Least confidence", "Accuracy measured"]
    return Section("Confidence", text, table=Table(header, rows), charts=charts)
