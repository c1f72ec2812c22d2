"""YOLO's text files: one for each photo, with a class and a box on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sorespot.core import notices
from sorespot.core.data.files import list_files, splits_among
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError, first_few
from sorespot.media.image import Images
from sorespot.tasks.detection.boxes import Boxes, as_xywh
from sorespot.tasks.detection.data.photos import Listing, reading

_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "labels/classes.txt")
CONFIG_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_SPLITS = ("val", "valid", "validation", "test", "train")
_LARGEST_SHARE = 2  # beyond it, a number is in pixels


def lines_of(file: Path) -> Iterator[tuple[str, list[float]]]:
    """Each with its place, for messages."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        words = line.replace(";", " ").replace(",", "." if "." not in line else " ").split()
        if words and not words[0].startswith("#"):
            where = f"{file}, line {number}"
            try:
                values = list(map(float, words))
            except ValueError:
                raise InputError(f"{where}: not numbers. A line is: class, centre x and y, width, height.") from None
            if not values[0].is_integer() or not 0 <= values[0] < 1e6:
                raise InputError(f"{where}: {words[0]} is not a class's number. They start at 0.")
            if max(values[1:5], default=0) > _LARGEST_SHARE:
                raise InputError(f"{where}: its box is in pixels. Divide by the photo's width and height.")
            yield where, values


def _box(where: str, values: list[float]) -> list[float]:
    """A polygon stands for the box around it."""
    if len(values) == 5:
        return values[1:]
    if len(values) < 7 or len(values) % 2 == 0:
        hint = "With a score, it is a prediction: give its folder as predictions:FOLDER." * (len(values) == 6)
        raise InputError(f"{where}: has {len(values)} numbers, and a label has 5, or a class and a polygon. {hint}")
    points = np.reshape(values[1:], (-1, 2))
    return [*(points.min(0) + points.max(0)) / 2, *np.ptp(points, axis=0)]


def _label_file(image: Path) -> Path | None:
    """Under labels/ in place of the last images/, or else beside it."""
    parts, places = list(image.parent.parts), [image.parent]
    if at := [place for place, part in enumerate(parts) if part.lower() == "images"]:
        places[:0] = [Path(*parts[: at[-1]], name, *parts[at[-1] + 1 :]) for name in ("labels", "Labels")]
    return next((file for place in places if (file := place / f"{image.stem}.txt").is_file()), None)


def is_yolo(folder: Path, images: Sequence[str]) -> bool:
    return any(_label_file(folder.absolute() / name) for name in images)


def _config(path: Path, loader: type[yaml.SafeLoader | yaml.BaseLoader] = yaml.SafeLoader) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), loader) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from error
    with reading(path, "a YOLO data.yaml"):
        return {str(key).lower(): value for key, value in content.items()}


def _names_in(path: Path) -> list[str] | None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return [line.strip() for line in read_text(path).splitlines() if line.strip()]
    with reading(path, "a YOLO data.yaml"):
        names = _config(path, yaml.BaseLoader).get("names")  # as text, or a class "no" would be read as False
        if not isinstance(names, dict):
            return list(map(str, names)) if names else None
        numbered = {int(number): str(name) for number, name in names.items()}
        return [numbered.get(number, f"({number})") for number in range(max(numbered) + 1)]


def _listing(root: Path, files: Sequence[Path], names: list[str] | None) -> Listing:
    labels = [_label_file(file) for file in files]
    lines = [(row, *line) for row, label in enumerate(labels) if label for line in lines_of(label)]
    for _, where, values in lines if names else ():
        if values[0] >= len(names or ()):
            raise InputError(
                f"{where}: has the class {values[0]:g}, but {len(names or ())} are named. "
                "Their numbers start at 0; check whether yours start at 1."
            )
    ids = [file.relative_to(root).as_posix() if file.is_relative_to(root) else file.as_posix() for file in files]
    if any(labels) and (bare := [sample for sample, label in zip(ids, labels) if not label]):
        notices.warn(
            f"photos without a file of labels count as having no object: {len(bare):,} ({first_few(bare, 3)})."
        )
    boxes = as_xywh(np.reshape([_box(where, values) for _, where, values in lines], (-1, 4)), "cxcywh")
    truth = Boxes.of([row for row, *_ in lines], [values[0] for *_, values in lines], boxes)
    return Listing(ids, files, truth if lines else None, names, is_relative=True)


def _common_folder(files: Sequence[Path], otherwise: Path) -> Path:
    return files[0].parent if len({file.parent for file in files}) == 1 else otherwise


def read_yolo_folder(folder: Path, images: Sequence[str]) -> Listing:
    folder = folder.absolute()
    if len(splits := splits_among([name.removeprefix("images/") for name in images])) > 1:
        raise InputError(f"{folder}: holds several parts ({first_few(splits, 3)}). Give the folder of one of them.")
    near = [place / name for place in (folder, *folder.parents[:2]) for name in (*_NAME_FILES, *CONFIG_NAMES)]
    named, files = next(filter(Path.is_file, near), None), [folder / name for name in images]
    return _listing(_common_folder(files, folder), files, _names_in(named) if named else None)


def _place(entry: str, bases: Sequence[Path], config: Path) -> Path:
    """Roboflow writes ../valid/images for a folder that lies beside the file."""
    entry = entry.replace("\\", "/")
    parts = entry.split("/")
    shorter = ["/".join(parts[start:]) for start in range(1, len(parts))]
    tried = [entry.removeprefix("../"), entry, *shorter]
    if not (found := next((base / name for name in tried for base in bases if (base / name).exists()), None)):
        raise InputError(f'{config}: "{entry}" does not exist. Give paths from the folder of that file.')
    return found


def read_yolo(path: Path) -> Listing:
    config, folder = _config(path), path.absolute().parent
    if not (splits := [name for name in _SPLITS if config.get(name)]):
        raise InputError(f"{path}: names no photos. Add a line such as: val: images/val")
    if len({str(config[name]) for name in splits}) > 1:
        notices.warn(f'{path}: its part "{splits[0]}" is used. For another, give that part\'s folder.')
    bases, entries, files = [folder / str(config.get("path") or ""), folder], config[splits[0]], list[Path]()
    for place in (_place(str(entry), bases, path) for entry in (entries if isinstance(entries, list) else [entries])):
        if place.is_dir():
            files += [place / name for name in list_files(place, Images.suffixes)]
        else:
            listed = filter(None, map(str.strip, read_text(place).splitlines()))
            files += [_place(name, [place.parent, *bases], place) for name in listed]
    return _listing(_common_folder(files, folder), files, _names_in(path))
