"""`estimate`: the model's accuracy on a pool."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common, paths_among
from sorespot.api.session import session_for
from sorespot.data import Source
from sorespot.data.answers import answer_column, read_answers
from sorespot.data.classes import UNSURE
from sorespot.data.entries import several
from sorespot.model import Subject
from sorespot.outputs.estimate import Audited, estimate_report
from sorespot.runs.audits import read_design
from sorespot.runs.folder import read_run
from sorespot.runs.result import Result, saved_folder
from sorespot.selection.audit import Sample, error_interval
from sorespot.selection.ranker import auto
from sorespot.selection.task import Task


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimate(Result):
    accuracy: float | None
    """With `low` and `high`, its 95% interval. All are None without an answered audit."""
    low: float | None
    high: float | None
    guess: float
    """The ranker's own figure, which carries no guarantee."""


def _audited(folders: list[Path], pool: Source, subject: Subject, answers: Mapping[int, int]) -> Audited | None:
    samples: list[Sample] = []
    for folder in folders:
        design = read_design(read_run(folder, "select"), pool, subject.fingerprint)
        if design and (sample := design.sample(answers)):
            if not any(np.array_equal(sample.risk, other.risk) for other in samples):  # a rerun draws the same
                samples.append(sample)
            pool_size = design.pool_size
        else:
            notices.warn(f"{folder}: {'none of its audit is answered in --labels' if design else 'has no audit'}.")
    if not samples:
        return None
    accuracy, high, low = (1 - error for error in error_interval(samples, pool_size))
    unanswered = np.isnan(np.concatenate([sample.wrong for sample in samples]))
    return Audited(accuracy, low, high, int((~unanswered).sum()), int(unanswered.sum()))


def _guessed_accuracy(task: Task, answers: Mapping[int, int]) -> tuple[float, int]:
    """And the number of readable inputs. Answered ones count as what they are, and the rest at their risk."""
    ranking = auto(task).given(answers)
    given = answer_column(answers, len(task.pool))[ranking.rows]
    return 1 - float(np.where(given == UNSURE, ranking.score, given != ranking.predicted).mean()), len(given)


def estimate(
    model: Any, pool: Any, *, reference: Any = None, labels: Any = None, from_: Any = None, **common: Unpack[Common]
) -> Estimate:
    """Estimate the accuracy on a pool from an answered audit, or else guess it."""
    folders = list(dict.fromkeys(saved_folder(run).resolve() for run in several(from_)))
    tables = paths_among(labels)
    with session_for("estimate", model, pool, common) as session:
        source, subject = session.data(pool, "pool"), session.subject
        answers = read_answers(labels, source, subject.classes).labels
        audited = _audited(folders, source, subject, answers)
        known = None if reference is None else session.unseen(reference, "reference")
        guess, ranked = _guessed_accuracy(Task(session.runner, source, known, needed=len(answers)), answers)

        values: dict[str, Any] = {"accuracy": None, "low": None, "high": None, "guess": guess}
        summary = {"pool_size": len(source), "audit_answered": 0, "audit_unanswered": 0}
        if audited:
            values |= {"accuracy": audited.accuracy, "low": audited.low, "high": audited.high}
            summary |= {"audit_answered": audited.answered, "audit_unanswered": audited.unanswered}
            step = session.next("learn from the answers", "repair", reference, from_=folders, labels=tables)
        else:
            step = session.next("draw an audit, and label it", "select", pool, budget=1, audit=200, reference=reference)
        report = estimate_report(guess, ranked, audited, step)
        return session.finish(Estimate, report, values | summary, {"labels": tables, "from": folders}, **values)
