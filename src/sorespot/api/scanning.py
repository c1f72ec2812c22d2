"""`scan`: every test, in one report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from sorespot import notices
from sorespot.api.checking import check
from sorespot.api.diagnosing import diagnose
from sorespot.api.estimating import estimate
from sorespot.api.generating import generate
from sorespot.api.options import Common
from sorespot.api.selecting import select
from sorespot.api.session import Session, session_for
from sorespot.errors import InputError
from sorespot.outputs.scan import scan_report
from sorespot.runs.report import InRun, Next
from sorespot.runs.result import Result

_SEARCH_SECONDS, _SEARCH_PASSES = 20, 300


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(Result):
    steps: dict[str, Result]
    """The result of each step that ran, by its command's name."""
    not_run: dict[str, str]


def scan(model: Any, data: Any, *, pool: Any = None, train: Any = None, **common: Unpack[Common]) -> Scan:
    """Check, select, estimate, generate and diagnose, at an effort that suits the model's cost."""
    with session_for("scan", model, data, common) as session:
        subject, known = session.subject, session.data(data, "data")
        field = None if pool is None else session.data(pool, "pool")
        trained = None if train is None else session.data(train, "train")
        shared: Common = {"seed": session.seed, "quiet": common.get("quiet", False)}
        reference = known if (known.labels(subject.classes) >= 0).any() else None
        seeds = max(2, min(200, subject.passes_in(_SEARCH_SECONDS) // _SEARCH_PASSES))
        budget = max(1, min(500, len(field) // 20), min(10, len(field))) if field else 0
        calls: dict[str, Callable[[], Result]] = {
            "check": lambda: check(subject, known, pool=field, **shared),
            "select": lambda: select(subject, field, reference=reference, budget=budget, **shared),
            "estimate": lambda: estimate(subject, field, reference=reference, **shared),
            "generate": lambda: generate(subject, known, natural=True, sample=seeds, **shared),
            "diagnose": lambda: diagnose(subject, known, train=trained, effort=0.25, **shared),
        }
        steps: dict[str, Result] = {}
        not_run = (
            {} if field else dict.fromkeys(("select", "estimate"), "it needs unlabelled inputs, given with --pool.")
        )
        for name in notices.track([name for name in calls if name not in not_run], "scanning"):
            try:
                steps[name] = calls[name]()
            except InputError as error:
                not_run[name] = str(error)
                continue
            if steps[name].summary.get("interrupted"):
                not_run |= {later: "the scan was interrupted." for later in calls if later not in steps | not_run}
                break
        if not steps:
            raise InputError(not_run["check"])
        for result in steps.values():
            warnings = session.noticed.warnings
            warnings.extend(w for w in result.summary["warnings"] if w not in warnings)
            for name, reason in result.summary["not_checked"].items():
                if name != "inputs":  # the scan names the skipped inputs of all its steps together
                    notices.skip(name, reason)
        for name, reason in not_run.items():
            notices.skip(name, reason)

        interrupted = any(result.summary.get("interrupted") for result in steps.values())
        summary = {
            "status": "partial" if interrupted else "complete",
            "passed": "check" in steps and steps["check"].passed,
            "interrupted": interrupted,
            "steps": {name: result.summary for name, result in steps.items()},
            "not_run": not_run,
            "findings": steps["diagnose"].summary["findings"] if "diagnose" in steps else [],
        }
        report = scan_report(steps, not_run, _repair_step(session, steps, data, train))
        return session.finish(Scan, report, summary, {}, parts=steps, steps=steps, not_run=not_run)


def _repair_step(session: Session, steps: Mapping[str, Result], data: Any, train: Any) -> Next | None:
    if not session.subject.can("training") or not all(result.passed for result in steps.values()):
        return None
    if "diagnose" in steps and steps["diagnose"].summary["findings"]:
        return session.next("repair it", "repair", data, from_=InRun("diagnose"), train=train)
    if "generate" in steps and steps["generate"].summary["broken_seeds"]:
        return session.next("harden it against those", "repair", data, from_=InRun("generate"))
    return None
