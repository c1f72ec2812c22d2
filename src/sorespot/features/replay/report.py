"""The files and the report of a replay, and reading its results back as a baseline."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sorespot.core.chance import Misfit
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.sampling import stratified_order
from sorespot.core.data.tables import csv_bytes, read_table
from sorespot.core.errors import InputError, count
from sorespot.core.runs.folder import Files, read_run
from sorespot.core.runs.junit import Case
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Level, Next, Opens, Report, Section, Table, Tile
from sorespot.core.runs.report.gallery import Gallery

_SHOWN = 32  # pictures
_LISTED = 2000  # classes
_NOTED = 10  # classes with regressions


@dataclass(frozen=True)
class Outcome:
    row: int
    id: str
    digest: str
    label: str
    predicted: str
    passed: bool
    passed_before: bool | None = None

    def case(self) -> Case:
        """The JUnit case. A failure that the baseline had too is skipped, so that it does not turn CI red."""
        if self.passed:
            return Case(self.id, self.label, "passed")
        message = f"predicted {self.predicted}, not {self.label}"
        if self.passed_before is False:
            return Case(self.id, self.label, "skipped", f"{message}, as in the baseline")
        return Case(self.id, self.label, "failure", message)


class _BaselineRow(NamedTuple):
    """A row of results.csv."""

    id: str
    digest: str
    label: str
    predicted: str
    passed: str

    def passed_with(self, label: str, classes: Classes) -> bool:
        """Whether the test passed in the baseline. If its label has changed since, the old answer is judged again."""
        truth = classes.parse(label)
        answer = classes.parse(self.predicted)
        if classes.parse(self.label) != truth and answer is not None:
            return answer == truth
        return self.passed.lower() == "true"


class Baseline:
    """An earlier replay. Its tests are known by their content, so rows may move and files may be renamed."""

    def __init__(self, folder: Path) -> None:
        self.summary = read_run(folder, "replay").summary
        table = read_table(folder / "results.csv", ["id"])
        if missing := [name for name in _BaselineRow._fields if name not in table.columns]:
            raise InputError(f"{table.path}: lacks its {missing[0]} column. Restore it, or record a new baseline.")
        self.folder = folder
        self._rows = [_BaselineRow(*cells) for cells in zip(*(table.columns[name] for name in _BaselineRow._fields))]

    def could_not_run(self, test: Outcome) -> bool:
        """Whether the baseline skipped the test's input. An object's id is its photo's, and then its number."""
        return test.id in self._skipped or test.id.rpartition(" #")[0] in self._skipped

    @cached_property
    def _skipped(self) -> set[str]:
        return {entry["id"] for entry in self.summary["skipped"]}

    def compared(self, tests: Sequence[Outcome], source: Source, classes: Classes) -> tuple[list[Outcome], list[str]]:
        """The tests with how they did before, and the ids of the baseline's tests that are gone."""
        by_id_and_digest = {(row.id, row.digest): row for row in self._rows}
        by_digest = {row.digest: row for row in self._rows}
        compared = []
        present = set()
        for test in tests:
            digest = source.format_1_digest(test.row) if self.summary["format"] == 1 else test.digest
            present.add(digest)
            row = by_id_and_digest.get((test.id.strip(), digest), by_digest.get(digest))
            compared.append(replace(test, passed_before=row.passed_with(test.label, classes)) if row else test)
        if all(test.passed_before is None for test in compared):
            raise InputError(f"{self.folder}: replayed none of these inputs. Record a baseline on them.")
        return compared, [row.id for row in self._rows if row.digest not in present]


@dataclass(frozen=True)
class Outcomes(ABC):
    """Each task says what a test is."""

    source: Source
    classes: Classes
    tests: Sequence[Outcome]
    unread: Sequence[tuple[str, str]]
    """The id of each test that could not be read or answered, and why."""
    misfit: Misfit | None
    has_baseline: bool = False
    allowed: int | None = None
    """How many failures the gate allows, if there is one."""
    gone: Sequence[str] = ()
    """The ids of the baseline's tests that were not run, unreadable ones aside."""
    unproven: Sequence[str] = ()
    """The ids of those that fail, and that the baseline could not run. They may have regressed."""

    @classmethod
    @abstractmethod
    def of(cls, runner: Any, source: Any) -> Self:
        """Run the tests in the data."""

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"tests": len(self.tests), "failed": len(self.failed)}
        if self.has_baseline:
            summary |= {"fixed": len(self.fixed), "regressed": len(self.regressed), "missing": len(self.gone)}
            summary["regressed_by_class"] = self.regressed_by_class
        if self.allowed is not None:
            summary["passed"] = self.gate_holds
        return summary

    @cached_property
    def failed(self) -> list[Outcome]:
        return [test for test in self.tests if not test.passed]

    @cached_property
    def fixed(self) -> list[Outcome]:
        return [test for test in self.tests if test.passed and test.passed_before is False]

    @cached_property
    def regressed(self) -> list[Outcome]:
        return [test for test in self.failed if test.passed_before]

    @property
    def regressed_by_class(self) -> dict[str, int]:
        return dict(Counter(test.label for test in self.regressed).most_common())

    @property
    def gated(self) -> list[Outcome]:
        """The failures that the gate counts."""
        return self.regressed if self.has_baseline else self.failed

    @property
    def not_run(self) -> int:
        """How many tests are gone, or cannot be read or answered. They have not passed."""
        return len(self.unread) + len(self.gone)

    @property
    def gate_holds(self) -> bool:
        return self.allowed is None or len(self.gated) + len(self.unproven) + self.not_run <= self.allowed

    def files(self) -> Files:
        rows = ([t.id, t.label, t.predicted, str(t.passed).lower(), t.digest] for t in self.tests)
        return [("results.csv", csv_bytes(["id", "label", "predicted", "passed", "digest"], rows))]

    def cases(self) -> list[Case]:
        unread = [Case(sample, "unreadable", "failure", reason) for sample, reason in self.unread]
        gone = [Case(sample, "gone", "failure", "in the baseline, but not among these tests") for sample in self.gone]
        return [test.case() for test in self.tests] + unread + gone

    def tiles(self) -> Iterator[Tile]:
        order = stratified_order(np.array([test.label for test in self.gated]), np.random.default_rng(0))
        shown = [self.gated[place] for place in sorted(order[:_SHOWN])]
        for test, view in zip(shown, previews(self.source, [test.row for test in shown])):
            yield Tile.of(test.id, view, f"{test.label} → {test.predicted}")

    def _class_table(self) -> Table:
        total = Counter(test.label for test in self.tests)
        failing = Counter(test.label for test in self.failed)
        regressed = self.regressed_by_class
        positions = {name: position for position, name in enumerate(self.classes.names)}
        names = sorted(total, key=lambda name: positions.get(name, len(positions)))
        rows = []
        for name in names[:_LISTED]:
            row: list[object] = [
                name,
                Opens(f"{total[name]:,}", {"label": name}),
                Bar(failing[name] / total[name], where={"label": name, "outcome": "fails"}),
            ]
            if self.has_baseline:
                row.append(Opens(f"{regressed.get(name, 0):,}", {"label": name, "_set": "regressed"}))
            rows.append(row)
        header = ["Class", "Tests", "Failing"]
        return Table([*header, "Regressed"] if self.has_baseline else header, rows)

    def _sections(self) -> Iterator[Section]:
        yield Section("By class", table=self._class_table())
        if self.gated:
            title = "Regressions" if self.has_baseline else "Failures"
            where = {"_set": "regressed"} if self.has_baseline else {"outcome": "fails"}
            shows = Opens(f"See all {len(self.gated):,}", where)
            yield Section(title, "True class → predicted.", tiles=self.tiles, shows=shows)

    def gallery(self) -> Gallery:
        tests = sorted(self.tests, key=lambda test: (test.passed, not test.passed_before))
        columns = {"label": [t.label for t in tests], "predicted": [t.predicted for t in tests]}
        columns["outcome"] = ["passes" if test.passed else "fails" for test in tests]
        changed = {"regressed": self.regressed, "fixed": self.fixed} if self.has_baseline else {}
        sets = {name: np.array([test.row for test in some], int) for name, some in changed.items()}
        return Gallery(self.source, np.array([test.row for test in tests], int), columns, sets)

    def _verdict(self) -> str:
        verdict = f"{len(self.failed):,} of {count(len(self.tests), 'test')} fail"
        if self.has_baseline:
            verdict += f"; since the baseline, {len(self.regressed):,} regressed and {len(self.fixed):,} were fixed"
        if self.unproven:
            verdict += f"; {len(self.unproven):,} that fail have no result in the baseline"
        if self.not_run:
            verdict += f"; {self.not_run:,} more could not be run"
        if self.allowed is not None:
            verdict += f". The gate {'holds' if self.gate_holds else 'fails'}: it allows {self.allowed}"
        return f"{verdict}."

    def _notes(self) -> Iterator[str]:
        if self.misfit:
            yield self.misfit.words("The model")
        yield "Passing old tests is no proof of robustness to new ones: generate afresh for each model."
        for label, size in list(self.regressed_by_class.items())[:_NOTED]:
            yield f"  regressed in {label}: {size}"

    def report(self, step: Next) -> Report:
        level: Level = "note"
        if self.allowed is not None:
            level = "fine" if self.gate_holds else "problem"
        pass_rate = (len(self.tests) - len(self.failed)) / (len(self.tests) + self.not_run)
        return Report(
            self._verdict(),
            level,
            list(self._notes()),
            [(f"{pass_rate:.1%}", "of the tests pass")],
            list(self._sections()),
            step if self.gate_holds else None,  # a run that failed its gate must not be offered as the next baseline
            gallery=self.gallery,
        )
