"""What every command returns."""

import html
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sorespot.core.errors import InputError
from sorespot.core.model.exactness import exact_on
from sorespot.core.runs.folder import Files, json_bytes, write_folder
from sorespot.core.runs.frames import Columns, columns_of_csv, frame_of
from sorespot.core.runs.measures import measures_of
from sorespot.core.runs.report import Place, Report, command_line, render, templates

_IN_ASCII = str.maketrans({"−": "-", "→": "->", "≤": "<=", "≥": ">=", "∞": "inf", "σ": "sigma"})


@dataclass(frozen=True)
class Output:
    """What is told, and what is written. Pictures and files are made only when asked for."""

    report: Report
    files: Callable[[], Files] = tuple
    parts: "Mapping[str, Result]" = field(default_factory=dict)
    """Results that are saved inside it, each as a run folder of its own."""
    junit: tuple[Path, bytes] | None = None
    tables: Mapping[str, Callable[[], Columns]] = field(default_factory=dict)
    """Those that are too wide or too long for the run folder."""
    made: date = field(default_factory=date.today)
    saved_in: list[Path] = field(default_factory=list)

    def made_whole(self) -> "Output":
        """The same with every file and picture made, so that it needs neither the model nor the data."""
        tables: dict[str, Callable[[], Columns]] = {
            name: partial(dict, columns()) for name, columns in self.tables.items()
        }
        return replace(self, report=self.report.drawn(), files=partial(tuple, list(self.files())), tables=tables)

    @cached_property
    def csv_files(self) -> dict[str, bytes]:
        return {name[:-4]: content for name, content in self.files() if name.endswith(".csv") and "/" not in name}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    summary: dict[str, Any]
    """The content of summary.json."""
    _output: Output

    def __getstate__(self) -> dict[str, Any]:
        with exact_on(self.summary["options"]["device"]):  # heat maps run the model
            return vars(self) | {"_output": self._output.made_whole()}

    @property
    def passed(self) -> bool:
        """False where a gate failed."""
        return bool(self.summary.get("passed", True))

    @property
    def measures(self) -> dict[str, float]:
        """The summary's numbers under flat names, such as "accuracy_low" and "recall/cat", for experiment trackers."""
        return measures_of(self.summary)

    @property
    def folder(self) -> Path | None:
        """Where it was last saved."""
        return self._output.saved_in[-1] if self._output.saved_in else None

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the run folder, in one step.

        Parameters
        ----------
        folder : str or path
            Where to write. One that holds something is refused.
        overwrite : bool, default False
            Replace an earlier run there, unless a file in it was changed.

        Returns
        -------
        pathlib.Path
            The folder.
        """
        path = Path(folder).expanduser()
        with exact_on(self.summary["options"]["device"]):  # heat maps run the model
            write_folder(path, self._files(path), overwrite)
        self._output.saved_in.append(path)
        return path

    @property
    def tables(self) -> tuple[str, ...]:
        """The names that `table` takes."""
        return tuple(self._output.csv_files | dict(self._output.tables))

    def table(self, name: str) -> Any:
        """One of its tables. This needs pandas.

        Parameters
        ----------
        name : str
            One of `tables`: a CSV file of its run folder, such as "predictions", or "thresholds".

        Returns
        -------
        pandas.DataFrame
            Ids and names are text, even where they look like numbers.
        """
        if columns := self._output.tables.get(name := name.removesuffix(".csv")):
            return frame_of(columns())
        if name not in self._output.csv_files:
            raise InputError(f'this result has no table "{name}". It has: {", ".join(self.tables) or "none"}.')
        return frame_of(columns_of_csv(self._output.csv_files[name]))

    def _files(self, folder: Path, is_part: bool = False) -> Iterator[tuple[str, bytes]]:
        report = self._output.report
        tables = []
        for name, content in self._output.files():
            tables += [name] * (name.endswith(".csv") and "/" not in name)
            yield name, content
        if report.gallery:
            yield from report.gallery().files()
            yield (
                "viewer.html",
                templates().get_template("viewer.html").render(summary=self.summary).encode(errors="replace"),
            )
        for part, result in self._output.parts.items():
            yield from ((f"{part}/{name}", content) for name, content in result._files(folder / part, True))
        if (junit := self._output.junit) and junit[0].resolve().is_relative_to(folder.resolve()):
            yield junit[0].resolve().relative_to(folder.resolve()).as_posix(), junit[1]  # or it would count as added
        yield "summary.json", json_bytes(self.summary)
        place = Place(str(self._output.made), folder, [*tables, "summary.json"], is_part)
        yield "report.html", render(report, self.summary, place).encode(errors="replace")

    def __repr__(self) -> str:
        report = self._output.report
        lines = report.lines(self.summary["not_checked"])
        if report.outcome:
            lines.append(f"Result: {report.outcome.lower()}")
        if self.folder:
            lines.append(f"Report: {self.folder / 'report.html'}")
            if report.next:
                lines += [f"Next: {report.next.purpose}", f"  {command_line(report.next.words(self.folder))}"]
        text = "\n".join(lines)
        # Windows gives a pipe or a CI log one of its old code pages.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        text = text if encoding.lower().startswith("utf") else text.translate(_IN_ASCII)
        return text.encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        page = html.escape(
            render(self._output.report, self.summary, Place(str(self._output.made), self.folder, has_links=False))
        )
        return (
            f'<iframe srcdoc="{page}" sandbox title="sorespot report" style="width:100%;height:42em;border:0"></iframe>'
        )


def saved_folder(run: Result | str | os.PathLike[str]) -> Path:
    if not isinstance(run, Result):
        return Path(run).expanduser()
    if run.folder is None:
        raise InputError("an earlier result is read from its run folder. Call its save(folder) first.")
    return run.folder
