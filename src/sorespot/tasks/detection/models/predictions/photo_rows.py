"""Which of the data's photos each prediction is for."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from sorespot.core.data.files import is_split
from sorespot.core.data.ids import Names
from sorespot.core.data.prediction_rows import is_of_other_data
from sorespot.core.errors import InputError
from sorespot.media.image import Images
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.data.coco import id_text
from sorespot.tasks.detection.models.predictions.stored import Key


def photo_rows(keys: Sequence[Key], photos: Photos) -> np.ndarray:
    """Each key's row, or -1. A file's name says more than an id, which each export numbers afresh."""
    by_id = {id_text(sample): row for row, sample in enumerate(photos.image_ids or ())}
    by_name = Names(photos.listed_ids)

    def named(name: str) -> list[int]:
        return by_name.rows(name) or by_name.rows(Path(name.replace("\\", "/")).name)

    # An id may be a file's name. One reading holds for the whole file: ids, unless names fit far more of it.
    bare = [sample for sample, file in keys if not file]
    has_ids = sum(sample in by_id for sample in bare)
    are_ids = has_ids == len(bare) or 2 * has_ids >= max(1, sum(bool(named(sample)) for sample in bare))

    def row_of(sample: str, file: str) -> int:
        if not file and are_ids:
            return by_id.get(sample, -1)
        if len(found := named(file or sample)) > 1:
            raise InputError(f'a prediction for "{file or sample}" fits several photos of {photos.name}.')
        return found[0] if found else -1

    rows = np.array([row_of(*key) for key in keys], int)
    return _without_other_parts(rows, [file for _, file in keys], photos, by_name)


def _without_other_parts(rows: np.ndarray, files: Sequence[str], photos: Photos, by_name: Names) -> np.ndarray:
    """A data set's parts often use the same names for their files, and only their folders tell them apart."""
    under = defaultdict(list)
    for at, file in enumerate(files):
        if file and rows[at] >= 0 and not by_name.rows(file):
            under[PurePosixPath(file.replace("\\", "/")).parent.as_posix()].append(at)
    for folder, places in under.items():
        if is_of_other_data(folder, {rows[at]: files[at] for at in places}, photos):
            rows[places] = -1
    return rows


def _folders_of_parts(own: Path) -> list[Path]:
    """A folder of photos, and its like for each other part: test/images for val/images."""
    part = next((folder for folder in (own, own.parent) if is_split(folder.name)), None)
    if part is None:
        return [own]
    return [other / own.relative_to(part) for other in sorted(part.parent.glob("*")) if is_split(other.name)]


def part_holding(names: Sequence[str], photos: Photos) -> Path | None:
    """The folder of the same data set in which all those photos lie, if there is one."""
    wanted = {PurePosixPath(name.replace("\\", "/")).name for name in names}
    own = photos.file(0).parent
    listed = {photos.file(row) for row in range(len(photos))}
    for folder in _folders_of_parts(own):
        others = [file for file in folder.glob("*") if file not in listed and file.suffix.lower() in Images.suffixes]
        if wanted <= {name for file in others for name in (file.name, file.stem)}:
            return folder
    return None
