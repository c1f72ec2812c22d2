"""How Label Studio's exports name an input, and its table as DATA."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from sorespot.core import notices
from sorespot.core.data.tables import PATH_HEADINGS, Table
from sorespot.core.errors import count, first_few

LINK = re.compile(r"^(?:https?://[^/]+)?/data/(?:local-files/?\?d=|upload/\d+/)")
OWN_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")
"""What it puts before the name of a file that it stores or exports."""
_BOOKKEEPING = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "choice")


def is_export(headings: Any) -> bool:
    return "annotation_id" in headings and "annotator" in headings


def linked_file(link: str) -> str:
    """The path in one of its links. Other text stays as it is."""
    return unquote(LINK.sub("", link)) if LINK.match(link) else link


def input_of(data: Mapping[str, Any]) -> str:
    """The id in one of our tasks, or else the file that the task shows. The task's own `id` is only its number."""
    if "sample_id" in data:
        return str(data["sample_id"])
    links = [value for value in data.values() if isinstance(value, str) and LINK.match(value)]
    named = [data[heading] for heading in PATH_HEADINGS if heading in data]
    if not links and not named:
        raise KeyError("sample_id")
    return linked_file(str([*links, *named][0]))


def as_manifest(table: Table) -> Table:
    """The export with one row for each input. Where an input's annotations disagree, it has no label."""
    heading = next((heading for heading in PATH_HEADINGS if heading in table.columns), None)
    if not heading:
        return table
    labels = table.column("label", "choice") or [""] * len(table.rows)
    places = defaultdict(list)
    for at, link in enumerate(table.columns[heading]):
        places[linked_file(link)].append(at)
    answers_by_file = {file: {labels[at] for at in own} - {""} for file, own in places.items()}
    if disputed := [file for file, answers in answers_by_file.items() if len(answers) > 1]:
        inputs = f"{count(len(disputed), 'input')} ({first_few(disputed, 3)})"
        notices.skip("annotations that disagree", f"{table.path.name} gives no label to {inputs}")
    kept = [own[0] for own in places.values()]
    columns = {name: [cells[at] for at in kept] for name, cells in table.columns.items() if name not in _BOOKKEEPING}
    columns[heading] = list(places)
    columns["label"] = ["".join(answers) if len(answers) == 1 else "" for answers in answers_by_file.values()]
    return replace(table, columns=columns, rows=[table.rows[at] for at in kept])
