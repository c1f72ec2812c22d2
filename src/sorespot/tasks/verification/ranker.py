"""`auto` for trials: a second score from whitened embeddings and their neighbours, turned into a probability."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit, logit

from sorespot.core import notices
from sorespot.core.data.label_arrays import Label
from sorespot.core.neural.logistic import logistic_near
from sorespot.core.passes import Outputs
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome
from sorespot.tasks.verification.runner import cosines_of, embeddings_of
from sorespot.tasks.verification.trials import Trials
from sorespot.tasks.verification.voices import sharpened, with_neighbours

_WEIGHTS = np.array([13, 1, -4.6])
"""Of the score with neighbours, the score without, and 1: the log likelihood ratio of "same". `tuning` in
benchmarks/across_commands/voices.py fits them on half of its speakers."""
_PENALTY = 0.5  # how firmly the weights stay at their start
_MOST_EVIDENCE = 5000  # labelled trials that they are fitted to
_PRIOR_ROUNDS = 30  # of expectation-maximisation


def _scores(points: torch.Tensor, pairs: np.ndarray) -> np.ndarray:
    return np.stack([cosines_of(space, pairs) for space in (with_neighbours(points), points)], 1)


def signals_of(request: RankingRequest, trials: Trials, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be used, and their signals. Only the inputs that those trials name are embedded.

    After those of `_WEIGHTS` come two for each encoder: how the scores change when its embedding joins the model's.
    """
    embeddings = embeddings_of(request.runner, trials.clips, trials.pairs[rows])
    clips = embeddings.rows
    rows = trials.usable(rows, clips)
    pairs = np.searchsorted(clips, trials.pairs[rows])
    own = sharpened(embeddings.values[clips])
    scores = _scores(own, pairs)
    signals = [scores, np.ones((len(rows), 1))]
    for encoder in request.encoders:
        seen = encoder.embedded(trials.clips, clips, "trials")
        points = sharpened(seen.values)
        second = points.new_zeros(len(clips), points.shape[1])  # for a clip that it could not read
        second[np.searchsorted(clips, seen.rows)] = points
        signals.append(_scores(F.normalize(torch.cat([own, second], 1)), pairs) - scores)
    return rows, np.hstack(signals)


def _log_odds(same: np.ndarray) -> float:
    """The log odds of "same", from each trial's probability of it. Half a trial of each kind keeps them finite."""
    return logit((same.sum() + 0.5) / (len(same) + 1))


def _log_prior(ratios: np.ndarray) -> float:
    """The log odds of "same" among these trials, by expectation-maximisation: a list may hold half, or one in 200."""
    prior = 0.0
    for _ in range(_PRIOR_ROUNDS):
        prior = _log_odds(expit(ratios + prior))
    return prior


def _decisions(seen: Outputs) -> dict[str, torch.Tensor]:
    return outcome(seen.subject.head, seen.logits)


def of_trials(request: RankingRequest) -> Ranking:
    """Rank the trials by the probability that the model's decision is wrong. Answers refit the weights."""
    pool = request.pool
    reference = request.reference
    weights = np.append(_WEIGHTS, np.zeros(2 * len(request.encoders)))  # an encoder has to earn its weight
    assert isinstance(pool, Trials)
    if reference and isinstance(reference.source, Trials):
        rows, x = signals_of(request, reference.source, reference.rows)
        y = reference.y[rows]
        kept = np.random.default_rng(0).permutation(len(rows))[:_MOST_EVIDENCE]
        weights = logistic_near(weights, x[kept], y[kept], _PENALTY, _log_odds(y))
    elif request.encoders:
        notices.skip("--encoder", "without --reference, it counts only as far as your answers show that it helps")
    rows, x = signals_of(request, pool, np.arange(len(pool)))
    decisions = request.runner.measure(pool, _decisions, "trials", rows)
    prior = _log_prior(x @ weights)

    def given(answers: Mapping[int, Label]) -> Ranking:
        known = np.flatnonzero(np.isin(rows, [row for row, answer in answers.items() if answer in (0, 1)]))
        y = np.array([answers[row] for row in rows[known].tolist()])
        same = x @ logistic_near(weights, x[known], y, _PENALTY, prior) + prior
        return Ranking.of(decisions, expit(np.where(decisions["predicted"] == 1, -same, same)))

    return replace(given({}), revise=given)
