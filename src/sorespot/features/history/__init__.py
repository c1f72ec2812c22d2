"""`history`: each measure over the runs under a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from sorespot.core.errors import InputError
from sorespot.core.runs.folder import RUNS
from sorespot.core.runs.options import Common, PathLike
from sorespot.core.runs.result import Output, Result
from sorespot.core.runs.session import check_out, working
from sorespot.core.runs.summary import opening
from sorespot.features.history.report import history_csv, history_report
from sorespot.features.history.runs import PastRun, past_runs


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class History(Result):
    runs: tuple[PastRun, ...]
    """The oldest first."""


def history(folder: PathLike | None = None, **common: Unpack[Common]) -> History:
    """List the runs under a folder, with each measure and its interval. Only `out` and `overwrite` apply.

    Parameters
    ----------
    folder : str or path, optional
        It is searched at any depth. By default, the current folder.
    **common
        `out` is the folder to save the run in, and `overwrite` replaces an earlier run there.

    Returns
    -------
    History
        The `runs`, each with `folder`, `time`, `command`, `passed`, `measures`, `model_changed` and `data_changed`.
        The table "history" has a row for each measure of each run.

    Examples
    --------
    >>> "replay" in [run.command for run in sorespot.history().runs]
    True
    """
    top = Path(folder or ".").expanduser()
    with working(common) as noticed:
        check_out(common)
        runs = past_runs(top)
        if not runs:
            raise InputError(f"{top}: holds no run of sorespot. Give the folder that has their --out, such as {RUNS}.")
        summary = opening("history") | {
            "not_checked": noticed.not_checked,
            "runs": len(runs),
            "warnings": noticed.warnings,
            "options": {"folder": str(top), "device": "cpu"},
        }
        output = Output(history_report(runs), lambda: [("history.csv", history_csv(runs))])
        result = History(summary=summary, _output=output, runs=tuple(runs))
        if (out := common.get("out")) is not None:
            result.save(out, common.get("overwrite", False))
        return result
