"""`auto`: one stack of signals gives a belief about each input, and its risk is how little that holds the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from sorespot.core.data.label_arrays import Label
from sorespot.features.select.belief import Belief
from sorespot.features.select.consulting import Consulting, Showing, showing_of
from sorespot.features.select.evidence import Evidence
from sorespot.features.select.one_pass import one_pass
from sorespot.features.select.opinions import Consulted, advised
from sorespot.features.select.ranking import EncoderUse, Ranker, Ranking, RankingRequest, outcome
from sorespot.features.select.shards import in_parts, part_count
from sorespot.features.select.stacking import Stacked, stacked
from sorespot.features.select.views import Viewing, view_signals, viewing_of
from sorespot.features.select.with_mutants import with_mutants


@dataclass(frozen=True)
class Stack:
    evidence: Evidence
    consulted: Consulted | None = None

    def _own(self, answers: Mapping[int, Label]) -> Stacked:
        return stacked(self.evidence.parts, self.evidence.partial_signals, self.evidence.known(answers))

    @cached_property
    def _own_prior(self) -> Stacked:
        return self._own({})

    def _believed(self, answers: Mapping[int, Label], consulted: Consulted | None) -> Stacked:
        evidence = self.evidence
        own = self._own(answers) if answers else self._own_prior
        return advised(evidence.head, own, evidence.known(answers), len(evidence.rows), consulted) if consulted else own

    def _risks(self, believed: Stacked) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The pool's probabilities, risks and suspected classes."""
        head = self.evidence.head
        probabilities = head.probabilities(believed.logits[: len(self.evidence.rows)].double())
        risk, suspected = head.risk(probabilities, head.decide(self.evidence.logits))
        return probabilities, risk.cpu().numpy(), suspected.cpu().numpy()

    def _risk(self, consulted: Consulted | None = None) -> np.ndarray:
        return self._risks(self._believed({}, consulted))[1]

    def with_views(self, views: Sequence[str], viewed: Viewing, needed: int) -> "Stack":
        if not views or not self.evidence.new_scenes:
            return self
        partial_signals = view_signals(self.evidence, views, viewed, self._risk(), needed)
        return Stack(replace(self.evidence, partial_signals=[*self.evidence.partial_signals, *partial_signals]))

    def with_encoders(self, show: Showing, needed: int, wants_all: bool) -> "Stack":
        consulting = Consulting(self.evidence, show, self._risk(), needed)
        advised_stack = Stack(self.evidence, consulting.for_all() if wants_all else consulting.for_picks(self._risk))
        vars(advised_stack)["_own_prior"] = self._own_prior
        return advised_stack

    def ranking(self, answers: Mapping[int, Label] | None = None) -> Ranking:
        evidence = self.evidence
        own = {name: values.cpu().numpy() for name, values in outcome(evidence.head, evidence.logits).items()}
        believed = self._believed(answers or {}, self.consulted)
        probabilities, risk, suspected = self._risks(believed)
        return Ranking(
            evidence.rows,
            own["predicted"],
            own["confidence"],
            risk,
            suspected,
            group=evidence.duplicates(risk),
            revise=self.ranking,
            weights={name: round(weight, 3) for name, weight in believed.weights.items()},
            belief=Belief.of(probabilities),
            advice=self._encoder_use(believed, answers or {}),
        )

    def _encoder_use(self, believed: Stacked, answers: Mapping[int, Label]) -> EncoderUse | None:
        if not self.consulted:
            return None
        has_labels = bool(answers) or len(self.consulted.reference_places) > 0
        reads_names = any(opinion.names is not None for opinion in self.consulted.opinions)
        rows = self.evidence.rows[self.consulted.pool_places.numpy()]
        return EncoderUse(rows, reads_names, believed.flat, has_labels)


def auto(request: RankingRequest) -> Ranking:
    return request.runner.subject.task.part(Ranker).rank(request)


def _stack(request: RankingRequest, rows: np.ndarray) -> Stack:
    """All the signals: a probe that learns from mutants if the model is cheap, and else one pass and other views."""
    subject = request.runner.subject
    can_run = subject.encoder.can("new inputs")
    if can_run and not subject.budget.is_large:
        stack = Stack(with_mutants(request, rows))
    else:
        stack = Stack(one_pass(request, rows).evidence(subject.head, subject.device))
        views = list(subject.medium.views) if can_run else []
        stack = stack.with_views(views, viewing_of(request, stack.evidence.rows), request.needed)
    if not request.encoders:
        return stack
    return stack.with_encoders(showing_of(request, stack.evidence), request.needed, request.wants_all)


def of_classes(request: RankingRequest) -> Ranking:
    size = len(request.pool)
    parts = part_count(size, request.runner.subject.head.failure_modes)

    def rank(rows: np.ndarray) -> Ranking:
        return _stack(replace(request, needed=request.needed // parts), rows).ranking()

    return in_parts(rank, size, parts, {}) if parts > 1 else rank(np.arange(size))
