"""`select`: which inputs to label."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data.answers import read_answers, with_answers
from sorespot.core.data.labelled import Labelled
from sorespot.core.errors import InputError
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs import reserved
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.guides import Guide
from sorespot.core.runs.labelling import Question
from sorespot.core.runs.options import (
    Common,
    Data,
    Labels,
    Model,
    TrialList,
    amount,
    budget_of,
    cluster_column,
    path_of,
    paths_among,
    with_common_options,
)
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result
from sorespot.core.runs.saved_answers import answer_files
from sorespot.core.runs.session import session_for
from sorespot.features.select.audit_design import design_audit
from sorespot.features.select.clusters import pool_clusters
from sorespot.features.select.comparing import Comparison, compare
from sorespot.features.select.estimating import Estimate, estimate
from sorespot.features.select.methods import method_named
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.report import Picks
from sorespot.features.select.suspected_slices import suspected_slices
from sorespot.features.select.unknowns import Unknowns

__all__ = ["Comparison", "Estimate", "Selection", "compare", "estimate", "select", "with_common_options"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Selection(Result):
    """The selected inputs, in the order to label."""

    ids: tuple[str, ...]
    predicted: tuple[str, ...]
    suspected: tuple[str, ...]
    scores: tuple[float, ...]
    """Higher is more likely wrong. For `auto`, the probability that it is."""
    audit_ids: tuple[str, ...]


@command
def select(
    model: Model,
    pool: Data,
    *,
    budget: int | str = "5%",
    reference: Data | None = None,
    labels: Labels | None = None,
    method: str = "auto",
    audit: int | str = 0,
    originals: Data | None = None,
    ray: str | None = None,
    encoder: Model | None = None,
    trials: TrialList | None = None,
    cluster: str | None = None,
    **common: Unpack[Common],
) -> Selection:
    """Choose the inputs of an unlabelled pool that the model most likely gets wrong.

    Parameters
    ----------
    budget : int or str, default "5%"
        How many to choose: a count, or a percentage of the pool.
    method : str, default "auto"
        Or "nss", "gini", "margin", "entropy", "nns", "datis", "dsa", "mdsa" or "random".
    audit : int or str, default 0
        Also draw this many other rows, from whose answers `estimate` gives an interval.
    trials : path or list of (a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of the pool's trials.
    cluster : str, optional
        A column of the pool's table, such as a scene or a patient. Each value gets one pick before any gets a second.

    Returns
    -------
    Selection
        `ids`, `predicted`, `suspected` and `scores`, in the order to label; and `audit_ids`.

    Examples
    --------
    >>> picks = sorespot.select("model.toml", "pool.npz", reference="reference.npz", budget="10%")
    >>> len(picks.ids)
    6
    """
    rank = method_named(method)
    if originals is not None and method != "nss":
        raise InputError("--originals is for --method nss. Add that, or leave it out.")
    if encoder is not None and method != "auto":
        raise InputError("--encoder is for --method auto. Leave one of them out.")
    with session_for("select", model, pool, common, encoder) as session:
        source, classes = session.data(pool, "pool", trials), session.subject.classes
        wanted, audited = budget_of(budget, len(source)), amount(audit, len(source), "--audit")
        answers = read_answers(files := answer_files(labels), source, classes)
        cluster = cluster_column(source, cluster)
        out = [Path(folder).expanduser() for folder in [common.get("out")] if folder is not None]
        earlier = reserved.reserved_rows(source, answers, files, [], out)
        answers = replace(answers, audit=frozenset(earlier & answers.labels.keys()))
        request = RankingRequest(
            session.runner,
            source,
            None if reference is None else session.unseen(reference, "reference"),
            None if originals is None else session.data(originals, "originals"),
            needed=wanted + len(answers.labels.keys() | earlier),
            encoder=session.second_opinion(),
        )
        with on_cluster(session.runner, session.recipe, ray) as runner:
            ranking = rank(replace(request, runner=runner)).given(answers.labels)
        unknowns = None
        if method == "auto" and "unknown classes" not in session.task.cannot:
            unknowns = Unknowns.of(request, ranking, answers.labels)
            ranking = unknowns.applied(ranking) if unknowns else ranking
        clusters = pool_clusters(session.runner, source, ranking, cluster, is_needed=False)
        # Outputs alone cannot show the ranker which inputs are copies.
        if (cluster or (ranking.group is not None and not request.sees_inputs)) and clusters.are_disjoint:
            ranking = replace(ranking, group=clusters.numbers[ranking.rows])
        order = ranking.order(answers.labels.keys() | answers.conflicts.keys())
        order = order[~np.isin(ranking.rows[order], list(earlier))]
        design = None
        if audited:
            risk = ranking.score if method == "auto" else 1 - ranking.confidence.astype(float)
            design = design_audit(source, classes, ranking, risk, answers.labels, order[:wanted], audited, session.seed)
            order = order[~np.isin(ranking.rows[order], design.drawn.row)]
        chosen = order[:wanted]
        if len(chosen) < wanted:
            notices.warn(f"only {len(chosen)} inputs are left to select, and the budget was {wanted}.")
        columns = (ranking.rows, ranking.predicted, ranking.suspected, ranking.confidence)
        questions = [
            Question(row, source.ids[row], source.digest(row), classes.name(predicted), classes.name(suspected), sure)
            for row, predicted, suspected, sure in zip(*(column[chosen].tolist() for column in columns))
        ]
        slices = None
        if method == "auto" and "weak slices" not in session.task.cannot:
            slices = suspected_slices(session.runner, source, ranking, clusters, chosen, order[wanted:])
        known = [
            Labelled(source, with_answers(classes.blank(len(source)), answers.labels)),
            *filter(None, [request.reference]),
        ]
        guide = partial(
            Guide.of,
            session.runner,
            source,
            known[::-1],
            (ranking.predicted[order], ranking.suspected[order]),
            ranking.rows[chosen],
        )
        scores = ranking.score[chosen].tolist()
        picks = Picks(
            source,
            classes,
            questions,
            scores,
            method,
            answers,
            design,
            slices,
            session.runner,
            request.reference,
            guide,
        )

        summary = {
            "method": method,
            "pool_size": len(source),
            "clusters": None if ranking.group is None and clusters.are_disjoint else clusters.count,
            "selected": len(chosen),
            "audited": len(design.drawn.row) if design else 0,
            "answered": len(answers.labels),
            "conflicts": [{"id": source.ids[row], "answers": sides} for row, sides in answers.conflicts.items()],
        }
        if picks.expected_faults is not None:
            summary["expected_faults"] = picks.expected_faults
        if unknowns:
            summary["suspected_unknown"] = picks.suspected_unknown
        if slices:
            summary["suspected_slices"] = len(slices.found)
        if ranking.weights:
            summary["weights"] = ranking.weights

        def run_files() -> Iterator[tuple[str, bytes]]:
            yield from picks.files()
            if earlier:
                yield reserved.FILE, reserved.reserved_bytes(source, earlier)

        answered = [InRun(), *(paths_among(labels) if cluster in source.annotations else [])]
        if design:
            purpose = "label both tables (or use the pages in the report), then estimate the accuracy"
            step = session.next(
                purpose,
                "estimate",
                pool,
                reference=reference,
                encoder=encoder,
                trials=trials,
                cluster=cluster,
                labels=answered,
                from_=InRun(),
            )
        else:
            purpose = "label selection.csv (or use the pages in the report), then select another round"
            same = {"reference": reference, "originals": originals, "method": None if method == "auto" else method}
            step = session.next(
                purpose,
                "select",
                pool,
                budget=budget,
                **same,
                encoder=encoder,
                trials=trials,
                cluster=cluster,
                labels=answered,
            )
        return session.finish(
            Selection,
            picks.report(ranking, step),
            summary,
            {
                "budget": budget,
                "method": method,
                "audit": audit,
                "labels": paths_among(labels),
                "ray": ray,
                "cluster": cluster,
                "trials": path_of(trials),
                "encoder": next(iter(paths_among(encoder)), None),
            },
            run_files,
            ids=tuple(question.id for question in questions),
            predicted=tuple(question.predicted for question in questions),
            suspected=tuple(question.suspected for question in questions),
            scores=tuple(picks.scores),
            audit_ids=tuple(question.id for question in picks.audit_questions),
        )
