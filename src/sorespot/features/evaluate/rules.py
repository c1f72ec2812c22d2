"""The rules of `--require`: reading them, and judging a scorecard by them."""

import math
import operator
import re
from collections.abc import Sequence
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
    """They open the verdict."""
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
        """With fewer observations, the measure cannot come between the limit and perfection."""
        allowed = 1 - self.bound if self._is_floor else self.bound
        if self.measure.name == "cost" and costs and not self._is_floor:
            allowed /= costs.cheapest
        elif self.measure.name in _NOT_RATES:
            return 1
        return math.ceil(round(1 / allowed, 2)) if allowed > 0 else 1

    def _untested_costs(self, scorecard: Scorecard) -> list[str]:
        """The dear classes that the rows it is about lack. A cost without them says nothing."""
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
        counted = size + called * (self.measure.name == "precision")
        tested = {name: value for (name, value), rows in zip(found.items(), counted) if rows}
        return {name: value for name, value in tested.items() if self.measure.label in (EVERY, name)}

    def _values(self, scorecard: Scorecard) -> dict[Place, tuple[float, int]]:
        """For each class and group that it is about."""
        parts = split_by(scorecard, self.measure.column) if self.measure.column else [("", scorecard)]
        found = {}
        absent = []
        for group, part in ((group, part) for group, part in parts if self.measure.group in (None, EVERY, group)):
            where = [group or "(empty)"] * (self.measure.group == EVERY)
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
        text = (
            "no row could test it"
            if np.isnan(value)
            else f"{value:.4g}"
            if self.measure.name in _NOT_RATES
            else f"{value:.2%}"
        )
        return f"{text} for {name}" if name else text

    def judged(self, scorecard: Scorecard) -> Outcome:
        if not (found := self._values(scorecard)):
            known = (
                first_few(sorted({value for value, _ in split_by(scorecard, self.measure.column)}), 8)
                if self.measure.column
                else ""
            )
            return Outcome(
                self.text, False, np.nan, "no row could test it" + (known and f"; {self.measure.column} has {known}")
            )
        values = {name: value for name, (value, _) in found.items()}
        side = 1 if self._is_floor else -1
        worst = sorted(values, key=lambda name: np.nan_to_num(side * values[name], nan=-np.inf))
        broken = [name for name in worst if not _SIGNS[self.sign](values[name], self.bound)]
        finding = first_few([self._shown(place.name, values[place]) for place in broken or worst[:1]], 5)
        if not broken and (dear := self._untested_costs(scorecard)):
            return Outcome(
                self.text, False, values[worst[0]], f"the data cannot test it: it has no {first_few(dear, 3)}"
            )
        fewest = self._fewest(scorecard.costs)
        untested = [] if broken else [place.name for place in worst if found[place][1] < fewest]
        needs = f"that limit takes {fewest:,} distinct {scorecard.NOUN}s"
        if len(untested) == len(found):
            most = max(size for _, size in found.values())
            finding = f"the data cannot test it: {needs}, and it has {'at most ' * (len(found) > 1)}{most:,}"
        elif untested:
            notices.skip(
                f"{self.text}, on small ones", f"{needs}, and {len(untested):,} have fewer ({first_few(untested, 3)})"
            )
        holds = not broken and len(untested) < len(found)
        return Outcome(self.text, holds, values[worst[0]], finding, self._where(broken or worst[:1]))


def _check_open(rule: Rule, classes: int, dearest: float, where: str) -> None:
    """Refuses a rule whose outcome no model could change."""
    least = 1 if rule.measure.name.startswith("top") and int(rule.measure.name[3:]) >= classes and not rule.end else 0
    most = {"log_loss": np.inf, "cost": dearest}.get(rule.measure.name, 1)
    outcomes = {_SIGNS[rule.sign](end, rule.bound) for end in (least, most)}
    if len(outcomes) == 1:
        cause = f"the model has only {classes} classes" if least else "no value of that measure is beyond the limit"
        if not (holds := outcomes.pop()) and not least:
            cause = "no value of that measure is within the limit"
        raise InputError(
            f"{where}: it can never {'fail' if holds else 'hold'}, as {cause}. Change it, or leave it out."
        )


def read_rule(text: str, kind: type[Scorecard], classes: Classes, source: Source, costs: MistakeCosts | None) -> Rule:
    where = f'--require "{text}"'
    ended = _END.fullmatch(text := text.strip())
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
    _check_open(rule, len(classes.names), max(*costs.by_class, costs.of_other) if costs else 1, where)
    return rule
