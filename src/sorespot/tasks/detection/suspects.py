"""Likely faults of the labels: where a box that is most likely right disagrees with them in an unusual way."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sorespot.tasks.detection.box_model import BoxModel, box_signals, considered
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.measures.errors import BACKGROUND, BOTH, MISPLACED, WRONG_CLASS, Outcomes
from sorespot.tasks.detection.measures.matching import Matched

REASONS = {BACKGROUND: "missing", BOTH: "missing", WRONG_CLASS: "wrong_class", MISPLACED: "shifted"}
_FAULT_RATE = 0.02  # that is assumed of each kind, before a box is seen
_LEAST_SCORE = 0.02  # the chance of a fault at which a suspect is listed
_LEAST_CONFIRMATION = 0.05  # any matching box speaks for its label a little
_FIRMLY_CONFIRMED = 0.5  # above this, a box that fits the label badly is taken to show another object
_CONFIRMATION_WEIGHT = 2  # of a confirming box's evidence, beside that of the box that disagrees
_JUST_OVER_ONE = 1.001  # keeps the logarithm finite for a label that is confirmed for certain
_CHANCE_MARGIN = 1e-4  # and the log odds of a box that is certain
_MOST_RARITY_BONUS = 1  # in log odds, for a swap of two classes that the model seldom confuses
_KINDS = len(set(REASONS.values()))
_FOLDS = 2


@dataclass(frozen=True)
class Suspects:
    """Labels that may be faulty, the likeliest first."""

    boxes: Boxes
    """The label that is in doubt, or the model's box where one is missing. The score is the chance of a fault."""
    reasons: list[str]
    witnesses: np.ndarray
    """The found box that speaks against each."""

    @classmethod
    def none(cls) -> "Suspects":
        return cls(Boxes.joined([]), [], np.zeros(0, int))


def _chances(outcomes: Outcomes, chosen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The chance that each chosen box is right, by a model that did not see its photo's labels."""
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


def _confirmations(matched: Matched, chance: np.ndarray) -> np.ndarray:
    """For each label, the chance of the box that matches it, or 0. One more 0 at the end stands for no label."""
    is_hit = matched.hits[0]
    confirmed = np.zeros(len(matched.objects) + 1)
    confirmed[matched.partner[is_hit]] = np.maximum(chance[is_hit], _LEAST_CONFIRMATION)
    return confirmed


def _usualness(reason: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """For each disagreement, its kind's share of them all, of which most are the model's own errors."""
    weight = chance**2
    by_kind = np.bincount(reason, weight, BACKGROUND + 1)
    return np.asarray((by_kind + 1)[reason] / (weight.sum() + _KINDS))  # as if each kind had been seen once more


def _habit_of_confusing(answered: np.ndarray, labelled: np.ndarray, chance: np.ndarray, classes: int) -> np.ndarray:
    """For each swap, the log of how much more often than evenly the model's other swaps mix up these two classes."""
    pair = np.unique(np.sort([answered, labelled], 0), axis=1, return_inverse=True)[1].ravel()
    of_pair = np.bincount(pair, chance)[pair] - chance
    of_class = np.bincount(answered, chance)[answered] - chance
    return np.asarray(np.log((of_pair * classes + 1) / (of_class + 1)).clip(-_MOST_RARITY_BONUS, None))


@dataclass(frozen=True)
class _Disagreements:
    """The found boxes that disagree with the labels."""

    places: np.ndarray
    """Among all the found boxes."""
    about: np.ndarray
    """The label that each disagrees with, if any."""
    reason: np.ndarray
    log_odds: np.ndarray
    """That the labels are at fault, and not the model."""


def _disagreements(outcomes: Outcomes, sizes: np.ndarray, threshold: float) -> _Disagreements:
    matched = outcomes.matched
    chosen = considered(matched.found, threshold)
    chance_of_all = np.zeros(len(matched.found))
    chance_of_all[chosen] = _chances(outcomes, chosen, sizes)
    places = np.flatnonzero(chosen & np.isin(outcomes.kind, list(REASONS)) & ~matched.ignored[0])
    kind = outcomes.kind[places]
    about = outcomes.about[places]
    chance = chance_of_all[places]

    # A label that a good box of its own class confirms is not in doubt, so a box that disagrees shows another object.
    confirmed = _confirmations(matched, chance_of_all)[about]
    is_beside = (kind == MISPLACED) & (confirmed > _FIRMLY_CONFIRMED)
    reason = np.where(is_beside | (kind == BOTH), BACKGROUND, kind)

    # A fault is likelier where the box is good, and where the model seldom errs in that way.
    box_is_right = logit(chance.clip(_CHANCE_MARGIN, 1 - _CHANCE_MARGIN))
    log_odds = box_is_right + np.log(_FAULT_RATE / _usualness(reason, chance))
    is_swap = reason == WRONG_CLASS
    answered = matched.found.label[places[is_swap]]
    labelled = matched.objects.label[about[is_swap]]
    log_odds[is_swap] -= _habit_of_confusing(answered, labelled, chance[is_swap], matched.classes)
    # It is less likely where another box confirms the label. A missing label has nothing to confirm.
    unconfirmed = _JUST_OVER_ONE - np.where(reason == BACKGROUND, 0, confirmed)
    log_odds += _CONFIRMATION_WEIGHT * np.log(unconfirmed)
    return _Disagreements(places, about, reason, log_odds)


def _worth_listing(disagreements: _Disagreements) -> np.ndarray:
    """The places of those that are likely enough, the likeliest first. Each label is listed once."""
    order = np.argsort(-disagreements.log_odds, kind="stable")
    order = order[expit(disagreements.log_odds[order]) >= _LEAST_SCORE]
    # A missing label has no number, so each gets a negative one of its own.
    label = np.where(disagreements.reason == BACKGROUND, -1 - disagreements.places, disagreements.about)
    _, firsts = np.unique(label[order], return_index=True)
    return order[np.sort(firsts)]


def find_suspects(outcomes: Outcomes, sizes: np.ndarray, threshold: float) -> Suspects:
    """The labels that are likely to be missing, of the wrong class or shifted."""
    found = outcomes.matched.found
    objects = outcomes.matched.objects
    disagreements = _disagreements(outcomes, sizes, threshold)
    listed = _worth_listing(disagreements)
    witnesses = disagreements.places[listed]
    reason = disagreements.reason[listed]
    about = disagreements.about[listed]

    is_missing = reason == BACKGROUND
    xywh = np.where(is_missing[:, None], found.xywh[witnesses], objects.xywh[about] if len(objects) else 0)
    labels = np.where(is_missing, -1, np.append(objects.label, -1)[about])
    boxes = Boxes.of(found.photo[witnesses], labels, xywh, expit(disagreements.log_odds[listed]))
    return Suspects(boxes, [REASONS[one] for one in reason.tolist()], witnesses)
