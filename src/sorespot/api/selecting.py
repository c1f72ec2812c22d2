"""`select`: which inputs to label."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sorespot import notices
from sorespot.api.options import Common, amount, budget_of, paths_among
from sorespot.api.session import session_for
from sorespot.data.answers import read_answers
from sorespot.errors import InputError
from sorespot.outputs.selection import Picks
from sorespot.passes.cluster import on_cluster
from sorespot.runs import reserved
from sorespot.runs.audits import design_audit
from sorespot.runs.labelling import Question
from sorespot.runs.report import InRun
from sorespot.runs.result import Result
from sorespot.runs.saved_answers import answer_files
from sorespot.selection.methods import method_named
from sorespot.selection.task import Task


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Selection(Result):
    """The selected inputs, in the order to label."""

    ids: tuple[str, ...]
    predicted: tuple[str, ...]
    suspected: tuple[str, ...]
    scores: tuple[float, ...]
    """Higher is more likely wrong. For `auto`, the probability that it is."""
    audit_ids: tuple[str, ...]


def select(
    model: Any,
    pool: Any,
    *,
    budget: int | str = "5%",
    reference: Any = None,
    labels: Any = None,
    method: str = "auto",
    audit: int | str = 0,
    originals: Any = None,
    ray: str | None = None,
    **common: Unpack[Common],
) -> Selection:
    """Choose the inputs of an unlabelled pool that the model most likely gets wrong."""
    rank = method_named(method)
    if originals is not None and method != "nss":
        raise InputError("--originals is for --method nss. Add that, or leave it out.")
    with session_for("select", model, pool, common) as session:
        source, classes = session.data(pool, "pool"), session.subject.classes
        wanted, audited = budget_of(budget, len(source)), amount(audit, len(source), "--audit")
        answers = read_answers(files := answer_files(labels), source, classes)
        out = [Path(folder).expanduser() for folder in [common.get("out")] if folder is not None]
        earlier = reserved.reserved_rows(source, answers, files, [], out)
        answers = replace(answers, audit=frozenset(earlier & answers.labels.keys()))
        task = Task(
            session.runner,
            source,
            None if reference is None else session.unseen(reference, "reference"),
            None if originals is None else session.data(originals, "originals"),
            needed=wanted + len(answers.labels.keys() | earlier),
        )
        with on_cluster(session.runner, session.recipe, ray) as runner:
            ranking = rank(replace(task, runner=runner)).given(answers.labels)
        order = ranking.order(answers.labels.keys() | answers.conflicts.keys())
        order = order[~np.isin(ranking.rows[order], list(earlier))]
        design = None
        if audited:
            risk = ranking.score if method == "auto" else 1 - ranking.confidence.astype(float)
            design = design_audit(source, ranking, risk, answers.labels, order[:wanted], audited, session.seed)
            order = order[~np.isin(ranking.rows[order], design.drawn.row)]
        chosen = order[:wanted]
        if len(chosen) < wanted:
            notices.warn(f"only {len(chosen)} inputs are left to select, and the budget was {wanted}.")
        columns = (ranking.rows, ranking.predicted, ranking.suspected, ranking.confidence)
        questions = [
            Question(row, source.ids[row], source.digest(row), classes.names[predicted], classes.names[suspected], sure)
            for row, predicted, suspected, sure in zip(*(column[chosen].tolist() for column in columns))
        ]
        picks = Picks(source, classes, questions, ranking.score[chosen].tolist(), method, answers, design)

        summary = {
            "method": method,
            "pool_size": len(source),
            "selected": len(chosen),
            "audited": len(design.drawn.row) if design else 0,
            "answered": len(answers.labels),
            "conflicts": [{"id": source.ids[row], "answers": sides} for row, sides in answers.conflicts.items()],
        }
        if picks.expected_faults is not None:
            summary["expected_faults"] = picks.expected_faults

        def run_files() -> Iterator[tuple[str, bytes]]:
            yield from picks.files()
            if earlier:
                yield reserved.FILE, reserved.reserved_bytes(source, earlier)

        if design:
            purpose = "label both tables (or use the pages in the report), then estimate the accuracy"
            step = session.next(purpose, "estimate", pool, reference=reference, labels=InRun(), from_=InRun())
        else:
            purpose = "label selection.csv (or use the pages in the report), then select another round"
            same = {"reference": reference, "originals": originals, "method": None if method == "auto" else method}
            step = session.next(purpose, "select", pool, budget=budget, **same, labels=InRun())
        return session.finish(
            Selection,
            picks.report(ranking, step),
            summary,
            {"budget": budget, "method": method, "audit": audit, "labels": paths_among(labels), "ray": ray},
            run_files,
            ids=tuple(question.id for question in questions),
            predicted=tuple(question.predicted for question in questions),
            suspected=tuple(question.suspected for question in questions),
            scores=tuple(picks.scores),
            audit_ids=tuple(question.id for question in picks.audit_questions),
        )
