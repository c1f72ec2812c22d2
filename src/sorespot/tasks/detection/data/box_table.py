"""A table with a row for each box, of labels or of predictions, under any of the usual headings."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sorespot.core.data.tables import PATH_HEADINGS, Table, first_rows, read_headings, read_table, read_without_header
from sorespot.core.data.values import MISSING, Column, as_number
from sorespot.core.errors import InputError, first_few
from sorespot.media.image import Images
from sorespot.tasks.detection.boxes import Layout

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# A file's name says more than an id.
PHOTO_HEADINGS = (
    "filename",
    *(heading for heading in PATH_HEADINGS if not heading.endswith("id")),
    *("image_filename", "image_file", "imagename", "img", "img_name", "img_path", "photo", "frame"),
    *("image_id", "imageid", "img_id", "patientid", "id", "name"),
)
SCORE_HEADINGS = ("score", "confidence", "conf", "scores", "confidence_score", "probability", "prob")
_CLASS_HEADINGS = (
    *("predicted", "class", "label", "labels", "class_name", "classname", "label_name", "labelname", "category"),
    *("category_name", "class_id", "classid", "label_id", "category_id", "cls", "name"),
)
_RETINANET = ("path", "x1", "y1", "x2", "y2", "class")

_NEAR = (("xmin", "ymin"), ("x0", "y0"), ("x1", "y1"), ("left", "top"), ("xtl", "ytl"))
_FAR = (("xmax", "ymax"), ("x1", "y1"), ("x2", "y2"), ("right", "bottom"), ("xbr", "ybr"))
_CENTRES = (("xcenter", "ycenter"), ("xcentre", "ycentre"), ("centerx", "centery"), ("cx", "cy"), ("xc", "yc"))
_SIZES = (("w", "h"), ("width", "height"))
_ANY_LAYOUT: tuple[Layout, ...] = ("xywh", "xyxy", "cxcywh")
_BOX_PREFIX = re.compile(r"^b?box(?=.)")
_THOUSANDS = re.compile(r"[1-9]\.\d{3}")
_NO_BOX = MISSING | {"none", "-", "[]", "()"}
_MOST_INSIDE_OUT = 0.1  # the share of boxes whose second corner may come before their first


def _forms() -> Iterator[tuple[tuple[str, ...], tuple[Layout, ...]]]:
    """The headings that hold a box, with what its numbers may then mean. The plainest come first."""
    yield from (((*near, *far), ("xyxy",)) for near, far in zip(_NEAR, _FAR))
    for size in _SIZES:
        yield from (((*near, *size), ("xywh",)) for near in _NEAR)
        yield from (((*centre, *size), ("cxcywh",)) for centre in _CENTRES)
        yield ("x", "y", *size), ("xywh", "cxcywh")
    yield from (((layout,), (layout,)) for layout in _ANY_LAYOUT)
    yield from (((heading,), _ANY_LAYOUT) for heading in ("bbox", "box", "boundingbox"))


def box_headings(headings: Collection[str]) -> tuple[list[str], tuple[Layout, ...]] | None:
    """Those that hold the box, and its possible layouts. Beside `bbox_width`, `width` is the photo's."""
    plain = {re.sub(r"[\W_]", "", heading): heading for heading in headings}
    plain |= {_BOX_PREFIX.sub("", name): heading for name, heading in plain.items() if _BOX_PREFIX.match(name)}
    found = (([plain[name] for name in names], layouts) for names, layouts in _forms() if plain.keys() >= set(names))
    return next(found, None)


def _is_retinanets(cells: Sequence[str]) -> bool:
    """Whether a row is a photo's path, two corners and a class. A photo without a box has its path alone."""
    if not cells or Path(cells[0]).suffix.lower() not in Images.suffixes:
        return False
    if len(cells) < len(_RETINANET) or any(cells[len(_RETINANET) :]):
        return False
    return any(as_number(cell) is not None for cell in cells[1:5]) or not any(cells[1:])


def _separator_without_header(path: Path) -> str | None:
    return next((separator for separator, cells in first_rows(path) if _is_retinanets(cells)), None)


def headings_in(path: Path) -> Sequence[str]:
    """Empty where it is no table of photos."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return ()
    with suppress(InputError):
        return _RETINANET if _separator_without_header(path) else read_headings(path, PHOTO_HEADINGS)
    return ()


def read_photo_table(path: Path) -> Table:
    if separator := _separator_without_header(path):
        return read_without_header(path, _RETINANET, separator)
    return read_table(path, PHOTO_HEADINGS)


def photo_names(table: Table) -> list[str]:
    """For each row."""
    names = table.column(*PHOTO_HEADINGS) or []
    if "" in names:
        raise InputError(f"{table.where(names.index(''))}: names no photo. Fill it in, or delete the row.")
    return [name.replace("\\", "/") for name in names]


def _may_mark_thousands(cells: Sequence[str]) -> bool:
    """Whether every point is as in 1.280, beside whole numbers that are no shares."""
    pointed = (cell for cell in cells if "." in cell)
    if not all(map(_THOUSANDS.fullmatch, pointed)) or not any("." in cell for cell in cells):
        return False
    return any(cell.isdecimal() and int(cell) > 1 for cell in cells)


def numbers_in(table: Table, headings: Sequence[str], are_whole: bool = False) -> np.ndarray:
    """(rows, headings), with NaN where a cell is empty. They share one way to write numbers."""
    cells = [cell for row in zip(*(table.columns[heading] for heading in headings)) for cell in row]
    if are_whole:
        cells = [cell.replace(".", "") if _THOUSANDS.fullmatch(cell) else cell for cell in cells]
    if _may_mark_thousands(cells):
        at = next(at for at, cell in enumerate(cells) if "." in cell)
        raise InputError(
            f'{table.where(at // len(headings))}: the point in "{cells[at]}" could mark thousands or decimals. '
            "Write thousands without a mark, and decimals with more or fewer digits than three."
        )
    with suppress(ValueError):
        return np.array([float(cell or "nan") for cell in cells]).reshape(-1, len(headings))
    column = Column(f"{table.path}, {headings[0]}", cells)
    for at, cell in enumerate(cells):
        if cell.lower() not in _NO_BOX and (column.has_dates or column[at] not in column.quantities):
            raise InputError(f'{table.where(at // len(headings))}: "{cell}" is not a number. Correct it.')
    values = [column.quantities.get(column[at], "nan") for at in range(len(cells))]
    return np.array(values, float).reshape(-1, len(headings))


def _cell_numbers(table: Table, heading: str) -> np.ndarray:
    """Of a column that has a whole box in each cell, as in [834.0, 222.0, 56.0, 36.0]."""
    boxes = np.full((len(table.rows), 4), np.nan)
    for at, cell in enumerate(table.columns[heading]):
        if cell.lower() in _NO_BOX:
            continue
        try:
            left, top, width, height = map(float, re.sub(r"[\[\](),;]", " ", cell).split())
        except ValueError:
            raise InputError(
                f'{table.where(at)}: "{cell[:60]}" is not the four numbers of a box. Give each box a row of its own.'
            ) from None
        boxes[at] = left, top, width, height
    return boxes


def _class_heading(table: Table, places: np.ndarray) -> str | None:
    """Names say more than numbers. `name` is the class, unless nothing else names the photo."""
    headings = [heading for heading in _CLASS_HEADINGS if heading in table.columns]
    headings = [heading for heading in headings if table.columns[heading] is not table.column(*PHOTO_HEADINGS)]
    named = (one for one in headings if class_numbers([table.columns[one][at] for at in places]) is None)
    return next(named, headings[0] if headings else None)


def class_numbers(classes: Sequence[str]) -> list[int] | None:
    """None unless all are whole numbers."""
    numbers = {text: as_number(text) for text in set(classes)}
    whole = {text: int(n) for text, n in numbers.items() if n is not None and 0 <= n < 1e6 and n == int(n)}
    return [whole[text] for text in classes] if len(whole) == len(numbers) else None


@dataclass(frozen=True)
class BoxRows:
    """What a table says of its boxes."""

    table: Table
    photos: list[str]
    """Each once, with boxes or without."""
    photo_of_row: np.ndarray
    places: np.ndarray
    """Of the rows that have a box. The fields below are for those."""
    numbers: np.ndarray
    layouts: tuple[Layout, ...]
    classes: list[str] | None
    scores: np.ndarray | None
    used: list[str]
    """The headings that hold all that."""


def _refuse_gaps(table: Table, places: np.ndarray, is_missing: Sequence[bool] | np.ndarray, what: str) -> None:
    if len(gaps := places[np.asarray(is_missing, bool)]):
        raise InputError(f"{table.where(gaps[0])}: its box lacks {what}. Fill it in, or delete the row.")


def _refuse_inside_out(table: Table, places: np.ndarray, corners: np.ndarray) -> None:
    is_inside_out = (corners[:, 2:] < corners[:, :2]).any(1)
    if is_inside_out.sum() > _MOST_INSIDE_OUT * len(corners):
        raise InputError(
            f"{table.where(places[is_inside_out][0])}: its second corner comes before its first, as in "
            f"{is_inside_out.sum():,} rows. If these are a width and a height, head the columns left,top,width,height."
        )


def box_rows(table: Table) -> BoxRows:
    if not (found := box_headings(table.columns)):
        raise InputError(
            f"{table.path}: no box is among its columns ({first_few(list(table.columns), 8)}). "
            "Head them xmin,ymin,xmax,ymax, or left,top,width,height, or x_center,y_center,width,height."
        )
    headings, layouts = found
    numbers = numbers_in(table, headings) if len(headings) > 1 else _cell_numbers(table, headings[0])
    # Some tables give a photo without objects a box of zeros.
    places = np.flatnonzero(np.nan_to_num(numbers).any(1))
    numbers = numbers[places]
    _refuse_gaps(table, places, ~np.isfinite(numbers).all(1), "a number")
    if layouts == ("xyxy",):
        _refuse_inside_out(table, places, numbers)
    classes = scores = None
    if class_heading := _class_heading(table, places):
        classes = [table.columns[class_heading][at] for at in places]
        _refuse_gaps(table, places, [not name for name in classes], "its class")
    if score_heading := next((heading for heading in SCORE_HEADINGS if any(table.columns.get(heading, ()))), None):
        scores = numbers_in(table, [score_heading])[places, 0]
        _refuse_gaps(table, places, np.isnan(scores), "its score")
    names = photo_names(table)
    photos = {name: at for at, name in enumerate(dict.fromkeys(names))}
    photo_of_row = np.array([photos[name] for name in names], int)
    used = [*headings, *PHOTO_HEADINGS, *_CLASS_HEADINGS, *SCORE_HEADINGS]
    return BoxRows(table, list(photos), photo_of_row, places, numbers, layouts, classes, scores, used)
