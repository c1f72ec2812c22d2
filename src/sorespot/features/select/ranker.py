"""`auto`: the strongest ranker that the model's cost allows."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from sorespot.features.select.one_pass import one_pass
from sorespot.features.select.ranking import Ranker, Ranking, RankingRequest
from sorespot.features.select.with_mutants import with_mutants


def _averaged(first: Ranking, second: Ranking) -> Ranking:
    """In log-odds. The second may lack rows that its encoder could not answer."""
    score, at = first.score.copy(), np.searchsorted(first.rows, second.rows)
    score[at] = expit(logit(np.clip([score[at], second.score], 1e-9, 1 - 1e-9)).mean(0))
    return replace(first, score=score, revise=lambda answers: _averaged(first.given(answers), second.given(answers)))


def auto(request: RankingRequest) -> Ranking:
    return request.runner.subject.task.part(Ranker).rank(request)


def of_classes(request: RankingRequest) -> Ranking:
    subject = request.runner.subject
    if subject.budget.is_large or not subject.encoder.can("new inputs"):
        return one_pass(request)
    return _averaged(with_mutants(request), one_pass(request)) if request.encoders else with_mutants(request)
