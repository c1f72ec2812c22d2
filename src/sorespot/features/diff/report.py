"""The verdict, the summary and the page of a diff."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sorespot.core.errors import count, first_few
from sorespot.core.gate import ClassChange, Gate
from sorespot.core.runs.junit import Case
from sorespot.core.runs.report import Bar, Level, Next, Report, Section, Table
from sorespot.core.runs.report.charts import Ranges
from sorespot.core.stats.paired import Change
from sorespot.features.diff.comparison import Details, Request, Side
from sorespot.features.diff.verdict import further_reasons, headline, why_undecided_fails

_CHARTED = 16  # classes
_CHARTED_GAINS = 4  # of those


def change_in(rate: Change) -> dict[str, Any]:
    return dict(zip(("change", "low", "high"), rate.in_own_units()))


def _identity(side: Side) -> dict[str, Any]:
    return {"name": side.name, "fingerprint": side.model.fingerprint, "threshold": side.model.threshold}


def _class_chart(classes: Sequence[ClassChange]) -> Ranges:
    if len(classes) > _CHARTED:
        classes = [*classes[: _CHARTED - _CHARTED_GAINS], *classes[-_CHARTED_GAINS:]]
    low, high = zip(*(one.recall.interval for one in classes))
    return Ranges(
        "Change in recall; grey is not shown to be worse",
        [one.name for one in classes],
        [one.recall.change or 0 for one in classes],
        low,
        high,
        0,
        [not one.is_worse for one in classes],
        [{"label": one.name} for one in classes],
        "no change",
    )


@dataclass(frozen=True)
class DiffFindings:
    request: Request
    measure: str
    """The name of the measure whose change the summary leads with."""
    gate: Gate
    details: Details
    notes: Sequence[str]
    """On how the models and the data were read."""
    new_is_at_chance: bool

    @property
    def harmed(self) -> list[ClassChange]:
        return [one for one in self.gate.by_class if one.is_worse]

    def summary(self) -> dict[str, Any]:
        gate = self.gate
        versions = gate.versions
        # A cost has keys of its own, and the change beside it is that of accuracy.
        main = versions.accuracy if gate.headline is gate.saving else gate.headline
        summary: dict[str, Any] = {"guess": None, "probably_ahead": None}  # the details may fill these in
        summary |= {"verdict": gate.verdict, "passed": gate.passed, **change_in(main)}
        if gate.saving:
            summary |= dict(zip(("cost_change", "cost_low", "cost_high"), gate.saving.in_own_units()))
        summary["rates"] = {
            name: self._rate_summary(rate) | {"verdict": rate.verdict(gate.tolerance)}
            for name, rate in gate.rates.items()
        }
        summary |= {
            "labels_needed": gate.needs and sum(gate.needs) if gate.verdict == "undecided" else 0,
            "fixed": versions.fixed.sum(),
            "regressed": versions.regressed.sum(),
            "selected": len(self.details.asked),
            "by_class": {one.name: {"fixed": one.fixed, "regressed": one.regressed} for one in gate.by_class},
            "worse_classes": [one.name for one in self.harmed],
            "lost_classes": [one.name for one in gate.lost],
            **self.details.summary(),
            "measure": self.measure,
            "sample_seed": self.request.seed,
        }
        for side in (self.request.old, self.request.new):
            summary[side.role] = _identity(side) | summary[side.role]
        return summary

    def _rate_summary(self, rate: Change) -> dict[str, Any]:
        if rate is self.gate.saving:  # as its name says, it counts what is saved
            return {"change": rate.change, "low": rate.interval[0], "high": rate.interval[1]}
        return change_in(rate)

    def _notes(self) -> Iterator[str]:
        yield from further_reasons(self.gate)
        yield from self.notes
        yield from self.details.notes()
        if self.harmed:
            named = [f"{one.name} ({one.fixed} fixed, {one.regressed} regressed)" for one in self.harmed]
            yield f"Significantly worse: {first_few(named, 5)}."
        if self.gate.verdict == "undecided":
            yield from self.details.advice(self.gate)
            yield why_undecided_fails(self.gate)

    def cases(self) -> list[Case]:
        """One JUnit case, for the gate. A single regression is no failure: harmless rounding makes some."""
        name = "cost" if self.gate.headline is self.gate.saving else next(iter(self.gate.rates))
        message = " ".join([headline(self.gate), *self._notes()])
        return [Case(name, "diff", "passed" if self.gate.passed else "failure", message)]

    def _class_row(self, one: ClassChange, most: int) -> list[object]:
        where = {} if self.gate.classes.allows_several else {"label": one.name}
        bars = [
            Bar(size / most, str(size), {"outcome": outcome} | where)
            for outcome, size in zip(self.details.OUTCOMES, (one.fixed, one.regressed))
        ]
        remark = ""
        if one.is_lost:
            remark = ", lost"
        elif one.is_worse:
            remark = ", significant"
        return [one.name, *bars, f"{one.fixed - one.regressed:+}{remark}", f"{one.size:,}"]

    def _by_class(self) -> list[Section]:
        gate = self.gate
        if not (classes := [one for one in gate.by_class if one.fixed + one.regressed]):
            return []
        has_sizes = gate.versions.old.labelled.all()
        most = max(max(one.fixed, one.regressed) for one in classes)
        header = ["Class", *(outcome.capitalize() for outcome in self.details.OUTCOMES), "Net"]
        if has_sizes:
            header.append(f"{gate.DECISION.capitalize()}s")
        table = Table(header, [self._class_row(one, most)[: len(header)] for one in classes])
        text = (
            "The greatest loss comes first. A significant fall passes McNemar's test, corrected for the number of "
            "classes. A class is lost where such a fall is large, or takes most of its right answers."
        )
        sized = [one for one in classes if one.size]
        charts = [_class_chart(sized)] if has_sizes and sized else []
        is_folded = bool(charts) or len(classes) > _CHARTED
        losses = [f"{one.name} ({one.fixed - one.regressed})" for one in classes if one.regressed > one.fixed]
        if is_folded and not charts and losses:
            text += f" So far: {first_few(losses, 6)}"
        folded = f"All {count(len(classes), 'class', 'classes')} with a change" if is_folded else ""
        level: Level | None = "warning" if self.harmed else None
        if gate.lost:
            level = "problem"
        return [Section("By class", text, level, table, charts=charts, folded=folded)]

    def report(self, step: Next | None) -> Report:
        details = self.details
        level: Level = "warning" if self.harmed else "fine"
        if not self.gate.passed:
            level = "problem"
        return Report(
            headline(self.gate),
            level,
            list(self._notes()),
            list(details.figures()),
            details.sections(self._by_class()),
            step,
            details.actions(),
            details.gallery,
        )
