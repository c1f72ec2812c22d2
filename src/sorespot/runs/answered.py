"""Reading selections back: their pool, and the answers that a repair may learn from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sorespot import notices
from sorespot.data import Source
from sorespot.data.answers import answer_column, read_answers
from sorespot.data.classes import UNLABELLED, Classes
from sorespot.data.labelled import Labelled
from sorespot.data.tables import read_table
from sorespot.errors import InputError
from sorespot.runs import audits
from sorespot.runs.folder import Run


def pool_of(selections: Sequence[Run]) -> str:
    path, *others = {run.summary["data"]["pool"]["path"] for run in selections}
    if others or path is None or not Path(path).exists():
        raise InputError(
            f"{selections[0].folder}: the pool has moved, was in memory, or differs between runs. Give it with --pool."
        )
    return str(path)


def _audit_rows(selections: Sequence[Run], labels: Sequence[Any], pool: Source) -> set[int]:
    """From every trace of an audit, since its table may have been edited, or its answers copied elsewhere."""
    folders = {run.folder for run in selections} | {Path(f).parent for f in labels if not isinstance(f, Mapping)}
    tables = [folder / "audit.csv" for folder in folders if (folder / "audit.csv").exists()]
    ids = {sample for table in tables for sample in read_table(table, ["id"]).columns["id"]}
    rows = {row for row, sample in enumerate(pool.ids) if sample in ids} if ids else set()
    for run in selections:
        if run.summary.get("audited") and run.summary["data"]["pool"]["size"] == len(pool):
            rows.update(run.json(audits.FILE)["drawn"]["row"])
    return rows


def trainable_answers(
    selections: Sequence[Run], labels: Sequence[Any], pool: Source, classes: Classes
) -> tuple[Labelled, list[int]]:
    """The answers that may be trained on, and the rows of every audit, which may not."""
    own_tables = (run.folder / name for run in selections for name in ("selection.csv", "labelled.csv"))
    answers = read_answers(labels or [table for table in own_tables if table.exists()], pool, classes)
    audited = sorted(answers.audit | _audit_rows(selections, labels, pool))
    y = answer_column(answers.labels, len(pool))
    if left_out := int((y[audited] >= 0).sum()):
        notices.warn(f"{left_out} audit answers are not trained on, so that they can still judge the model.")
    y[audited] = UNLABELLED
    if not (y >= 0).any():
        raise InputError(
            f"{selections[0].folder}: no selected input has a class yet. Label them, and give the file with --labels."
        )
    return Labelled(pool, y), audited
