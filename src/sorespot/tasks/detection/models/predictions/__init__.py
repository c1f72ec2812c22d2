"""A detector's `predictions:FILE`: telling it from a classifier's, and reading each of its forms."""

from pathlib import Path

from sorespot.core.data.files import list_files
from sorespot.core.errors import InputError
from sorespot.tasks.detection.data.box_table import TABLE_SUFFIXES
from sorespot.tasks.detection.models.predictions.json_files import JSON_SUFFIXES, read_json, read_json_folder
from sorespot.tasks.detection.models.predictions.stored import Stored
from sorespot.tasks.detection.models.predictions.tables import is_table_of_boxes, read_box_predictions
from sorespot.tasks.detection.models.predictions.yolo_text import read_text_files

__all__ = ["Stored", "holds_boxes", "read_stored"]


def holds_boxes(file: str) -> bool:
    """Whether these predictions are a detector's."""
    path = Path(file).expanduser()
    return path.suffix.lower() in ("", *JSON_SUFFIXES) or path.is_dir() or is_table_of_boxes(path)


def _in_folder(folder: Path) -> Stored:
    texts = [name for name in list_files(folder, {".txt"}) if Path(name).name != "classes.txt"]
    if texts or not any(folder.iterdir()):
        return read_text_files(folder, texts)
    if files := list_files(folder, {".json"}):
        return read_json_folder(folder, files)
    raise InputError(f"{folder}: has no .txt files. Give the folder of YOLO predictions, or a .json or .csv file.")


def read_stored(path: Path) -> Stored:
    if path.is_dir():
        return _in_folder(path)
    return read_box_predictions(path) if path.suffix.lower() in TABLE_SUFFIXES else read_json(path)
