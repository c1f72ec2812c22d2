"""Photos and their labelled boxes, from COCO's, YOLO's and Pascal VOC's files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sorespot.core.data.files import list_files
from sorespot.core.errors import InputError, first_few
from sorespot.media.image import Images
from sorespot.tasks.detection.data.coco import read_coco
from sorespot.tasks.detection.data.photos import Listing, Photos, unlabelled
from sorespot.tasks.detection.data.voc import read_voc, read_voc_part
from sorespot.tasks.detection.data.yolo import is_yolo, read_yolo, read_yolo_folder
from sorespot.tasks.detection.data.yolo_config import config_in, is_yaml

__all__ = ["Photos", "open_photos"]


def _config_of(folder: Path, names: Sequence[str], images: Sequence[str]) -> Path | None:
    """The data.yaml that lists the folder's parts. An archive may have put it in a subfolder, with all the photos."""
    for place in sorted({Path(name).parent for name in names if is_yaml(name)}):
        has_the_photos = all(Path(image).is_relative_to(place) for image in images)
        if has_the_photos and (config := config_in(folder / place)) and config.parts:
            return config.file
    return None


def _in_folder(folder: Path) -> Listing:
    names = list_files(folder, Images.suffixes | {".json", ".xml", ".txt", ".yaml", ".yml"})
    of_kind = {kind: [name for name in names if name.lower().endswith(kind)] for kind in (".json", ".xml")}
    images = [name for name in names if Path(name).suffix.lower() in Images.suffixes]
    if "tests.json" in names and "summary.json" in names:
        if not images:
            raise InputError(f"{folder}: this suite has no test, as its search found none.")
        return read_coco(folder / "tests.json")
    if config := _config_of(folder, names, images):
        return read_yolo(config)
    if of_kind[".xml"]:
        return read_voc(folder, of_kind[".xml"], images)
    if is_yolo(folder, images):
        return read_yolo_folder(folder, images)
    match [name for name in of_kind[".json"] if b'"annotations"' in (folder / name).read_bytes()]:
        case []:
            return unlabelled(folder, images)
        case [only]:
            return read_coco(folder / only)
        case several:
            raise InputError(f"{folder}: has several COCO files ({first_few(several, 3)}). Give one of them.")


def open_photos(data: Any, role: str = "data") -> Photos:
    if isinstance(data, Photos):
        return data
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"{role}: a detector's data is a path, and not a {type(data).__name__}. Save it as COCO JSON.")
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    readers = {".json": read_coco, ".yaml": read_yolo, ".yml": read_yolo}
    if "ImageSets" in path.absolute().parts:
        readers[".txt"] = read_voc_part
    if not (reader := _in_folder if path.is_dir() else readers.get(path.suffix.lower())):
        raise InputError(
            f"{path}: not a detector's data. Give a COCO JSON file, a YOLO data.yaml or folder, a Pascal VOC folder, "
            "or a folder of photos. Unpack an archive first."
        )
    return Photos(reader(path), path)
