"""The report of a scan: its steps' reports in brief, the worst news first."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from sorespot.core.errors import count
from sorespot.core.runs.report import LEVELS, Next, Opens, Report, Section
from sorespot.core.runs.result import Result

_TILES = 6
_PICTURES = {
    "select": "Below: the first picks, with what the model says of each.",
    "generate": "Below: some inputs, each beside the changed one that the model gets wrong.",
}
_TITLES = {
    "check": "The model and its data",
    "evaluate": "Where it is weak",
    "drift": "Drift",
    "select": "Inputs to label",
    "estimate": "Accuracy on the pool",
    "explain": "What it decides by",
    "generate": "Natural changes that break it",
    "diagnose": "Diagnosis",
}


def fits_its_data(steps: Mapping[str, Result]) -> bool:
    is_at_chance = "evaluate" in steps and steps["evaluate"].summary["at_chance"]
    return "check" in steps and steps["check"].passed and not is_at_chance


def _sections(name: str, report: Report) -> list[Section]:
    """A step in brief: its verdict, and its first pictures with their own words. Its own report has the rest."""
    links = [("Full report", f"{name}/report.html"), *((text, f"{name}/{target}") for text, target in report.actions)]
    part = name if report.gallery else ""
    if name == "diagnose" and len(report.sections) > 1 and report.sections[0].level in ("problem", "warning"):
        found = [
            replace(s, level=s.level or "warning", links=links, part=part, next=None) for s in report.sections[:-1]
        ]
        return [*found, replace(report.sections[-1], level="note")]
    text = " ".join([report.verdict, *(note for note in report.notes if not note.startswith("  "))])
    lead = Section(_TITLES[name], text, report.level, links=links, part=part)
    if name == "diagnose":
        return [replace(lead, text=f"{text} {report.sections[-1].text}", table=report.sections[-1].table)]
    if name == "evaluate":
        return [replace(lead, charts=report.sections[0].charts)]
    pictured = next((section for section in report.sections if section.tiles is not tuple), None)
    if not pictured or report.level == "fine":
        return [lead]
    shown = _PICTURES.get(name) or f"Below: {pictured.title[0].lower()}{pictured.title[1:]}."
    return [replace(lead, text=f"{text} {shown}", tiles=lambda: islice(pictured.tiles(), _TILES))]


def _pool_against_reference(steps: Mapping[str, Result]) -> list[str]:
    if not {"evaluate", "estimate"} <= steps.keys():
        return []
    known = steps["evaluate"].summary
    guess = steps["estimate"].summary["guess"]
    way = "worse" if guess < known["low"] else "better" if guess > known["high"] else "about as well"
    than = "as" if way == "about as well" else "than"
    return [
        f"It seems to do {way} on the pool (about {guess:.0%}) {than} on the labelled data ({known['accuracy']:.0%})."
    ]


def _has_suspects(steps: Mapping[str, Result]) -> bool:
    return "explain" in steps and bool(steps["explain"].summary["suspects"])


def _first_step(steps: Mapping[str, Result], repair: Next | None) -> Next | None:
    """One thing to do: mend the card, remove a shortcut, cure a fault, label the pool, or harden the model."""
    if "check" in steps and not steps["check"].passed:
        return steps["check"]._output.report.next
    if fits_its_data(steps) and _has_suspects(steps) and (removal := steps["explain"]._output.report.next):
        return removal.inside("explain")
    labelling = steps["select"]._output.report.next if "select" in steps else None
    has_fault = "diagnose" in steps and steps["diagnose"].summary["findings"]
    return labelling.inside("select") if labelling and not (has_fault and repair) else repair


def _verdict(steps: Mapping[str, Result], sections: list[Section]) -> str:
    if not fits_its_data(steps):
        return "The card or the data looks wrong. Mend that first: every other result depends on it."
    question = [steps["explain"]._output.report.verdict] if _has_suspects(steps) else []
    measured = [steps["evaluate"]._output.report.verdict] if "evaluate" in steps else []
    if problems := [section.title[0].lower() + section.title[1:] for section in sections if section.level == "problem"]:
        return " ".join([f"Found {count(len(problems), 'problem')}: {'; '.join(problems)}.", *question, *measured])
    sentences = [
        *measured,
        steps["diagnose"]._output.report.verdict if "diagnose" in steps else "No diagnosis was made.",
    ]
    has_drifted = "drift" in steps and steps["drift"].summary["drifted"]
    sentences[:0] = ["The pool has drifted."] * has_drifted + _pool_against_reference(steps)
    if "generate" in steps and (searched := steps["generate"].summary["searched_seeds"]):
        broken = steps["generate"].summary["broken_seeds"]
        within = {part["strength"]: part["seeds"] for part in steps["generate"].summary["broken_within"]}
        mildly = f", and {within[0.5]} within half of their ranges" if within and broken else ""
        sentences.append(f"Natural changes break {broken} of the {count(searched, 'input')} tried{mildly}.")
    return " ".join([*question, *sentences])


def _first_figure(step: str, report: Report) -> tuple[str | Opens, str]:
    value, meaning = report.figures[0]
    where = value.where if isinstance(value, Opens) else {}
    return Opens(str(value), where, step) if report.gallery else value, meaning


def scan_report(steps: Mapping[str, Result], not_run: Mapping[str, str], step: Next | None) -> Report:
    reports = {name: result._output.report for name, result in steps.items()}
    sections = [section for name, report in reports.items() for section in _sections(name, report)]
    for name, reason in not_run.items():
        sections.append(Section(f"{_TITLES[name]}: not run", reason[0].upper() + reason[1:], "note"))
    sections.sort(key=lambda section: LEVELS.index(section.level or "note"))
    notes = [f"  {name}: {report.verdict}" for name, report in reports.items()]
    notes += [f"  {problem}" for problem in getattr(steps.get("check"), "problems", ())]
    # A check's accuracy is that of a sample, and an evaluation has the whole.
    figured = (name for name in reports if reports[name].figures and (name != "check" or "evaluate" not in reports))
    figures = [_first_figure(name, reports[name]) for name in figured]
    verdict = _verdict(steps, sections)
    notes[:0] = [note for note in _pool_against_reference(steps) if note not in verdict]
    return Report(verdict, sections[0].level or "note", notes, figures, sections, _first_step(steps, step))
