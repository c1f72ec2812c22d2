"""Copies of photos for a labelling tool: their names and their content."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from PIL import Image

from sorespot.core import store
from sorespot.tasks.whole_photos.source import WholePhotos

_SHOWN_BY_BROWSERS = ("JPEG", "PNG", "WEBP", "BMP")
_QUALITY = 95
_PNG_EFFORT = 3


def _kind(name: str) -> str | None:
    return Image.registered_extensions().get(PurePosixPath(name).suffix.lower())


def copy_names(ids: Sequence[str]) -> list[str]:
    """For every photo. The tools' exports drop a file's folders, and some its suffix, so each stem is unique."""
    files = [PurePosixPath(PurePosixPath(sample).name.replace(":", "")) for sample in ids]
    stems = Counter(file.stem.lower() for file in files)
    names = [
        file.name if stems[file.stem.lower()] == 1 else f"{file.stem}-{store.fingerprint(sample)[:8]}{file.suffix}"
        for file, sample in zip(files, ids)
    ]
    return [name if _kind(name) in _SHOWN_BY_BROWSERS else f"{name}.png" for name in names]


def copy_of(photos: WholePhotos, row: int, name: str) -> bytes | None:
    """Upright, and with no metadata, which may tell where and by whom it was taken."""
    if not (picture := photos.picture(row, int(photos.sizes[row].max()))):
        return None
    picture.info = {}
    picture.save(content := io.BytesIO(), _kind(name), quality=_QUALITY, subsampling=0, compress_level=_PNG_EFFORT)
    return content.getvalue()
