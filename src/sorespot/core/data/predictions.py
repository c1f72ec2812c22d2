"""A model's outputs, as a table or an archive holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np

from sorespot.core.data.classes import Classes, special_label
from sorespot.core.data.metadata import as_texts, heading_of
from sorespot.core.data.score_columns import (
    ROUNDING,
    ScoreColumns,
    are_ticks,
    as_probabilities,
    numbers_in,
    score_columns,
    scores_in,
    slack_of,
)
from sorespot.core.data.tables import LABEL_HEADINGS, PATH_HEADINGS, Table, read_table, table_of
from sorespot.core.errors import InputError, first_few, first_line
from sorespot.core.task import HeadTask, Task

_INDEX_HEADINGS = ("unnamed:_0", "__index_level_0__")
"""What pandas calls an index that has no name."""
_NAMED_ID_HEADINGS = ("id", "sample_id", *PATH_HEADINGS)
_ID_HEADINGS = (*_NAMED_ID_HEADINGS, *_INDEX_HEADINGS)
_ANSWER_HEADINGS = ("predicted", "prediction", "pred", "predicted_label", "predicted_class", "pred_label", "y_pred")
_LOOSE_ANSWER_HEADINGS = ("predicted_name", "pred_class", "pred_name", "top1", "top_1", "output")
"""These hold the answer only where the classes have no scores. Beside those, they may hold anything."""
_CONFIDENCE_HEADINGS = ("confidence", "conf", "score", "probability", "prob")
_IDLE_HEADINGS = {*_ID_HEADINGS, *LABEL_HEADINGS, "y", "y_true", "target", "true_label", "correct", "index", "fold"}
_NOT_CLASSES = {*_IDLE_HEADINGS, *_ANSWER_HEADINGS, *_LOOSE_ANSWER_HEADINGS, *_CONFIDENCE_HEADINGS}
_MOST_ODD_SUMS = 0.25  # the share of rows that may fail to add up to 1, in a table of probabilities


@dataclass(frozen=True)
class Known:
    """What is known of a model besides its file."""

    classes: Sequence[str]
    """Those that the user named."""
    labels: Sequence[str]
    """Those that the data has."""
    task: Task | None
    """None unless the user gave it."""
    output: str
    """The card's: "logits", "probabilities" or "auto"."""

    @property
    def gives_several(self) -> bool:
        """Whether an input may have several of its classes."""
        return isinstance(self.task, HeadTask) and not self.task.chooses_one_class


@dataclass(frozen=True)
class Predictions:
    name: str
    ids: Sequence[str]
    scores: np.ndarray
    """(rows, classes), or one column for the second of two. NaN where a row has no prediction."""
    classes: Sequence[str]
    output: Literal["logits", "probabilities"]
    is_complete: bool = True
    """False where only the chosen class's probability is known, and the rest is spread evenly."""
    answers: Sequence[str] | None = None
    """What a column beside the scores says that the model chose."""
    may_have_strays: bool = False
    """Whether a column may have been taken for a class that is none."""
    may_be_the_labels: bool = False
    """Whether its answers are headed as true labels are."""
    order_is_stated: bool = False
    """Whether the user gave the order of its classes."""
    in_sorted_order: tuple[Sequence[str], np.ndarray] | None = None
    """Its classes and scores, where one column put them in another order. Run folders store these."""

    @property
    def is_hard(self) -> bool:
        """Whether it has answers alone, as scores of 0 and 1."""
        return self.output == "probabilities" and are_ticks(self.scores)


def _refuse_odd_sums(name: str, ids: Sequence[str], scores: np.ndarray, task: Task | None) -> None:
    odd = np.flatnonzero((np.abs(np.nansum(scores, 1) - 1) > slack_of(scores)) & ~np.isnan(scores).all(1))
    if len(odd) <= _MOST_ODD_SUMS * len(scores) and (not task or np.nanmax(scores) > 1):
        raise InputError(
            f'{name}: the scores of "{ids[odd[0]]}" do not add up to 1, as most rows\' do. Mend it, or if it is a '
            "total, delete it."
        )


def _are_logits(name: str, scores: np.ndarray, known: Known) -> bool:
    """Of scores that do not add up to 1. Where 0 is the threshold, logits lie on both sides of it."""
    low = np.nanmin(scores)
    high = np.nanmax(scores)
    if low >= 0 and high <= 1:
        return False
    has_threshold = scores.shape[1] == 1 or known.gives_several
    if low >= 0 or (has_threshold and high <= 0) or known.output == "probabilities":
        likely = "percent" if low >= 0 else "logarithms of probabilities"
        raise InputError(
            f"{name}: its scores run from {low:g} to {high:g}, so they could be logits or {likely}. Write "
            "probabilities from 0 to 1, or with a % sign. For logits, head each column with logit_ before its class, "
            'or set output = "logits" in a card.'
        )
    return True


def _scored(name: str, ids: Sequence[str], scores: np.ndarray, classes: Sequence[str], known: Known) -> Predictions:
    if not np.isfinite(scores).any():
        raise InputError(f"{name}: holds no scores. Give a row for each input.")
    if (probabilities := as_probabilities(scores)) is not None:
        return Predictions(name, ids, probabilities, classes, "probabilities")
    if known.output != "logits" and np.nanmin(scores) >= 0 and scores.shape[1] > 1:
        _refuse_odd_sums(name, ids, scores, known.task)
    if known.output == "logits" or _are_logits(name, scores, known):
        return Predictions(name, ids, np.where(np.isneginf(scores), -1e4, scores), classes, "logits")
    if scores.shape[1] > 1 and not known.task:
        raise InputError(
            f"{name}: its scores ({first_few(classes, 4)}) lie in 0..1, and do not add up to 1. If an input can have "
            "several labels, give --task multi-label. If some columns are no classes, name the classes with "
            "--classes. Else give --task classification."
        )
    return Predictions(name, ids, scores, classes, "probabilities")


def _every_class(name: str, chosen: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Those that the data has, and those that the model has `chosen`."""
    known = Classes(labels)
    further = [answer for answer in chosen if known.find(answer) is None]
    if labels and chosen and further == chosen and (numbers_in(chosen) is None) != (numbers_in(labels) is None):
        raise InputError(
            f"{name}: its answers ({first_few(chosen, 3)}) and the data's labels ({first_few(labels, 3)}) are not "
            "both names. Write the answers as names; where labels are numbers, name them in order with --classes."
        )
    names = sorted({*labels, *further})
    numbers = numbers_in(names)
    if numbers is not None and names and (numbers % 1 == 0).all() and 0 <= numbers.min() <= numbers.max() < 1e5:
        return list(map(str, range(int(numbers.max()) + 1)))
    return names


def _chosen(answers: Sequence[str] | None) -> list[str]:
    return sorted({answer for answer in answers or () if special_label(answer) is None})


def _classes_answered(name: str, answers: Sequence[str], known: Known) -> list[str]:
    if known.gives_several:
        raise InputError(f"{name}: for several labels, give a column for each, with its score or with 0 and 1.")
    chosen = _chosen(answers)
    usual = Classes(known.classes or known.labels)
    further = numbers_in([answer for answer in chosen if usual.find(answer) is None])
    if further is not None and (further % 1 > 0).any():
        raise InputError(f"{name}: its answers ({first_few(chosen, 3)}) look like scores. Head them with their class.")
    names = list(known.classes or _every_class(name, chosen, known.labels))
    if len(names) < 2:
        raise InputError(f"{name}: names only one class. Name them all with --classes.")
    return names


def _of_answers(table: Table, ids: Sequence[str], answers: Sequence[str], known: Known) -> Predictions:
    name = str(table.path)
    names = _classes_answered(name, answers, known)
    count = len(names)
    chosen = Classes(names).named(answers, table.where)
    if (cells := table.column(*_CONFIDENCE_HEADINGS)) is None:
        ticks = np.where(chosen[:, None] >= 0, np.arange(count) == chosen[:, None], np.nan)
        return Predictions(name, ids, ticks, names, "probabilities")
    confidence = scores_in(table, cells)
    confidence = np.where(chosen >= 0, confidence / (100 if np.nanmax(confidence, initial=0) > 1.5 else 1), np.nan)
    if len(odd := np.flatnonzero((confidence < 1 / count - ROUNDING) | (confidence > 1 + ROUNDING))):
        raise InputError(
            f"{table.where(odd[0])}: the likeliest of {count} classes cannot have a confidence of {cells[odd[0]]}. If "
            "the column is one class's probability, head it with that class. If classes are missing, give --classes."
        )
    confidence = confidence.clip(1 / count + 1e-6, 1)[:, None]
    scores = np.where(np.arange(count) == chosen[:, None], confidence, (1 - confidence) / (count - 1))
    return Predictions(name, ids, scores, names, "probabilities", is_complete=count == 2)


def _of_one_column(table: Table, ids: Sequence[str], columns: ScoreColumns, known: Known) -> Predictions | None:
    """None unless the table has one score, which speaks for one of two classes."""
    if len(columns.scores) != 1:
        return None
    name = str(table.path)
    answers = table.column(*_ANSWER_HEADINGS)
    ((title, values),) = columns.scores.items()
    names = list(known.classes or _every_class(name, _chosen(answers), known.labels))
    if len(names) != 2 or (position := Classes(names).find(title)) is None:
        return None
    if title == "0" and not columns.mark and table.column(*_NAMED_ID_HEADINGS) is None:
        raise InputError(f'{name}: "0" is what pandas calls any column. Head it with its class, as in prob_1.')
    one = _scored(name, ids, values[:, None], names, known)
    other = 1 - one.scores if one.output == "probabilities" else -one.scores
    if position:
        return replace(one, answers=answers)
    if known.classes or numbers_in(names) is not None:
        return replace(one, scores=other, answers=answers)
    # A threshold and a curve are on the second class, so that is the column's.
    return replace(one, classes=names[::-1], answers=answers, in_sorted_order=(names, other))


def _of_columns(table: Table, ids: Sequence[str], columns: ScoreColumns, known: Known) -> Predictions | None:
    """None unless the table has a score for each class."""
    scores = columns.scores
    answers = table.column(*_ANSWER_HEADINGS)
    if set(scores) == set(numbers := list(map(str, range(len(scores))))) and list(scores) != list(known.classes):
        names = known.classes if len(known.classes) == len(numbers) else numbers
        scores = dict(zip(names, map(scores.__getitem__, numbers)))
    if len(scores) < 2 or (known.classes and list(scores) != list(known.classes)):
        return None
    if any(Classes(scores).find(answer) is None for answer in _chosen(answers)):
        return None
    found = _scored(str(table.path), ids, np.stack(list(scores.values()), 1), list(scores), known)
    return replace(found, answers=answers, may_have_strays=columns.may_have_strays and list(scores) != numbers)


def _of_label_column(table: Table, ids: Sequence[str], known: Known) -> Predictions | None:
    """Many services head their answer "label". Any further column could be the answer instead, so none may be there."""
    labels = table.column(*LABEL_HEADINGS)
    if labels is None or table.column(*_CONFIDENCE_HEADINGS) is None or len(table.columns.keys() - _ID_HEADINGS) > 2:
        return None
    return replace(_of_answers(table, ids, labels, known), may_be_the_labels=True)


def _of_table(table: Table, known: Known) -> Predictions:
    name = str(table.path)
    ids = table.column(*_ID_HEADINGS)
    if ids is None:
        raise InputError(f'{name}: no column is headed "id" or "path". Add one that names each input.')
    if not ids:
        raise InputError(f"{name}: holds no scores. Give a row for each input.")
    columns = score_columns(table, known.classes, known.labels, _NOT_CLASSES, _IDLE_HEADINGS)
    if "logit" in columns.mark and known.output == "auto":
        known = replace(known, output="logits")
    if scored := _of_one_column(table, ids, columns, known) or _of_columns(table, ids, columns, known):
        return scored
    if answers := table.column(*_ANSWER_HEADINGS, *_LOOSE_ANSWER_HEADINGS):
        return _of_answers(table, ids, answers, known)
    if labelled := _of_label_column(table, ids, known):
        return labelled
    names = first_few(known.classes or known.labels, 4) or "by its name"
    raise InputError(
        f"{name}: needs a column of scores for each class ({names}), or the model's answers in a column headed "
        f'"predicted". It has {first_few(list(table.columns), 8)}.'
    )


def _of_archive(path: Path, known: Known) -> Predictions:
    try:
        with np.load(path) as archive:
            ids = as_texts(archive["id"].tolist())
            scores = archive["scores"].astype(float)
            own = as_texts(archive["classes"].tolist() if "classes" in archive else ())
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(
            f'{path}: needs the arrays "id" and "scores", without objects ({first_line(error)}).'
        ) from error
    if scores.ndim > 2 or scores.shape[:1] != (len(ids),) or not len(ids):
        raise InputError(f"{path}: {len(ids)} ids, but scores of shape {scores.shape}. Give a row for each id.")
    scores = scores.reshape(len(ids), -1)
    if sorted(own) == sorted(known.classes) and len(own) == scores.shape[1]:
        scores = scores[:, [own.index(name) for name in known.classes]]
    names = known.classes or own or list(map(str, range(max(2, scores.shape[1]))))
    return _scored(str(path), ids, scores, names, known)


def _typed_table(columns: Mapping[Any, Sequence[object]], name: str) -> Table:
    table = table_of({heading_of(str(title)): cells for title, cells in columns.items()}, name)
    return replace(table, titles={heading_of(str(title)): str(title).strip() for title in columns})


def _parquet_table(path: Path) -> Table:
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.read_table(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a Parquet file ({first_line(error)}). Write it again.") from error
    columns = stored.to_pydict()
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):  # pandas stores an index that counts as its ends alone
            columns.setdefault(index["name"] or _INDEX_HEADINGS[0], range(index["start"], index["stop"], index["step"]))
    return _typed_table(columns, str(path))


def _frame_table(frame: Any) -> Table:
    if not any(heading_of(str(title)) in _ID_HEADINGS for title in frame.columns):
        frame = frame.rename_axis("id" if frame.index.name else _INDEX_HEADINGS[0]).reset_index()
    frame = frame.astype(object)
    return _typed_table(frame.where(frame.notna(), None).to_dict("list"), "predictions")


def read_predictions(given: Any, known: Known) -> Predictions:
    """From a path or a DataFrame."""
    return replace(_read(given, known), order_is_stated=bool(known.classes))


def _read(given: Any, known: Known) -> Predictions:
    if not isinstance(given, Path):
        return _of_table(_frame_table(given), known)
    if not given.is_file():
        raise InputError(f"{given}: no such file. Check the path after predictions:.")
    if given.suffix.lower() == ".npz":
        return _of_archive(given, known)
    if given.suffix.lower() == ".parquet":
        return _of_table(_parquet_table(given), known)
    return _of_table(read_table(given, _ID_HEADINGS, unnamed_first=_INDEX_HEADINGS[0]), known)
