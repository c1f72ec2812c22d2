"""A round for a model with a head: rank the pool, draw the audit, and pick."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.answers import Answers, read_answers, with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.labelled import Labelled
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs import reserved
from sorespot.core.runs.folder import Files
from sorespot.core.runs.guides import LIKELY, Guide
from sorespot.core.runs.labelling import Question
from sorespot.core.runs.options import cluster_column
from sorespot.core.runs.report import InRun, Next, Report
from sorespot.core.runs.saved_answers import answer_files
from sorespot.core.stats.clusters import Clusters
from sorespot.features.select.audit_design import Design, design_audit
from sorespot.features.select.clusters import pool_clusters
from sorespot.features.select.methods import method_named
from sorespot.features.select.ranking import Ranking, RankingRequest
from sorespot.features.select.report import Picks
from sorespot.features.select.round import Round, RoundRequest
from sorespot.features.select.suspected_slices import SuspectedSlices, suspected_slices
from sorespot.features.select.unknowns import Unknowns


def _answers(request: RoundRequest) -> tuple[Answers, set[int]]:
    """The answers so far, and the rows that earlier audits drew, which no round may pick."""
    pool = request.pool
    files = answer_files(request.labels)
    answers = read_answers(files, pool, request.session.subject.classes)
    earlier = reserved.reserved_rows(pool, answers, files, [], [request.out] if request.out else [])
    return replace(answers, audit=frozenset(earlier & answers.labels.keys())), earlier


def _ranking_request(request: RoundRequest, taken: Collection[int]) -> RankingRequest:
    session = request.session
    return RankingRequest(
        session.runner,
        request.pool,
        None if request.reference is None else session.unseen(request.reference, "reference"),
        None if request.originals is None else session.data(request.originals, "originals"),
        needed=request.wanted + len(taken),
        encoders=session.encoders,
        wants_all=bool(request.audited),
    )


def _ranked(request: RoundRequest, ranking_request: RankingRequest, answers: Answers) -> tuple[Ranking, bool]:
    """The method's ranking given the answers, and whether it allows for inputs of unknown classes."""
    rank = method_named(request.method)
    ranking = rank(replace(ranking_request, runner=request.runner)).given(answers.labels)
    if ranking.advice:
        ranking.advice.tell()
    if request.method != "auto" or "unknown classes" in request.session.task.cannot:
        return ranking, False
    unknowns = Unknowns.of(ranking_request, ranking, answers.labels)
    return (unknowns.applied(ranking), True) if unknowns else (ranking, False)


def _without(rows: Sequence[int], order: np.ndarray, ranking: Ranking) -> np.ndarray:
    """The places of `order`, but for those of these rows of the pool."""
    return np.asarray(order[~np.isin(ranking.rows[order], rows)])


def _audit(request: RoundRequest, ranking: Ranking, answers: Answers, order: np.ndarray) -> Design:
    """Draw the audit, by the risk where the scores are probabilities, and else by the model's doubt."""
    risk = ranking.score if request.method == "auto" else 1 - ranking.confidence.astype(float)
    session = request.session
    picked = order[: request.wanted]
    classes = session.subject.classes
    return design_audit(request.pool, classes, ranking, risk, answers.labels, picked, request.audited, session.seed)


def _questions(pool: Source, classes: Classes, ranking: Ranking, chosen: np.ndarray) -> list[Question]:
    columns = (ranking.rows, ranking.predicted, ranking.suspected, ranking.confidence)
    return [
        Question(row, pool.ids[row], pool.digest(row), classes.name(predicted), classes.name(suspected), confidence)
        for row, predicted, suspected, confidence in zip(*(column[chosen].tolist() for column in columns))
    ]


def _likeliest_by_the_model(seen: Outputs) -> dict[str, Tensor]:
    return {"classes": seen.logits.topk(LIKELY).indices}


def _likeliest(runner: Runner, pool: Source, ranking: Ranking, chosen: np.ndarray) -> dict[int, list[int]]:
    """Each pick's classes in the order of the belief, or of the model's scores where the method has none."""
    if ranking.belief:
        return dict(zip(ranking.rows[chosen].tolist(), ranking.belief.classes[chosen, :LIKELY].tolist()))
    if not len(chosen):
        return {}
    found = runner.local.measure(pool, _likeliest_by_the_model, "likely classes", np.sort(ranking.rows[chosen]))
    return dict(zip(found["row"].tolist(), found["classes"].tolist()))


def _slices(request: RoundRequest, ranking: Ranking, clusters: Clusters, order: np.ndarray) -> SuspectedSlices | None:
    session = request.session
    if request.method != "auto" or "weak slices" in session.task.cannot:
        return None
    chosen = order[: request.wanted]
    rest = order[request.wanted :]
    return suspected_slices(session.runner, request.pool, ranking, clusters, chosen, rest, session.encoders)


def _lazy_guide(
    request: RoundRequest, reference: Labelled | None, answers: Answers, ranking: Ranking, order: np.ndarray
) -> Callable[[], Guide]:
    """Makes the examples that help whoever labels. Only a run that is saved needs them."""
    session = request.session
    pool = request.pool
    answered = Labelled(pool, with_answers(session.subject.classes.blank(len(pool)), answers.labels))
    known = [reference, answered] if reference else [answered]
    confusions = ranking.predicted[order], ranking.suspected[order]
    likeliest = partial(_likeliest, session.runner, pool, ranking, order[: request.wanted])
    return partial(Guide.of, session.runner, pool, known, confusions, likeliest, session.encoders)


@dataclass
class RowRound(Round):
    picks: Picks
    ranking: Ranking
    clusters: Clusters
    cluster: str | None
    earlier_audits: set[int]
    knows_unknowns: bool

    LABELLING: ClassVar = "label selection.csv (or use the pages in the report)"

    def __post_init__(self) -> None:
        questions = self.picks.questions
        self.ids = [question.id for question in questions]
        self.predicted = [question.predicted or "" for question in questions]
        self.suspected = [question.suspected or "" for question in questions]
        self.scores = self.picks.scores
        self.audit_ids = [question.id for question in self.picks.audit_questions]

    @classmethod
    def of(cls, request: RoundRequest) -> Self:
        pool = request.pool
        answers, earlier_audits = _answers(request)
        cluster = cluster_column(pool, request.cluster)

        ranking_request = _ranking_request(request, taken=answers.labels.keys() | earlier_audits)
        ranking, knows_unknowns = _ranked(request, ranking_request, answers)
        clusters = pool_clusters(request.session.runner, pool, ranking, cluster, is_needed=False)
        # Outputs alone cannot show the ranker which inputs are copies.
        is_blind_to_copies = ranking.group is not None and not ranking_request.sees_inputs
        if (cluster or is_blind_to_copies) and clusters.are_disjoint:
            ranking = replace(ranking, group=clusters.numbers[ranking.rows])

        order = ranking.order(answers.labels.keys() | answers.conflicts.keys())
        order = _without(list(earlier_audits), order, ranking)
        design = _audit(request, ranking, answers, order) if request.audited else None
        if design:
            order = _without(design.drawn.row, order, ranking)
        chosen = order[: request.wanted]

        classes = request.session.subject.classes
        picks = Picks(
            pool=pool,
            classes=classes,
            slices=_slices(request, ranking, clusters, order),
            questions=_questions(pool, classes, ranking, chosen),
            scores=ranking.score[chosen].tolist(),
            method=request.method,
            answers=answers,
            design=design,
            runner=request.session.runner,
            reference=ranking_request.reference,
            guide=_lazy_guide(request, ranking_request.reference, answers, ranking, order),
        )
        return cls(picks, ranking, clusters, cluster, earlier_audits, knows_unknowns)

    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        """This run, and the given files if they hold the clusters' column. The run keeps only their answers."""
        return [InRun(), *given] if self.cluster in self.picks.pool.annotations else [InRun()]

    def summary(self) -> dict[str, Any]:
        picks = self.picks
        ranking = self.ranking
        has_clusters = ranking.group is not None or not self.clusters.are_disjoint
        conflicts = picks.answers.conflicts.items()
        summary: dict[str, Any] = {
            "clusters": self.clusters.count if has_clusters else None,
            "answered": len(picks.answers.labels),
            "conflicts": [{"id": picks.pool.ids[row], "answers": sides} for row, sides in conflicts],
        }
        if picks.expected_faults is not None:
            summary["expected_faults"] = picks.expected_faults
        if self.knows_unknowns:
            summary["suspected_unknown"] = picks.suspected_unknown
        if picks.slices:
            summary["suspected_slices"] = len(picks.slices.found)
        if ranking.weights:
            summary["weights"] = ranking.weights
        if ranking.advice:
            summary["shown_to_encoders"] = ranking.advice.shown
        return summary

    def files(self) -> Files:
        yield from self.picks.files()
        if self.earlier_audits:
            yield reserved.FILE, reserved.reserved_bytes(self.picks.pool, self.earlier_audits)

    def report(self, step: Next) -> Report:
        return self.picks.report(self.ranking, step)
