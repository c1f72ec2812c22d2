"""The same questions as tasks for Label Studio."""

import json
from collections import defaultdict
from collections.abc import Iterator
from os.path import normpath
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote
from xml.etree import ElementTree

from sorespot.core.data import Source
from sorespot.core.data.classes import Classes
from sorespot.core.medium import Preview
from sorespot.core.runs.xml_files import xml_bytes
from sorespot.core.signs import visible

if TYPE_CHECKING:
    from sorespot.core.runs.labelling import Question

_MOST_BYTES = 200_000_000
"""Label Studio refuses a file of over 250 MB."""


def _within_limit(tasks: list[dict[str, object]]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for text in map(json.dumps, tasks):
        if part and size + len(text) > _MOST_BYTES:
            yield part
            part = []
            size = 0
        part.append(text)
        size += len(text) + 2
    yield part


class LabelStudio:
    def __init__(self, pool: Source, classes: Classes) -> None:
        self._pool = pool
        self._classes = classes
        self._kind = pool.medium.name
        self._several = classes.allows_several
        self._root = pool.path and (pool.path if pool.path.is_dir() else pool.path.parent)
        self._tasks: dict[str, list[dict[str, object]]] = defaultdict(list)
        self._storages: set[Path] = set()

    def add(self, stem: str, question: "Question", preview: Preview) -> None:
        content = self._link(question.row) or preview.sound or preview.picture
        data = {self._kind: content, "sample_id": question.id, "digest": question.digest}
        if question.predicted is None:
            self._tasks[stem].append({"data": data | {"audit": "yes"} if stem == "audit" else data})
            return
        if question.label is not None:
            data["doubt"] = visible(f"Labelled {question.label}, but it may be {question.predicted}.")
        predicted = visible(question.label or question.predicted)  # as config.xml has it
        value = {"choices": predicted.split(";") if self._several else [predicted]}
        choice = {"from_name": "label", "to_name": self._kind, "type": "choices", "value": value}
        prediction = {"model_version": "sorespot", "score": question.confidence, "result": [choice]}
        self._tasks[stem].append({"data": data, "predictions": [prediction]})

    def files(self) -> Iterator[tuple[str, bytes]]:
        for stem, tasks in self._tasks.items():
            for number, part in enumerate(_within_limit(tasks), 1):
                yield f"label-studio/{stem}{f'-{number}' * (number > 1)}-tasks.json", f"[{', '.join(part)}]".encode()
        yield "label-studio/config.xml", self._config()
        yield "label-studio/README.txt", self._instructions().encode(errors="replace")

    def _link(self, row: int) -> str | None:
        """Label Studio serves only subfolders of its root. A wider root would expose more than the pool."""
        root = self._root
        file = self._pool.file(row)
        if not root or not file or Path.home().is_relative_to(root):
            return None
        if root not in (file := Path(normpath(file))).parent.parents:
            return None
        relative = file.relative_to(root)
        self._storages.add(root / relative.parts[0])
        return f"/data/local-files/?d={quote(relative.as_posix(), errors='replace')}"

    def _config(self) -> bytes:
        view = ElementTree.Element("View")
        if "suspects" in self._tasks:
            ElementTree.SubElement(view, "Header", value="$doubt")
        ElementTree.SubElement(view, self._kind.capitalize(), name=self._kind, value=f"${self._kind}")
        how = "multiple" if self._several else "single"
        choices = ElementTree.SubElement(view, "Choices", name="label", toName=self._kind, choice=how)
        for name in [*self._classes.names, self._classes.none, "_unsure"]:
            ElementTree.SubElement(choices, "Choice", value=name)
        return xml_bytes(view)

    def _instructions(self) -> str:
        serving = ["The tasks hold their inputs, so local file serving can stay off."]
        if self._storages:
            serving = [
                "The tasks link to files of the pool. Start Label Studio with these environment variables:",
                "    LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true",
                f"    LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={self._root}",
                "In the project's settings, add each of these as a source storage of local files, and do not sync it:",
                *(f"    {folder}" for folder in sorted(self._storages)),
            ]
        steps = [
            "Paste config.xml as the project's labelling interface, and import each *-tasks.json.",
            "Export the answers as JSON, JSON-MIN or CSV, and give that file to --labels.",
        ]
        return "\n".join([*serving, "", *steps, ""])
