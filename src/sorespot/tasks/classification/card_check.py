"""What is checked of a classifier's card: the order of its classes, its inputs, and that it beats chance."""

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
from sorespot.core.preflight.evidence import Answers, accuracy_gain, answers, balanced_accuracy, beats_chance
from sorespot.core.preflight.image_race import ImageRace, is_clear, tells_classes_apart
from sorespot.core.preflight.judges import FEWEST_LABELS, Judge, Marks
from sorespot.core.preflight.problems import Problem, as_toml


class OfClasses(Judge):
    measure = "accuracy"

    def __init__(self, y: np.ndarray, head: Head) -> None:
        super().__init__(y)
        self._head = head

    def marks(self, logits: Tensor) -> Marks:
        found = answers(self._head, logits, self.y)
        return Marks(1 - float(found.right.mean()), found.losses / 4)

    def beats_chance(self, logits: Tensor) -> bool:
        return beats_chance(self._head.decide(logits).numpy(), self.y[: len(logits)])


class ClassCheck(CardCheck):
    def judge(self, y: np.ndarray) -> Judge:
        return OfClasses(y, self.subject.head)

    def scored(self, seen: Outputs, rows: np.ndarray, y: np.ndarray, guessed: bool, renamed: bool) -> Finding:
        order = np.random.default_rng(0).permutation(len(y))
        problems = _problems(self.subject, seen.x, seen.logits, y, guessed, renamed)
        if self.subject.card.features and not any(problem.kind == "class-order" for problem in problems):
            problem = self.wrong_inputs(seen.x[order], seen.logits.cpu()[order], self.judge(y[order]), guessed)
            problems = [problem] if problem else problems
        return Finding(self.accuracy(seen, y), len(y), problems)


def _problems(
    subject: Subject, x: Tensor, logits: Tensor, y: np.ndarray, guessed: bool = False, renamed: bool = False
) -> list[Problem]:
    """The one change to the card that the sample calls for most, if any. What stays open goes to `notices.skip`.

    A `guessed` normalisation has nobody's word behind it, and gives way to any that is likelier. So does the
    order of classes that an earlier race `renamed`, perhaps while the inputs were still wrong.
    """
    order = np.random.default_rng(0).permutation(len(x))
    spec = subject.card.image
    race = ImageRace(subject, spec, x[order], guessed) if spec else None
    y, own = y[order], answers(subject.head, logits[order], y[order])
    renaming, is_beyond_doubt = _class_order(subject, own, y)
    found = [renaming, race.by_labels(own, y) if race and not is_beyond_doubt else None]
    if cures := [cure for cure in found if cure]:
        problem = max(cures, key=lambda cure: cure[0])[1]
        return [replace(problem, logits=logits if problem.logits is None else problem.logits[order.argsort()])]
    if problems := _chance(subject, own, y):
        return problems
    if renamed and (reordering := _order_again(subject, own, y)):
        return [replace(reordering, logits=logits)]
    if race:
        race.note_rivals(own)
    return []


_MANY_CLASSES = 10  # no mistake in [image] permutes more classes than this so neatly
_FAR_BETTER = 5  # that renaming them multiplies accuracy by this


def _best_renaming(predicted: np.ndarray, y: np.ndarray, classes: int) -> np.ndarray:
    """For each output, the class that it seems to stand for."""
    together = 0.5 * np.eye(classes)
    np.add.at(together, (predicted, y), 1)
    return np.asarray(linear_sum_assignment(together, maximize=True)[1])


def _class_order(subject: Subject, own: Answers, y: np.ndarray) -> tuple[tuple[float, Problem] | None, bool]:
    """A problem with the accuracy once it is cured, and whether nothing else could explain it."""
    names, predicted = subject.classes.names, own.predicted
    # Each half is renamed by what the other half suggests; fitted to itself, a renaming always gains.
    half, renamed = np.arange(len(y)) % 2 == 0, predicted.copy()
    for side in (half, ~half):
        renamed[side] = _best_renaming(predicted[~side], y[~side], len(names))[predicted[side]]
    if not is_clear(*accuracy_gain(renamed == y, own.right)) or not tells_classes_apart(renamed, y):
        return None, False
    cure = {"classes": [names[position] for position in _best_renaming(predicted, y, len(names))]}
    accuracy = float((renamed == y).mean())
    message = (
        f"the classes look out of order: accuracy is {own.right.mean():.1%}, and would be {accuracy:.1%}. "
        f"Set in the card: {as_toml(cure)}"
    )
    mended = len(set(y[(renamed == y) & ~own.right]))
    is_beyond_doubt = mended > _MANY_CLASSES and accuracy > _FAR_BETTER * float(own.right.mean())
    return (accuracy, Problem("class-order", message, cure)), is_beyond_doubt


def _order_again(subject: Subject, own: Answers, y: np.ndarray) -> Problem | None:
    """Any order that is right more often, or else a notice of the names that the sample does not bear out."""
    names = subject.classes.names
    renaming = _best_renaming(own.predicted, y, len(names))
    if (renaming[own.predicted] == y).sum() > own.right.sum():
        cure = {"classes": [names[position] for position in renaming]}
        return Problem("class-order", f"some classes look out of order. Set in the card: {as_toml(cure)}", cure)
    right, inputs = (np.bincount(labels, minlength=len(names)) for labels in (y[own.right], y))
    if unsure := [name for name, doubt in zip(names, 2 * right <= inputs) if doubt]:
        notices.skip("class order", f"the places of {first_few(unsure, 5)} are a guess (compare the training code)")
    return None


def _chance(subject: Subject, own: Answers, y: np.ndarray) -> list[Problem]:
    names, accuracy, balanced = subject.classes.names, own.right.mean(), balanced_accuracy(own.predicted, y)
    outside_commonest = len(y) - np.bincount(y).max()
    informed = beats_chance(own.predicted, y)
    if len(y) < FEWEST_LABELS:
        symptom = ""
    elif len(set(own.predicted)) == 1 and outside_commonest >= 3:
        symptom = f'it answers "{names[own.predicted[0]]}" to all {len(y)} inputs, which is no better than chance'
    elif max(accuracy, balanced * informed) < min(1.5, 1 + 0.1 * len(names)) / len(names):
        symptom = f"accuracy is {accuracy:.1%}, about chance"
    elif not informed and outside_commonest >= FEWEST_LABELS:
        symptom = f"accuracy is {accuracy:.1%}, but {balanced:.1%} with each class counted alike: about chance"
    else:
        symptom = ""
    if symptom:
        return [Problem("chance", f"{symptom}. Check the weights, the labels and the preprocessing.")]
    if len(y) < FEWEST_LABELS or not informed:
        notices.skip(
            "accuracy",
            f"{len(y)} labelled inputs, {outside_commonest} of them outside the commonest class, are too few to "
            "test the model against chance, or the order of its classes",
        )
    return []
