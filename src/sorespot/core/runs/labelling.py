"""The offline pages on which chosen rows are labelled."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import notices, randomness, store
from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.data.tables import csv_bytes
from sorespot.core.medium import Preview
from sorespot.core.runs.cvat import Cvat
from sorespot.core.runs.guides import Guide
from sorespot.core.runs.label_studio import LabelStudio
from sorespot.core.runs.report import templates

_SIDE = 448


@dataclass(frozen=True)
class Question:
    row: int
    id: str
    digest: str
    predicted: str | None = None
    """None in an audit, whose labeller must not be swayed."""
    suspected: str | None = None
    confidence: float | None = None
    label: str | None = None
    """The present one, where that is in doubt."""


@dataclass(frozen=True)
class Page:
    name: str
    saves_as: str
    """How the names of its downloads begin."""
    digests: set[str]


def read_pages(run: Path, stem: str) -> list[Page]:
    pages = []
    for file in sorted(run.glob(f"label/{stem}-*.html")):
        if content := re.search(rb'<script type="application/json" id="page">(.*?)</script>', file.read_bytes()):
            page = json.loads(content[1])
            digests = {item["digest"] for item in page["items"]}
            pages.append(Page(page["name"], page.get("saves_as", page["name"]), digests))
    return pages


def previews(source: Source, rows: Sequence[int] | np.ndarray) -> Iterator[Preview]:
    """As the model is given them, in the order of `rows`."""
    for batch in source.batches(np.asarray(rows, int), 16):
        yield from map(source.medium.preview, batch.x, batch.lengths.tolist())


def _whole_previews(source: Source, rows: Sequence[int]) -> list[Preview]:
    """The files themselves where that shows more than the model's crop of them."""
    whole = [(file := source.file(row)) and source.medium.preview_file(file, _SIDE) for row in rows]
    cropped = previews(source, [row for row, preview in zip(rows, whole) if not preview])
    return [preview or next(cropped) for preview in whole]


def _views(source: Source, question: Question, whole: Preview, guide: Guide) -> dict[str, Any]:
    """A trial's halves are shown and played apart."""
    parts = source.inputs_of(np.array([question.row]))[0].tolist()
    views = [whole] if len(parts) == 1 else [one for part in parts for one in _whole_previews(source.inputs, [part])]
    likely = guide.likely.get(question.row, []) if question.predicted is not None else []
    return {"views": [asdict(source.inputs.medium.made_plain(view)) for view in views], "likely": likely}


def page_names(source: Source, stem: str, count: int) -> dict[str, slice]:
    """Pages stay small enough to send by mail."""
    size = max(10, min(250, source.medium.page_values // prod(source.medium.shape)))
    return {f"{stem}-{start // size + 1:03}": slice(start, start + size) for start in range(0, count, size)}


def page_links(source: Source, stem: str, count: int) -> list[tuple[str, str]]:
    pages = page_names(source, stem, count).items()
    return [(f"Label {part.start + 1}–{min(part.stop, count)}", f"label/{name}.html") for name, part in pages]


def asking_order(source: Source, seed: int) -> np.ndarray:
    """A random number for each row. Disagreements are asked in that order, so a later run goes on with the sample."""
    return randomness.salted(source.keys(np.arange(len(source)), seed), "disagreements")


def sample_files(source: Source, classes: Classes, rows: np.ndarray, guide: Guide) -> Iterator[tuple[str, bytes]]:
    """The table and the pages for some disagreements. They show neither answer, which would sway the labeller."""
    questions = [Question(row, source.ids[row], source.digest(row)) for row in rows.tolist()]
    lines = ([rank, question.id, question.digest, ""] for rank, question in enumerate(questions, 1))
    yield "selection.csv", csv_bytes(["rank", "id", "digest", "label"], lines)
    yield from labelling_files(source, classes, {"selection": questions}, guide)


def labelling_files(
    source: Source, classes: Classes, asked: Mapping[str, Sequence[Question]], guide: Guide
) -> Iterator[tuple[str, bytes]]:
    """`asked` holds the questions of "selection" and of "audit", in the order in which their pages follow."""
    parts = [
        (stem, name, questions[part])
        for stem, questions in asked.items()
        for name, part in page_names(source, stem, len(questions)).items()
    ]
    following = dict(pairwise(name for _, name, _ in parts))
    studio = LabelStudio(source, classes)
    cvat = Cvat(classes)
    for stem, name, questions in notices.track(parts, "labelling pages"):
        shown = list(zip(questions, _whole_previews(source, [question.row for question in questions]), strict=True))
        key = store.fingerprint(classes.names, [(question.id, question.digest) for question in questions])
        page = {
            "name": name,
            "key": key,
            "saves_as": f"{name}-{key[:6]}",
            "next": following.get(name),
            "classes": classes.names,
            "several": classes.allows_several,
            "audit": stem == "audit",
            "items": [asdict(question) | _views(source, question, preview, guide) for question, preview in shown],
            "date": str(date.today()),
            **{key: getattr(guide, key) for key in ("title", "question", "allows_other")},
            **{key: list(getattr(guide, key).items()) for key in ("examples", "groups", "alike")},
        }
        html = templates().get_template("labelling.html").render(page=page)
        yield f"label/{name}.html", html.encode(errors="replace")
        for question, preview in shown:
            studio.add(stem, question, preview)
            yield from cvat.add(stem, question, preview)
    if parts:  # a page that is opened as a file can look for nothing but a script
        yield "label/in-a-run.js", b"window.isInARun = true;\n"
    yield from studio.files()
    yield from cvat.files()


def mending_files(source: Source, classes: Classes, questions: Sequence[Question]) -> Iterator[tuple[str, bytes]]:
    """For Label Studio and CVAT: inputs whose `label` is in doubt."""
    studio = LabelStudio(source, classes)
    cvat = Cvat(classes)
    for question, preview in zip(questions, _whole_previews(source, [one.row for one in questions]), strict=True):
        studio.add("suspects", question, preview)
        yield from cvat.add("suspects", question, preview)
    yield from studio.files()
    yield from cvat.files()
