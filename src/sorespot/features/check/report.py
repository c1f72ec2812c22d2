"""The report of a check."""

from collections.abc import Collection, Sequence
from pathlib import Path

from sorespot.core.errors import capitalised, count
from sorespot.core.runs.report import Next, Report
from sorespot.features.check.inspection import CheckedData, Inspection


def _all_clear(checked: Sequence[CheckedData], not_checked: Collection[str]) -> str:
    if "accuracy" in not_checked:
        return "The model runs on its data." if checked else "The model runs."
    if open_questions := [name for name in ("normalisation", "features", "preprocessing") if name in not_checked]:
        return f"The model and its data are usable, but its {' and '.join(open_questions)} could not be confirmed."
    return "The model and its data are usable."


def check_report(
    inspection: Inspection,
    checked: Sequence[CheckedData],
    problems: Sequence[str],
    not_checked: Collection[str],
    step: Next,
) -> Report:
    measure = inspection.measure
    scored = [data for data in checked if data.found.score is not None]
    verdict = f"Found {count(len(problems), 'problem')}." if problems else _all_clear(checked, not_checked)
    if scored:
        found = scored[0].found
        verdict += f" {capitalised(measure)} on a sample is {found.score:.1%}"
        verdict += "." if found.threshold is None else f", at a threshold of {found.threshold:g}."
    figures = [
        (f"{data.found.score:.1%}", f"{measure} on {data.found.size:,} inputs of {Path(data.source.name).name}")
        for data in scored
    ]
    figures += inspection.figures()
    sections = inspection.sections(checked)
    if problems:
        return Report(verdict, "problem", [*inspection.notes(), *problems], figures, sections, step)
    return Report(verdict, "fine", inspection.notes(), figures, sections, step)
