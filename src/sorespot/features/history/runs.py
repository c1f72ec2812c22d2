"""The runs under a folder, in order, and what changed from each to the next."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sorespot.core import notices
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.runs.folder import read_run
from sorespot.core.runs.measures import own_measures
from sorespot.features import COMMANDS

_NO_RUNS_INSIDE = {"viewer", "label", "label-studio", "cvat", "node_modules", "site-packages"}


@dataclass(frozen=True)
class PastRun:
    folder: Path
    time: datetime
    command: str
    model: str
    data: str
    passed: bool | None
    """None for a run without a gate."""
    measures: dict[str, float]
    model_mark: str | None
    data_mark: str | None
    """Those two change when the model and the data do. None where that is not known."""
    awaits_labels: bool
    """Whether it has not passed only because the labels that it asked for were still to come."""
    model_changed: bool | None = False
    data_changed: bool | None = False
    """Since the run before it of the same command."""


def _folders(top: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NO_RUNS_INSIDE)
        if "summary.json" in files:
            yield Path(parent)


def _data_mark(sources: Sequence[dict[str, Any]], judged: int | None) -> str | None:
    """A run may have `judged` only some inputs, such as those that a repair did not train on."""
    marks = [source.get("edition") for source in sources]
    return " ".join(map(str, [*marks, judged])) if all(marks) else None


def _awaits_labels(summary: dict[str, Any]) -> bool:
    is_open = summary.get("passed") is False and summary.get("verdict", "undecided") == "undecided"
    return is_open and bool(summary.get("selected"))


def _past_run(folder: Path, summary: dict[str, Any]) -> PastRun:
    model = summary.get("new") or summary["model"]  # a diff is about its new model
    sources = list(summary.get("data", {}).values())
    written = datetime.fromtimestamp((folder / "summary.json").stat().st_mtime, UTC)
    return PastRun(
        folder=folder,
        time=datetime.fromisoformat(summary["started"]).astimezone(UTC) if "started" in summary else written,
        command=summary["command"],
        model=model["name"],
        data=", ".join(Path(source["path"]).name if source["path"] else "in memory" for source in sources),
        passed=summary.get("passed"),
        measures=own_measures(summary),
        model_mark=model.get("fingerprint"),
        data_mark=_data_mark(sources, summary.get("inputs")),
        awaits_labels=_awaits_labels(summary),
    )


def _differs(now: str | None, before: str | None) -> bool | None:
    return now != before if now and before else None


def _with_changes(runs: Sequence[PastRun]) -> Iterator[PastRun]:
    latest: dict[str, PastRun] = {}
    for run in runs:
        before = latest.get(run.command)
        latest[run.command] = run
        if before is None:
            yield run
            continue
        model_changed = _differs(run.model_mark, before.model_mark)
        yield replace(run, model_changed=model_changed, data_changed=_differs(run.data_mark, before.data_mark))


def past_runs(top: Path) -> list[PastRun]:
    """The oldest first. A scan's steps are runs too."""
    runs = []
    unread = []
    undated = 0
    for folder in _folders(top):
        try:
            summary = read_run(folder, *COMMANDS).summary
            if summary["command"] != "history":
                runs.append(_past_run(folder, summary))
                undated += "started" not in summary
        except (InputError, KeyError, TypeError, ValueError):
            unread.append(str(folder))
    if unread:
        notices.skip("folders", f"this release cannot read the summary.json of {first_few(unread, 3)}")
    if undated:
        notices.skip("times", f"the time of the file stands in for {count(undated, 'run')} of an earlier release")
    return list(_with_changes(sorted(runs, key=lambda run: run.time)))
