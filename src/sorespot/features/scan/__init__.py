"""`scan`: every test, in one report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.data.label_arrays import is_known
from sorespot.core.errors import InputError
from sorespot.core.runs.base_session import BaseSession
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.options import Common, Data, Model, positive
from sorespot.core.runs.report import InRun, Next
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.features.check import check
from sorespot.features.diagnose import diagnose
from sorespot.features.drift import drift
from sorespot.features.evaluate import evaluate
from sorespot.features.generate import generate
from sorespot.features.scan.report import scan_report
from sorespot.features.select import estimate, select

_SEARCH_SECONDS = 20  # at an effort of 1
_SEARCH_PASSES = 300  # for each seed
_BRIEF_SEARCH_PASSES = 60  # for each seed of a large model


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(Result):
    steps: dict[str, Result]
    """The result of each step that ran, by its command's name."""
    not_run: dict[str, str]


@command
def scan(
    model: Model,
    data: Data,
    *,
    pool: Data | None = None,
    train: Data | None = None,
    effort: float = 1,
    **common: Unpack[Common],
) -> Scan:
    """Check, evaluate, drift, select, estimate, generate and diagnose, at an effort that suits the model's cost.

    Parameters
    ----------
    data : path, array, (x, y), dict or dataset
        Clean labelled inputs that the model was not trained on.
    pool : path, array, (x, y), dict or dataset, optional
        Unlabelled inputs from the field, for `drift`, `select` and `estimate`.
    effort : float, default 1
        Scales the searches for natural changes and for backdoors.

    Returns
    -------
    Scan
        The result of each of its `steps`, and why the rest were `not_run`. It `passed` if `check` did.

    Examples
    --------
    >>> list(sorespot.scan("model.toml", "reference.npz").steps)
    ['check', 'evaluate', 'generate', 'diagnose']
    """
    positive(effort=effort)
    with session_for("scan", model, data, common) as session:
        subject, known = session.subject, session.data(data, "data")
        field = None if pool is None else session.data(pool, "pool")
        trained = None if train is None else session.data(train, "train")
        shared: Common = {"seed": session.seed, "quiet": common.get("quiet", False)}
        reference = known if is_known(known.labels(subject.classes)).any() else None
        passes = _BRIEF_SEARCH_PASSES if subject.budget.is_large else _SEARCH_PASSES
        wanted = min(max(2, round(200 * effort)), len(known))
        seeds = subject.budget.inputs("natural changes", wanted, effort * _SEARCH_SECONDS, each=passes, least=2)
        calls: dict[str, Callable[[], Result]] = {"check": lambda: check(subject, known, pool=field, **shared)}
        calls["evaluate"] = lambda: evaluate(subject, known, **shared)
        not_run = (
            {}
            if field
            else dict.fromkeys(("drift", "select", "estimate"), "it needs unlabelled inputs, given with --pool.")
        )
        if field:
            budget = max(1, min(500, len(field) // 20), min(10, len(field)))
            calls["drift"] = lambda: drift(subject, field, reference=known, **shared)
            calls["select"] = lambda: select(subject, field, reference=reference, budget=budget, **shared)
            calls["estimate"] = lambda: estimate(subject, field, reference=reference, **shared)
        calls["generate"] = lambda: generate(subject, known, natural=True, sample=seeds, **shared)
        calls["diagnose"] = lambda: diagnose(subject, known, train=trained, effort=effort / 4, **shared)
        return scanned(session, calls, not_run, effort, lambda steps: _repair_step(session, steps, data, train))


def scanned(
    session: BaseSession,
    calls: Mapping[str, Callable[[], Result]],
    not_run: dict[str, str],
    effort: float,
    remedy: Callable[[Mapping[str, Result]], Next | None],
) -> Scan:
    """Runs the steps in turn, and sums them up."""
    steps: dict[str, Result] = {}
    for name in notices.track(calls, "scanning"):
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
    report = scan_report(steps, not_run, remedy(steps))
    return session.finish(Scan, report, summary, {"effort": effort}, parts=steps, steps=steps, not_run=not_run)


def _repair_step(session: Session, steps: Mapping[str, Result], data: Any, train: Any) -> Next | None:
    if not session.subject.encoder.can("training") or ("check" in steps and not steps["check"].passed):
        return None
    if "diagnose" in steps and steps["diagnose"].summary["findings"]:
        return session.next("repair it", "repair", data, from_=InRun("diagnose"), train=train)
    # Hardening a large model against natural changes was measured, and leaves most seeds breakable.
    if "generate" in steps and steps["generate"].summary["broken_seeds"] and not session.subject.budget.is_large:
        return session.next("harden it against those", "repair", data, from_=InRun("generate"))
    return None
