"""`replay`: run saved tests against a model, and gate on them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_arrays import OTHER, equal, is_known
from sorespot.core.data.labelled import no_labels
from sorespot.core.errors import InputError, first_few
from sorespot.core.matching import matches_of
from sorespot.core.runs.base_session import BaseSession
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import Common, Data, Model, PathLike, Saved, TrialList, amount, path_of
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result, saved_folder
from sorespot.core.runs.session import session_for
from sorespot.features.replay.report import Baseline, Outcome, Outcomes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """Ids. `fixed` and `regressed` are empty without a baseline; `passed` says whether the gate held."""

    failed: tuple[str, ...]
    fixed: tuple[str, ...]
    regressed: tuple[str, ...]


def _compared(baseline: Baseline, outcomes: Outcomes) -> tuple[list[Outcome], list[str]]:
    source = outcomes.source
    tests, gone = baseline.compared(outcomes.tests, source, outcomes.classes)
    unreadable = {source.ids[row] for row in source.skipped}
    if gone := [sample for sample in gone if sample not in unreadable]:
        notices.skip(
            "missing tests",
            f"{len(gone):,} of the baseline's are gone or changed ({first_few(gone, 3)}), and count against the gate. "
            "If that is meant, record a new baseline",
        )
    if new := [test for test in tests if test.passed_before is None]:
        failing = sum(not test.passed for test in new)
        notices.skip(
            "new tests", f"{len(new):,} are not in the baseline, so the gate ignores the {failing:,} that fail"
        )
    return tests, gone


@command
def replay(
    model: Model,
    data: Data | Saved,
    *,
    baseline: Saved | None = None,
    max_failures: int | str | None = None,
    junit: PathLike | None = None,
    trials: TrialList | None = None,
    **common: Unpack[Common],
) -> Replay:
    """Run saved tests against a model, and gate on them.

    Parameters
    ----------
    data : saved Generation, path, array, (x, y), dict or dataset
        A suite, or any labelled inputs.
    baseline : path or saved Replay, optional
        An earlier replay. The gate then counts only regressions.
    max_failures : int or str, optional
        The gate: a count, or a percentage of the tests.

    Returns
    -------
    Replay
        The ids that `failed`, were `fixed` and `regressed`. It `passed` if the gate held.

    Examples
    --------
    >>> result = sorespot.replay("model.toml", "pool.npz", baseline="baseline", max_failures=0)
    >>> result.passed, result.regressed
    (True, ())
    """
    withdraw(junit)
    data = saved_folder(data) if isinstance(data, Result) else data
    before = None if baseline is None else Baseline(saved_folder(baseline))
    amount(max_failures or 0, 0, "--max-failures")
    with session_for("replay", model, data, common) as session:
        source, classes = session.data(data, "data", trials), session.subject.classes
        y = source.labels(classes)
        # An input that is none of the classes is a test too: whatever the model calls it is wrong.
        rows = np.flatnonzero(is_known(y) | equal(y, OTHER))
        if not len(rows):
            raise no_labels(source, classes)
        if len(rows) < len(y):
            notices.skip("unlabelled rows", f"{len(y) - len(rows):,} of {len(y):,} have no class, so they test nothing")
        session.warn_if_trained_on(source)
        matches = matches_of(session.runner, source, y, rows, "replaying")
        run = matches[matches.answered]
        tests = [
            Outcome(row, source.ids[row], source.digest(row), classes.name(y[row]), classes.name(answer), passed)
            for row, answer, passed in zip(run.rows.tolist(), run.answer, run.right.tolist())
        ]
        outcomes = Outcomes(source, classes, tests, before is not None, None)
        return replayed(session, outcomes, len(rows), before, data, max_failures, {"junit": junit, "trials": trials})


def replayed(
    session: BaseSession,
    outcomes: Outcomes,
    size: int,
    before: Baseline | None,
    data: Any,
    max_failures: int | str | None,
    options: Mapping[str, Any],
) -> Replay:
    """Compares the `outcomes` of that many tests with the baseline's, and applies the gate."""
    tests, gone = _compared(before, outcomes) if before else (list(outcomes.tests), [])
    allowed = None if max_failures is None else amount(max_failures, size, "--max-failures")
    if allowed is not None and allowed >= size + len(gone):
        raise InputError(f"--max-failures {max_failures} allows every test to fail. Lower it, or leave it out.")
    outcomes = replace(outcomes, tests=tests, allowed=allowed, gone=gone)
    summary: dict[str, Any] = {"tests": len(tests), "failed": len(outcomes.failed), **outcomes.further}
    if before:
        summary |= {"fixed": len(outcomes.fixed), "regressed": len(outcomes.regressed), "missing": len(gone)}
        summary["regressed_by_class"] = outcomes.regressed_by_class
    if allowed is not None:
        summary["passed"] = outcomes.gate_holds
    step = session.next(
        "gate a later model on regressions",
        "replay",
        data,
        trials=options.get("trials"),
        baseline=InRun(),
        max_failures=0,
    )
    return session.finish(
        Replay,
        outcomes.report(step),
        summary,
        {
            "baseline": before and before.folder,
            "max_failures": max_failures,
            "junit": options["junit"],
            "trials": path_of(options.get("trials")),
        },
        outcomes.files,
        cases=outcomes.cases,
        failed=tuple(test.id for test in outcomes.failed),
        fixed=tuple(test.id for test in outcomes.fixed),
        regressed=tuple(test.id for test in outcomes.regressed),
    )
