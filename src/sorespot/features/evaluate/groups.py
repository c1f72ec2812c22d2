"""Accuracy for each value of a column of the data's table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import first_few
from sorespot.core.runs.report import Bar, Opens, Section, Table
from sorespot.core.runs.report.charts import Ranges
from sorespot.core.runs.report.gallery import metadata_key
from sorespot.core.stats.rates import Count, Rate, below, rate_of
from sorespot.features.evaluate.classes import CHARTED, FEW_ROWS, LISTED
from sorespot.features.evaluate.measurable import split_by
from sorespot.features.evaluate.scorecard import Scorecard, percent, with_interval

_MOST_RECALLS_SHOWN = 4
"""Of more classes, each group's recall is only in the file."""


@dataclass(frozen=True)
class Group:
    column: str
    value: str
    size: int
    accuracy: float
    low: float
    high: float
    further: Mapping[str, float]
    recall: Mapping[str, tuple[int, Rate]]
    """For each class that it has, with its number of rows."""
    is_weak: bool = False
    """Below the overall accuracy beyond chance, with the number of groups allowed for."""

    @property
    def where(self) -> dict[str, str]:
        return {metadata_key(self.column): self.value}

    @property
    def row(self) -> list[object]:
        further = ("" if np.isnan(value) else value for value in self.further.values())
        return [self.column, self.value, self.size, self.accuracy, self.low, self.high, *further]


def groups_of(scorecard: Scorecard, column: str) -> list[Group]:
    groups, counts = [], []
    for value, part in split_by(scorecard, column):
        further = {measure: part.measure(measure) for measure in scorecard.GROUP_MEASURES}
        having = zip(scorecard.subject.classes.names, part.matches.having(part.classes))
        recall = {name: (len(hits), rate_of(hits, clusters)) for name, (hits, clusters) in having if len(hits)}
        groups.append(Group(column, value, len(part), *part.accuracy(), further, recall))
        counts.append(Count.of(part.correct, part.matches.clusters))
    groups = [
        replace(group, is_weak=weak) for group, weak in zip(groups, below(counts, scorecard.accuracy().value).tolist())
    ]
    return sorted(groups, key=lambda group: (group.accuracy, -group.size, group.value))


def group_classes_csv(groups: Iterable[Group]) -> bytes:
    rows = ([g.column, g.value, name, size, *rate] for g in groups for name, (size, rate) in g.recall.items())
    return csv_bytes(["column", "value", "class", "size", "recall", "low", "high"], rows)


def group_section(groups: Sequence[Group], overall: float) -> Section:
    classes = sorted({name for group in groups for name in group.recall})
    classes = classes if len(classes) <= _MOST_RECALLS_SHOWN and not groups[0].further else []
    column, names, shown = groups[0].column, [g.value or "(empty)" for g in groups[:LISTED]], groups[:CHARTED]
    chart = Ranges(
        "Accuracy" if len(shown) == len(groups) else f"The worst {len(shown)} of {len(groups):,}",
        [f"{name} ({g.size:,})" for name, g in zip(names, shown)],
        [g.accuracy for g in shown],
        [g.low for g in shown],
        [g.high for g in shown],
        overall,
        [g.size < FEW_ROWS for g in shown],
        [g.where for g in shown],
    )
    rows = [
        [
            name,
            Opens(f"{g.size:,}", g.where),
            Bar(g.accuracy, percent(g.accuracy), g.where),
            f"{percent(g.low)} to {percent(g.high)}",
            *map(percent, g.further.values()),
            *(
                Opens(with_interval(*g.recall[name][1]), g.where | {"label": name}) if name in g.recall else "–"
                for name in classes
            ),
        ]
        for name, g in zip(names, groups)
    ]
    weak = [name for name, g in zip(names, groups) if g.is_weak]
    text = (
        f"Below the overall accuracy beyond chance, with their number allowed for: {first_few(weak, 8)}."
        if weak
        else ""
    )
    further = [
        name.replace("_", " ").capitalize().replace("Eer", "EER").replace("F1", "Mean F1") for name in groups[0].further
    ]
    further += [f"Recall of {name}" for name in classes]
    table, folded = Table([column, "Size", "Accuracy", "95% interval", *further], rows), "The table" * (len(rows) > 6)
    links = [("Each class in each group", "group-classes.csv")]
    return Section(f"By {column}", text, "warning" if weak else None, table, links=links, charts=[chart], folded=folded)
