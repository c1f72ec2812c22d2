"""Ways to label chosen rows: offline pages, and tasks for Label Studio."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import prod
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from sorespot import notices, store
from sorespot.data import Source
from sorespot.media.medium import Preview
from sorespot.runs.report import templates


@dataclass(frozen=True)
class Question:
    row: int
    id: str
    digest: str
    predicted: str | None = None
    """None in an audit, whose labeller must not be swayed."""
    suspected: str | None = None
    confidence: float | None = None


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
    whole = [(file := source.file(row)) and source.medium.preview_file(file) for row in rows]
    cropped = previews(source, [row for row, preview in zip(rows, whole) if not preview])
    return [preview or next(cropped) for preview in whole]


def page_names(source: Source, stem: str, count: int) -> dict[str, slice]:
    """Pages stay small enough to send by mail."""
    size = 250 if len(source.medium.shape) > 1 else max(10, min(250, 4_000_000 // prod(source.medium.shape)))
    return {f"{stem}-{start // size + 1:03}": slice(start, start + size) for start in range(0, count, size)}


def labelling_files(
    source: Source, classes: Sequence[str], stem: str, questions: Sequence[Question]
) -> Iterator[tuple[str, bytes]]:
    tasks = []
    for name, part in notices.track(page_names(source, stem, len(questions)).items(), "labelling pages"):
        asked = questions[part]
        shown = _whole_previews(source, [question.row for question in asked])
        key = store.fingerprint(classes, [(question.id, question.digest) for question in asked])
        page = {
            "name": name,
            "key": key,
            "saves_as": f"{name}-{key[:6]}",
            "classes": classes,
            "audit": stem == "audit",
            "items": [asdict(question) | asdict(preview) for question, preview in zip(asked, shown, strict=True)],
        }
        yield (
            f"label/{name}.html",
            templates().get_template("labelling.html").render(page=page).encode(errors="replace"),
        )
        tasks += [_task(source, question, preview) for question, preview in zip(asked, shown)]
    if tasks:
        yield f"label-studio/{stem}-tasks.json", json.dumps(tasks).encode()


def _task(source: Source, question: Question, preview: Preview) -> dict[str, object]:
    file, kind = source.file(question.row), source.medium.name
    link = f"/data/local-files/?d={quote(file.as_posix().lstrip('/'), errors='replace')}" if file else None
    data = {kind: link or preview.sound or preview.picture, "sample_id": question.id, "digest": question.digest}
    if question.predicted is None:
        return {"data": data | {"audit": "yes"}}
    choice = {"from_name": "label", "to_name": kind, "type": "choices", "value": {"choices": [question.predicted]}}
    return {
        "data": data,
        "predictions": [{"model_version": "sorespot", "score": question.confidence, "result": [choice]}],
    }


def label_studio_config(source: Source, classes: Sequence[str]) -> bytes:
    view, kind = ElementTree.Element("View"), source.medium.name
    ElementTree.SubElement(view, kind.capitalize(), name=kind, value=f"${kind}")
    choices = ElementTree.SubElement(view, "Choices", name="label", toName=kind, choice="single")
    for name in [*classes, "_other", "_unsure"]:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return bytes(ElementTree.tostring(view, "utf-8"))
