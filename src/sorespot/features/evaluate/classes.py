"""Each class's recall and precision, worst first."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count, first_few
from sorespot.core.runs.report import Bar, Opens, Section, Table
from sorespot.core.runs.report.charts import Ranges
from sorespot.core.stats.rates import Count, Rate, below, rate_of
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import percent, ratio, with_interval

FEW_ROWS = 20
"""Below this, an interval is 20 points wide or more."""
CHARTED = 25  # classes or groups
LISTED = 1000
_OPEN_ROWS = 4  # a longer table is folded


@dataclass(frozen=True)
class ClassResult:
    name: str
    size: int
    recall: Rate
    called: int
    precision: Rate
    is_weak: bool
    """Its recall is significantly below the overall recall, corrected for the number of classes."""


def overall_recall(scorecard: RowScorecard) -> float:
    hits, size, _ = scorecard.class_counts()
    return float(ratio(hits.sum(), size.sum()))


def class_results(scorecard: RowScorecard) -> list[ClassResult]:
    """A result for each class that is some row's label or answer, the lowest recall first."""
    having = list(scorecard.matches.having(scorecard.classes))
    called = scorecard.matches.called(scorecard.classes)
    weak = below([Count.of(*members) for members in having], overall_recall(scorecard)).tolist()
    results = [
        ClassResult(name, len(has[0]), rate_of(*has), len(is_called[0]), rate_of(*is_called), is_weak)
        for name, has, is_called, is_weak in zip(scorecard.subject.classes.names, having, called, weak)
    ]
    labelled = [result for result in results if result.size]
    only_answered = [result for result in results if result.called and not result.size]
    return sorted(labelled, key=lambda result: (result.recall.value, -result.size)) + only_answered


def weak_class_notes(results: Sequence[ClassResult]) -> list[str]:
    weak = [f"{result.name} {result.recall.value:.0%}" for result in results if result.is_weak]
    return [f"Lowest recall: {first_few(weak[:3], 3)}."] if weak else []


def classes_csv(results: Sequence[ClassResult]) -> bytes:
    header = ["class", "size", "recall", "low", "high", "predicted", "precision", "precision_low", "precision_high"]
    blank = ("", "", "")
    rows = (
        [r.name, r.size, *(r.recall if r.size else blank), r.called, *(r.precision if r.called else blank)]
        for r in results
    )
    return csv_bytes(header, rows)


def _recall_chart(results: Sequence[ClassResult], overall: float) -> Ranges:
    shown = results[:CHARTED]
    values, low, high = zip(*(result.recall for result in shown))
    return Ranges(
        "Recall" if len(results) <= CHARTED else f"Recall of the worst {len(shown)}",
        [f"{result.name} ({result.size:,})" for result in shown],
        values,
        low,
        high,
        overall,
        [result.size < FEW_ROWS for result in shown],
        [{"label": result.name} for result in shown],
    )


def _table_row(result: ClassResult) -> list[object]:
    where = {"label": result.name}
    caveat = " (uncertain)" if 0 < result.size < FEW_ROWS else ""
    size = Opens(f"{result.size:,}{caveat}", where)
    precision = Opens(with_interval(*result.precision), {"predicted": result.name})
    if not result.size:
        return [result.name, size, "–", "", precision]
    recall, low, high = result.recall
    return [result.name, size, Bar(recall, percent(recall), where), f"{percent(low)} to {percent(high)}", precision]


def class_section(scorecard: RowScorecard, results: Sequence[ClassResult]) -> Section:
    title = f"{scorecard.CLASSES_TITLE}, worst first"
    weak = [result.name for result in results if result.is_weak]
    tested = [result for result in results if result.size]
    if not tested:
        return Section(title, "No row has one of them.")
    text = "Recall is the share of a class that the model finds; precision is how often it is right when it names one. "
    if weak:
        text += f"Significantly below the overall recall (corrected for the number of classes): {first_few(weak, 8)}. "
    if few := sum(result.size < FEW_ROWS for result in tested):
        text += f"Grey marks those with fewer than {FEW_ROWS} inputs, which are uncertain: {few} of {len(tested)}. "
    chart = _recall_chart(tested, overall_recall(scorecard))
    rows = [_table_row(result) for result in results[:LISTED]]
    table = Table(["Class", "Inputs", "Recall", "95% interval", "Precision"], rows)
    folded = f"Recall and precision of {count(len(rows), 'class', 'classes')}" if len(rows) > _OPEN_ROWS else ""
    links = [("classes.csv", "classes.csv")]
    return Section(title, text, "warning" if weak else None, table, links=links, charts=[chart], folded=folded)
