"""The rules of `--require`: reading them, and judging a scorecard by them."""

import math
import operator
import re
from dataclasses import dataclass

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, first_few, suggestion
from sorespot.core.runs.junit import Case
from sorespot.core.runs.options import number
from sorespot.features.evaluate.groups import split_by
from sorespot.features.evaluate.scorecard import Scorecard

_RULE = re.compile(r"([^\[\]<>=≥≤]+)(?:\[(.*)\]\s*)?(>=|<=|≥|≤|>|<)([^<>=\[\]]+)", re.DOTALL)
_SIGNS = {">=": operator.ge, "≥": operator.ge, "<=": operator.le, "≤": operator.le, ">": operator.gt, "<": operator.lt}
_NOT_RATES = ("log_loss", "min_dcf")
EVERY = "*"


@dataclass(frozen=True)
class Outcome:
    rule: str
    passed: bool
    value: float
    """The worst, where the rule is about several classes or groups. NaN where no row could test it."""
    finding: str

    @property
    def case(self) -> Case:
        return Case(self.rule, "sorespot.evaluate", "passed" if self.passed else "failure", self.finding)


@dataclass(frozen=True)
class Rule:
    text: str
    measure: str
    sign: str
    bound: float
    column: str | None = None
    subject: str | None = None
    """A class, a value of the column, or every one of them."""

    @property
    def _is_floor(self) -> bool:
        return self.sign[0] in ">≥"

    @property
    def _fewest(self) -> int:
        """With fewer observations, the measure cannot come between the limit and perfection."""
        allowed = 1 - self.bound if self._is_floor else self.bound
        return math.ceil(round(1 / allowed, 2)) if allowed > 0 and self.measure not in _NOT_RATES else 1

    def _values(self, scorecard: Scorecard) -> dict[str, tuple[float, int]]:
        """For each class or group that it is about: the measure, and how many observations are behind that."""
        if self.subject is None or self.column:
            parts = split_by(scorecard, self.column) if self.column else [("", scorecard)]
            wanted = ((value, part) for value, part in parts if self.subject in (None, EVERY, value))
            return {value: (part.measure(self.measure), part.evidence(self.measure)) for value, part in wanted}
        members = scorecard.matches.called if self.measure == "precision" else scorecard.matches.having
        sizes = (clusters.distinct_rows for _, clusters in members(scorecard.classes))
        values = dict(zip(scorecard.subject.classes.names, zip(scorecard.by_class(self.measure).tolist(), sizes)))
        if self.subject != EVERY:
            return {self.subject: values[self.subject]}
        _, size, called = scorecard.class_counts()
        counted = size + called * (self.measure == "precision")
        if absent := [name for name, rows in zip(values, counted) if not rows]:
            notices.skip(self.text, f"no row could test it on {len(absent):,} classes ({first_few(absent, 3)})")
        return {name: found for (name, found), rows in zip(values.items(), counted) if rows}

    def _shown(self, name: str, value: float) -> str:
        text = (
            "no row could test it"
            if np.isnan(value)
            else f"{value:.4g}"
            if self.measure in _NOT_RATES
            else f"{value:.2%}"
        )
        return f"{text} for {name or '(empty)'}" if self.subject == EVERY else text

    def judged(self, scorecard: Scorecard) -> Outcome:
        if not (found := self._values(scorecard)):
            known = (
                first_few(sorted({value for value, _ in split_by(scorecard, self.column)}), 8) if self.column else ""
            )
            return Outcome(
                self.text, False, np.nan, "no row could test it" + (known and f"; {self.column} has {known}")
            )
        values, side = {name: value for name, (value, _) in found.items()}, 1 if self._is_floor else -1
        worst = sorted(values, key=lambda name: np.nan_to_num(side * values[name], nan=-np.inf))
        broken = [name for name in worst if not _SIGNS[self.sign](values[name], self.bound)]
        finding = first_few([self._shown(name, values[name]) for name in broken or worst[:1]], 5)
        untested = [] if broken else [name for name in worst if found[name][1] < self._fewest]
        needs = f"that limit takes {self._fewest:,} distinct {scorecard.NOUN}s"
        if len(untested) == len(found):
            most = max(size for _, size in found.values())
            finding = f"the data cannot test it: {needs}, and it has {'at most ' * (len(found) > 1)}{most:,}"
        elif untested:
            notices.skip(
                f"{self.text}, on small ones", f"{needs}, and {len(untested):,} have fewer ({first_few(untested, 3)})"
            )
        return Outcome(self.text, not broken and len(untested) < len(found), values[worst[0]], finding)


def _check_open(measure: str, sign: str, bound: float, classes: int, where: str) -> None:
    """Refuses a rule whose outcome no model could change."""
    least = 1 if measure.startswith("top") and int(measure[3:]) >= classes else 0
    outcomes = {_SIGNS[sign](end, bound) for end in (least, np.inf if measure == "log_loss" else 1)}
    if len(outcomes) == 1:
        cause = f"the model has only {classes} classes" if least else "no value of that measure is beyond the limit"
        if not (holds := outcomes.pop()) and not least:
            cause = "no value of that measure is within the limit"
        raise InputError(
            f"{where}: it can never {'fail' if holds else 'hold'}, as {cause}. Change it, or leave it out."
        )


def read_rule(text: str, kind: type[Scorecard], classes: Classes, source: Source) -> Rule:
    where = f'--require "{text}"'
    if not (match := _RULE.fullmatch(text := text.strip())):
        raise InputError(f'{where}: write a rule like "accuracy>=0.9" or "recall[*]>=50%", with the quotes.')
    typed, inside, sign, limit = match.groups()
    measure = re.sub(r"^top_", "top", "_".join(typed.lower().replace("-", " ").split()))
    whole = kind.knows(measure)
    if not whole and measure not in kind.CLASS_MEASURES:
        known = list(dict.fromkeys([*kind.MEASURES, *kind.CLASS_MEASURES]))
        raise InputError(f"{where}: this model's measures are {', '.join(known)}. {suggestion(measure, known)}")
    bound = number(limit, f"{where}: the limit")
    if not 0 <= bound <= (1e9 if measure in _NOT_RATES else 1):
        raise InputError(f"{where}: the limit is out of range. Write a rate like 0.9 or 90%.")
    _check_open(measure, sign, float(bound), len(classes.names), where)
    rule = text, measure, sign, float(bound)
    if inside is None:
        if not whole:
            raise InputError(f"{where}: name a class, as in {measure}[{classes.names[-1]}], or all with {measure}[*].")
        return Rule(*rule)
    inside, classes = inside.strip(), Classes(classes.names)
    if "=" in inside and whole and classes.find(inside) is None:
        column, _, value = inside.partition("=")
        column = source.column_named(column, where)
        return Rule(*rule, column, source.column(column).find(value.strip()))
    if measure not in kind.CLASS_MEASURES:
        raise InputError(f"{where}: for one class, use recall[CLASS]; for one group, accuracy[COLUMN=VALUE].")
    if inside != EVERY and classes.position(inside, where) < 0:
        raise InputError(f"{where}: name one of the model's classes between the brackets.")
    return Rule(*rule, None, EVERY if inside == EVERY else classes.names[classes.position(inside, where)])
