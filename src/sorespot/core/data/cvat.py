"""A classifier's answers from CVAT: tags, exported as "ImageNet 1.0", on pictures whose names say what they show."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sorespot.core.errors import InputError

SUSPECT = "_suspect: "
"""Begins the name of a tag or a box that only shows a labeller where to look."""
CLASS_LIST = "synsets.txt"
_NAME = re.compile(r"(?P<stem>[a-z]+)-\d+\.(?P<digest>h[0-9a-f]+)\.(?P<id>[^/]+)\.\w+$")
_LINE = re.compile(r"(?P<name>.*\.[A-Za-z]+)(?P<numbers>( +\d+)*) *")


class Tagged(NamedTuple):
    where: str
    id: str
    digest: str
    stem: str
    """Of the table that asked for it, such as "audit"."""
    tags: list[str]


def picture_name(stem: str, place: int, digest: str, sample: str, suffix: str) -> str:
    """CVAT keeps nothing of a picture but its file's name, which has no folders."""
    escaped = re.sub(r"[^\w.-]", lambda match: f"~{ord(match[0]):x}~", sample)
    return f"{stem}-{place:05}.{digest}.{escaped}{suffix}"


def is_export(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".zip" or (suffix == ".txt" and path.with_name(CLASS_LIST).is_file())


def _texts(path: Path) -> dict[str, str]:
    """By file name."""
    try:
        if path.suffix.lower() != ".zip":
            return {file.name: file.read_text("utf-8-sig") for file in (path, path.with_name(CLASS_LIST))}
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name).decode() for name in archive.namelist() if name.endswith(".txt")}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read ({error}). Export it from CVAT again.") from error


def tagged(path: Path) -> Iterator[Tagged]:
    texts = _texts(path)
    if CLASS_LIST not in texts:
        raise InputError(f"{path}: has no {CLASS_LIST}. In CVAT, export the task as ImageNet 1.0, without images.")
    names = texts.pop(CLASS_LIST).splitlines()
    for number, line in enumerate((line for text in texts.values() for line in text.splitlines()), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        parts = _LINE.fullmatch(line)
        places = list(map(int, parts["numbers"].split())) if parts else []
        if not parts or max(places, default=0) >= len(names):
            raise InputError(f"{where}: is not a picture with the numbers of its tags. Export it from CVAT again.")
        tags = [names[place] for place in places if not names[place].startswith(SUSPECT)]
        if ours := _NAME.search(parts["name"]):
            sample = re.sub(r"~([0-9a-f]{1,5})~", lambda match: chr(int(match[1], 16)), ours["id"])
            yield Tagged(where, sample, ours["digest"], ours["stem"], tags)
        else:
            yield Tagged(where, parts["name"].replace('"', ""), "", "", tags)
