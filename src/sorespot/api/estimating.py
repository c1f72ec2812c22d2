"""`estimate`: the model's accuracy on a pool."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common
from sorespot.api.session import paths_among, session_for
from sorespot.data.answers import read_answers, several
from sorespot.data.classes import UNSURE
from sorespot.runs.audits import read_design
from sorespot.runs.folder import read_run
from sorespot.runs.report import Report, count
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


def estimate(
    model: Any, pool: Any, *, reference: Any = None, labels: Any = None, from_: Any = None, **common: Unpack[Common]
) -> Estimate:
    """Estimate the accuracy on a pool from an answered audit, or else guess it."""
    folders = list(dict.fromkeys(saved_folder(run).resolve() for run in several(from_)))
    with session_for("estimate", model, pool, common) as session:
        source, subject = session.data(pool, "pool"), session.subject
        answers = read_answers(labels, source, subject.classes).labels
        samples: list[Sample] = []
        for folder in folders:
            design = read_design(read_run(folder, "select"), source, subject.fingerprint)
            if design and (sample := design.sample(answers)):
                if not any(np.array_equal(sample.risk, other.risk) for other in samples):  # a rerun draws the same
                    samples.append(sample)
                pool_size = design.pool_size
            else:
                notices.warn(f"{folder}: {'none of its audit is answered in --labels' if design else 'has no audit'}.")
        known = None if reference is None else session.unseen(reference, "reference")
        ranking = auto(Task(session.runner, source, known, needed=len(answers))).given(answers)
        given = np.full(len(source), UNSURE)
        given[list(answers)] = list(answers.values())
        given = given[ranking.rows]
        guess = 1 - float(np.where(given == UNSURE, ranking.score, given != ranking.predicted).mean())

        accuracy = low = high = None
        asked, missing = (sum(len(s.wrong) for s in samples), sum(int(np.isnan(s.wrong).sum()) for s in samples))
        figures = [(f"{guess:.1%}", f"the ranker's guess at the accuracy on {len(ranking.rows):,} inputs")]
        if samples:
            accuracy, high, low = (1 - error for error in error_interval(samples, pool_size))
            report = Report(
                f"Accuracy on the pool is {accuracy:.1%}, and between {low:.1%} and {high:.1%} with 95% confidence.",
                notes=[f"It is widened for {count(missing, 'unanswered audit row')}; label those to narrow it."]
                * bool(missing),
                figures=[(f"{low:.1%}–{high:.1%}", f"95% interval, from {asked - missing} audit answers"), *figures],
                next=session.next(
                    "learn from the answers", "repair", reference, from_=folders, labels=paths_among(several(labels))
                ),
            )
        else:
            report = Report(
                f"Accuracy on the pool may be about {guess:.1%}. This is only a guess.",
                notes=[
                    "It has no guarantee, and can be far off on unfamiliar inputs. An answered audit gives an interval."
                ],
                figures=figures,
                next=session.next(
                    "draw an audit, and label it", "select", pool, budget=1, audit=200, reference=reference
                ),
            )
        values: dict[str, Any] = {"accuracy": accuracy, "low": low, "high": high, "guess": guess}
        summary = values | {"pool_size": len(source), "audit_answered": asked - missing, "audit_unanswered": missing}
        options = {"labels": paths_among(several(labels)), "from": folders}
        return session.finish(Estimate, report, summary, options, tuple, **values)
