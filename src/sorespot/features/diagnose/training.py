"""Faults of training: too little of it, memorising, and wrong labels."""

import math

import numpy as np
from torch import Tensor

from sorespot.core.model.head import Head
from sorespot.core.neural.probes import leave_one_out
from sorespot.features.diagnose.findings import Finding

_PROBE_ROWS = 600
_CLEAR = 3.0  # standard errors between two sets' shares
_CLEAR_GAIN = 2.5  # standard errors between the probe and the model, on the same inputs
_MISCALIBRATED = 0.08  # between a model's confidence and its accuracy
_LEAST_GAIN_IF_UNSURE = 0.02  # of a probe over an underconfident model
_LEAST_GAIN_IF_SURE = 0.2  # and over an overconfident one
_MEMORISED = 0.25  # an overfit model's training error is at most this share of its fresh error
_LEAST_GAIN = 0.03  # of a probe over the model, and of disputed training labels over clean ones
_LEAST_GAP = 0.04  # between training and fresh accuracy
_OVERCONFIDENT = 0.8  # an overfit model expects at most this share of the errors that it makes
_FAR_AHEAD = 3  # and the early probe makes at most so many times as many


def undertrained(head: Head, logits: Tensor, neurons: Tensor, y: Tensor) -> Finding | None:
    """A finding where a probe on the model's own neurons beats it.

    A few hundred examples should not beat a finished model, even on a hard task.
    """
    logits, neurons, y = (values[:_PROBE_ROWS] for values in (logits, neurons, y))
    # The probe has no threshold, so the model's is left aside too: a cautious one is no fault of training.
    beliefs = head.probabilities(logits), leave_one_out(neurons, head.certainty(y))
    model, probe = (~head.is_wrong(head.likeliest(belief), y) for belief in beliefs)
    accuracy, reachable, confidence = (float(v.float().mean()) for v in (model, probe, head.confidence(logits)))
    gain = reachable - accuracy
    clear = gain >= _LEAST_GAIN and gain * len(y) >= _CLEAR_GAIN * math.sqrt(int((model != probe).sum()))
    # Too little confidence is a second sign. A model that memorised a small set may be beaten too, but not by
    # much, and it is sure of its mistakes.
    underconfident = confidence < accuracy - _MISCALIBRATED
    overconfident = confidence > accuracy + _MISCALIBRATED
    by_confidence = underconfident and gain > _LEAST_GAIN_IF_UNSURE
    by_gain = clear and (not overconfident or gain > _LEAST_GAIN_IF_SURE)
    if not (by_confidence or by_gain):
        return None
    return Finding(
        "undertrained",
        f"The model gets {accuracy:.1%} of {len(y)} inputs right. A small classifier on its own neurons, fitted to "
        f"those inputs alone and scored on each one left out, gets {reachable:.1%}. Either training stopped early, "
        "or these inputs are unlike those it was trained on.",
        measures={"accuracy": accuracy, "probe_accuracy": reachable, "confidence": confidence},
    )


def _clearly_above(first: np.ndarray, second: np.ndarray, by: float) -> bool:
    error = math.sqrt(sum((part.var() + 1 / len(part)) / len(part) for part in (first, second)))
    return bool(first.mean() - second.mean() >= max(by, _CLEAR * error))


def overfit(head: Head, train_wrong: np.ndarray, logits: Tensor, early_neurons: Tensor, y: Tensor) -> Finding | None:
    """A finding where the model has memorised its training rows. `logits` and what follows are of fresh inputs.

    Any large network fits its training data, so a gap is not enough. One that only memorised is also sure of its
    mistakes, and not far ahead of a probe on its first layers.
    """
    fresh_wrong = head.is_wrong(head.decide(logits), y).cpu().numpy()
    train = float(train_wrong.mean())
    fresh = float(fresh_wrong.mean())
    if not _clearly_above(fresh_wrong, train_wrong, _LEAST_GAP) or train > _MEMORISED * fresh:
        return None
    expected = 1 - float(head.confidence(logits).mean())
    rows = slice(_PROBE_ROWS)
    probe = head.is_wrong(head.likeliest(leave_one_out(early_neurons[rows], head.certainty(y[rows]))), y[rows])
    if expected > _OVERCONFIDENT * fresh or float(probe.float().mean()) > _FAR_AHEAD * fresh:
        return None
    return Finding(
        "overfit",
        f"The model gets {1 - train:.1%} of its {len(train_wrong):,} training inputs right, but {1 - fresh:.1%} of "
        f"{len(fresh_wrong):,} fresh ones, where its confidence promises {1 - expected:.1%}.",
        measures={"train_accuracy": 1 - train, "accuracy": 1 - fresh, "confidence": 1 - expected},
    )


def label_noise(train_disputed: np.ndarray, clean_disputed: np.ndarray) -> Finding | None:
    """A finding where training labels are disputed more often than clean ones, on which the model never trained."""
    train = float(train_disputed.mean())
    clean = float(clean_disputed.mean())
    # A weak model disputes many labels anyway, and two sets may differ in how hard they are.
    if not _clearly_above(train_disputed, clean_disputed, max(_LEAST_GAIN, clean / 2)):
        return None
    share = (train - clean) / (1 - clean)
    return Finding(
        "label-noise",
        f"The model and each row's nearest neighbours dispute {train:.1%} of the training labels, but only "
        f"{clean:.1%} of the clean ones. About {share:.0%} of the training labels look wrong.",
        measures={"share": share, "train_disputed": train, "clean_disputed": clean},
    )
