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
_PENALTY = 20.0  # the precision of each weight's prior
_SMALL_BOX = 0.01  # of its photo's area
_MOST_LOG_COUNT = 20  # keeps the exponential finite while the fit searches
_RIGHT, _FALSE, _RIGHT_BUT_HIDDEN = range(3)
"""The first tallies of a photo: the expected right boxes, false boxes, and right ones below the threshold."""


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
    """The chances, with the log odds of those at `places` moved."""
    chances = chances.copy()
    chances[places] = expit(logit(chances[places]) + shifts)
    return chances


def _tallies(found: Boxes, sizes: np.ndarray, threshold: float, chances: np.ndarray) -> np.ndarray:
    """(photos, tallies): the three expected counts, and then sums of scores that hint at missed objects."""

    def by_photo(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        return np.bincount(found.photo, np.where(among, values, 0), len(sizes))

    is_judged = considered(found, threshold)
    is_shown = found.score >= threshold
    is_small = found.area < _SMALL_BOX * sizes.prod(1)[found.photo]
    return np.column_stack(
        [
            by_photo(chances, is_shown),
            by_photo(1 - chances, is_shown),
            by_photo(chances, is_judged & ~is_shown),
            by_photo(found.score, ~is_judged),
            by_photo(found.score, is_small),
            by_photo(found.score**2, is_small),
            by_photo(found.score**2, ~is_small),
        ]
    )


def _design(tallies: np.ndarray) -> np.ndarray:
    """A constant, and the logarithm of each tally. Half a box keeps that finite."""
    return np.column_stack([np.ones(len(tallies)), np.log(tallies + 0.5)])


def _poisson(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The weights of a Poisson regression. Its prior is that the misses are the right boxes below the threshold."""
    start = np.eye(x.shape[1])[1 + _RIGHT_BUT_HIDDEN]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = (x @ weights).clip(-_MOST_LOG_COUNT, _MOST_LOG_COUNT)
        expected = np.exp(logs)
        away = weights - start
        loss = (expected - counts * logs).sum() + _PENALTY / 2 * away @ away
        return loss, (expected - counts) @ x + _PENALTY * away

    return np.asarray(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x)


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
        """The chance that each box is right. It is 0 for those too faint to be considered."""
        return _chances(found, sizes, self.threshold, self.boxes)

    def __call__(self, found: Boxes, sizes: np.ndarray, chances: np.ndarray | None = None) -> Forecast:
        """The forecast for each photo. `chances`, where given, stand in for the forecaster's own."""
        tallies = _tallies(found, sizes, self.threshold, self.chances(found, sizes) if chances is None else chances)
        missed = tallies[:, _RIGHT_BUT_HIDDEN] if self.misses is None else np.exp(_design(tallies) @ self.misses)
        return Forecast(false_boxes=tallies[:, _FALSE], missed=missed, objects=tallies[:, _RIGHT] + missed)
