"""Chosen pictures with the model's masks to start from, for labelling in CVAT."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

import numpy as np

from sorespot.core.runs.cvat import labels_spec
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.data.palette import Palette
from sorespot.tasks.segmentation.models import Segmenter
from sorespot.tasks.segmentation.segmented import in_classes_of
from sorespot.tasks.whole_photos.copies import copy_names, copy_of, to_copy

EXPORT = "cvat/export"
_INSTRUCTIONS = """In CVAT, make a task from pictures/, with labels.json pasted as its raw labels.
Upload prelabels.zip to it as "Segmentation mask 1.1". These are the model's masks: mend them.
Export the task as "Segmentation mask 1.1", unzip that here as export/, and give the folder to --labels.

For another tool, prelabels.zip holds a PNG for each picture, and labelmap.txt names its colours.
Save the mended ones in export/, with the same names, beside that labelmap.txt.
"""


def _archive(masks: Mapping[str, bytes], palette: Palette) -> bytes:
    files = {
        "labelmap.txt": palette.labelmap(),
        "ImageSets/Segmentation/default.txt": "".join(f"{stem}\n" for stem in masks).encode(errors="replace"),
        **{f"SegmentationClass/{stem}.png": png for stem, png in masks.items()},
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # with no date, so that a run repeats
    return content.getvalue()


def labelling_files(segmenter: Segmenter, pictures: Pictures, rows: np.ndarray) -> Iterator[tuple[str, bytes]]:
    """The model runs again on these, as only small masks are kept."""
    names = copy_names(pictures.ids)
    palette = Palette.of(pictures.coding)
    masks = {}
    for row in to_copy(pictures, rows).tolist():
        answer = in_classes_of(pictures, segmenter, segmenter.answer(pictures, row, pictures.sizes[row].tolist()))
        if answer and (content := copy_of(pictures, row, names[row])):
            masks[PurePosixPath(names[row]).stem] = palette.png(answer.mask)
            yield f"cvat/pictures/{names[row]}", content
    yield "cvat/prelabels.zip", _archive(masks, palette)
    yield "cvat/labels.json", labels_spec(list(palette.labels.values()), "any")
    yield "cvat/README.txt", _INSTRUCTIONS.encode()
