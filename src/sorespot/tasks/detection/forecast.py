"""How many errors a photo without labels is expected to have, and how many objects."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from sorespot.tasks.detection.box_model import BoxModel, box_signals, considered
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.measures.matching import Matched

WORK_OF_A_PHOTO = 2
"""Opening one, and looking for what is missing, is taken to cost as much as this many objects."""
_PULL = 20.0  # the precision of each weight's prior


@dataclass(frozen=True)
class Forecast:
    """Each is for every photo."""

    false_boxes: np.ndarray
    missed: np.ndarray
    objects: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.false_boxes + self.missed

    @property
    def errors_for_work(self) -> np.ndarray:
        return np.asarray(self.errors / (self.objects + WORK_OF_A_PHOTO))


def _chances(found: Boxes, sizes: np.ndarray, threshold: float, model: BoxModel | None) -> np.ndarray:
    chosen = considered(found, threshold)
    chance = np.zeros(len(found))
    chance[chosen] = (
        model.chance(box_signals(found, chosen, sizes), found.label[chosen]) if model else found.score[chosen]
    )
    return chance


def shifted(chances: np.ndarray, places: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """With the log-odds of some moved."""
    chances = chances.copy()
    chances[places] = expit(logit(chances[places]) + shifts)
    return chances


def _tallies(found: Boxes, sizes: np.ndarray, threshold: float, chances: np.ndarray) -> np.ndarray:
    """(photos, tallies): first the expected right boxes, false boxes, and right ones below the threshold."""
    chosen = considered(found, threshold)
    boxes = found[chosen]
    is_shown = found.score[chosen] >= threshold
    chance = chances[chosen]
    is_small = found.area < 0.01 * sizes.prod(1)[found.photo]
    judged = (chance * is_shown, (1 - chance) * is_shown, chance * ~is_shown)
    further = (found.score * ~chosen, found.score * is_small, found.score**2 * is_small, found.score**2 * ~is_small)
    tallies = [np.bincount(boxes.photo, values, len(sizes)) for values in judged]
    return np.column_stack(tallies + [np.bincount(found.photo, values, len(sizes)) for values in further])


def _design(tallies: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(tallies)), np.log(tallies + 0.5)])


def _poisson(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """It starts from the misses being the right boxes below the threshold."""
    start = np.eye(x.shape[1])[3]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = (x @ weights).clip(-20, 20)
        away = weights - start
        return (np.exp(logs) - counts * logs).sum() + _PULL / 2 * away @ away, (
            np.exp(logs) - counts
        ) @ x + _PULL * away

    return np.asarray(minimize(loss, start, jac=True, method="L-BFGS-B").x)


@dataclass(frozen=True)
class Forecaster:
    threshold: float
    boxes: BoxModel | None = None
    """Without labelled photos, a box's score is taken for its chance."""
    misses: np.ndarray | None = None

    @classmethod
    def fitted(cls, matched: Matched, sizes: np.ndarray, rows: np.ndarray, threshold: float) -> "Forecaster":
        chosen = considered(matched.found, threshold)
        signals = box_signals(matched.found, chosen, sizes)
        counts = ~matched.ignored[0, chosen]
        model = BoxModel.fitted(signals[counts], matched.found.label[chosen][counts], matched.hits[0, chosen][counts])
        missed = np.bincount(matched.objects.photo[matched.found_at < threshold], minlength=len(sizes))
        tallies = _tallies(matched.found, sizes, threshold, _chances(matched.found, sizes, threshold, model))
        return cls(threshold, model, _poisson(_design(tallies)[rows], missed[rows]))

    def chances(self, found: Boxes, sizes: np.ndarray) -> np.ndarray:
        """That each box is right. It is 0 for those too faint to be considered."""
        return _chances(found, sizes, self.threshold, self.boxes)

    def __call__(self, found: Boxes, sizes: np.ndarray, chances: np.ndarray | None = None) -> Forecast:
        """`chances` stand in for its own."""
        tallies = _tallies(found, sizes, self.threshold, self.chances(found, sizes) if chances is None else chances)
        missed = tallies[:, 2] if self.misses is None else np.exp(_design(tallies) @ self.misses)
        return Forecast(tallies[:, 1], missed, tallies[:, 0] + missed)
