"""The pictures whose masks are most likely at fault."""

from dataclasses import dataclass

import numpy as np

from sorespot.tasks.segmentation.segmented import Segmented

REASONS = ("wrong_class", "missing_region")
_SPECK = 0.02  # of a picture: a class that covers less cannot be disputed for sure
_POOLING = 0.5  # the weight of all classes' usual dispute, beside a class's own
_LEAST_USUAL = 0.001
_USUAL = 0.75  # the quantile of a class's disputes that stands for the model's own weakness


@dataclass(frozen=True)
class Suspects:
    """The most doubtful first."""

    rows: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    """The class that is most in dispute."""
    reasons: list[str]


def _surprises(disputed: np.ndarray, area: np.ndarray) -> np.ndarray:
    """(pictures, classes): the disputed share of a class, against what is usual for that class."""
    shares = disputed / (area + _SPECK)
    present = np.ma.masked_array(shares, area == 0)
    usual = np.array([np.quantile(column.compressed(), _USUAL) if column.count() else 0 for column in present.T])
    return np.asarray(shares / (usual + _POOLING * usual.mean() + _LEAST_USUAL))


def find_suspects(seen: Segmented) -> Suspects:
    """Where the model is sure against the labels, on a class that it usually gets right."""
    records = seen.records
    pixels = records["labelled"].sum(1, keepdims=True).clip(1)
    labelled = _surprises(records["disputed"], records["labelled"] / pixels)
    claimed = _surprises(records["claimed"], records["said"] / pixels)
    surprises = np.hstack([labelled, claimed])
    scores = surprises.sum(1)
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    reasons, labels = np.divmod(surprises.argmax(1)[order], len(seen.names))
    return Suspects(seen.rows[order], scores[order], labels, [REASONS[reason] for reason in reasons])
