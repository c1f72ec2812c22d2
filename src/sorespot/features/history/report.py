"""The table and the report of a history."""

from collections.abc import Iterator, Sequence

import numpy as np

from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.runs.measures import ENDS
from sorespot.core.runs.report import Level, Report, Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.features.history.runs import PastRun

_MOST_SHOWN = 100  # runs of one command
_MOST_MEASURES = 4
_WITHOUT_INTERVALS = ("guess", "failed", "regressed", "broken_seeds", "after/accuracy")
_NOT_RATES = {"failed", "regressed", "broken_seeds", "cost", "cost_change", "best_threshold_cost", "min_dcf"}
_HEADER = ["time", "run", "command", "model", "data", "measure", "value", "low", "high"]
_MARKS = ("passed", "model_changed", "data_changed")


def _names(run: PastRun) -> list[str]:
    """The names of its measures, without the ends of their intervals."""
    ends = {f"{name}_{end}" for name in run.measures for end in ENDS}
    return [name for name in run.measures if name not in ends]


def _with_interval(run: PastRun, name: str) -> list[float | None]:
    return [run.measures.get(key) for key in (name, *(f"{name}_{end}" for end in ENDS))]


def history_csv(runs: Sequence[PastRun]) -> bytes:
    """A row for each measure of each run."""

    def rows() -> Iterator[list[object]]:
        for run in runs:
            about = [run.time.isoformat(timespec="seconds"), run.folder.as_posix(), run.command, run.model, run.data]
            states = (getattr(run, name) for name in _MARKS)
            marks = [None if state is None else int(state) for state in states]
            for name in _names(run) or [""]:
                yield ["" if cell is None else cell for cell in (*about, name, *_with_interval(run, name), *marks)]

    return csv_bytes([*_HEADER, *_MARKS], rows())


def _main_measures(runs: Sequence[PastRun]) -> list[str]:
    names = dict.fromkeys(name for run in runs[::-1] for name in _names(run))
    bounded = [name for name in names if any(f"{name}_low" in run.measures for run in runs)]
    return [*bounded, *(name for name in _WITHOUT_INTERVALS if name in names)][:_MOST_MEASURES]


def _in_words(run: PastRun, name: str) -> str:
    value, low, high = _with_interval(run, name)
    form = ".4g" if name in _NOT_RATES else ".1%"
    if value is None:
        return "–"
    if low is None or high is None:
        return f"{value:{form}}"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def _changes(run: PastRun) -> str:
    """What changed since the run before. A question mark says that it may have."""
    states = {"model": run.model_changed, "data": run.data_changed}
    return ", ".join(name if changed else f"{name}?" for name, changed in states.items() if changed is not False)


def _gate_words(run: PastRun) -> str:
    return "asked for labels" if run.awaits_labels else {True: "passed", False: "failed", None: ""}[run.passed]


def _has_failed(run: PastRun) -> bool:
    return run.passed is False and not run.awaits_labels


def _chart(runs: Sequence[PastRun], name: str, first: int) -> Curves:
    numbers = first + np.arange(len(runs))
    values, low, high = np.array([_with_interval(run, name) for run in runs], float).T
    lines = [Line(numbers, values, band=(low, high) if np.isfinite(low).any() else None)]
    for words, marker, is_new in (
        ("new model", "^", np.array([bool(run.model_changed) for run in runs])),
        ("new data", "s", np.array([bool(run.data_changed) for run in runs])),
    ):
        if is_new.any():
            lines.append(Line(numbers[is_new], values[is_new], words, marker=marker))
    return Curves(name, "run", "", lines, "whole", "linear" if name in _NOT_RATES else "percent")


def _section(command: str, runs: Sequence[PastRun]) -> Section:
    shown = runs[-_MOST_SHOWN:]
    first = len(runs) - len(shown) + 1
    names = _main_measures(shown)
    rows = [
        [
            number,
            f"{run.time:%Y-%m-%d %H:%M}",
            _gate_words(run),
            *(_in_words(run, name) for name in names),
            _changes(run),
            f"{run.model}, on {run.data}",
            run.folder.as_posix(),
        ]
        for number, run in enumerate(shown, first)
    ]
    table = Table(["Run", "Time (UTC)", "Gate", *names, "Changed", "Model and data", "Folder"], rows[::-1])
    text = "The latest first. A measure is comparable between runs only while the data stays the same."
    if first > 1:
        text += f" These are the last {len(shown)}, and history.csv has all."
    charts = [_chart(shown, name, first) for name in names] if len(shown) > 1 else []
    level: Level | None = "problem" if _has_failed(runs[-1]) else None
    return Section(f"{command}: {count(len(runs), 'run')}", text, level, table, charts=charts)


def _latest_words(command: str, runs: Sequence[PastRun]) -> str:
    parts = [count(len(runs), "run")]
    for name in _main_measures(runs)[:1]:
        parts.append(f"{name} is {_in_words(runs[-1], name)}")
        parts += [f"after {_in_words(before, name)}" for before in runs[-2:-1]]
    if changed := _changes(runs[-1]):
        parts.append(f"with a change of {changed}")
    return f"  {command}: {', '.join(parts)}."


def history_report(runs: Sequence[PastRun]) -> Report:
    by_command: dict[str, list[PastRun]] = {run.command: [] for run in runs[::-1]}
    for run in runs:
        by_command[run.command].append(run)
    verdict = f"{count(len(runs), 'run')}, from {runs[0].time:%Y-%m-%d} to {runs[-1].time:%Y-%m-%d}."
    failing = [command for command, own in by_command.items() if _has_failed(own[-1])]
    if failing:
        verdict += f" The latest failed for: {', '.join(failing)}."
    notes = [_latest_words(*pair) for pair in by_command.items()]
    sections = [_section(*pair) for pair in by_command.items()]
    return Report(verdict, "warning" if failing else "note", notes, sections=sections)
