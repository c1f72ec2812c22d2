"""What is checked of a multi-label model's card: the order of its labels, its inputs, and that it beats chance."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from torch import Tensor

from sorespot.core.data.classes import Classes
from sorespot.core.passes.table import Outputs
from sorespot.core.preflight import CardCheck, Finding
from sorespot.core.preflight.judges import FEWEST_LABELS, SHUFFLES, Judge, Marks, at_chance
from sorespot.core.preflight.problems import Problem, as_toml

_CLEAR_GAIN = 0.1
"""Of the AUROC."""
_CHANCE_GAIN = 1.5  # over the root of the sample's size: what a small sample may gain by luck
_STAYING_BONUS = 0.02  # so that a near tie leaves a label where it is


class OfLabels(Judge):
    """`y` is (inputs, labels). Ranks decide, so the thresholds have no part."""

    measure = "the mean AUROC"

    @staticmethod
    def ranks(logits: Tensor) -> np.ndarray:
        return np.asarray((rankdata(logits.numpy(), axis=0) - 0.5) / len(logits) - 0.5)

    @staticmethod
    def weights(y: np.ndarray) -> np.ndarray:
        """Those whose product with a column of ranks is its AUROC less a half. Zero for a label that never varies."""
        on = y.sum(0)
        return np.where(y > 0, 1 / on.clip(1), -1 / (len(y) - on).clip(1)) * (on % len(y) > 0)

    def marks(self, logits: Tensor) -> Marks:
        weights = self.weights(self.y[: len(logits)])
        shares = (weights * self.ranks(logits)).sum(1) / max(1, weights.any(0).sum())
        return Marks(0.5 - float(shares.sum()), 0.5 - shares * len(logits))

    def beats_chance(self, logits: Tensor) -> bool:
        ranks = self.ranks(logits)
        weights = self.weights(self.y[: len(logits)])
        generator = np.random.default_rng(0)
        return bool(
            (ranks * weights).sum() > max((generator.permutation(ranks) * weights).sum() for _ in range(SHUFFLES))
        )


def label_order(judge: OfLabels, logits: Tensor, classes: Classes) -> Problem | None:
    """A problem where the labels fit the outputs clearly better in another order.

    The gain is measured on each half of the sample, under the order that the other half suggests.
    """

    def fits(rows: slice) -> np.ndarray:
        return np.asarray(judge.ranks(logits[rows]).T @ judge.weights(judge.y[rows]))

    def best(fit: np.ndarray) -> np.ndarray:
        return np.asarray(linear_sum_assignment(fit + _STAYING_BONUS * np.eye(len(fit)), maximize=True)[1])

    if len(logits) < 2 * FEWEST_LABELS:
        return None
    halves = [fits(slice(start, None, 2)) for start in (0, 1)]
    outputs = np.arange(len(classes.names))
    gains = sum(one[outputs, best(other)] - one.diagonal() for one, other in (halves, halves[::-1])) / 2
    order = best(fits(slice(None)))
    moved = order != outputs
    least_gain = max(_CLEAR_GAIN, _CHANCE_GAIN / np.sqrt(len(logits)))
    if not moved.any() or np.mean(np.asarray(gains)[moved]) < least_gain:
        return None
    cure = {"classes": classes.card_order(order)}
    renamed = judge.marks(logits[:, order.argsort()])
    evidence = f"{judge.measure} is {judge.shown(judge.marks(logits))}, and would be {judge.shown(renamed)}"
    return Problem("class-order", f"the labels look out of order: {evidence}. Set in the card: {as_toml(cure)}", cure)


class LabelCheck(CardCheck):
    def judge(self, y: np.ndarray) -> OfLabels:
        return OfLabels(y)

    def scored(self, seen: Outputs, rows: np.ndarray, y: np.ndarray, guessed: bool, renamed: bool) -> Finding:
        order = np.random.default_rng(0).permutation(len(y))
        judge = self.judge(y[order])
        logits = seen.logits.cpu()[order]
        problem = (
            label_order(judge, logits, self.subject.classes)
            or self.wrong_inputs(seen.x[order], logits, judge, guessed)
            or at_chance(judge, logits)
        )
        return Finding(self.accuracy(seen, y), len(y), [problem] if problem else [])
