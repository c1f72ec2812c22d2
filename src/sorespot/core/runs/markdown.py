"""A run's verdict and its main table as Markdown, for a pull request or a job summary."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sorespot.core.errors import InputError
from sorespot.core.runs.report import Bar, Report, Section

_MOST_ROWS = 15
_MARKUP = re.compile(r"[\\`*_{}\[\]<>#|~&$!]|^[-+=]|(?<=\d)[.)](?=\s|$)")
# A code host makes links, mentions and emoji even of escaped text. An invisible word joiner stops that.
_HOSTED = re.compile(r"(?<=[@#])(?=\S)|(?<=:)(?=[^\s\d])|(?<=\bwww)(?=\.)|(?<=\bGH-)(?=\d)", re.IGNORECASE)


def plain(value: object) -> str:
    """Shown as it is, on one line."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
    return _HOSTED.sub("&#8288;", escaped)


def _row(cells: Any) -> str:
    texts = ((cell.text or f"{cell.share:.1%}") if isinstance(cell, Bar) else cell for cell in cells)
    return f"| {' | '.join(map(plain, texts))} |"


def _table(section: Section) -> Iterator[str]:
    assert section.table
    header = section.table.header
    rows = section.table.rows
    yield f"**{plain(section.title)}**\n"
    yield _row(header)
    yield "|" + " --- |" * len(header)
    yield from map(_row, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        yield f"\nThe first {_MOST_ROWS} of {len(rows):,} rows."


def _subject(summary: Mapping[str, Any]) -> str:
    """The model or the two models, and the data."""
    models = " → ".join(summary[role]["name"] for role in ("model", "new") if role in summary)
    data = [Path(source["path"]).name for source in summary["data"].values() if source["path"]]
    return f"{models}, on {' and '.join(data)}" if data else models


def _points(report: Report, summary: Mapping[str, Any]) -> Iterator[str]:
    if report.figures:
        yield f"- {plain('; '.join(f'{value} {meaning}' for value, meaning in report.figures))}."
    yield from (f"- {plain(note)}" for note in report.notes)
    yield from (f"- Warning: {plain(warning)}" for warning in summary["warnings"])
    if summary["not_checked"]:
        yield "- Not checked, or cut short:"
        yield from (f"  - {plain(f'{name}: {why}.')}" for name, why in summary["not_checked"].items())


def markdown_of(report: Report, summary: Mapping[str, Any]) -> str:
    title = ": ".join(filter(None, [f"sorespot {summary['command']}", report.outcome]))
    blocks = [f"### {title}", f"{plain(_subject(summary))}: **{plain(report.verdict)}**"]
    blocks.append("\n".join(_points(report, summary)))
    if main := next((section for section in report.sections if section.table and section.table.rows), None):
        blocks.append("\n".join(_table(main)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def append(file: str | os.PathLike[str], text: str) -> None:
    """A blank line parts it from what is there."""
    path = Path(file).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8", errors="replace", newline="\n") as opened:
            opened.write(f"\n\n{text}" if path.stat().st_size else text)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another --markdown.") from error
