"""The same questions as pictures to tag in CVAT."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sorespot.core.data.classes import Classes
from sorespot.core.data.cvat import CLASS_LIST, SUSPECT, picture_name
from sorespot.core.medium import Preview
from sorespot.core.signs import visible

if TYPE_CHECKING:
    from sorespot.core.runs.labelling import Question

_LONGEST_NAME = 255  # bytes, on most file systems


def labels_spec(names: Sequence[str], kind: str) -> bytes:
    """What CVAT's raw editor of labels takes."""
    return json.dumps([{"name": name, "type": kind, "attributes": []} for name in dict.fromkeys(names)]).encode()


class Cvat:
    """A tag that was never looked at cannot be told from an answer, so the model's answers are not filled in."""

    def __init__(self, classes: Classes) -> None:
        self._names = [*map(visible, classes.names), classes.none, "_unsure"]
        self._tags: dict[str, list[str]] = {}
        self._left_out = 0

    def add(self, stem: str, question: "Question", preview: Preview) -> Iterator[tuple[str, bytes]]:
        """Gives its picture, as the pages show it."""
        if preview.sound:
            return
        kind, _, content = preview.picture.partition(";base64,")
        suffix = ".png" if kind.endswith("png") else ".jpg"
        name = picture_name(stem, len(self._tags) + 1, question.digest, question.id, suffix)
        if len(name.encode(errors="replace")) > _LONGEST_NAME:
            self._left_out += 1
            return
        self._tags[name] = []
        if question.label is not None:
            self._tags[name] = [visible(question.label), visible(f"{SUSPECT}may be {question.predicted}")]
        yield f"cvat/pictures/{name}", base64.b64decode(content)

    def files(self) -> Iterator[tuple[str, bytes]]:
        if not self._tags:
            return
        names = list(dict.fromkeys([*self._names, *(tag for tags in self._tags.values() for tag in tags)]))
        has_tags = any(self._tags.values())
        yield "cvat/labels.json", labels_spec(names, "tag")
        if has_tags:
            yield "cvat/tags.zip", self._archive(names)
        yield "cvat/README.txt", self._instructions(has_tags).encode()

    def _archive(self, names: list[str]) -> bytes:
        lines = [" ".join([name, *(str(names.index(tag)) for tag in tags)]) for name, tags in self._tags.items()]
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, texts in ((CLASS_LIST, names), ("default.txt", lines)):
                archive.writestr(zipfile.ZipInfo(name), "".join(f"{text}\n" for text in texts))
        return content.getvalue()

    def _instructions(self, has_tags: bool) -> str:
        steps = ["Make a task from pictures/, with labels.json pasted as its raw labels. Keep the files' names."]
        if has_tags:
            steps += [
                "Upload tags.zip to it as ImageNet 1.0. Each picture then has its present label as a tag,",
                f'and the model\'s answer as "{SUSPECT}...". Replace the label where it is wrong; the other may stay.',
            ]
        else:
            steps.append("Tag each picture with its class.")
        steps.append("Export the task as ImageNet 1.0, without images, and give that zip file to --labels.")
        if self._left_out:
            steps.append(f"The ids of {self._left_out:,} inputs are too long for a file's name, so they are not here.")
        return "\n".join([*steps, ""])
