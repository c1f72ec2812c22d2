"""`scan`: every test, in one report."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Unpack

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.runs.options import Common, Data, Encoders, Model, PathLike, encoder_option, positive
from sorespot.core.runs.report import InRun, Next
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.features.check import check
from sorespot.features.diagnose import diagnose
from sorespot.features.drift import drift
from sorespot.features.evaluate import evaluate
from sorespot.features.explain import explain
from sorespot.features.generate import Searched, generate
from sorespot.features.scan.report import fits_its_data, scan_report
from sorespot.features.select import estimate, select

_MOST_PICKS = 500
_FEWEST_PICKS = 10
_PICKED_SHARE = 20  # one input in so many


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(Result):
    steps: dict[str, Result]
    """The result of each step that ran, by its command's name."""
    not_run: dict[str, str]


def scan(
    model: Model,
    data: Data,
    *,
    pool: Data | None = None,
    train: Data | None = None,
    effort: float = 1,
    encoder: Encoders | None = None,
    markdown: PathLike | None = None,
    **common: Unpack[Common],
) -> Scan:
    """Check, evaluate, drift, select, estimate, explain, generate and diagnose, at an effort to suit the model.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    data : path, array, (x, y), dict or dataset
        Clean labelled inputs that the model was not trained on.
    pool : path, array, (x, y), dict or dataset, optional
        Unlabelled inputs from the field, for `drift`, `select` and `estimate`.
    train : path, array, (x, y), dict or dataset, optional
        The labelled inputs that the model was trained on.
    effort : float, default 1
        Scales the searches for natural changes and for backdoors.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, such as "hf:facebook/dinov2-small", or "auto", which downloads the recommended ones. They
        go to each step that takes a second opinion.
    markdown : str or path, optional
        Also append the verdict and its main table to this file, for a pull request or a job summary.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Scan
        The result of each of its `steps`, and why the rest were `not_run`. It `passed` if `check` did, the model
        is better than chance, and `diagnose` has no finding. A suspect concept is a question, and fails nothing.

    Examples
    --------
    >>> list(sorespot.scan("model.toml", "reference.npz").steps)
    ['check', 'evaluate', 'explain', 'generate', 'diagnose']
    """
    positive(effort=effort)
    with session_for("scan", model, data, common, encoder) as session:
        calls = _calls(session, data, pool, train, effort, encoder, common.get("quiet", False))
        steps, not_run = _run(calls)
        if pool is None:
            reason = "it needs unlabelled inputs, given with --pool."
            not_run = {name: _refusal(session, name) or reason for name in ("drift", "select", "estimate")} | not_run
        _gather_notices(session, steps, not_run)
        interrupted = any(result.summary.get("interrupted") for result in steps.values())
        findings = steps["diagnose"].summary["findings"] if "diagnose" in steps else []
        summary = {
            "status": "partial" if interrupted else "complete",
            "passed": fits_its_data(steps) and not findings,
            "interrupted": interrupted,
            "steps": {name: result.summary for name, result in steps.items()},
            "not_run": not_run,
            "findings": findings,
        }
        report = scan_report(steps, not_run, _remedy(session, steps, data, train))
        options = {"effort": effort, "encoder": encoder_option(encoder), "markdown": markdown}
        return session.finish(Scan, report, summary, options, parts=steps, steps=steps, not_run=not_run)


def _refusal(session: Session, command: str) -> str | None:
    return f"{command} {why}" if (why := session.task.cannot.get(command)) else None


def _share_a_pass(session: Session, known: Source) -> None:
    """Caches the neurons that `diagnose` reads, and with them all that `check` and `evaluate` read."""
    model = session.model
    if not (isinstance(model, Subject) and model.is_large and model.encoder.can("neurons") and known is known.inputs):
        return
    if session.runner.table(known).keeps_profiles(model, known):
        with suppress(InputError):  # the step that meets it says so
            session.runner.measure(known, lambda seen: {}, "running the model", column="neurons")


def _calls(
    session: Session, data: Any, pool: Any, train: Any, effort: float, encoder: Any, quiet: bool
) -> dict[str, Callable[[], Result]]:
    """The steps, in order. They share the model and the data as they were opened."""
    model = session.model
    known = session.data(data, "data")
    field = None if pool is None else session.data(pool, "pool")
    trained = None if train is None else session.data(train, "train")
    shared: Common = {"seed": session.seed, "quiet": quiet}
    reference = known if session.task.is_labelled(model, known) else None
    seeds = session.task.part(Searched).seeds_of_a_scan(model, known, effort)
    _share_a_pass(session, known)
    calls: dict[str, Callable[[], Result]] = {"check": lambda: check(model, known, pool=field, **shared)}
    calls["evaluate"] = lambda: evaluate(model, known, allow_chance=True, encoder=encoder, **shared)
    if field:
        budget = max(min(_MOST_PICKS, len(field) // _PICKED_SHARE), min(_FEWEST_PICKS, len(field)))
        calls["drift"] = lambda: drift(model, field, reference=known, encoder=encoder, **shared)
        calls["select"] = lambda: select(model, field, reference=reference, budget=budget, encoder=encoder, **shared)
        calls["estimate"] = lambda: estimate(model, field, reference=reference, encoder=encoder, **shared)
    calls["explain"] = lambda: explain(model, known, train=trained, encoder=encoder, **shared)
    calls["generate"] = lambda: generate(model, known, natural=True, sample=seeds, encoder=encoder, **shared)
    calls["diagnose"] = lambda: diagnose(model, known, train=trained, effort=effort / 4, **shared)
    return calls


def _run(calls: Mapping[str, Callable[[], Result]]) -> tuple[dict[str, Result], dict[str, str]]:
    """The results of the steps that ran, and why the others did not."""
    not_run: dict[str, str] = {}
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
    return steps, not_run


def _gather_notices(session: Session, steps: Mapping[str, Result], not_run: Mapping[str, str]) -> None:
    for result in steps.values():
        warnings = session.noticed.warnings
        warnings.extend(w for w in result.summary["warnings"] if w not in warnings)
        for name, reason in result.summary["not_checked"].items():
            if name != "inputs":  # the scan names the skipped inputs of all its steps together
                notices.skip(name, reason)
    for name, reason in not_run.items():
        notices.skip(name, reason)


def _remedy(session: Session, steps: Mapping[str, Result], data: Any, train: Any) -> Next | None:
    if not fits_its_data(steps):
        return None
    is_broken = "generate" in steps and steps["generate"].summary["broken_seeds"]
    if "repair" not in session.task.cannot and session.subject.encoder.can("training"):
        if "diagnose" in steps and steps["diagnose"].summary["findings"]:
            return session.next("repair it", "repair", data, from_=InRun("diagnose"), train=train)
        # Hardening a large model against natural changes was measured, and leaves most seeds breakable.
        if is_broken and not session.model.is_large:
            return session.next("harden it against those", "repair", data, from_=InRun("generate"))
    if is_broken:
        return session.next("record a baseline, to catch regressions in later models", "replay", InRun("generate"))
    return None
