"""Where a file of predictions can be read two ways, holding the reading that was taken against the data's labels."""

import numpy as np
from scipy import sparse

from sorespot.core.data.classes import Classes
from sorespot.core.data.predictions import Predictions
from sorespot.core.data.score_columns import stray_refusal
from sorespot.core.data.source import Source
from sorespot.core.errors import InputError

_MOST_LIKE_THE_LABELS = 0.95
"""A column that agrees with the data's labels on more rows may be those labels, or an earlier version of them."""
_CLEAR_ERRORS = 3  # standard errors


def check_fit(
    predictions: Predictions, source: Source, classes: Classes, rows: np.ndarray, answers: np.ndarray
) -> None:
    """Refuses a reading that the labels contradict. `answers` are the model's, on those rows."""
    order_is_open = classes.are_named and not predictions.order_is_stated
    if not (order_is_open or predictions.may_be_the_labels or predictions.may_have_strays):
        return
    truth = _labels(source, classes)[rows]
    is_labelled = (truth >= 0).any(1) if truth.ndim > 1 else truth >= 0
    truth = _members(truth[is_labelled], classes)
    predicted = _members(answers[is_labelled], classes)
    if predictions.may_be_the_labels:
        _refuse_true_labels(predictions, truth, predicted)
    if predictions.may_have_strays and is_labelled.any():
        _refuse_strays(predictions, truth, predicted)
    if order_is_open:
        _refuse_another_order(predictions, source, classes, truth, predicted)


def _labels(source: Source, classes: Classes) -> np.ndarray:
    """Labels that do not fit are refused by a command that needs them, and here count as none."""
    try:
        return source.labels(classes)
    except InputError:
        return classes.blank(len(source))


def _members(y: np.ndarray, classes: Classes) -> sparse.csr_array:
    """(rows, classes): 1 where a row has a class."""
    if y.ndim > 1:
        return sparse.csr_array((y > 0).astype(int))
    return sparse.csr_array((np.ones(len(y), int), (np.arange(len(y)), y)), (len(y), len(classes.names)))


def _refuse_true_labels(predictions: Predictions, truth: sparse.csr_array, predicted: sparse.csr_array) -> None:
    if (truth * predicted).sum() >= _MOST_LIKE_THE_LABELS * truth.sum():
        raise InputError(
            f"{predictions.name}: its column of labels may hold the true ones, and not the model's answers. "
            'Head the answers "predicted".'
        )


def _refuse_strays(predictions: Predictions, truth: sparse.csr_array, predicted: sparse.csr_array) -> None:
    """A column that is never the answer changes no answer, whatever it is."""
    answered = predicted.sum(0)
    if len(strays := np.flatnonzero((truth.sum(0) == 0) & (answered > 0))):
        sign = f"no input has that label, and it would be the answer for {answered[strays[0]]:,}"
        raise stray_refusal(predictions.name, predictions.classes[strays[0]], sign)


def _misplaced(truth: sparse.csr_array, predicted: sparse.csr_array) -> tuple[int, int] | None:
    """A label and another class's answer that clearly go together, while neither goes with its own."""
    together = (truth.T @ predicted).tocoo()
    hits = together.diagonal()
    labelled = truth.sum(0)
    answered = predicted.sum(0)
    label = together.row
    answer = together.col
    count = together.data
    own = hits[label] + hits[answer]
    is_most = (2 * count > labelled[label]) & (2 * count > answered[answer])
    is_clear = count - own > _CLEAR_ERRORS * np.sqrt(count + own)
    found = np.flatnonzero(is_most & is_clear & (2 * hits[answer] < labelled[answer]))
    return (int(label[found[0]]), int(answer[found[0]])) if len(found) else None


def _refuse_another_order(
    predictions: Predictions, source: Source, classes: Classes, truth: sparse.csr_array, predicted: sparse.csr_array
) -> None:
    """Only labels that are positions depend on the order. Those stay as they are under other names."""
    if not (pair := _misplaced(truth, predicted)):
        return
    whole = classes.whole
    renamed = type(whole)(*([*names[1:], names[0]] for names in (whole.names, whole.own_names)))
    if np.array_equal(_labels(source, whole), _labels(source, renamed)):
        label, answer = pair
        raise InputError(
            f"{predictions.name}: the labels of {source.name} are numbers, and its classes seem to be in another "
            f'order: it calls most of those numbered {label} "{classes.names[answer]}", its own number {answer}. '
            "Name the classes in the order of the labels' numbers with --classes."
        )
