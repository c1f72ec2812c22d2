"""Likely faults of the labels: where a box that is most likely right disagrees with them in an unusual way."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sorespot.tasks.detection.box_model import BoxModel, box_signals, considered
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.measures.errors import BACKGROUND, BOTH, MISPLACED, WRONG_CLASS, Outcomes

REASONS = {BACKGROUND: "missing", BOTH: "missing", WRONG_CLASS: "wrong_class", MISPLACED: "shifted"}
_FAULT_RATE = 0.02  # that is assumed of each kind, before a box is seen
_LEAST_SCORE = 0.02
_FOLDS = 2


@dataclass(frozen=True)
class Suspects:
    """The likeliest first."""

    boxes: Boxes
    """The label that is in doubt, or the model's box where one is missing. The score is the chance of a fault."""
    reasons: list[str]
    witnesses: np.ndarray
    """The found box that speaks against each."""

    @classmethod
    def none(cls) -> "Suspects":
        return cls(Boxes.joined([]), [], np.zeros(0, int))


def _chances(outcomes: Outcomes, chosen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """That each box is right, by a model that did not see its photo's labels."""
    matched = outcomes.matched
    signals = box_signals(matched.found, chosen, sizes)
    boxes = matched.found[chosen]
    chances = np.zeros(chosen.sum())
    for fold in range(_FOLDS):
        own = boxes.photo % _FOLDS == fold
        known = ~own & ~matched.ignored[0, chosen]
        model = BoxModel.fitted(signals[known], boxes.label[known], matched.hits[0, chosen][known])
        chances[own] = model.chance(signals[own], boxes.label[own])
    return chances


def find_suspects(outcomes: Outcomes, sizes: np.ndarray, threshold: float) -> Suspects:
    matched = outcomes.matched
    found = matched.found
    objects = matched.objects
    chosen = considered(matched.found, threshold)
    chance = np.zeros(len(found))
    chance[chosen] = _chances(outcomes, chosen, sizes)
    # A label that a good box of its own class confirms is not in doubt, so a box that disagrees shows another object.
    confirmed = np.zeros(len(objects) + 1)
    confirmed[matched.partner[matched.hits[0]]] = np.maximum(chance[matched.hits[0]], 0.05)
    places = np.flatnonzero(chosen & np.isin(outcomes.kind, list(REASONS)) & ~matched.ignored[0])
    kind = outcomes.kind[places]
    about = outcomes.about[places]
    chance = chance[places]
    is_beside = (kind == MISPLACED) & (confirmed[about] > 0.5)
    reason = np.where(is_beside | (kind == BOTH), BACKGROUND, kind)
    # How usual each kind of disagreement is among the model's own errors, which makes up most of them.
    usual = (np.bincount(reason, chance**2, BACKGROUND + 1) + 1)[reason] / ((chance**2).sum() + 3)
    odds = logit(chance.clip(1e-4, 1 - 1e-4)) + np.log(_FAULT_RATE / usual)
    is_swap = reason == WRONG_CLASS
    pairs = np.unique(
        np.sort([found.label[places[is_swap]], objects.label[about[is_swap]]], 0), axis=1, return_inverse=True
    )[1].ravel()
    weight = chance[is_swap]
    own = found.label[places[is_swap]]
    others = np.bincount(pairs, weight)[pairs] - weight
    of_class = np.bincount(own, weight)[own] - weight
    odds[is_swap] -= np.log((others * matched.classes + 1) / (of_class + 1)).clip(-1, None)
    odds += np.log(1.001 - confirmed[about] * (reason != BACKGROUND)) * 2
    order = np.argsort(-odds, kind="stable")
    order = order[expit(odds[order]) >= _LEAST_SCORE]
    subject = np.where(reason == BACKGROUND, -1 - places, about)[order]
    order = order[np.sort(np.unique(subject, return_index=True)[1])]  # a label is listed once
    is_missing = (reason[order] == BACKGROUND)[:, None]
    xywh = np.where(is_missing, found.xywh[places[order]], objects.xywh[about[order]] if len(objects) else 0)
    labels = np.where(is_missing[:, 0], -1, np.append(objects.label, -1)[about[order]])
    boxes = Boxes.of(found.photo[places[order]], labels, xywh, expit(odds[order]))
    return Suspects(boxes, [REASONS[one] for one in reason[order].tolist()], places[order])
