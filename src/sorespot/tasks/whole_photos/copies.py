"""Copies of photos for a labelling tool: their names and their content."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
from PIL import Image

from sorespot.core import notices, store
from sorespot.tasks.whole_photos.source import WholePhotos

_SHOWN_BY_BROWSERS = ("JPEG", "PNG", "WEBP", "BMP")
_MOST_COPIED_BYTES = 2_000_000_000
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


def _is_outside(photos: WholePhotos, row: int) -> bool:
    """Whether the data names a file beyond its own folder. A list of photos must not fetch others into a run."""
    listed = PureWindowsPath(photos.listed_ids[row])
    if not listed.root and ".." not in listed.parts:
        return False
    assert photos.path
    folder = photos.path if photos.path.is_dir() else photos.path.parent
    folder = folder.parent if folder.name.lower() == "annotations" else folder
    return not photos.file(row).resolve().is_relative_to(folder)


def to_copy(photos: WholePhotos, rows: np.ndarray) -> np.ndarray:
    """Those whose pictures go into the run folder."""
    is_outside = np.array([_is_outside(photos, row) for row in rows.tolist()], bool)
    if is_outside.any():
        notices.skip(
            "copies of photos outside the data's folder",
            f"{is_outside.sum():,} were not copied for labelling. Give the folder of the photos in place of their list",
        )
    inside = rows[~is_outside]
    readable = inside[np.isin(inside, photos.readable)]
    kept = readable[np.cumsum([photos.file(row).stat().st_size for row in readable.tolist()]) <= _MOST_COPIED_BYTES]
    if left := len(inside) - len(kept):
        notices.skip("copies for labelling", f"{left:,} photos are unreadable or past 2 GB, and were not copied")
    return kept
