"""The files and the report of `--conditions`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.tables import csv_bytes
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.features.evaluate.findings import Part
from sorespot.features.evaluate.scorecard import Curve, Scorecard, percent

_COSTS = (5, 20)  # points


def _values(curve: Curve) -> np.ndarray:
    return np.array([rate.value for rate in curve.rates])


def _first_to_cost(curve: Curve, points: float) -> str:
    unchanged, *values = _values(curve)
    costly = np.flatnonzero(np.array(values) <= unchanged - points / 100 + 1e-9)
    return f"{curve.condition.strengths[costly[0]]:g}" if len(costly) else "none tried"


@dataclass(frozen=True)
class Conditions(Part):
    scorecard: Scorecard
    curves: Sequence[Curve]

    @classmethod
    def of(cls, runner: Any, scorecard: Scorecard, effort: float) -> "Conditions":
        curves = scorecard.under_conditions(runner, effort)
        if curves[0].size < len(scorecard):
            sample = f"{curves[0].size:,} of {len(scorecard):,} {scorecard.ROW_NOUN}s"
            notices.skip("conditions", f"they were measured on {sample}; --effort raises that")
        return cls(scorecard, curves)

    def notes(self) -> list[str]:
        worst = min(self.curves, key=lambda curve: _values(curve).mean())
        return [f"Of the conditions, {worst.condition.name} costs most, down to {percent(_values(worst).min())}."]

    def files(self) -> Files:
        header = ["condition", "strength", self.scorecard.MEASURES[0], "low", "high", "unit", "size", "unchanged"]
        rows = [
            [curve.condition.name, strength, *rate, curve.condition.unit, curve.size, curve.rates[0].value]
            for curve in self.curves
            for strength, rate in zip(curve.condition.strengths, curve.rates[1:])
        ]
        if self.scorecard.LISTS_UNCHANGED:
            first = self.curves[0]
            rows.insert(0, ["none", 0, *first.rates[0], "", first.size, first.rates[0].value])
        yield "conditions.csv", csv_bytes(header, rows)

    def _chart(self, curve: Curve, measure: str) -> Curves:
        values, low, high = np.transpose(curve.rates)
        top = min(1.02, 1.2 * max(rate.high for one in self.curves for rate in one.rates))
        return Curves(
            curve.condition.name.replace("jpeg", "JPEG"),
            curve.condition.unit,
            measure,
            [Line(range(len(values)), values, band=(low, high))],
            x_scale="linear",
            x_names=["none", *(f"{strength:g}" for strength in curve.condition.strengths)],
            y_range=(0, top),
        )

    def sections(self) -> list[Section]:
        scorecard = self.scorecard
        first = self.curves[0]
        measure = scorecard.title(scorecard.MEASURES[0])
        text = (
            f"One at a time, on {first.size:,} {scorecard.ROW_NOUN}s, where {measure} is "
            f"{percent(first.rates[0].value)} without any. A harsh one may defeat people too."
        )
        rows = [
            [curve.condition.name, curve.condition.unit, *(_first_to_cost(curve, points) for points in _COSTS)]
            for curve in self.curves
        ]
        table = Table(["Condition", "Unit", *(f"First to cost {points} points" for points in _COSTS)], rows)
        charts = [self._chart(curve, measure) for curve in self.curves]
        return [Section("Conditions", text + scorecard.ON_CONDITIONS, table=table, charts=charts)]
