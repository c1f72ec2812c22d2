"""What is checked of a classifier's card: the order of its classes, its inputs, and that it beats chance."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import first_few
from sorespot.core.model.head import Head
from sorespot.core.model.subject import Subject
from sorespot.core.passes.table import Outputs
from sorespot.core.preflight import CardCheck, Finding
from sorespot.core.preflight.judges import FEWEST_LABELS, Judge, Marks
from sorespot.core.preflight.problems import Problem, as_toml
from sorespot.tasks.classification.classes_in_use import classes_in_use, keep_note, likeliest_among
from sorespot.tasks.classification.evidence import Answers, accuracy_gain, answers, balanced_accuracy, beats_chance

_MANY_CLASSES = 10  # no mistake in [image] permutes more classes than this so neatly
_FAR_BETTER = 5  # that renaming them multiplies accuracy by this
_CLEAR_GAIN = 0.05  # of accuracy, by renaming
_CLEAR = 3.5  # the same, in standard errors
_WIDEST_MARGIN = 20  # between the first two logits of a typical input; training has nothing to gain from more
_FEWEST_OTHERS = 3  # inputs outside the commonest class, that show one answer to all to be a fault
_CHANCE_MARGIN = 0.1  # an accuracy within this of a guess's is about chance
_MOST_TIMES_CHANCE = 1.5  # unless it is this many times a guess's


class OfClasses(Judge):
    measure = "accuracy"

    def __init__(self, y: np.ndarray, head: Head) -> None:
        super().__init__(y)
        self._head = head

    def marks(self, logits: Tensor) -> Marks:
        found = answers(self._head, logits, self.y)
        # The best temperature is read off the errors, so it says little where those are few. Huge margins still tell.
        margin = float(self._head.margin(logits, self._head.decide(logits)).median())
        inflation = math.log2(max(1, margin / _WIDEST_MARGIN))
        return Marks(1 - float(found.right.mean()), found.losses / 4, found.miscalibration + inflation)

    def beats_chance(self, logits: Tensor) -> bool:
        return beats_chance(self._head.decide(logits).numpy(), self.y[: len(logits)])


class ClassCheck(CardCheck):
    def judge(self, y: np.ndarray) -> Judge:
        return OfClasses(y, self.subject.head)

    def scored(self, seen: Outputs, rows: np.ndarray, y: np.ndarray, guessed: bool, renamed: bool) -> Finding:
        """The one change to the card that the sample calls for most, if any."""
        subject = self.subject
        order = np.random.default_rng(0).permutation(len(y))
        accuracy = self.accuracy(seen, y)
        y = y[order]
        logits = seen.logits.cpu()[order]
        own = answers(subject.head, logits, y)
        renaming, is_beyond_doubt = _class_order(subject, own, y)
        of_inputs = None
        if (subject.card.image and not is_beyond_doubt) or (subject.card.features and not renaming):
            of_inputs = self.wrong_inputs(seen.x[order], logits, self.judge(y), guessed)
        problem = max(filter(None, [renaming, of_inputs]), key=lambda one: one.score, default=None)
        problem = problem or _chance(subject, own, y) or (_order_again(subject, own, y) if renamed else None)
        if problem and problem.kind == "class-order":
            problem = replace(problem, logits=seen.logits)
        if not problem and (present := classes_in_use(y, len(subject.classes.names))) is not None:
            is_right = likeliest_among(present, logits).numpy() == y
            if note := keep_note(subject.classes, present, float(own.right.mean()), float(is_right.mean())):
                notices.warn(note)
        return Finding(accuracy, len(y), [problem] if problem else [])


def _best_renaming(predicted: np.ndarray, y: np.ndarray, classes: int) -> np.ndarray:
    """For each output, the class that it seems to stand for."""
    together = 0.5 * np.eye(classes)
    np.add.at(together, (predicted, y), 1)
    return np.asarray(linear_sum_assignment(together, maximize=True)[1])


def _class_order(subject: Subject, own: Answers, y: np.ndarray) -> tuple[Problem | None, bool]:
    """A problem if renaming the classes clearly gains, and whether nothing else could explain that."""
    names = subject.classes.names
    predicted = own.predicted
    # Each half is renamed by what the other half suggests; fitted to itself, a renaming always gains.
    half = np.arange(len(y)) % 2 == 0
    renamed = predicted.copy()
    for side in (half, ~half):
        renamed[side] = _best_renaming(predicted[~side], y[~side], len(names))[predicted[side]]
    gain, error = accuracy_gain(renamed == y, own.right)
    # A renaming that only makes the model name the commonest class is no cure.
    if gain < _CLEAR_GAIN or gain <= _CLEAR * error or (len(set(y)) > 1 and not beats_chance(renamed, y)):
        return None, False
    cure = {"classes": subject.classes.card_order(_best_renaming(predicted, y, len(names)))}
    accuracy = float((renamed == y).mean())
    message = (
        f"the classes look out of order: accuracy is {own.right.mean():.1%}, and would be {accuracy:.1%}. "
        f"Set in the card: {as_toml(cure)}"
    )
    mended = len(set(y[(renamed == y) & ~own.right]))
    is_beyond_doubt = mended > _MANY_CLASSES and accuracy > _FAR_BETTER * float(own.right.mean())
    return Problem("class-order", message, cure, accuracy), is_beyond_doubt


def _order_again(subject: Subject, own: Answers, y: np.ndarray) -> Problem | None:
    """Any order that is right more often, or else a notice of the names that the sample does not bear out."""
    names = subject.classes.names
    renaming = _best_renaming(own.predicted, y, len(names))
    if (renaming[own.predicted] == y).sum() > own.right.sum():
        cure = {"classes": subject.classes.card_order(renaming)}
        return Problem("class-order", f"some classes look out of order. Set in the card: {as_toml(cure)}", cure)
    right, inputs = (np.bincount(labels, minlength=len(names)) for labels in (y[own.right], y))
    if unsure := [name for name, doubt in zip(names, 2 * right <= inputs) if doubt]:
        notices.skip("class order", f"the places of {first_few(unsure, 5)} are a guess (compare the training code)")
    return None


def _chance_symptom(names: Sequence[str], own: Answers, y: np.ndarray, informed: bool) -> str:
    """In words, what shows the answers to be no better than chance. Empty if nothing does."""
    if len(y) < FEWEST_LABELS:
        return ""
    accuracy = own.right.mean()
    balanced = balanced_accuracy(own.predicted, y)
    outside_commonest = _outside_commonest(y)
    if len(set(own.predicted)) == 1 and outside_commonest >= _FEWEST_OTHERS:
        return f'it answers "{names[own.predicted[0]]}" to all {len(y)} inputs, which is no better than chance'
    best = max(accuracy, balanced) if informed else accuracy
    if best < min(_MOST_TIMES_CHANCE, 1 + _CHANCE_MARGIN * len(names)) / len(names):
        return f"accuracy is {accuracy:.1%}, about chance"
    if not informed and outside_commonest >= FEWEST_LABELS:
        return f"accuracy is {accuracy:.1%}, but {balanced:.1%} with each class counted alike: about chance"
    return ""


def _outside_commonest(y: np.ndarray) -> int:
    return int(len(y) - np.bincount(y).max())


def _chance(subject: Subject, own: Answers, y: np.ndarray) -> Problem | None:
    """A problem if the model is at chance, and a notice if the sample is too small to tell."""
    informed = beats_chance(own.predicted, y)
    symptom = _chance_symptom(subject.classes.names, own, y, informed)
    if symptom:
        return Problem("chance", f"{symptom}. Check the weights, the labels and the preprocessing.")
    if len(y) < FEWEST_LABELS or not informed:
        notices.skip(
            "accuracy",
            f"{len(y)} labelled inputs, {_outside_commonest(y)} of them outside the commonest class, are too few to "
            "test the model against chance, or the order of its classes",
        )
    return None
