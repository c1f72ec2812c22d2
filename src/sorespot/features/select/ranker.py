"""`auto`: the strongest ranker that the model's cost allows."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from sorespot.core.model.heads.multi_label import MultiLabel
from sorespot.features.select.of_label_sets import of_label_sets
from sorespot.features.select.of_trials import of_trials
from sorespot.features.select.one_pass import one_pass
from sorespot.features.select.task import Ranking, Task
from sorespot.features.select.with_mutants import with_mutants

DEAR_PASS_VALUES = 1_000_000
"""Above this, too few mutants are affordable to teach a probe. It goes by size, so a GPU gives the same ranking."""


def _averaged(first: Ranking, second: Ranking) -> Ranking:
    """In log-odds. The second may lack rows that its encoder could not answer."""
    score, at = first.score.copy(), np.searchsorted(first.rows, second.rows)
    score[at] = expit(logit(np.clip([score[at], second.score], 1e-9, 1 - 1e-9)).mean(0))
    return replace(first, score=score, revise=lambda answers: _averaged(first.given(answers), second.given(answers)))


def auto(task: Task) -> Ranking:
    subject = task.runner.subject
    is_dear = subject.budget.pass_values > DEAR_PASS_VALUES
    if subject.compares:
        return of_trials(task)
    if isinstance(subject.head, MultiLabel):
        return of_label_sets(task, None if is_dear else auto)
    if is_dear:
        return one_pass(task)
    return _averaged(with_mutants(task), one_pass(task)) if task.encoder else with_mutants(task)
