"""`replay`: run saved tests against a model, and gate on them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from sorespot import notices
from sorespot.api.options import Common, PathLike, amount
from sorespot.api.session import session_for
from sorespot.data.tables import csv_bytes, read_table
from sorespot.errors import InputError
from sorespot.model import Subject
from sorespot.runs.folder import read_run, write_file
from sorespot.runs.junit import Case, check_replaceable, junit_bytes
from sorespot.runs.labelling import previews
from sorespot.runs.report import Bar, InRun, Report, Section, Table, Tile, count
from sorespot.runs.result import Result, saved_folder
from sorespot.selection.task import outcome


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """Ids. `fixed` and `regressed` are empty without a baseline; `passed` says whether the gate held."""

    failed: tuple[str, ...]
    fixed: tuple[str, ...]
    regressed: tuple[str, ...]


@dataclass(frozen=True)
class _Test:
    row: int
    id: str
    digest: str
    label: str
    predicted: str
    passed_before: bool | None

    @property
    def passed(self) -> bool:
        return self.label == self.predicted

    def case(self) -> Case:
        """A failure that the baseline had too is no news, so it does not turn CI red."""
        if self.passed:
            return Case(self.id, self.label, "passed")
        message = f"predicted {self.predicted}, not {self.label}"
        if self.passed_before is False:
            return Case(self.id, self.label, "skipped", f"{message}, as in the baseline")
        return Case(self.id, self.label, "failure", message)


def _predictions(subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    return outcome(subject.logits(x))


def _baseline(folder: Path) -> dict[tuple[str, str], bool]:
    table = read_table(read_run(folder, "replay").folder / "results.csv", ["id"])
    if not {"digest", "passed"} <= table.columns.keys():
        raise InputError(f"{table.path}: lacks its digest or passed column. Restore it, or record a new baseline.")
    tests = zip(table.columns["id"], table.columns["digest"])
    return {test: passed.lower() == "true" for test, passed in zip(tests, table.columns["passed"])}


def replay(
    model: Any,
    data: Any,
    *,
    baseline: Any = None,
    max_failures: int | str | None = None,
    junit: PathLike | None = None,
    **common: Unpack[Common],
) -> Replay:
    """Run a generated suite, or any labelled data. The gate counts regressions if there is a baseline."""
    data = saved_folder(data) if isinstance(data, Result) else data
    before = {} if baseline is None else _baseline(saved_folder(baseline))
    amount(max_failures or 0, 0, "--max-failures")
    if junit is not None:
        check_replaceable(Path(junit))
    with session_for("replay", model, data, common) as session:
        suite, names = session.unseen(data, "data"), session.subject.classes.names
        source = suite.source
        records = session.runner.measure(source, _predictions, "replaying", suite.rows)
        tests = []
        for row, predicted in zip(records["row"].tolist(), records["predicted"].tolist()):
            key = source.ids[row], source.digest(row)
            tests.append(_Test(row, *key, names[suite.y[row]], names[predicted], before.get((key[0].strip(), key[1]))))
        failed = [test for test in tests if not test.passed]
        fixed = [test for test in tests if test.passed and test.passed_before is False]
        regressed = [test for test in failed if test.passed_before]
        summary: dict[str, Any] = {"tests": len(tests), "failed": len(failed)}
        verdict = f"{len(failed):,} of {count(len(tests), 'test')} fail"
        notes = ["Passing old tests is no proof of robustness to new ones: generate afresh for each model."]
        if baseline is not None:
            matched = sum(test.passed_before is not None for test in tests)
            if not matched:
                raise InputError(f"{saved_folder(baseline)}: replayed none of these inputs. Record a baseline on them.")
            if matched < max(len(tests), len(before)):
                notices.warn(
                    f"only {matched} tests are both here and in the baseline; no other can count as regressed."
                )
            by_class = dict(Counter(test.label for test in regressed).most_common())
            summary |= {"fixed": len(fixed), "regressed": len(regressed), "regressed_by_class": by_class}
            verdict += f"; since the baseline, {len(regressed):,} regressed and {len(fixed):,} were fixed"
            notes += [f"  regressed in {label}: {size}" for label, size in list(by_class.items())[:10]]
        counted = failed if baseline is None else regressed
        if max_failures is not None:
            allowed = amount(max_failures, len(tests), "--max-failures")
            # A test that cannot be read has not passed.
            summary["passed"] = len(counted) + len(source.skipped) <= allowed
            verdict += f". The gate {'holds' if summary['passed'] else 'fails'}: it allows {allowed}"

        def files() -> Iterator[tuple[str, bytes]]:
            rows = ([t.id, t.label, t.predicted, str(t.passed).lower(), t.digest] for t in tests)
            yield "results.csv", csv_bytes(["id", "label", "predicted", "passed", "digest"], rows)

        def tiles() -> Iterator[Tile]:
            for test, view in zip(counted, previews(source, [test.row for test in counted[:32]])):
                yield Tile([("", view)], f"{test.label} → {test.predicted}", test.id)

        total, failing, regressing = (Counter(test.label for test in group) for group in (tests, failed, regressed))
        by_label = [
            [name, total[name], Bar(failing[name] / total[name]), regressing[name]] for name in names if total[name]
        ]
        sections = [Section("By class", table=Table(["Class", "Tests", "Failing", "Regressed"], by_label))]
        if counted:
            sections.append(
                Section("Failures" if baseline is None else "Regressions", "True class → predicted.", tiles=tiles)
            )
        level: Any = {True: "fine", False: "problem", None: "note"}[summary.get("passed")]
        step = session.next("gate a later model on regressions", "replay", data, baseline=InRun(), max_failures=0)
        result = session.finish(
            Replay,
            Report(
                f"{verdict}.",
                level,
                notes,
                [(f"{1 - len(failed) / len(tests):.1%}", "of the tests pass")],
                sections,
                step,
            ),
            summary,
            {"baseline": baseline and saved_folder(baseline), "max_failures": max_failures, "junit": junit},
            files,
            failed=tuple(test.id for test in failed),
            fixed=tuple(test.id for test in fixed),
            regressed=tuple(test.id for test in regressed),
        )
        if junit is not None:
            unread = [Case(source.ids[row], "unreadable", "failure", reason) for row, reason in source.skipped.items()]
            write_file(Path(junit), junit_bytes([test.case() for test in tests] + unread))
        return result
