"""The files and the report sections of weak slices."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Level, Opens, Section, Table, Tile
from sorespot.core.slices import Slice

_SHOWN = 5  # slices with pictures
_TOLD_OVERLAP = 0.2
SIDES = ("in the slice", "outside it")
PAIRED = "Typical members, each beside a like one of its class that is outside the slice."
_EVENTS = {"error": {"outcome": "wrong"}, "regressed": {"outcome": "regressed"}, "fixed": {"outcome": "fixed"}}


def slices_csv(slices: Sequence[Slice]) -> bytes:
    header = ["rank", "name", "source", "size", "error", "low", "high", "expected", "description"]
    rows = (
        [rank, s.name, s.source, len(s.rows), s.error, s.low, s.high, s.expected, s.description]
        for rank, s in enumerate(slices, 1)
    )
    return csv_bytes(header, rows)


def slice_files(source: Source, slices: Sequence[Slice]) -> Iterator[tuple[str, bytes]]:
    """Both tables, even if they are empty."""
    yield "slices.csv", slices_csv(slices)
    members = ([rank, source.ids[row]] for rank, s in enumerate(slices, 1) for row in s.rows.tolist())
    yield "slice-members.csv", csv_bytes(["rank", "id"], members)


def _tiles(source: Source, found: Slice, caption: Callable[[int], str], events_only: bool) -> Iterator[Tile]:
    """Each typical member beside its contrast."""
    shown = found.rows[found.wrong] if events_only else found.rows
    pairs = found.contrasts[np.isin(found.contrasts[:, 0], shown)]
    for member, other in pairs.tolist():
        views = list(zip(SIDES, previews(source, [member, other])))
        yield Tile(views, caption(member), f"id {source.ids[member]}, beside {source.ids[other]}", source.ids[member])


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def pictured(
    source: Source,
    found: Slice,
    title: str,
    facts: str,
    caption: Callable[[int], str],
    key: str,
    events_only: bool = False,
) -> Section:
    """One slice, with its neurons and its pictures or clips. `key` is its name among the viewer's sets."""
    aside = ""
    if found.neurons:
        neurons = ", ".join(f"`{n.layer}` channel {n.channel} ({n.shift:+.1f})" for n in found.neurons)
        aside = f"The neurons that set it apart, with their shifts in standard deviations: {neurons}."
    shows = Opens(f"See all {found.wrong.sum() if events_only else len(found.rows):,}", {"_set": key})
    tiles = partial(_tiles, source, found, caption, events_only)
    return Section(f"{title}: {found.title}", f"{facts} {PAIRED}", tiles=tiles, shows=shows, aside=aside)


def slice_sets(slices: Sequence[Slice], event: str = "error") -> dict[str, np.ndarray]:
    """For the viewer."""
    kind = "slice" if event == "error" else f"{event}, slice"
    return {f"{kind} {rank}: {found.name}": found.rows for rank, found in enumerate(slices, 1)}


def _facts(found: Slice, event: str) -> str:
    return (
        f"{count(len(found.rows), 'input')}. {event.capitalize()}: {_percent(found.error)} "
        f"({_percent(found.low)} to {_percent(found.high)}), where its classes explain {_percent(found.expected)}."
    )


def _overlap(rank: int, slices: Sequence[Slice]) -> str:
    """With the other slice that holds most of this one."""
    own = slices[rank - 1].rows
    shared = {other: int(np.isin(own, one.rows).sum()) for other, one in enumerate(slices, 1) if other != rank}
    nearest = max(shared, key=shared.__getitem__, default=None)
    if nearest is None or shared[nearest] < _TOLD_OVERLAP * len(own):
        return ""
    return f" {shared[nearest]:,} of them are in slice {nearest} too."


def slice_sections(
    source: Source,
    slices: Sequence[Slice],
    caption: Callable[[int], str],
    event: str = "error",
    title: str = "Weak slices",
    text: str = "",
    level: Level | None = "warning",
) -> list[Section]:
    """A table of the slices, and then the first few, each with its pictures or clips.

    Parameters
    ----------
    source : Source
        The inputs.
    slices : list of Slice
        From `find_slices`.
    caption : function
        From a row of the source to the text under its picture.
    event : str, default "error"
        What was counted, as the heading of a column: "error" or "regressed", say.
    title, text, level : str, optional
        Of the section with the table. `text` replaces the words on how the slices were found.
    """
    if not slices:
        none = "No slice was confirmed: no group that was tried stands out from its classes."
        return [Section(title, f"{none} A small or mild one may need more data to show.")]
    text = text or (
        "Groups that do worse than their classes explain. Each was found on one half of the data and confirmed on "
        "the other."
    )
    keys = list(slice_sets(slices, event))
    header = ["Slice", "Found by", "Inputs", event.capitalize(), "95% interval", "Its classes explain"]
    rows = [
        [
            f"{rank}. {s.title}",
            s.source,
            Opens(f"{len(s.rows):,}", {"_set": keys[rank - 1]}),
            Bar(s.error, _percent(s.error), {"_set": keys[rank - 1], **_EVENTS.get(event, {})}),
            f"{_percent(s.low)} to {_percent(s.high)}",
            _percent(s.expected),
        ]
        for rank, s in enumerate(slices, 1)
    ]
    return [
        Section(title, text, level, Table(header, rows)),
        *(
            pictured(source, s, f"Slice {rank}", _facts(s, event) + _overlap(rank, slices), caption, keys[rank - 1])
            for rank, s in enumerate(slices[:_SHOWN], 1)
        ),
    ]
