"""The rules of `--require`: reading them, and judging a scorecard by them."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sorespot.core import notices
from sorespot.core.costs import MistakeCosts
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.runs.junit import Case
from sorespot.core.runs.options import number
from sorespot.core.runs.report import Opens, Section, Table
from sorespot.core.runs.report.charts import Where
from sorespot.core.runs.report.gallery import metadata_key
from sorespot.core.stats.rates import Rate
from sorespot.features.evaluate.measures import EVERY, NAMED, Measure, measure_named
from sorespot.features.evaluate.scorecard import Scorecard, split_by

_RULE = re.compile(NAMED + r"(>=|<=|≥|≤|>|<)([^<>=\[\]]+)", re.DOTALL)
_SIGNS = {">=": operator.ge, "≥": operator.ge, "<=": operator.le, "≤": operator.le, ">": operator.gt, "<": operator.lt}
_END = re.compile(r"(low|high)\s*\((.*)\)(\s*[<>≥≤][^()]*)", re.DOTALL | re.IGNORECASE)
_NOT_RATES = ("log_loss", "min_dcf", "cost")
_UNTESTED = "no row could test it"


@dataclass(frozen=True)
class Outcome:
    rule: str
    passed: bool
    value: float
    """The worst, where the rule is about several classes or groups. NaN where no row could test it."""
    finding: str
    where: Where = field(default_factory=dict)
    """The inputs that it is about, for the viewer."""

    @property
    def summary(self) -> dict[str, object]:
        return {"rule": self.rule, "passed": self.passed, "value": self.value, "finding": self.finding}

    @property
    def case(self) -> Case:
        return Case(self.rule, "sorespot.evaluate", "passed" if self.passed else "failure", self.finding)


def rule_sections(outcomes: Sequence[Outcome]) -> list[Section]:
    rows = [[o.rule, "holds" if o.passed else "broken", Opens(o.finding, o.where)] for o in outcomes]
    table = Table(["Rule", "Outcome", "Measured"], rows)
    holds = all(o.passed for o in outcomes)
    return [Section("Rules", level="fine" if holds else "problem", table=table)] if rows else []


def gate_words(outcomes: Sequence[Outcome]) -> str:
    """The sentence that opens the verdict, or "" without rules."""
    if broken := sum(not outcome.passed for outcome in outcomes):
        return f"The gate fails on {broken} of {count(len(outcomes), 'rule')}. "
    return f"The gate holds, with {count(len(outcomes), 'rule')}. " if outcomes else ""


@dataclass(frozen=True)
class Place:
    """One class in one group. The class is empty where a rule is about only one, or about none."""

    label: str
    group: str
    name: str


@dataclass(frozen=True)
class Rule:
    text: str
    measure: Measure
    sign: str
    bound: float
    end: str | None = None
    """Where it is about an end of the measure's interval: low or high."""

    @property
    def _is_floor(self) -> bool:
        return self.sign[0] in ">≥"

    def _fewest(self, costs: MistakeCosts | None) -> int:
        """The fewest observations that can test the limit. With fewer, a single error would already break it."""
        allowed = 1 - self.bound if self._is_floor else self.bound
        if self.measure.name == "cost" and costs and not self._is_floor:
            allowed /= costs.cheapest
        elif self.measure.name in _NOT_RATES:
            return 1
        return math.ceil(round(1 / allowed, 2)) if allowed > 0 else 1

    def _untested_costs(self, scorecard: Scorecard) -> list[str]:
        """The costly classes that the rows it is about lack. A cost without them says nothing."""
        if self.measure.name != "cost" or not scorecard.costs:
            return []
        parts = dict(split_by(scorecard, self.measure.column)) if self.measure.column else {}
        part = parts.get(self.measure.group or "", scorecard)
        return scorecard.costs.dear_among(part.absent_classes, part.class_names)

    def _where(self, named: Sequence[Place]) -> Where:
        """The inputs of the classes and groups that its finding names."""
        where = {}
        if self.measure.column:
            where[metadata_key(self.measure.column)] = list(dict.fromkeys(place.group for place in named))
        if self.measure.label:
            labels = dict.fromkeys(place.label or self.measure.label for place in named)
            where["predicted" if self.measure.name == "precision" else "label"] = list(labels)
        return where

    def _of(self, rate: Rate) -> float:
        return np.nan if np.isnan(rate.value) else float(getattr(rate, self.end or "value"))

    def _in(self, part: Scorecard) -> dict[str, tuple[float, int]]:
        """For those rows, or each class that it is about: the measure, and how many observations are behind that."""
        if self.measure.label is None:
            value = self._of(part.interval(self.measure.name)) if self.end else part.measure(self.measure.name)
            return {"": (value, part.evidence(self.measure.name))}
        rates, sizes = zip(*part.class_rates(self.measure.name))
        values = map(self._of, rates) if self.end else part.by_class(self.measure.name).tolist()
        found = dict(zip(part.class_names, zip(values, sizes)))
        if self.measure.label != EVERY and self.measure.group != EVERY:
            return {"": found[self.measure.label]}
        _, size, called = part.class_counts()
        counted = size + called if self.measure.name == "precision" else size
        tested = {name: value for (name, value), rows in zip(found.items(), counted) if rows}
        return {name: value for name, value in tested.items() if self.measure.label in (EVERY, name)}

    def _values(self, scorecard: Scorecard) -> dict[Place, tuple[float, int]]:
        """The measure and the number of observations, for each class and group that the rule is about."""
        parts = split_by(scorecard, self.measure.column) if self.measure.column else [("", scorecard)]
        found = {}
        absent = []
        for group, part in parts:
            if self.measure.group not in (None, EVERY, group):
                continue
            where = [group or "(empty)"] if self.measure.group == EVERY else []
            values = self._in(part)
            for label, value in values.items():
                found[Place(label, group, " in ".join(filter(None, [label, *where])))] = value
            if self.measure.label and EVERY in (self.measure.label, self.measure.group):
                wanted = part.class_names if self.measure.label == EVERY else [self.measure.label]
                absent += [" in ".join([name, *where]) for name in wanted if name not in values]
        if absent:
            notices.skip(
                self.text, f"no row could test it on {count(len(absent), 'class', 'classes')} ({first_few(absent, 3)})"
            )
        return found

    def _shown(self, name: str, value: float) -> str:
        if np.isnan(value):
            text = _UNTESTED
        elif self.measure.name in _NOT_RATES:
            text = f"{value:.4g}"
        else:
            text = f"{value:.2%}"
        return f"{text} for {name}" if name else text

    def _without_rows(self, scorecard: Scorecard) -> Outcome:
        """The failure of a rule that no row is about, with the groups that the data does have."""
        finding = _UNTESTED
        if column := self.measure.column:
            groups = sorted({value for value, _ in split_by(scorecard, column)})
            if known := first_few(groups, 8):
                finding += f"; {column} has {known}"
        return Outcome(self.text, False, np.nan, finding)

    def _why_too_small(self, sizes: Mapping[Place, int], scorecard: Scorecard) -> str | None:
        """Why no place has enough observations to test the limit. If only some have too few, they are noted."""
        fewest = self._fewest(scorecard.costs)
        small = [place.name for place, size in sizes.items() if size < fewest]
        needs = f"that limit takes {fewest:,} distinct {scorecard.NOUN}s"
        if len(small) == len(sizes):
            at_most = "at most " if len(sizes) > 1 else ""
            return f"{needs}, and it has {at_most}{max(sizes.values()):,}"
        if small:
            notices.skip(
                f"{self.text}, on small ones", f"{needs}, and {len(small):,} have fewer ({first_few(small, 3)})"
            )
        return None

    def judged(self, scorecard: Scorecard) -> Outcome:
        """The rule holds if every place meets the limit, and the data is enough to have shown otherwise."""
        found = self._values(scorecard)
        if not found:
            return self._without_rows(scorecard)
        values = {place: value for place, (value, _) in found.items()}
        direction = 1 if self._is_floor else -1
        worst_first = sorted(values, key=lambda place: np.nan_to_num(direction * values[place], nan=-np.inf))
        worst = worst_first[0]

        if broken := [place for place in worst_first if not _SIGNS[self.sign](values[place], self.bound)]:
            finding = first_few([self._shown(place.name, values[place]) for place in broken], 5)
            return Outcome(self.text, False, values[worst], finding, self._where(broken))
        if costly := self._untested_costs(scorecard):
            finding = f"the data cannot test it: it has no {first_few(costly, 3)}"
            return Outcome(self.text, False, values[worst], finding)
        if reason := self._why_too_small({place: found[place][1] for place in worst_first}, scorecard):
            return Outcome(self.text, False, values[worst], f"the data cannot test it: {reason}", self._where([worst]))
        return Outcome(self.text, True, values[worst], self._shown(worst.name, values[worst]), self._where([worst]))


def _refuse_if_foregone(rule: Rule, classes: int, highest_cost: float, where: str) -> None:
    """Refuse a rule whose outcome no model could change."""
    name = rule.measure.name
    is_always_perfect = name.startswith("top") and int(name[3:]) >= classes and not rule.end
    least = 1 if is_always_perfect else 0
    most = {"log_loss": np.inf, "cost": highest_cost}.get(name, 1)
    meets_limit = _SIGNS[rule.sign]
    holds = meets_limit(least, rule.bound)
    if holds != meets_limit(most, rule.bound):
        return
    if is_always_perfect:
        cause = f"the model has only {classes} classes"
    else:
        cause = f"no value of that measure is {'beyond' if holds else 'within'} the limit"
    raise InputError(f"{where}: it can never {'fail' if holds else 'hold'}, as {cause}. Change it, or leave it out.")


def read_rule(text: str, kind: type[Scorecard], classes: Classes, source: Source, costs: MistakeCosts | None) -> Rule:
    where = f'--require "{text}"'
    text = text.strip()
    ended = _END.fullmatch(text)
    if not (match := _RULE.fullmatch(ended[2] + ended[3] if ended else text)):
        raise InputError(f'{where}: write a rule like "{kind.MEASURES[0]}>=0.9" or "recall[*]>=50%", with the quotes.')
    typed, inside, sign, limit = match.groups()
    measure = measure_named(typed, inside, kind, classes, source, where)
    if ended and not kind.has_interval(measure.name):
        raise InputError(f"{where}: {measure.name} has no interval. These have one: {', '.join(kind.WITH_INTERVALS)}.")
    if measure.name == "cost" and not costs:
        raise InputError(f"{where}: say what a mistake costs, as in --cost {classes.names[-1]}=20.")
    bound = number(limit, f"{where}: the limit")
    if not 0 <= bound <= (1e12 if measure.name in _NOT_RATES else 1):
        raise InputError(f"{where}: the limit is out of range. Write a rate like 0.9 or 90%.")
    rule = Rule(text, measure, sign, float(bound), ended[1].lower() if ended else None)
    highest_cost = max(*costs.by_class, costs.of_other) if costs else 1
    _refuse_if_foregone(rule, len(classes.names), highest_cost, where)
    return rule
