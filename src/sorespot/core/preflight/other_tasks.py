"""What is checked of an embedding model and of a multi-label one, besides the card's alternatives."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sorespot.core import notices
from sorespot.core.preflight.judges import Judge, OfLabels
from sorespot.core.preflight.trials import Problem, as_toml

_FEWEST_LABELS, _EACH_SPEAKER = 20, 4
_NEAR_CHANCE = 0.42
"""An equal error rate, or 1 less the AUROC."""
_CLEAR_GAIN = 0.1
_MOST_FALSE_ACCEPTS, _MOST_FALSE_REJECTS = 0.5, 0.9
"""No application wants more. A strict one may well reject half of its users' attempts."""


def by_speaker(speaker: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Rows in runs of one speaker, so that any first few hold both kinds of trial."""
    generator = np.random.default_rng(seed)
    rows = generator.permutation(np.flatnonzero(speaker >= 0))
    rows = rows[speaker[rows].argsort(kind="stable")]
    _, starts, group, sizes = np.unique(speaker[rows], return_index=True, return_inverse=True, return_counts=True)
    turn = (np.arange(len(rows)) - starts[group]) // _EACH_SPEAKER
    return rows[np.lexsort((generator.permutation(len(sizes))[group], turn, sizes[group] == 1))][:size]


def at_chance(judge: Judge, logits: Tensor) -> Problem | None:
    marks, informed = judge.marks(logits), judge.beats_chance(logits)
    if len(logits) >= _FEWEST_LABELS and (marks.error > _NEAR_CHANCE or (not informed and marks.error > 0.3)):
        symptom = f"{judge.measure} is {judge.shown(marks)}, about chance"
        return Problem("chance", f"{symptom}. Check the weights, the labels and the preprocessing.")
    if len(logits) < _FEWEST_LABELS or not informed:
        notices.skip("accuracy", f"{len(logits)} labelled inputs are too few to test the model against chance")
    return None


def wrong_threshold(threshold: float, better: float, cosines: np.ndarray, same: np.ndarray) -> Problem | None:
    accepts, rejects = (cosines[~same] > threshold).mean(), (cosines[same] <= threshold).mean()
    if len(cosines) < _FEWEST_LABELS**2 / 2 or (accepts <= _MOST_FALSE_ACCEPTS and rejects <= _MOST_FALSE_REJECTS):
        return None
    return Problem(
        "threshold",
        f"the threshold looks wrong: {threshold:g} accepts {accepts:.1%} of impostors and rejects {rejects:.1%} of "
        f"true pairs. It is a cosine, and the two rates are equal at: threshold = {better:g}",
    )


def label_order(judge: OfLabels, logits: Tensor, names: tuple[str, ...]) -> Problem | None:
    """Each half of the sample is renamed by what the other half suggests."""

    def fits(rows: slice) -> np.ndarray:
        return np.asarray(judge.ranks(logits[rows]).T @ judge.weights(judge.y[rows]))

    def best(fit: np.ndarray) -> np.ndarray:
        return np.asarray(linear_sum_assignment(fit + 0.02 * np.eye(len(fit)), maximize=True)[1])

    if len(logits) < 2 * _FEWEST_LABELS:
        return None
    halves, outputs = [fits(slice(start, None, 2)) for start in (0, 1)], np.arange(len(names))
    gains = sum(one[outputs, best(other)] - one.diagonal() for one, other in (halves, halves[::-1])) / 2
    order = best(fits(slice(None)))
    moved = order != outputs
    if not moved.any() or np.mean(np.asarray(gains)[moved]) < max(_CLEAR_GAIN, 1.5 / np.sqrt(len(logits))):
        return None
    cure, renamed = {"classes": [names[place] for place in order]}, judge.marks(logits[:, order.argsort()])
    evidence = f"{judge.measure} is {judge.shown(judge.marks(logits))}, and would be {judge.shown(renamed)}"
    return Problem("class-order", f"the labels look out of order: {evidence}. Set in the card: {as_toml(cure)}", cure)
