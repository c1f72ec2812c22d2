"""The report of a scan: its steps' reports in brief, the worst news first."""

from collections.abc import Mapping
from dataclasses import replace

from sorespot.core.errors import count
from sorespot.core.runs.report import LEVELS, Next, Report, Section
from sorespot.core.runs.result import Result

_TITLES = {
    "check": "The model and its data",
    "evaluate": "Where it is weak",
    "drift": "Drift",
    "select": "Inputs to label",
    "estimate": "Accuracy on the pool",
    "generate": "Natural changes that break it",
    "diagnose": "Diagnosis",
}


def _sections(name: str, report: Report) -> list[Section]:
    """A step in brief: its verdict, and its most telling pictures. Its own report has the rest."""
    whole = [("Full report", f"{name}/report.html")]
    step = report.next and report.next.inside(name) if name != "check" else None
    if name == "diagnose" and len(report.sections) > 1 and report.sections[0].level in ("problem", "warning"):
        found = [replace(s, level=s.level or "warning", links=whole) for s in report.sections[:-1]]
        return [replace(found[0], next=step), *found[1:], replace(report.sections[-1], level="note")]
    text = " ".join([report.verdict, *(note for note in report.notes if not note.startswith("  "))])
    lead = Section(_TITLES[name], text, report.level, links=whole, next=step)
    if name == "diagnose":
        return [replace(lead, text=f"{text} {report.sections[-1].text}", table=report.sections[-1].table, next=None)]
    if name == "evaluate":
        lead = replace(lead, charts=report.sections[0].charts)
    pictured = [section for section in report.sections if section.tiles is not tuple]
    each = {"select": 16, "check": 8}.get(name, max(1, 8 // max(1, len(pictured))))
    links = [(label, f"{name}/{target}") for section in pictured for label, target in section.links]
    return [
        replace(lead, tiles=lambda: [t for s in pictured for _, t in zip(range(each), s.tiles())], links=whole + links)
    ]


def _verdict(steps: Mapping[str, Result], sections: list[Section]) -> str:
    if "check" not in steps or not steps["check"].passed:
        return "The card or the data looks wrong. Mend that first: every other result depends on it."
    if problems := [section.title[0].lower() + section.title[1:] for section in sections if section.level == "problem"]:
        return f"Found {count(len(problems), 'problem')}: {'; '.join(problems)}."
    sentences = [steps["diagnose"]._output.report.verdict if "diagnose" in steps else "No diagnosis was made."]
    if "drift" in steps and steps["drift"].summary["drifted"]:
        sentences.insert(0, "The pool differs from the labelled data.")
    if "generate" in steps and (searched := steps["generate"].summary["searched_seeds"]):
        broken = steps["generate"].summary["broken_seeds"]
        sentences.append(f"Natural changes break {broken} of the {count(searched, 'input')} tried.")
    return " ".join(sentences)


def scan_report(steps: Mapping[str, Result], not_run: Mapping[str, str], step: Next | None) -> Report:
    reports = {name: result._output.report for name, result in steps.items()}
    sections = [section for name, report in reports.items() for section in _sections(name, report)]
    for name, reason in not_run.items():
        sections.append(Section(f"{_TITLES[name]}: not run", reason[0].upper() + reason[1:], "note"))
    sections.sort(key=lambda section: LEVELS.index(section.level or "note"))
    notes = [f"  {name}: {report.verdict}" for name, report in reports.items()]
    notes += [f"  {problem}" for problem in getattr(steps.get("check"), "problems", ())]
    figures = [report.figures[0] for report in reports.values() if report.figures]
    return Report(_verdict(steps, sections), sections[0].level or "note", notes, figures, sections, step)
