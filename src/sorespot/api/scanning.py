"""`scan`: every test, in one report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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
from sorespot.runs.report import LEVELS, InRun, Report, Section, count
from sorespot.runs.result import Result

_SEARCH_SECONDS, _SEARCH_PASSES = 20, 300
_TITLES = {
    "check": "The model and its data",
    "select": "Inputs to label",
    "estimate": "Accuracy on the pool",
    "generate": "Natural changes that break it",
    "diagnose": "Diagnosis",
}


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
        shared: Common = {"seed": session.seed, "quiet": common.get("quiet", False)}
        reference = known if (known.labels(subject.classes) >= 0).any() else None
        seeds = max(2, min(200, subject.passes_in(_SEARCH_SECONDS) // _SEARCH_PASSES))
        budget = max(1, min(500, len(field) // 20), min(10, len(field))) if field else 0
        calls: dict[str, Callable[[], Result]] = {
            "check": lambda: check(subject, known, pool=field, **shared),
            "select": lambda: select(subject, field, reference=reference, budget=budget, **shared),
            "estimate": lambda: estimate(subject, field, reference=reference, **shared),
            "generate": lambda: generate(subject, known, natural=True, limit=seeds, **shared),
            "diagnose": lambda: diagnose(subject, known, train=train, effort=0.25, **shared),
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
            session.warnings.extend(w for w in result.summary["warnings"] if w not in session.warnings)

        interrupted = any(result.summary.get("interrupted") for result in steps.values())
        summary = {
            "status": "partial" if interrupted else "complete",
            "interrupted": interrupted,
            "steps": {name: result.summary for name, result in steps.items()},
            "not_run": not_run,
            "findings": steps["diagnose"].summary["findings"] if "diagnose" in steps else [],
        }
        return session.finish(
            Scan, _story(session, steps, not_run, data, train), summary, {}, parts=steps, steps=steps, not_run=not_run
        )


def _sections(name: str, report: Report) -> list[Section]:
    """A step in brief: its verdict, and its most telling pictures. Its own report has the rest."""
    whole = [("Full report", f"{name}/report.html")]
    step = report.next and report.next.inside(name) if name != "check" else None
    if name == "diagnose" and report.level == "problem":
        found = [replace(s, level=s.level or "warning", links=whole) for s in report.sections[:-1]]
        return [replace(found[0], next=step), *found[1:], replace(report.sections[-1], level="note")]
    text = " ".join([report.verdict, *(note for note in report.notes if not note.startswith("  "))])
    lead = Section(_TITLES[name], text, report.level, links=whole, next=step)
    if name == "diagnose":
        return [replace(lead, text=f"{text} {report.sections[-1].text}", table=report.sections[-1].table, next=None)]
    pictured = [section for section in report.sections if section.tiles is not tuple]
    each = {"select": 16, "check": 8}.get(name, max(1, 8 // max(1, len(pictured))))
    links = [(label, f"{name}/{target}") for section in pictured for label, target in section.links]
    return [
        replace(lead, tiles=lambda: [t for s in pictured for _, t in zip(range(each), s.tiles())], links=whole + links)
    ]


def _story(session: Session, steps: Mapping[str, Result], not_run: Mapping[str, str], data: Any, train: Any) -> Report:
    reports = {name: result._output.report for name, result in steps.items()}
    sections = [section for name, report in reports.items() for section in _sections(name, report)]
    sections += [
        Section(f"{_TITLES[name]}: not run", reason[0].upper() + reason[1:], "note") for name, reason in not_run.items()
    ]
    sections.sort(key=lambda section: LEVELS.index(section.level or "note"))
    problems = [section.title[0].lower() + section.title[1:] for section in sections if section.level == "problem"]
    generated = steps["generate"].summary if "generate" in steps else {}
    broken = (
        f"natural changes break {generated['broken_seeds']} of {count(generated['searched_seeds'], 'input')}"
        if generated
        else ""
    )
    step = None
    if "check" in steps and not steps["check"].passed:
        verdict = "The card or the data looks wrong. Mend that first: every other result depends on it."
    elif problems:
        verdict = f"Found {count(len(problems), 'problem')}: {'; '.join(problems)}."
        step = session.next("repair it", "repair", data, from_=InRun("diagnose"), train=train)
    else:
        verdict = f"No fault of training found{', but ' + broken if generated.get('broken_seeds') else ''}."
        if "diagnose" not in steps:
            verdict = f"{(broken or 'most steps could not run').capitalize()}. No diagnosis was made."
        if generated.get("broken_seeds"):
            step = session.next("harden it against those", "repair", data, from_=InRun("generate"))
    notes = [f"  {name}: {report.verdict}" for name, report in reports.items()]
    notes += [f"  {name}: not run: {reason}" for name, reason in not_run.items()]
    figures = [report.figures[0] for report in reports.values() if report.figures]
    return Report(
        verdict,
        sections[0].level or "note",
        notes,
        figures,
        sections,
        step if session.subject.can("training") else None,
    )
