"""Whether a model's answers have anything to do with the labels, and if not, the likely cause.

A trained model is seldom at chance. Far more often its file or its card does not fit the data, and then no figure
says anything about the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import mannwhitneyu

from sorespot.core.errors import InputError, first_few
from sorespot.core.matches import Matches

_FEWEST_INPUTS = 20
_CLEAR_ERRORS = 3  # standard errors
_NO_SKILL = 0.03
"""Less than this is chance, however much data shows it."""
_USEFUL_SKILL = 0.4
"""Where the data cannot rule this much out, it is too small to call a model at chance."""
_RENAMED_ACCURACY = 0.6  # that another order of the classes must reach
_RENAMED_GAIN = 2  # times the accuracy as it is
_FEWEST_RENAMED = 12  # inputs that the other order must gain
_ONE_ANSWER = 0.8  # the share of the inputs from which a model is said to give one answer
_RANKS_BY_CHANCE = 0.001


@dataclass(frozen=True)
class Misfit:
    symptom: str
    cause: str
    """With its cure, in whole sentences."""
    may_be_meant: bool = False
    """Whether the user has said that the labels are as they seem."""

    def words(self, name: str) -> str:
        return f"{name} {self.symptom}. {self.cause}"

    def refusal(self, name: str) -> InputError:
        return InputError(f"{self.words(name)} If the model and the data are as you mean them, add --allow-chance.")


@dataclass(frozen=True)
class _Skill:
    """Right answers beyond those of chance, as a share of the most that there could be: Cohen's kappa, in effect."""

    value: float
    error: float
    ceiling: float

    @classmethod
    def of(cls, matches: Matches, classes: int) -> "_Skill":
        hits, size, called = (counts.astype(float) for counts in matches.class_counts(classes))
        rows = len(matches)
        by_chance = size * called / rows
        room = (size + called).sum() / 2 - by_chance.sum()
        if room < 1 or (size * (rows - size)).sum() == 0:
            return cls(0, np.inf, 1)
        # Twice the sum of the classes' variances bounds that of their total.
        variance = 2 * (by_chance * (1 - size / rows) * (1 - called / rows)).sum()
        error = (variance * matches.clusters.design_effect(matches.right)) ** 0.5 / room
        value = (hits.sum() - by_chance.sum()) / room
        unseen = 3 / min(room, (size * (1 - size / rows)).sum())  # the rule of three, where all is alike
        return cls(value, error, value + 1.5 * error + unseen)

    @property
    def is_chance(self) -> bool:
        return abs(self.value) < max(_NO_SKILL, _CLEAR_ERRORS * self.error) and self.ceiling < _USEFUL_SKILL


def _scores_tell(matches: Matches) -> bool:
    """Whether its scores rank the labels. Its answers are then poor only for their threshold."""
    if matches.score is None:
        return False
    scores = matches.score.reshape(len(matches), -1)
    truth = matches.truth.reshape(len(matches), -1)
    for score, label in zip(scores.T, truth.T):
        has = score[label == 1]
        lacks = score[label == 0]
        if len(has) and len(lacks):
            chance = mannwhitneyu(has, lacks, alternative="greater").pvalue
            if chance * scores.shape[1] < _RANKS_BY_CHANCE:
                return True
    return False


def _agreement(matches: Matches, classes: int) -> np.ndarray:
    """(answered class, labelled class): how well each pair goes together."""
    if matches.answer.ndim == 1:
        pairs = np.bincount(matches.answer * classes + matches.truth, minlength=classes**2)
        return pairs.reshape(classes, classes)
    answer, truth = (values - values.mean(0) for values in (matches.answer == 1, matches.truth == 1))
    return np.asarray(answer.T @ truth)


def _renamed(matches: Matches, order: np.ndarray) -> Matches:
    answer = order[matches.answer] if matches.answer.ndim == 1 else matches.answer[:, np.argsort(order)]
    return replace(matches, answer=answer)


def _is_far_better(other: Matches, own: Matches) -> bool:
    gained = other.right.sum() - own.right.sum()
    is_good = other.right.mean() >= max(_RENAMED_ACCURACY, _RENAMED_GAIN * own.right.mean())
    return bool(is_good and gained >= _FEWEST_RENAMED)


def _another_order(matches: Matches, names: Sequence[str]) -> Misfit | None:
    """The order is found on half of the inputs, and must hold on the others."""
    is_tried = np.random.default_rng(0).random(len(matches)) < 0.5
    if is_tried.all() or not is_tried.any():
        return None
    order = linear_sum_assignment(_agreement(matches[is_tried], len(names)), maximize=True)[1]
    own = matches[~is_tried]
    other = _renamed(own, order)
    skill = _Skill.of(other, len(names))
    if not _is_far_better(other, own) or skill.value < _USEFUL_SKILL:
        return None
    symptom = (
        f"is right on {matches.right.mean():.1%}, and would be on about {other.right.mean():.0%} under other names"
    )
    if len(names) == 2:
        return Misfit(
            symptom,
            f"The classes {names[0]} and {names[1]} seem to be swapped, in the labels or in the order of its classes.",
        )
    commonest = np.argsort(-own.class_counts(len(names))[2], kind="stable").tolist()
    moved = [f"its {names[at]} is the data's {names[order[at]]}" for at in commonest if order[at] != at]
    return Misfit(
        symptom,
        f"Its classes seem to be in another order: {first_few(moved, 3)}. Name them in the model's order, in the card "
        "or with --classes, and label the data by name.",
    )


def _commonest_share(decisions: np.ndarray) -> float:
    return float(np.unique(decisions, axis=0, return_counts=True)[1].max() / len(decisions))


def _unrelated(matches: Matches, names: Sequence[str]) -> str:
    for step, side in ((1, "before"), (-1, "after")):
        shifted = replace(matches, answer=np.roll(matches.answer, -step, 0))
        if _Skill.of(shifted, len(names)).value > _USEFUL_SKILL:
            return (
                f"Each answer fits the label of the row {side} it, so the ids seem to be off by one. Number them alike."
            )
    share = _commonest_share(matches.answer)
    if share >= _ONE_ANSWER and (share == 1 or _commonest_share(matches.truth) < _ONE_ANSWER):
        return (
            f"It gives one answer to {share:.0%} of the inputs, as a model does with wrong weights, preprocessing or "
            "threshold. `sorespot check` tries other cards."
        )
    return (
        "Its answers have nothing to do with these labels. The predictions or the labels may be of another split, or "
        "the weights or the preprocessing may be wrong."
    )


def misfit_of(matches: Matches, names: Sequence[str]) -> Misfit | None:
    """None where the model shows some skill, and where the data is too small to tell."""
    is_known = (matches.truth >= 0).reshape(len(matches), -1).any(1)
    seen = matches[matches.answered & is_known]
    if len(seen) < _FEWEST_INPUTS:
        return None
    if seen.right.mean() <= 1 / _RENAMED_GAIN and (renamed := _another_order(seen, names)):
        return renamed
    if not _Skill.of(seen, len(names)).is_chance or _scores_tell(seen):
        return None
    symptom = f"is no better than chance: it is right on {seen.right.mean():.1%} of {len(seen):,}"
    return Misfit(symptom, _unrelated(seen, names))
