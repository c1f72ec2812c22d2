"""Reading selections back: their pool, and the answers that a repair may learn from."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.entries import several
from sorespot.core.data.label_arrays import OTHER, UNLABELLED, is_answered, is_known
from sorespot.core.data.labelled import Labelled
from sorespot.core.data.tables import read_table
from sorespot.core.errors import InputError
from sorespot.core.runs.folder import Run, read_run
from sorespot.core.runs.reserved import DESIGN, reserved_rows
from sorespot.core.runs.saved_answers import answer_files


@dataclass(frozen=True)
class Rounds:
    """What the selections asked of their pool, and what was answered."""

    answers: Labelled
    """Those that may be trained on."""
    at_random: bool
    """Whether they are a random sample of the pool, and so speak for it."""
    audited: Labelled
    """The answers to audits, which only judge."""
    reserved: list[int]
    """Every audit's rows, answered or not."""
    audit_weights: np.ndarray
    """For each row of the pool, how much of the pool it stands for in an audit. 0 if no known audit drew it."""

    @property
    def everything(self) -> Labelled:
        """The answers of both kinds."""
        y = self.answers.y.copy()
        y[self.reserved] = self.audited.y[self.reserved]
        return Labelled(self.answers.source, y)

    @property
    def unanswered_audit(self) -> np.ndarray:
        """An audit of which nothing is answered has no weights, and so no rows here."""
        return np.flatnonzero((self.audit_weights > 0) & ~is_answered(self.audited.y))

    @property
    def is_audit_fair(self) -> bool:
        """Whether its answered rows are like a sample. A few of them may have been answered as picks."""
        return bool(2 * len(self.unanswered_audit) < np.count_nonzero(self.audit_weights))


def pool_of(selections: Sequence[Run]) -> str:
    path, *others = {run.summary["data"]["pool"]["path"] for run in selections}
    if others or path is None or not Path(path).exists():
        raise InputError(
            f"{selections[0].folder}: the pool has moved, was in memory, or differs between runs. Give it with --pool."
        )
    return str(path)


def _drawn_at_random(selections: Sequence[Run], answers: Labelled) -> bool:
    """Whether the answers are all of a random selection, and nothing else. A chosen few of it are not random."""
    tables = [run.folder / "selection.csv" for run in selections]
    if not selections or any(run.summary["method"] != "random" or run.summary["answered"] for run in selections):
        return False
    asked = {sample for table in tables if table.exists() for sample in read_table(table, ["id"]).columns["id"]}
    complete = len(answers.rows) == sum(run.summary["selected"] for run in selections)
    return complete and asked == {answers.source.ids[row] for row in answers.rows}


def _audit_weights(folders: Iterable[Path], audited: Labelled, reserved: list[int]) -> np.ndarray:
    """The inverse of each row's chance of being drawn. Every audit that has answers gets a mean weight of 1."""
    weights = np.zeros(len(audited.source))
    digests = {row: audited.source.digest(row) for row in reserved}
    for folder in {folder.resolve() for folder in folders if (folder / DESIGN).exists()}:
        design = read_run(folder, "select").json(DESIGN)
        chances = dict(zip(design["digests"], design["drawn"]["probability"]))
        rows = [row for row in reserved if digests[row] in chances]
        if is_known(audited.y[rows]).any():
            inverse = 1 / np.array([chances[digests[row]] for row in rows])
            weights[rows] = inverse / inverse.mean()
    return weights


def read_rounds(selections: Sequence[Run], labels: Any, pool: Source, classes: Classes, needs_answers: bool) -> Rounds:
    folders = [run.folder for run in selections]
    own_tables = (folder / name for folder in folders for name in ("selection.csv", "labelled.csv"))
    files = answer_files(several(labels) or [table for table in own_tables if table.exists()])
    answers = read_answers(files, pool, classes)
    audited = sorted(reserved_rows(pool, answers, files, folders, folders))
    y = with_answers(classes.blank(len(pool)), answers.labels)
    judging = np.full_like(y, UNLABELLED)
    judging[audited] = y[audited]
    y[audited] = UNLABELLED
    if left_out := int(is_known(judging).sum()):
        notices.warn(f"{left_out} audit answers are not trained on, so that they can still judge the model.")
    if others := sum(label == OTHER for label in answers.labels.values()):
        notices.skip(
            "inputs of no class",
            f"{others:,} of {len(answers.labels):,} answers ({others / len(answers.labels):.0%}) are `_other`. No "
            'repair can get those right: `evaluate` gives a rule for saying "unknown"',
        )
    if needs_answers and not is_known(y).any():
        raise InputError(
            f"{selections[0].folder}: no selected input has a class yet. Label them, and give the file with --labels. "
            "Or give the pool with --pool, to learn from it without answers."
        )
    teaching = Labelled(pool, y)
    audit = Labelled(pool, judging)
    beside_answers = [Path(file).expanduser().parent for file in files if isinstance(file, str | os.PathLike)]
    weights = _audit_weights([*folders, *beside_answers], audit, audited)
    return Rounds(teaching, _drawn_at_random(selections, teaching), audit, audited, weights)
