"""What a file of labels says, line by line: a table, or a Label Studio export."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from sorespot.core.data import cvat, label_studio
from sorespot.core.data.classes import Classes
from sorespot.core.data.tables import PATH_HEADINGS, Table, frame_columns, is_frame, read_table, read_text, table_of
from sorespot.core.errors import InputError

_ID_HEADINGS = ("id", "sample_id")
# Beside a column of file names, these are apt to hold a link, the input itself, or another system's id.
_NAME_HEADINGS = sorted(PATH_HEADINGS, key=lambda heading: heading.startswith(("image", "audio")))
_HISTORY_HEADINGS = ("answer_stamp", "replaces_answers")
_LABEL_HEADINGS = ("label", "choice", "labels", "class")


@dataclass(frozen=True)
class Entry:
    where: str
    id: str
    label: str
    digest: str = ""
    settles: bool = False
    audit: bool = False
    metadata: Mapping[str, str] = field(default_factory=dict, compare=False)
    stamp: str = ""
    """Given by a labelling page to each answer."""
    replaces: tuple[tuple[str, str], ...] = ()
    """The stamps and labels of the earlier answers that it corrects."""


def several(values: Any) -> Sequence[Any]:
    """A list as it is, a single value as a list of one, and None as an empty one."""
    if values is None:
        return []
    return values if isinstance(values, list | tuple) else [values]


def entries(file: Any, classes: Classes | None = None) -> Iterator[Entry]:
    classes = classes or Classes(())
    if is_frame(file):
        return _table(table_of(frame_columns(file), "labels"), classes)
    if hasattr(file, "dropna"):  # a pandas Series
        file = file.dropna().to_dict()
    if isinstance(file, Mapping):
        return (Entry("labels", str(key), classes.text_of(label)) for key, label in file.items())
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"labels: cannot read a {type(file).__name__}. Give a path, or a dict from id to class.")
    if (path := Path(file).expanduser()).suffix.lower() == ".json":
        return _label_studio(path, classes)
    if cvat.is_export(path):
        return _cvat(path, classes)
    return _table(read_table(path, (*_ID_HEADINGS, *PATH_HEADINGS)), classes)


def _table(table: Table, classes: Classes) -> Iterator[Entry]:
    path = table.path
    label_headings = (*_LABEL_HEADINGS, *classes.headings)
    ids = table.column("sample_id", "id", *_NAME_HEADINGS)
    labels = table.column(*label_headings)
    if label_studio.is_export(table.columns) and table.column("sample_id", *PATH_HEADINGS):
        ids = [_task_input(dict(zip(table.columns, row))) for row in zip(*table.columns.values())]
    columns = table.metadata(_NAME_HEADINGS, _LABEL_HEADINGS)
    labels, used = classes.in_table(labels, table)
    columns = {heading: texts for heading, texts in columns.items() if heading not in (*used, *_HISTORY_HEADINGS)}
    if ids is None or labels is None:
        wanted = "id" if ids is None else "label"
        raise InputError(f'{path}: no column is headed "{wanted}", only {", ".join(table.columns)}. Add or rename one.')
    blank = [""] * len(ids)
    digests, settles, audit = (table.column(name) or blank for name in ("digest", "settles", "audit"))
    stamps, replaced = (table.column(name) or blank for name in _HISTORY_HEADINGS)
    for index, (sample, label) in enumerate(zip(ids, labels)):
        where = table.where(index)
        yield Entry(
            where=where,
            id=sample,
            label=label,
            digest=digests[index],
            settles=_ticked(settles[index]),
            audit=_ticked(audit[index]) or path.name == "audit.csv",
            metadata={heading: texts[index] for heading, texts in columns.items()},
            stamp=stamps[index],
            replaces=_replaced(replaced[index], where),
        )


def _replaced(cell: str, where: str) -> tuple[tuple[str, str], ...]:
    try:
        return tuple((str(stamp), str(label)) for stamp, label in json.loads(cell)) if cell else ()
    except (ValueError, TypeError) as error:
        raise InputError(f"{where}: its replaces_answers was changed. Restore that cell, or empty it.") from error


def _ticked(cell: object) -> bool:
    return str(cell).lower() not in ("", "0", "no", "false", "none")


def _cvat(path: Path, classes: Classes) -> Iterator[Entry]:
    for picture in cvat.tagged(path):
        for label in [classes.text_of(picture.tags)] if classes.allows_several and picture.tags else picture.tags:
            yield Entry(picture.where, picture.id, label, picture.digest, audit=picture.stem == "audit")


def _task_input(data: Mapping[str, Any]) -> str:
    sample = label_studio.input_of(data)
    return sample if "sample_id" in data else label_studio.OWN_PREFIX.sub("", sample)


def _task_labels(task: Mapping[str, Any], classes: Classes) -> Iterable[Any]:
    """The answers to one task, in the full JSON export or in the flat JSON-MIN."""
    if "annotations" in task:
        standing = (note for note in task["annotations"] if not note.get("was_cancelled"))
        chosen = [result["value"].get("choices", []) for note in standing for result in note["result"]]
    else:
        flat: Any = next((task[key] for key in _LABEL_HEADINGS if task.get(key) is not None), [])
        chosen = [several(flat.get("choices") if isinstance(flat, dict) else flat)]
    if classes.allows_several:  # the choices of one annotation are then one answer
        return (classes.text_of(choices) for choices in chosen if choices)
    return chain(*chosen)


def _label_studio(path: Path, classes: Classes) -> Iterator[Entry]:
    text = read_text(path)
    try:
        for number, task in enumerate(json.loads(text), 1):
            data = task.get("data", task)
            for label in _task_labels(task, classes):
                has_own_id = "id" in data and "sample_id" not in data and "annotation_id" not in data
                sample = data["id"] if has_own_id else _task_input(data)
                digest = data.get("digest", "")
                audit = _ticked(data.get("audit"))
                yield Entry(f"{path}, task {number}", str(sample), str(label), digest, audit=audit)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a Label Studio export ({type(error).__name__}: {error}). "
            "Export the project as JSON, JSON-MIN or CSV; each task needs its sample_id or its file."
        ) from error
