"""Accuracy for each value of a column of the data's table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.metadata import heading_of
from sorespot.core.errors import InputError, first_few, suggestion
from sorespot.core.runs.report import Bar, Section, Table
from sorespot.core.runs.report.charts import Ranges
from sorespot.features.evaluate.classes import CHARTED, FEW_ROWS, LISTED
from sorespot.features.evaluate.scorecard import Scorecard, percent


@dataclass(frozen=True)
class Group:
    column: str
    value: str
    size: int
    accuracy: float
    low: float
    high: float
    further: Mapping[str, float]

    @property
    def row(self) -> list[object]:
        further = ("" if np.isnan(value) else value for value in self.further.values())
        return [self.column, self.value, self.size, self.accuracy, self.low, self.high, *further]


def column_named(source: Source, name: str, where: str) -> str:
    if (heading := heading_of(name)) in (columns := source.metadata()):
        return heading
    cure = f"It has {first_few(list(columns), 8)}. {suggestion(heading, columns)}"
    raise InputError(
        f'{where}: {source.name} has no further column "{name}". '
        + (cure if columns else "Give DATA as a table with that column, or give the table with --labels.")
    )


def loosely(value: str) -> str:
    return " ".join(value.casefold().split())


def split_by(card: Scorecard, column: str) -> Iterator[tuple[str, Scorecard]]:
    """Values that differ only in letter case or spacing are one, under their first spelling."""
    values = card.source.metadata()[column]
    found: dict[str, tuple[str, list[int]]] = {}
    for place, row in enumerate(card.rows.tolist()):
        found.setdefault(loosely(value := values[row]), (value, []))[1].append(place)
    for value, places in found.values():
        yield value, card[np.array(places)]


def groups_of(card: Scorecard, column: str) -> list[Group]:
    groups = [
        Group(column, value, len(part), *part.accuracy(), {m: part.measure(m) for m in card.GROUP_MEASURES})
        for value, part in split_by(card, column)
    ]
    return sorted(groups, key=lambda group: (group.accuracy, -group.size, group.value))


def group_section(groups: Sequence[Group], overall: float) -> Section:
    column, names, shown = groups[0].column, [g.value or "(empty)" for g in groups[:LISTED]], groups[:CHARTED]
    chart = Ranges(
        "Accuracy, with 95% intervals" if len(shown) == len(groups) else f"The worst {len(shown)} of {len(groups):,}",
        [f"{name} ({g.size:,})" for name, g in zip(names, shown)],
        [g.accuracy for g in shown],
        [g.low for g in shown],
        [g.high for g in shown],
        overall,
        [g.size < FEW_ROWS for g in shown],
    )
    rows = [
        [
            name,
            f"{g.size:,}",
            Bar(g.accuracy, percent(g.accuracy)),
            f"{percent(g.low)} to {percent(g.high)}",
            *map(percent, g.further.values()),
        ]
        for name, g in zip(names, groups)
    ]
    weak = [name for name, g in zip(names, groups) if g.high < overall]
    text = f"The whole interval is below the overall accuracy for {len(weak):,} of them." if weak else ""
    further = [
        name.replace("_", " ").capitalize().replace("Eer", "EER").replace("F1", "Mean F1") for name in groups[0].further
    ]
    table, folded = Table([column, "Size", "Accuracy", "95% interval", *further], rows), "The table" * (len(rows) > 6)
    return Section(f"By {column}", text, "warning" if weak else None, table, charts=[chart], folded=folded)
