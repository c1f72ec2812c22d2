"""`replay`: run saved tests against a model, and gate on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from sorespot import notices
from sorespot.api.options import Common, PathLike, amount
from sorespot.api.session import session_for
from sorespot.errors import InputError
from sorespot.model import Subject
from sorespot.outputs.junit import check_replaceable
from sorespot.outputs.replay import Outcome, Outcomes, read_baseline
from sorespot.runs.folder import write_file
from sorespot.runs.report import InRun
from sorespot.runs.result import Result, saved_folder
from sorespot.selection.task import outcome


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """Ids. `fixed` and `regressed` are empty without a baseline; `passed` says whether the gate held."""

    failed: tuple[str, ...]
    fixed: tuple[str, ...]
    regressed: tuple[str, ...]


def _predictions(subject: Subject, x: Tensor, keys: np.ndarray) -> dict[str, Tensor]:
    return outcome(subject.logits(x))


def _check_matched(tests: list[Outcome], in_baseline: int, baseline: Path) -> None:
    matched = sum(test.passed_before is not None for test in tests)
    if not matched:
        raise InputError(f"{baseline}: replayed none of these inputs. Record a baseline on them.")
    if matched < max(len(tests), in_baseline):
        notices.warn(f"only {matched} tests are both here and in the baseline; no other can count as regressed.")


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
    before = {} if baseline is None else read_baseline(saved_folder(baseline))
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
            tests.append(
                Outcome(row, *key, names[suite.y[row]], names[predicted], before.get((key[0].strip(), key[1])))
            )
        allowed = None if max_failures is None else amount(max_failures, len(tests), "--max-failures")
        outcomes = Outcomes(source, session.subject.classes, tests, baseline is not None, allowed)
        summary: dict[str, Any] = {"tests": len(tests), "failed": len(outcomes.failed)}
        if baseline is not None:
            _check_matched(tests, len(before), saved_folder(baseline))
            summary |= {"fixed": len(outcomes.fixed), "regressed": len(outcomes.regressed)}
            summary["regressed_by_class"] = outcomes.regressed_by_class
        if allowed is not None:
            summary["passed"] = outcomes.gate_holds
        step = session.next("gate a later model on regressions", "replay", data, baseline=InRun(), max_failures=0)
        result = session.finish(
            Replay,
            outcomes.report(step),
            summary,
            {"baseline": baseline and saved_folder(baseline), "max_failures": max_failures, "junit": junit},
            outcomes.files,
            failed=tuple(test.id for test in outcomes.failed),
            fixed=tuple(test.id for test in outcomes.fixed),
            regressed=tuple(test.id for test in outcomes.regressed),
        )
        if junit is not None:
            write_file(Path(junit), outcomes.junit())
        return result
