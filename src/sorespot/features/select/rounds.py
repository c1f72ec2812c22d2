"""Learning from answers: a Gaussian process corrects the log-odds that the model is wrong."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.label_arrays import UNSURE, Label
from sorespot.core.store import Records
from sorespot.features.select.ranking import Ranking

_MOST_ANSWERS = 2000
_LOCAL_VARIANCE = 2.0  # how far an answer may move the log odds of inputs like it
_REACH = 0.2  # that falls by e with each such step of cosine
_CONFUSION_VARIANCE = 0.1  # how far it may move those with the same prediction
_SIGNAL_VARIANCE = 0.3  # and the weight of each signal


def revised(prior: Ranking, close: Records, answers: Mapping[int, Label]) -> Ranking:
    """`close` describes the entries that got a close look: their "entry", "hidden" neurons and "signals"."""
    entry = close["entry"]
    taught = {row: label for row, label in answers.items() if label != UNSURE}
    known = np.flatnonzero(np.isin(prior.rows[entry], list(taught)))
    if not len(known):
        return prior
    known = np.random.default_rng(0).permutation(known)[:_MOST_ANSWERS]
    hidden, signals = torch.from_numpy(close["hidden"]), torch.from_numpy(close["signals"])
    predicted, suspected = (torch.from_numpy(values[entry]) for values in (prior.predicted, prior.suspected))
    wrong = torch.tensor([taught[row] for row in prior.rows[entry[known]].tolist()]) != predicted[known]
    log_odds = torch.from_numpy(prior.score[entry]).logit(1e-9)

    def covariance(rows: np.ndarray | Tensor) -> Tensor:
        """An answer speaks for similar inputs, for the same confusion, and for how far to trust each signal."""
        local = _LOCAL_VARIANCE * ((hidden[rows].float() @ hidden[known].float().T - 1) / _REACH).exp()
        confusion = _CONFUSION_VARIANCE * (1 + (suspected[rows, None] == suspected[known]))
        same_prediction = predicted[rows, None] == predicted[known]
        return (local + confusion) * same_prediction + _SIGNAL_VARIANCE * signals[rows] @ signals[known].T

    weights = _posterior_weights(covariance(known), log_odds[known].float(), wrong.float())
    correction = torch.cat([covariance(rows) @ weights for rows in torch.arange(len(entry)).split(1024)])
    score = prior.score.copy()
    score[entry] = (log_odds + correction).sigmoid().numpy()
    return replace(prior, score=score)


def _posterior_weights(covariance: Tensor, prior: Tensor, wrong: Tensor) -> Tensor:
    """Newton's method for the mode. The floor on the curvature stops a surprise from overshooting."""
    weights = torch.zeros_like(prior)
    for _ in range(6):
        correction = covariance @ weights
        p = (prior + correction).sigmoid()
        curvature = (p * (1 - p)).clamp_min(0.03)
        system = curvature[:, None] * covariance + torch.eye(len(p))
        weights = torch.linalg.solve(system, curvature * correction + wrong - p)
    return weights
