"""A model's outputs, as a table or an archive holds them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np

from sorespot.core.data.classes import Classes, special_label
from sorespot.core.data.metadata import as_texts, heading_of
from sorespot.core.data.tables import LABEL_HEADINGS, PATH_HEADINGS, Table, read_table, table_of
from sorespot.core.errors import InputError, first_few, first_line

_ID_HEADINGS = ("id", "sample_id", *PATH_HEADINGS)
_ANSWER_HEADINGS = ("predicted", "prediction", "pred", "predicted_label", "predicted_class", "pred_label", "y_pred")
_CONFIDENCE_HEADINGS = ("confidence", "conf", "score", "probability", "prob")
_NOT_CLASSES = {*_ID_HEADINGS, *_ANSWER_HEADINGS, *_CONFIDENCE_HEADINGS, *LABEL_HEADINGS}
_NOT_CLASSES |= {"y", "y_true", "target", "true_label", "correct", "index", "fold", "unnamed:_0", "__index_level_0__"}
_PREFIX = re.compile(r"(?i)(?:(?:prob(?:a|s|ability)?|p|scores?|logits?|pred|conf|class)[ _.:(\[-]+|(?:p|logit)(?=\d))")
_ROUNDING = 0.005  # of each probability, where a table has two decimals
_MOST_ROUNDING = 0.1  # of their sum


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


def _numbers(cells: Sequence[str]) -> np.ndarray | None:
    """None for a column of text."""
    texts = np.array([cell.replace(",", ".") for cell in cells], str)
    try:
        return texts.astype(float)
    except ValueError:
        texts = np.array(["nan" if special_label(text) is not None else text for text in texts.tolist()])
    try:
        return np.char.rstrip(texts, "% ").astype(float) / np.where(np.char.endswith(texts, "%"), 100, 1)
    except ValueError:
        return None


def _slack(scores: np.ndarray) -> float:
    """How far rounding may move a row's sum."""
    return min(_ROUNDING * scores.shape[1], _MOST_ROUNDING) + 1e-6


def _as_probabilities(scores: np.ndarray) -> np.ndarray | None:
    """If each row adds up to 1, or to 100. Beside other numbers, an empty cell is then 0."""
    filled = ~np.isnan(scores).all(1)
    sums, slack = np.nansum(scores[filled], 1), _slack(scores)
    for whole in (1, 100) if scores.shape[1] > 1 and not (scores < 0).any() else ():
        if (np.abs(sums / whole - 1) <= slack).all():
            return np.where(filled[:, None], np.nan_to_num(scores), np.nan) / whole
    return None


def _scored(name: str, ids: Sequence[str], scores: np.ndarray, classes: Sequence[str], task: object) -> Predictions:
    if not np.isfinite(scores).any():
        raise InputError(f"{name}: holds no scores. Give a row for each input.")
    if (probabilities := _as_probabilities(scores)) is not None:
        return Predictions(name, ids, probabilities, classes, "probabilities")
    if np.nanmin(scores) >= 0 and scores.shape[1] > 1:
        odd = np.flatnonzero((np.abs(np.nansum(scores, 1) - 1) > _slack(scores)) & ~np.isnan(scores).all(1))
        if len(odd) <= len(scores) / 4 and (not task or np.nanmax(scores) > 1):
            raise InputError(
                f'{name}: the scores of "{ids[odd[0]]}" do not add up to 1, as most rows\' do. Mend it, or if it is a '
                "total, delete it."
            )
    if np.nanmin(scores) < 0 or np.nanmax(scores) > 1:
        return Predictions(name, ids, np.where(np.isneginf(scores), -1e4, scores), classes, "logits")
    if scores.shape[1] > 1 and not task:
        raise InputError(
            f"{name}: its scores ({first_few(classes, 4)}) lie in 0..1, and do not add up to 1. If an input can have "
            "several labels, give --task multi-label. If some columns are no classes, name the classes with "
            "--classes. Else give --task classification."
        )
    return Predictions(name, ids, scores, classes, "probabilities")


def _class_name(title: str) -> str:
    prefix = _PREFIX.match(title)
    return title[prefix.end() :].removesuffix({"(": ")", "[": "]"}.get(prefix[0][-1], "")) if prefix else title


def _class_columns(table: Table, stated: Sequence[str], labels: Sequence[str]) -> dict[str, np.ndarray]:
    """By class name. `stated` are the classes that the user named, and `labels` those that the data has."""
    known = Classes(stated or labels)
    titles = {heading: table.titles.get(heading, heading) for heading in table.columns}
    is_class = {heading: known.find(title) in range(len(known.names)) for heading, title in titles.items()}
    titles = {heading: title for heading, title in titles.items() if heading not in _NOT_CLASSES or is_class[heading]}
    marked = {heading: _PREFIX.match(title) for heading, title in titles.items() if not is_class[heading]}
    if prefixes := [prefix[0].lower() for prefix in marked.values() if prefix]:
        commonest = max(prefixes, key=prefixes.count)
        if prefixes.count(commonest) > sum(is_class.values()):
            titles = {heading: _class_name(t) for heading, t in titles.items() if t.lower().startswith(commonest)}
            is_class = dict.fromkeys(titles, True)
    columns = {}
    for heading, title in titles.items():
        if (numbers := _numbers(table.columns[heading])) is not None:
            columns[title] = numbers
        elif is_class[heading]:
            at = next(at for at, cell in enumerate(table.columns[heading]) if _numbers([cell]) is None)
            raise InputError(f'{table.where(at)}: the score "{table.columns[heading][at]}" is not a number.')
    named = {known.find(title): numbers for title, numbers in columns.items()}
    if stated and all(position in named for position in range(len(stated))):
        return {name: named[position] for position, name in enumerate(stated)}
    surely = {title for heading, title in titles.items() if is_class[heading]}
    fractional = {t: v for t, v in columns.items() if t in surely or (v % 1 > 0).any() or not (v != 0).any()}
    within_one = {title: v for title, v in fractional.items() if not ((v < 0) | (v > 1)).any()}
    for some in filter(None, ({t: v for t, v in columns.items() if t in surely}, columns, fractional, within_one)):
        if _as_probabilities(np.stack(list(some.values()), 1)) is not None:
            return {title: v for title, v in columns.items() if title in some or (v == 0).all()}
    return {title: numbers for title, numbers in fractional.items() if not np.isnan(numbers).all()}


def _every_class(seen: Sequence[str], labels: Sequence[str]) -> list[str]:
    known = Classes(labels)
    names = sorted({*labels, *(name for name in seen if known.find(name) is None)})
    numbers = _numbers(names)
    are_positions = (
        numbers is not None and names and (numbers % 1 == 0).all() and 0 <= numbers.min() <= numbers.max() < 1e5
    )
    return list(map(str, range(int(numbers.max()) + 1))) if numbers is not None and are_positions else names


def _of_answers(table: Table, ids: Sequence[str], answers: Sequence[str], names: Sequence[str]) -> Predictions:
    name, cells = str(table.path), table.column(*_CONFIDENCE_HEADINGS)
    if cells is None or (confidence := _numbers(cells)) is None:
        raise InputError(
            f'{name}: needs a "confidence" column of numbers beside "predicted", or a score for each class.'
        )
    if len(names) < 2:
        raise InputError(f"{name}: names only one class. Name them all with --classes.")
    chosen, count = Classes(names).named(answers, table.where), len(names)
    confidence = np.where(chosen >= 0, confidence / (100 if np.nanmax(confidence, initial=0) > 1.5 else 1), np.nan)
    if len(odd := np.flatnonzero((confidence < 1 / count - _ROUNDING) | (confidence > 1 + _ROUNDING))):
        raise InputError(
            f"{table.where(odd[0])}: the likeliest of {count} classes cannot have a confidence of {cells[odd[0]]}. If "
            "the column is one class's probability, head it with that class. If classes are missing, give --classes."
        )
    confidence = confidence.clip(1 / count + 1e-6, 1)[:, None]
    scores = np.where(np.arange(count) == chosen[:, None], confidence, (1 - confidence) / (count - 1))
    return Predictions(name, ids, scores, names, "probabilities", is_complete=count == 2)


def _of_table(table: Table, stated: Sequence[str], labels: Sequence[str], task: object) -> Predictions:
    name, ids, answers = str(table.path), table.column(*_ID_HEADINGS), table.column(*_ANSWER_HEADINGS)
    if ids is None:
        raise InputError(f'{name}: no column is headed "id" or "path". Add one that names each input.')
    if not ids:
        raise InputError(f"{name}: holds no scores. Give a row for each input.")
    columns = _class_columns(table, stated, labels)
    if answers is None and not columns and table.column(*_CONFIDENCE_HEADINGS):
        answers = table.column(*LABEL_HEADINGS)  # as many services name their answer
    chosen = sorted({answer for answer in answers or () if special_label(answer) is None})
    names = list(stated or _every_class(chosen, labels))
    if len(columns) == 1 and len(names) == 2 and (position := Classes(names).find(*columns)) is not None:
        one = _scored(name, ids, np.stack(list(columns.values()), 1), names, task)
        other = 1 - one.scores if one.output == "probabilities" else -one.scores
        return replace(one, scores=one.scores if position else other, answers=answers)
    if set(columns) == set(numbers := list(map(str, range(len(columns))))) and list(columns) != list(stated):
        columns = dict(zip(stated if len(stated) == len(numbers) else numbers, map(columns.__getitem__, numbers)))
    if answers is not None and (len(columns) < 2 or any(Classes(columns).find(one) is None for one in chosen)):
        return _of_answers(table, ids, answers, names)
    if len(columns) < 2 or (stated and list(columns) != list(stated)):
        raise InputError(
            f"{name}: needs a column of scores for each class ({first_few(names, 4) or 'by its name'}), or the columns "
            f'"predicted" and "confidence". It has {first_few(list(table.columns), 8)}.'
        )
    return replace(_scored(name, ids, np.stack(list(columns.values()), 1), list(columns), task), answers=answers)


def _of_archive(path: Path, stated: Sequence[str], task: object) -> Predictions:
    try:
        with np.load(path) as archive:
            ids, scores = as_texts(archive["id"].tolist()), archive["scores"].astype(float)
            names = stated or as_texts(archive["classes"].tolist() if "classes" in archive else ())
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(
            f'{path}: needs the arrays "id" and "scores", without objects ({first_line(error)}).'
        ) from error
    if scores.ndim > 2 or scores.shape[:1] != (len(ids),) or not len(ids):
        raise InputError(f"{path}: {len(ids)} ids, but scores of shape {scores.shape}. Give a row for each id.")
    scores = scores.reshape(len(ids), -1)
    return _scored(str(path), ids, scores, names or list(map(str, range(max(2, scores.shape[1])))), task)


def _typed_table(columns: Mapping[Any, Sequence[object]], name: str) -> Table:
    table = table_of({heading_of(str(title)): cells for title, cells in columns.items()}, name)
    return replace(table, titles={heading_of(str(title)): str(title).strip() for title in columns})


def _parquet_table(path: Path) -> Table:
    import pyarrow.parquet

    try:
        return _typed_table(pyarrow.parquet.read_table(path).to_pydict(), str(path))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a Parquet file ({first_line(error)}). Write it again.") from error


def _frame_table(frame: Any) -> Table:
    has_ids = any(heading_of(str(title)) in _ID_HEADINGS for title in frame.columns)
    frame = (frame if has_ids else frame.rename_axis("id").reset_index()).astype(object)
    return _typed_table(frame.where(frame.notna(), None).to_dict("list"), "predictions")


def read_predictions(given: Any, stated: Sequence[str], labels: Sequence[str], task: object) -> Predictions:
    """From a path or a DataFrame. The user may have `stated` the classes and the `task`; the data has `labels`."""
    if not isinstance(given, Path):
        return _of_table(_frame_table(given), stated, labels, task)
    if not given.is_file():
        raise InputError(f"{given}: no such file. Check the path after predictions:.")
    if given.suffix.lower() == ".npz":
        return _of_archive(given, stated, task)
    table = _parquet_table(given) if given.suffix.lower() == ".parquet" else read_table(given, _ID_HEADINGS)
    return _of_table(table, stated, labels, task)
