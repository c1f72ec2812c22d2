"""The report of an explanation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sorespot.core.errors import count
from sorespot.core.runs.report import Bar, Next, Opens, Report, Section, Table, Tick
from sorespot.core.runs.report.charts import Where
from sorespot.features.explain import pictures
from sorespot.features.explain.account import Account, ConceptRow, Entry
from sorespot.features.explain.doubts import Group

_MOST_PICTURED = 30  # concepts
_PICTURED_OF_A_CLASS = 3
_MOST_NAMED = 3  # in the verdict
_ORIGINS = {
    "neurons": "a pattern that its neurons look for",
    "property": "a measured property of the whole input",
    "metadata": "a value in the data's table",
    "words": "a phrase that fits the whole input",
}


@dataclass(frozen=True)
class Steps:
    removal: Next | None
    """`repair`, as yet without a concept. None for a model that cannot be trained."""
    otherwise: Next


def _flag(row: ConceptRow) -> list[str]:
    return ["--remove", str(row.number)]


def _words(row: ConceptRow) -> str:
    return f"concept {row.number}" + (f" ({row.name})" if row.name else "")


def _share(group: Group, where: Where | None = None) -> str | Opens:
    text = f"{group.errors:,} of {group.size:,}"
    return Opens(text, where) if where and group.size else text


def _errors_table(entry: Entry) -> Table:
    row = entry.row
    errors = row.errors
    carriers = pictures.carriers_of(entry)
    own = [
        _share(errors.class_with, {"_set": carriers, "label": row.label}),
        _share(errors.class_without, {"_set": f"its class without concept {row.number}"}),
    ]
    others = [_share(errors.others_with, {"_set": f"other classes {carriers}"}), _share(errors.others_without)]
    rows = [[f"{row.label}, missed", *own], [f"others, taken for {row.label}", *others]]
    return Table(["Errors", "With it", "Without it"], rows)


def _section(account: Account, entry: Entry, can_remove: bool) -> Section:
    row = entry.row
    text = f'This is {_ORIGINS[row.origin]}. It gives {row.share:.0%} of the evidence for "{row.label}".'
    if row.suspect:
        text = " ".join([text, *row.doubts, "Should the model decide by this?"])
    return Section(
        f"{row.label}: {_words(row)}",
        text,
        "warning" if row.suspect else None,
        _errors_table(entry),
        partial(pictures.tiles, account, entry),
        shows=Opens(f"See the {count(row.carriers, 'input')} with it", {"_set": pictures.carriers_of(entry)}),
        tick=Tick("The model should not use this", _flag(row)) if can_remove else None,
    )


def _pictured(entries: Sequence[Entry]) -> list[Entry]:
    """Every suspect, and then each class's first few."""
    labels = [entry.concept.label for entry in entries]
    leading = [entry for at, entry in enumerate(entries) if at - labels.index(labels[at]) < _PICTURED_OF_A_CLASS]
    suspects = [entry for entry in entries if entry.row.suspect]
    return [*suspects, *(entry for entry in leading if not entry.row.suspect)][:_MOST_PICTURED]


def _overview(account: Account) -> Section:
    rows = [
        [
            entry.row.number,
            entry.row.label,
            Bar(entry.row.share),
            entry.row.name,
            Opens(f"{entry.row.carriers:,}", {"_set": pictures.carriers_of(entry)}),
            "suspect" * entry.row.suspect,
        ]
        for entry in account.entries
    ]
    table = Table(["Concept", "Class", "Share", "Name", "Inputs with it", "Doubt"], rows)
    return Section("All concepts", "A share is of the evidence for that class.", table=table)


def _verdict(account: Account, suspects: Sequence[ConceptRow]) -> str:
    if misfit := account.misfit:
        return f"The model {misfit.symptom}. Mend that first: its concepts mean little until then."
    if not account.entries:
        return "No concept was found that the model decides a class by."
    if not suspects:
        classes = count(len(account.labels), "class", "classes")
        return f"Found {count(len(account.entries), 'concept')} of {classes}. None is suspect, but look at the crops."
    first = suspects[0]
    further = f" {count(len(suspects) - 1, 'more concept is', 'more concepts are')} suspect." * (len(suspects) > 1)
    return f'Is {_words(first)} a shortcut? It gives {first.share:.0%} of the evidence for "{first.label}".{further}'


def explanation_report(account: Account, steps: Steps) -> Report:
    suspects = [row for row in account.rows if row.suspect]
    sections = [_section(account, entry, bool(steps.removal)) for entry in _pictured(account.entries)]
    notes = [f'  {_words(row)} of "{row.label}": {" ".join(row.doubts)}' for row in suspects[:_MOST_NAMED]]
    step = steps.otherwise
    if suspects and steps.removal:
        purpose = f"look at its crops, and if the model should not use concept {suspects[0].number}, remove it"
        step = Next(purpose, [*steps.removal.arguments, *_flag(suspects[0])])
    return Report(
        _verdict(account, suspects),
        "warning" if suspects or account.misfit else "note",
        notes,
        sections=[*sections, _overview(account)] if sections else [],
        next=step,
        gallery=partial(pictures.gallery, account),
        ticked=steps.removal and replace(steps.removal, purpose="make the model ignore what you ticked"),
    )
