"""Tables as spreadsheets save them, and as spreadsheets can safely open them."""

import codecs
import csv
import io
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from sorespot.core.data.metadata import Metadata, as_texts, further, heading_of
from sorespot.core.errors import InputError

PATH_HEADINGS: tuple[str, ...] = ("path", "image", "audio", "file", "file_name", "filename", "file_path", "filepath")
PATH_HEADINGS += ("image_path", "audio_path", "image_name", "image_id", "imageid", "audio_id", "fname", "segmentid")
LABEL_HEADINGS = ("label", "labels", "class")

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NEGATIVE = re.compile(r"-(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?%?")
_HEADER_WITHIN = 50  # rows from the top
_HEAD = 100_000  # characters in which the header is sought
_SEPARATORS = ",;\t|"
_LONGEST_CELL = 2**31 - 1  # a cell may hold a whole clip
_CELL_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    """By lower-case heading."""
    rows: list[int]
    """Each row's number as a spreadsheet shows it."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """Each heading as it was written."""

    def where(self, index: int) -> str:
        return f"{self.path}, row {self.rows[index]}"

    def column(self, *headings: str) -> list[str] | None:
        return next((self.columns[heading] for heading in headings if heading in self.columns), None)

    def metadata(self, *used: Sequence[str]) -> Metadata:
        """Of each list of headings in `used`, the first that it has was read as something else."""
        taken = [next((heading for heading in headings if heading in self.columns), None) for headings in used]
        return {heading: self.columns[heading] for heading in further(self.columns, taken)}


def is_frame(value: object) -> bool:
    """A pandas DataFrame, told without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def frame_columns(frame: Any) -> dict[str, list[Any]]:
    """By lower-case heading, with None where a value is missing. An index that has a name is a column."""
    frame = frame.reset_index(drop=not frame.index.name or frame.index.name in frame.columns).astype(object)
    return {heading_of(str(name)): cells.tolist() for name, cells in frame.where(frame.notna(), None).items()}


def table_of(columns: Mapping[str, Sequence[object]], name: str) -> Table:
    texts = {heading: as_texts(values) for heading, values in columns.items()}
    return Table(Path(name), texts, list(range(max(map(len, texts.values()), default=0))))


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: not a text table. In the spreadsheet, save it as CSV UTF-8.")
    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""  # UnicodeDammit would take an empty result for a failure, and log it
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_table(path: Path, key_headings: Collection[str], unnamed_first: str = "") -> Table:
    """The table in a text file. The header is the first row that has one of `key_headings`, and shows the separator.

    With `unnamed_first`, a first column without a heading, as pandas writes its index, gets that one.
    """
    text = read_text(path)
    separator, header_row = _find_header(path, text, key_headings, bool(unnamed_first))
    lines = _parse(text, separator, path)
    header = [heading_of(unescaped(cell)) for cell in lines[header_row]]
    written = list(header)
    if not header[0] and not set(header) & set(key_headings):
        header[0] = unnamed_first
    for heading in header:
        if heading and header.count(heading) > 1:
            raise InputError(f'{path}: two columns are headed "{heading}". Remove or rename one.')
    titles = {heading: unescaped(cell).strip() or heading for heading, cell in zip(header, lines[header_row])}
    body = enumerate(lines[header_row + 1 :], header_row + 2)
    return replace(_filled(path, header, written, body, separator), titles=titles)


def read_without_header(path: Path, headings: Sequence[str], separator: str) -> Table:
    """For a form whose columns are known by their order."""
    lines = enumerate(_parse(read_text(path), separator, path), 1)
    return _filled(path, list(headings), list(headings), lines, separator)


def read_headings(path: Path, key_headings: Collection[str]) -> list[str]:
    """Those that `read_table` would find, without parsing the rows."""
    text = read_text(path)[:_HEAD]
    separator, header_row = _find_header(path, text, key_headings, False)
    header = _parse(text, separator, path, header_row + 1)[header_row]
    return [heading_of(unescaped(cell)) for cell in header]


def first_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each separator, with the cells that it makes of the first row that is not empty."""
    text = read_text(path)[:_HEAD]
    for separator in _SEPARATORS:
        rows = ([cell.strip() for cell in line] for line in _parse(text, separator, path))
        yield separator, next(filter(any, rows), [])


def _holds_whole_rows(cell: str, separator: str, columns: int) -> bool:
    """Whether a cell has line breaks, and enough separators for a row at each."""
    breaks = cell.count("\n")
    return breaks > 0 and cell.count(separator) >= breaks * max(1, columns - 1)


def _filled(
    path: Path, header: list[str], written: list[str], lines: Iterable[tuple[int, list[str]]], separator: str
) -> Table:
    """The table of some numbered lines. One that repeats the header as it was `written` is no row."""
    columns: dict[str, list[str]] = {heading: [] for heading in header if heading}
    rows = []
    for number, line in lines:
        cells = [cell.strip() for cell in line]
        if not any(cells) or cells == ["```"] or [heading_of(cell) for cell in cells] == written:
            continue
        if any(_holds_whole_rows(cell, separator, len(header)) for cell in cells):
            raise InputError(f"{path}, row {number}: a quote is never closed, and swallows the rows below. Close it.")
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {number}: more cells than the header has. "
                f"Put quotes around a value that holds {separator!r}."
            )
        rows.append(number)
        for heading, cell in zip(header, cells + [""] * len(header)):
            if heading:
                columns[heading].append(unescaped(cell))
    return Table(path, columns, rows)


def unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _parse(text: str, separator: str, path: Path, most_rows: int | None = None) -> list[list[str]]:
    """The cells of each row. `csv`'s limit on a cell is the whole process's, so it is raised only meanwhile."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    with _CELL_LIMIT_LOCK:
        callers_limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            return list(islice(reader, most_rows))
        except csv.Error as error:
            raise InputError(f"{path}: {error}. Look for a quote that is never closed.") from error
        finally:
            csv.field_size_limit(callers_limit)


def _lacks_first_heading(line: Sequence[str]) -> bool:
    """A separator at its end leaves the last cell empty too."""
    return len(line) > 1 and not line[0] and bool(line[1]) and all(line[1:-1])


def _find_header(path: Path, text: str, key_headings: Collection[str], may_be_unnamed: bool) -> tuple[str, int]:
    """The separator, and the header's row: the first with a key heading, where one of several cells is preferred."""
    lines = [
        (row, separator, line)
        for separator in _SEPARATORS
        for row, line in enumerate(_parse(text[:_HEAD], separator, path, _HEADER_WITHIN))
    ]
    candidates = [
        (len(set(filter(None, line))) < 2, row, separator)
        for row, separator, line in lines
        if any(heading_of(cell) in key_headings for cell in line)
    ]
    if may_be_unnamed and not candidates:
        candidates = [(False, row, separator) for row, separator, line in lines if _lacks_first_heading(line)]
    if not candidates:
        raise InputError(f'{path}: no column is headed "{next(iter(key_headings))}". Add a header row with it.')
    _, row, separator = min(candidates, key=lambda candidate: candidate[:2])
    return separator, row


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A CSV file. Text that a spreadsheet would run as a formula gets a leading ', which `read_table` removes."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(value) for value in row] for row in rows)
    return buffer.getvalue().encode(errors="replace")


def csv_without_nan(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """The same, with an empty cell for a figure that is not known."""
    return csv_bytes(header, (["" if cell != cell else cell for cell in row] for row in rows))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.8g}"
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE.fullmatch(value)
    return f"'{value}" if is_formula else value
