"""Which mask belongs to which picture, by their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sorespot.core import notices
from sorespot.core.data.files import list_files
from sorespot.core.errors import InputError, count, first_few
from sorespot.media.image import Images
from sorespot.tasks.whole_photos.copies import copy_names

MASK_ENDING = re.compile(r"[-_.](mask|seg|segmentation|gt|label|labels|l|pred)$")


def stem_of(name: str) -> str:
    """With its folders."""
    return str(PurePosixPath(name.replace("\\", "/").lower()).with_suffix(""))


def _rows_by_name(ids: Sequence[str]) -> dict[str, set[int]]:
    rows = defaultdict(set)
    for row, (sample, copied) in enumerate(zip(ids, copy_names(ids))):
        stem = PurePosixPath(stem_of(sample))
        for name in (str(stem), stem.name, stem_of(copied), PurePosixPath(sample.lower()).name):
            rows[name].add(row)
    return rows


def _row_of(name: str, rows: dict[str, set[int]], ids: Sequence[str], folder: Path) -> int | None:
    stems = [stem_of(name), PurePosixPath(stem_of(name)).name]
    for stem in [*stems, *(MASK_ENDING.sub("", stem) for stem in stems)]:
        found = sorted(rows.get(stem, ()))
        if len(found) > 1:
            raise InputError(f"{folder / name}: could be the mask of {ids[found[0]]} or {ids[found[1]]}. Rename one.")
        if found:
            return found[0]
    return None


def paired(ids: Sequence[str], folder: Path, names: Sequence[str] | None = None, tell: bool = True) -> dict[int, Path]:
    """By row, the folder's masks. With `tell`, those of no picture are told."""
    rows = _rows_by_name(ids)
    names = list_files(folder, Images.suffixes) if names is None else names
    files: dict[int, Path] = {}
    unused = []
    for name in names:
        row = _row_of(name, rows, ids, folder)
        if row is None:
            unused.append(name)
        elif files.setdefault(row, folder / name) != folder / name:
            raise InputError(f"{folder}: {files[row].name} and {name} are both masks of {ids[row]}. Keep one.")
    if not files:
        raise InputError(
            f"{folder}: none of its masks ({first_few(names, 2) or 'it has none'}) is named for a picture, such as "
            f"{ids[0]}. Give a mask its picture's name, as a PNG."
        )
    if unused and tell:
        notices.warn(f"{folder}: {count(len(unused), 'mask is', 'masks are')} of no picture ({first_few(unused, 3)}).")
    return files
