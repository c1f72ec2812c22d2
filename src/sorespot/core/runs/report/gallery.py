"""Every input of a run, for the viewer: a page beside the report, with its data and pictures in scripts of their own.

A page that is opened as a file may load scripts, but may not fetch anything else.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.workers import ahead
from sorespot.core.errors import UnreadableError
from sorespot.core.medium import Preview

MOST_ITEMS = 200_000
MOST_PICTURES = 20_000
MEDIA_BYTES = 40_000_000
"""As text. Zipped, that is about 30 MB."""
# the first inputs are kept larger
_LEADING = 300
_LEADING_SIDE = 448
_LEADING_PAINTED_SIDE = 640
_SIDE = 192
_BOXED_SIDE = 320
_SHARD_BYTES = 150_000
_AT_ONCE = 64
_FEWEST_NUMBERS = 13
"""A column with fewer distinct numbers is one of kinds."""


def metadata_key(heading: str) -> str:
    """The viewer's name for a column of the data. It shows no colon, which keeps the name apart from the run's own."""
    return f"{heading}:"


@dataclass(frozen=True)
class Why:
    neighbours: Sequence[tuple[str, Preview]]
    """Each with its label."""
    heat: Preview | None
    concepts: Sequence[tuple[str, Preview]] = ()
    """Where it shows the concepts of its answer, each with a caption."""
    seed: Preview | None = None
    """For a test: the input that it was made from."""


@dataclass(frozen=True)
class Overlay:
    """Boxes to draw on the inputs' pictures."""

    noun: str
    """What the items are, in the plural."""
    tones: Sequence[tuple[str, str, bool]]
    """Each kind of box: its meaning, its colour, and whether it is dashed."""
    drawn: Callable[[int], tuple[Sequence[int], Sequence[Sequence[object]]]]
    """For a row: its width and height, and each box as left, top, width, height, tone and caption."""
    focus: Sequence[int] | None = None
    """Where an item is one box, its place among its row's. A row may then have several items."""


@dataclass(frozen=True)
class Painting:
    """Pictures to show in place of the inputs' own, such as with their masks."""

    view: Callable[[int, int], Preview | None]
    """Of a row, with sides of at most that length."""
    legend: Sequence[tuple[str, str]]
    """Each meaning, with its colour."""


@dataclass(frozen=True)
class Gallery:
    source: Source
    rows: np.ndarray
    """The most telling first: where space runs out, the last lose their pictures."""
    columns: Mapping[str, Sequence[Any] | np.ndarray]
    """A text or a number for each of those rows. The first few make its caption."""
    sets: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Named groups of the source's rows; or of the items, as masks."""
    lists: Sequence[str] = ()
    """The columns whose cells are several names, joined by ";"."""
    reasons: Callable[[], Mapping[int, Why]] = dict
    """By row, for the inputs that the report leads with."""
    overlay: Overlay | None = None
    neighbours: Callable[[np.ndarray], Mapping[int, Sequence[int]]] | None = None
    """From the rows that have pictures to the nearest of those, for each error that `reasons` leaves out."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """What to call a column, if not by its name."""
    painting: Painting | None = None
    captioned: int | None = None
    """How many of the columns may be in a caption, if not all."""

    def _previews(self, inputs: np.ndarray) -> Iterator[Preview | None]:
        if not self.painting:
            return _thumbnails(self.source.inputs, inputs, _BOXED_SIDE if self.overlay else _SIDE)
        sides = np.where(np.arange(len(inputs)) < _LEADING, _LEADING_PAINTED_SIDE, _LEADING_SIDE)
        return map(self.painting.view, inputs.tolist(), sides.tolist())

    def _columns(self, rows: np.ndarray) -> Iterator[dict[str, Any]]:
        for name, values in self.columns.items():
            cells = values[: len(rows)]
            is_numeric = isinstance(cells, np.ndarray) and cells.dtype.kind == "f"
            yield _numbers(name, cells) if is_numeric else _kinds(name, cells) | {"lists": name in self.lists}
        for heading in self.source.metadata():
            name = metadata_key(heading)
            column = self.source.column(heading)
            values = [column[row] for row in rows.tolist()]
            distinct = set(values) - {""}
            if len(distinct) >= _FEWEST_NUMBERS and distinct <= column.quantities.keys() and not column.has_dates:
                yield _kinds(name, values) | {"numbers_of": {value: column.number(value) for value in distinct}}
            else:
                yield _kinds(name, values)

    def files(self) -> Iterator[tuple[str, bytes]]:
        rows = self.rows[:MOST_ITEMS]
        starts = [0]
        count = 0
        parts = self.source.inputs_of(rows)
        inputs, first, places = np.unique(parts.ravel(), return_index=True, return_inverse=True)
        order = np.argsort(first)
        shard = []
        size = 0
        room = MEDIA_BYTES
        for preview in self._previews(inputs[order][:MOST_PICTURES]):
            weight = len(preview.picture) + len(preview.sound or "") if preview else 0
            if (room := room - weight) < 0:
                break
            shard.append(preview and [preview.picture, *filter(None, [preview.sound])])
            count = count + 1
            size = size + weight
            if size > _SHARD_BYTES:
                yield _script(f"pictures-{len(starts) - 1}", shard)
                starts = [*starts, count]
                shard = []
                size = 0
        yield _script(f"pictures-{len(starts) - 1}", shard)
        place_of = dict(zip(rows.tolist(), range(len(rows))))
        yield _script("reasons", {place_of[row]: asdict(why) for row, why in self.reasons().items() if row in place_of})
        near = self.neighbours(inputs[order][:count]) if self.neighbours and parts.shape[1] == 1 else {}
        yield _script("neighbours", {place_of[row]: [place_of[one] for one in own] for row, own in near.items()})
        items = {
            "titles": self.titles,
            "has_neighbours": self.neighbours is not None and parts.shape[1] == 1,
            "ids": [self.source.ids[row] for row in rows.tolist()],
            "total": len(self.rows),
            "columns": list(self._columns(rows)),
            "captions": self.captioned or len(self.columns),
            "sets": [[name, _members(rows, members)] for name, members in self.sets.items()],
            "noun": "trials" if parts.shape[1] > 1 else "inputs",
            "parts": order.argsort()[places].reshape(parts.shape).tolist()
            if len(inputs) != len(rows) or parts.shape[1] > 1
            else None,
            "inputs": len(inputs),
            "pictured": count,
            "shards": starts,
        }
        if overlay := self.overlay:
            drawn = [overlay.drawn(row) for row in inputs[order][:count].tolist()]
            focus = overlay.focus and overlay.focus[: len(rows)]
            items |= {"noun": overlay.noun, "tones": overlay.tones, "drawn": drawn, "focus": focus}
        if self.painting:
            items |= {"tones": [(meaning, colour, False) for meaning, colour in self.painting.legend], "painted": True}
        yield _script("items", items)


def _members(rows: np.ndarray, members: np.ndarray) -> list[int]:
    return np.flatnonzero(members[: len(rows)] if members.dtype == bool else np.isin(rows, members)).tolist()


def _script(name: str, content: object) -> tuple[str, bytes]:
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    # Parsed from a string, which is faster than a literal, and in which "__proto__" is a key like any other.
    return f"viewer/{name}.js", f'arrived("{name}",{json.dumps(text)})'.encode()


def _numbers(name: str, values: Any) -> dict[str, Any]:
    return {"name": name, "numbers": [float(f"{v:.6g}") if np.isfinite(v) else None for v in values.tolist()]}


def _kinds(name: str, values: Any) -> dict[str, Any]:
    codes: dict[str, int] = {}
    return {"name": name, "codes": [codes.setdefault(str(v), len(codes)) for v in values], "values": list(codes)}


def thumbnails(source: Source, rows: np.ndarray, side: int) -> list[Preview | None]:
    """The whole file where that shows more than the model's crop. None for an input that cannot be read."""

    def of_file(row: int) -> Preview | None:
        try:
            return source.medium.preview_file(file, side) if (file := source.file(row)) else None
        except UnreadableError:
            return None

    previews = ahead(of_file, rows.tolist(), 4) if source.file(0) else map(of_file, rows.tolist())
    found = dict(zip(rows.tolist(), previews, strict=True))
    batch = source.read(np.array(sorted(row for row, preview in found.items() if not preview), int))
    found |= zip(batch.rows.tolist(), map(partial(source.medium.thumbnail, side=side), batch.x, batch.lengths.tolist()))
    return [found[row] for row in rows.tolist()]


def _thumbnails(source: Source, rows: np.ndarray, side: int) -> Iterator[Preview | None]:
    for start in range(0, len(rows), _AT_ONCE):
        yield from thumbnails(source, rows[start : start + _AT_ONCE], _LEADING_SIDE if start < _LEADING else side)
