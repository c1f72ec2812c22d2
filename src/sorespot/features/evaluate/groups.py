"""The measures for each value of a column of the data's table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.stats import fisher_exact

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import capitalised, first_few
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Bar, Opens, Section, Table
from sorespot.core.runs.report.charts import Ranges
from sorespot.core.runs.report.gallery import metadata_key
from sorespot.core.stats.clusters import CHANCE
from sorespot.core.stats.rates import Rate
from sorespot.features.evaluate.classes import CHARTED, FEW_ROWS, LISTED
from sorespot.features.evaluate.findings import Part
from sorespot.features.evaluate.scorecard import Scorecard, percent, split_by, with_interval

_MOST_RECALLS_SHOWN = 4
"""Of more classes, each group's recall is only in the file."""
_OPEN_ROWS = 6  # a longer table is folded


@dataclass(frozen=True)
class Group:
    column: str
    value: str
    size: int
    rate: Rate
    """Of the headline measure."""
    further: Mapping[str, float]
    recall: Mapping[str, tuple[int, Rate]]
    """For each class that it has, with its size there."""
    is_weak: bool
    """Significantly below the whole data, corrected for the number of groups."""

    @classmethod
    def of(cls, column: str, value: str, part: Scorecard, is_weak: bool) -> "Group":
        further = {measure: part.measure(measure) for measure in part.GROUP_MEASURES}
        classes = zip(part.class_names, part.class_counts()[1].tolist(), part.class_rates("recall"))
        recall = {name: (size, rate) for name, size, (rate, _) in classes if size}
        return cls(column, value, len(part), part.main_rate, further, recall, is_weak)

    @property
    def name(self) -> str:
        return self.value or "(empty)"

    @property
    def where(self) -> dict[str, str]:
        return {metadata_key(self.column): self.value}

    @property
    def row(self) -> list[object]:
        figures = ("" if np.isnan(value) else value for value in (*self.rate, *self.further.values()))
        return [self.column, self.value, self.size, *figures]

    def cells(self, classes: Sequence[str]) -> list[object]:
        value, low, high = self.rate
        recalls = [
            Opens(with_interval(*self.recall[name][1]), self.where | {"label": name}) if name in self.recall else "–"
            for name in classes
        ]
        size = Opens(f"{self.size:,}", self.where)
        bar = Bar(np.nan_to_num(value), percent(value), self.where)
        return [
            self.name,
            size,
            bar,
            f"{percent(low)} to {percent(high)}",
            *map(percent, self.further.values()),
            *recalls,
        ]


def _worst_first(groups: Iterable[Group]) -> list[Group]:
    """The groups that have a value of the measure, the lowest first."""
    measured = (group for group in groups if not np.isnan(group.rate.value))
    return sorted(measured, key=lambda group: (group.rate.value, -group.size, group.value))


def _groups_of(scorecard: Scorecard, column: str) -> list[Group]:
    parts = dict(split_by(scorecard, column))
    are_weak = scorecard.are_weak(list(parts.values()))
    groups = [Group.of(column, value, part, is_weak) for (value, part), is_weak in zip(parts.items(), are_weak)]
    return _worst_first(groups) if scorecard.RANKS_GROUPS else groups


def _hits_and_misses(group: Group, name: str) -> list[int]:
    size, rate = group.recall[name]
    return [round(size * rate.value), round(size * (1 - rate.value))]


def _recall_gaps(groups: Sequence[Group]) -> Iterator[tuple[float, str, Group, Group]]:
    """For each class whose recall clearly differs between groups: the gap, its name, its worst group and its best."""
    names = sorted({name for group in groups for name in group.recall})
    for name in names:
        having = [group for group in groups if name in group.recall]
        worst = min(having, key=lambda group: group.recall[name][1].high)
        best = max(having, key=lambda group: group.recall[name][1].low)
        low = worst.recall[name][1]
        high = best.recall[name][1]
        if low.high >= high.low:  # the intervals allow for repeated shots, and the test below for the many pairs
            continue
        chance = fisher_exact([_hits_and_misses(worst, name), _hits_and_misses(best, name)]).pvalue
        if chance * len(names) * comb(len(having), 2) <= CHANCE:
            yield high.value - low.value, name, worst, best


@dataclass(frozen=True)
class Groups(Part):
    scorecard: Scorecard
    by_column: Mapping[str, Sequence[Group]]

    @classmethod
    def of(cls, scorecard: Scorecard, columns: Iterable[str]) -> "Groups":
        return cls(scorecard, {column: _groups_of(scorecard, column) for column in columns})

    def notes(self) -> list[str]:
        notes = []
        for column, groups in self.by_column.items():
            measured = _worst_first(groups)
            ends = [*measured[:1], *measured[1:][-1:]]
            notes.append(f"By {column}: {' to '.join(f'{percent(g.rate.value)} ({g.value})' for g in ends)}.")
        return notes

    def weakness(self) -> str:
        gaps = [gap for groups in self.by_column.values() for gap in _recall_gaps(groups)]
        if not gaps:
            return ""
        _, name, worst, best = max(gaps, key=lambda gap: gap[0])
        low, high = (f"{group.recall[name][1].value:.0%}" for group in (worst, best))
        return f'It finds {low} of "{name}" where {worst.column} is {worst.name}, and {high} where it is {best.name}.'

    def files(self) -> Files:
        groups = [group for some in self.by_column.values() for group in some]
        measures = [self.scorecard.MEASURES[0], "low", "high", *self.scorecard.GROUP_MEASURES]
        yield "groups.csv", csv_bytes(["column", "value", "size", *measures], (group.row for group in groups))
        rows = ([g.column, g.value, name, size, *rate] for g in groups for name, (size, rate) in g.recall.items())
        yield "group-classes.csv", csv_bytes(["column", "value", "class", "size", "recall", "low", "high"], rows)

    def _chart(self, groups: Sequence[Group], title: str) -> Ranges:
        shown = _worst_first(groups)[:CHARTED]
        values, low, high = zip(*(group.rate for group in shown))
        return Ranges(
            title if len(groups) <= CHARTED else f"The worst {len(shown)} of {len(groups):,}",
            [f"{group.name} ({group.size:,})" for group in shown],
            values,
            low,
            high,
            self.scorecard.main_rate.value,
            [group.size < FEW_ROWS for group in shown],
            [group.where for group in shown],
        )

    def _section(self, column: str, groups: Sequence[Group]) -> Section:
        scorecard = self.scorecard
        title, *further = (capitalised(scorecard.title(name)) for name in (scorecard.MEASURES[0], *groups[0].further))
        classes = sorted({name for group in groups for name in group.recall})
        if len(classes) > _MOST_RECALLS_SHOWN or further:
            classes = []
        header = [column, "Size", title, "95% interval", *further, *(f"Recall of {name}" for name in classes)]
        table = Table(header, [group.cells(classes) for group in groups[:LISTED]])
        text = scorecard.ON_GROUPS
        if weak := [group.name for group in groups if group.is_weak]:
            text = f"Significantly below the average (corrected for {len(groups):,} groups): {first_few(weak, 8)}."
        return Section(
            f"By {column}",
            text,
            "warning" if weak else None,
            table,
            links=[("Each class in each group", "group-classes.csv")],
            charts=[self._chart(groups, title)],
            folded="The table" if len(groups) > _OPEN_ROWS else "",
        )

    def sections(self) -> list[Section]:
        sections = []
        for column, groups in self.by_column.items():
            sections.append(self._section(column, groups))
            if self.scorecard.GROUP_MEASURES:
                sections += self.scorecard.group_sections(column, dict(split_by(self.scorecard, column)))
        return sections
