"""A result's tables as pandas takes them. pandas is imported only when one is asked for."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from sorespot.core.data.tables import unescaped
from sorespot.core.errors import InputError

Columns = Mapping[str, Any]

_NAMES = {"id", "label", "predicted", "suspected", "suggested", "class", "old", "new", "name", "value", "column"}
_NAMES |= {"seed_id", "train_id", "against", "digest", "mark", "seed_mark", "layer", "path", "answers", "budget"}


def frame_of(columns: Columns) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise InputError("a table is a pandas DataFrame. Install it with: pip install pandas") from error
    return pandas.DataFrame(columns)


def columns_of_csv(content: bytes) -> dict[str, list[Any]]:
    """A column of numbers has NaN for an empty cell. In classes.csv, "predicted" is a count."""
    header, *rows = ([unescaped(cell) for cell in row] for row in csv.reader(io.StringIO(content.decode(), newline="")))
    columns: dict[str, list[Any]] = {heading: [row[at] for row in rows] for at, heading in enumerate(header)}
    for heading, cells in columns.items():
        if heading not in _NAMES or (heading == "predicted" and "id" not in columns):
            columns[heading] = _as_numbers(cells)
    return columns


def _as_numbers(cells: list[str]) -> list[Any]:
    """Codes such as 007 stay text."""
    if any(cell[:1] == "0" and cell[1:2].isdigit() for cell in cells):
        return cells
    try:
        return [int(cell) if cell.removeprefix("-").isdigit() else float(cell or "nan") for cell in cells]
    except ValueError:
        return cells
