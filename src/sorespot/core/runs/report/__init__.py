"""One offline HTML page, made of a few kinds of block."""

import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlencode

import jinja2
import mslex
from markupsafe import Markup, escape

from sorespot.core.medium import Preview
from sorespot.core.runs.report.charts import Chart, Where, chart_uri

Level = Literal["problem", "warning", "fine", "note"]
LEVELS: tuple[Level, ...] = ("problem", "warning", "note", "fine")
PASSED = "Passed"
FAILED = "Failed"
_MEDIA_BYTES = 8_000_000


def _query(where: Where) -> str:
    return urlencode(where, doseq=True, errors="replace")


def command_line(words: Sequence[str]) -> str:
    """Quoted for this system's shell."""
    return " ".join(map(mslex.quote if sys.platform == "win32" else shlex.quote, words))


@dataclass(frozen=True)
class InRun:
    """A path inside the run folder, whose place is not known until it is saved."""

    name: str = ""


@dataclass(frozen=True)
class Next:
    purpose: str
    arguments: Sequence[str | InRun]

    def inside(self, part: str) -> "Next":
        """The same command, for a run that is saved in a subfolder."""
        return Next(self.purpose, [InRun(f"{part}/{a.name}") if isinstance(a, InRun) else a for a in self.arguments])

    def words(self, folder: Path | None) -> list[str]:
        run = folder or Path("RUN")
        return ["sorespot", *(str(run / a.name) if isinstance(a, InRun) else a for a in self.arguments)]


@dataclass(frozen=True)
class Opens:
    """A text that opens the viewer on the inputs behind it."""

    text: str
    where: Where
    part: str = ""
    """The folder of the step whose viewer it opens, if not the run's own."""

    def __str__(self) -> str:
        return self.text

    @property
    def link(self) -> tuple[str, str]:
        return self.text, f"viewer.html#{_query(self.where)}"


@dataclass(frozen=True)
class Bar:
    """A table cell: a share from 0 to 1, drawn behind its text."""

    share: float
    text: str = ""
    where: Where | None = None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Tile:
    views: Sequence[tuple[str, Preview]]
    caption: str
    detail: str = ""
    id: str | None = None
    """Of its input in the viewer."""
    is_large: bool = False
    """For a picture with boxes on it."""
    is_sheet: bool = False
    """For one picture that holds several panels."""

    @classmethod
    def of(cls, sample: str, view: Preview, caption: str, detail: str = "") -> "Tile":
        return cls([("", view)], caption, " · ".join(filter(None, [detail, f"id {sample}"])), sample)


@dataclass(frozen=True)
class Tick:
    """A box that adds words to the report's `ticked` command."""

    text: str
    words: Sequence[str]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    level: Level | None = None
    table: Table | None = None
    tiles: Callable[[], Iterable[Tile]] = tuple
    links: Sequence[tuple[str, str]] = ()
    next: Next | None = None
    charts: Sequence[Chart] = ()
    folded: str = ""
    """Where the table repeats a chart at length: the words that unfold it."""
    shows: Opens | None = None
    aside: str = ""
    """Detail that most readers can do without."""
    part: str = ""
    """The folder of the step whose viewer it opens, if not the run's own."""
    tick: Tick | None = None


class Viewable(Protocol):
    def files(self) -> Iterable[tuple[str, bytes]]:
        """Those that the viewer loads."""


@dataclass(frozen=True)
class _ViewerFiles:
    made: Sequence[tuple[str, bytes]]

    def files(self) -> Iterable[tuple[str, bytes]]:
        return self.made


@dataclass(frozen=True)
class Report:
    verdict: str
    level: Level = "note"
    notes: Sequence[str] = ()
    """Printed under the verdict, in the terminal too."""
    figures: Sequence[tuple[str | Opens, str]] = ()
    """Each a value, and what it was measured on."""
    sections: Sequence[Section] = ()
    next: Next | None = None
    actions: Sequence[tuple[str, str]] = ()
    """The pages to open first."""
    gallery: Callable[[], Viewable] | None = None
    ticked: Next | None = None
    """The start of a command, which is shown once a section's box is ticked."""
    outcome: str = ""
    """Of its gate. The session fills it in, unless the command has a word of its own."""

    def lines(self, not_checked: Mapping[str, str]) -> list[str]:
        """As a terminal shows it."""
        skipped = [f"  - {name}: {why}." for name, why in not_checked.items()]
        heading = ["Not checked, or cut short:"] if skipped else []
        return [self.verdict, *heading, *skipped, *self.notes]

    def drawn(self) -> "Report":
        """The same with every picture made, so that it needs neither the model nor the data."""
        room = _room_of_a_section(self)
        sections = [
            one if one.tiles is tuple else replace(one, tiles=partial(tuple, list(_within(one.tiles(), room))))
            for one in self.sections
        ]
        gallery = partial(_ViewerFiles, tuple(self.gallery().files())) if self.gallery else None
        return replace(self, sections=sections, gallery=gallery)


@dataclass(frozen=True)
class Place:
    """When a run was made, and where it is saved."""

    date: str
    folder: Path | None = None
    files: Sequence[str] = ()
    is_part: bool = False
    has_links: bool = True
    """A notebook's frame cannot open files."""


def _with_code(text: str) -> Markup:
    """Messages mark commands with backticks, as they do in a terminal."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("sorespot.core.runs.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["with_code"] = _with_code
    environment.filters["chart_uri"] = chart_uri
    environment.filters["urlencode"] = _query
    return environment


def _room_of_a_section(report: Report) -> int:
    return _MEDIA_BYTES // max(1, sum(section.tiles is not tuple for section in report.sections))


def _within(tiles: Iterable[Tile], room: int) -> Iterable[Tile]:
    for tile in tiles:
        room -= sum(len(view.picture) + len(view.sound or "") for _, view in tile.views)
        if room < 0:
            return
        yield tile


def render(report: Report, summary: Mapping[str, Any], place: Place) -> str:
    def viewer_of(block: Section | Opens) -> str | None:
        if place.has_links and block.part:
            return f"{block.part}/viewer.html"
        return "viewer.html" if place.has_links and report.gallery else None

    room = _room_of_a_section(report)
    return (
        templates()
        .get_template("report.html")
        .render(
            report=report,
            summary=summary,
            place=place,
            viewer_of=viewer_of,
            tiles_of=lambda section: list(_within(section.tiles(), room)),
            command_line=command_line,
            command=lambda step: command_line(step.words(place.folder)),
        )
    )
