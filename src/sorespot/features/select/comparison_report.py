"""The file and the report of a comparison of selection methods."""

from collections.abc import Sequence
from dataclasses import astuple, fields

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Bar, Next, Report, Section, Table
from sorespot.features.select.metrics import Score


def leaderboard(scores: Sequence[Score]) -> list[Score]:
    """At the first budget, best first."""
    return sorted((score for score in scores if score.budget == scores[0].budget), key=lambda score: -score.fdr)


def comparison_files(scores: Sequence[Score]) -> Files:
    return [("comparison.csv", csv_bytes([field.name for field in fields(Score)], map(astuple, scores)))]


def comparison_report(scores: Sequence[Score], pool_error: float, pool_size: int, step: Next) -> Report:
    leaders = leaderboard(scores)
    budgets = dict.fromkeys(score.budget for score in scores)
    best = leaders[0]
    rows = [
        [leader.method, *(Bar(s.fdr) for s in scores if s.method == leader.method), leader.fault_types, leader.seconds]
        for leader in leaders
    ]
    table = Table(["Method", *budgets, f"Fault types at {best.budget}", "Seconds"], rows)
    meaning = "The share of the selected inputs that the model gets wrong, at each budget."
    return Report(
        f"At a budget of {best.budget}, {best.method} finds the most faults: {best.fdr:.1%} of what it selects.",
        notes=[f"  {s.method:8} {s.fdr:6.1%}  {count(s.fault_types, 'fault type')}" for s in leaders],
        figures=[(f"{pool_error:.1%}", f"of the pool's {pool_size:,} inputs are misclassified")],
        sections=[Section("Fault detection rate", meaning, table=table)],
        next=step,
    )
