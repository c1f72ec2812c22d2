"""A measure as people name it, in a rule or in `diff --measure`: of all the data, of a class, or of a group."""

import re
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, suggestion
from sorespot.core.gate import Versions
from sorespot.core.stats.resampling import Estimated, draws_of
from sorespot.features.evaluate.scorecard import Scorecard

EVERY = "*"
NAMED = r"([^\[\]<>=≥≤]+)(?:\[(.*)\]\s*)?"
"""A measure, and perhaps what it is about in brackets."""


@dataclass(frozen=True)
class Measure:
    name: str
    column: str | None = None
    group: str | None = None
    """A value of the column, or every one."""
    label: str | None = None
    """A class, or every one."""

    @property
    def about(self) -> str:
        """Its brackets, if it has any."""
        parts = [self.label, self.column and f"{self.column}={self.group}"]
        return f"[{','.join(filter(None, parts))}]" if any(parts) else ""

    def _inside(self, scorecard: Scorecard) -> np.ndarray:
        if self.column is None:
            return np.ones(len(scorecard), bool)
        values = scorecard.source.column(self.column)
        return np.array([values[row] == self.group for row in scorecard.rows.tolist()], bool)

    def _label_in(self, scorecard: Scorecard) -> int | None:
        return None if self.label is None else Classes(scorecard.class_names).find(self.label)

    def change(self, old: Scorecard, new: Scorecard, versions: Versions, seed: int) -> Estimated:
        """The change on the rows that the old model answered. The others, in `versions`, widen the interval."""
        title = old.title(self.name) + self.about
        kept = old.answered & self._inside(old)
        if not kept.any():
            return Estimated.of(np.array([np.nan]), 0, 0, title)
        old = old[kept]
        new = new[kept]
        before, after = (
            side.drawn(self.name, self._label_in(side), draws_of(old.clusters, seed)) for side in (old, new)
        )
        label = self._label_in(old)
        is_fall = self.name in old.LOWER_IS_BETTER
        evidence = old.evidence(self.name) if label is None else old.class_rates(self.name)[label][1]
        found = Estimated.of(before - after if is_fall else after - before, old.clusters.count, evidence, title)
        return replace(found, is_fall=is_fall, unseen=versions.unseen_shares(len(old.class_names)))


def _is_class(text: str, classes: Classes) -> bool:
    return text.strip() == EVERY or classes.find(text.strip()) is not None


def _comma_after_class(inside: str, classes: Classes, needs_class: bool) -> int:
    """Where "CLASS,COLUMN=VALUE" splits, or -1 if it names no class. Names and values may have commas of their own."""
    commas = [at for at, letter in enumerate(inside) if letter == "," and "=" in inside[at:]]
    for at in commas:
        if _is_class(inside[:at], classes):
            return at
    if needs_class and commas and "=" not in inside[: commas[0]]:
        return commas[0]  # a misspelt class, which the caller reports
    return -1


def _about(measure: Measure, inside: str, is_whole: bool, classes: Classes, source: Source, where: str) -> Measure:
    """The measure with what stands between its brackets: a class, a group, or a class and then a group."""
    label: str | None = inside
    if "=" in inside and not _is_class(inside, classes):
        cut = _comma_after_class(inside, classes, needs_class=not is_whole)
        column, _, value = inside[cut + 1 :].partition("=")
        column = source.column_named(column.strip(), where)
        label = inside[:cut].strip() if cut >= 0 else None
        measure = replace(measure, column=column, group=source.column(column).find(value.strip()))
    if label is None:
        if not is_whole:
            raise InputError(f"{where}: name a class too, as in {measure.name}[{classes.names[-1]},{inside}].")
        return measure
    if label != EVERY and classes.position(label, where) < 0:
        raise InputError(f"{where}: name one of the model's classes between the brackets.")
    return replace(measure, label=EVERY if label == EVERY else classes.names[classes.position(label, where)])


def measure_named(
    typed: str, inside: str | None, kind: type[Scorecard], classes: Classes, source: Source, where: str
) -> Measure:
    """The measure that the two groups of `NAMED` stand for."""
    name = re.sub(r"^top_", "top", "_".join(typed.lower().replace("-", " ").split()))
    is_whole = kind.knows(name)
    if not is_whole and name not in kind.CLASS_MEASURES:
        known = list(dict.fromkeys([*kind.MEASURES, *kind.CLASS_MEASURES]))
        raise InputError(f"{where}: this model's measures are {', '.join(known)}. {suggestion(name, known)}")
    if inside is None:
        if not is_whole:
            raise InputError(f"{where}: name a class, as in {name}[{classes.names[-1]}].")
        return Measure(name)
    if name not in kind.CLASS_MEASURES and "=" not in inside:
        raise InputError(f"{where}: for one class, use recall[CLASS]; for one group, {kind.MEASURES[0]}[COLUMN=VALUE].")
    measure = _about(Measure(name), inside.strip(), is_whole, Classes(classes.names), source, where)
    if measure.label and name not in kind.CLASS_MEASURES:
        raise InputError(f"{where}: for one class in one group, use recall[CLASS,COLUMN=VALUE].")
    return measure


def read_measure(text: str, kind: type[Scorecard], classes: Classes, source: Source) -> Measure:
    """Read `--measure`, which must name a single figure."""
    where = f'--measure "{text}"'
    if not (match := re.fullmatch(NAMED, text.strip(), re.DOTALL)):
        raise InputError(f'{where}: name a measure without a limit, such as "{kind.MEASURES[0]}".')
    measure = measure_named(match[1], match[2], kind, classes, source, where)
    if EVERY in (measure.label, measure.group):
        raise InputError(f"{where}: name one class or group. A lost class fails the gate without being named.")
    return measure
