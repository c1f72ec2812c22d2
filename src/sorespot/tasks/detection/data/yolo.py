"""YOLO's text files: one for each photo, with a class and a box on each line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sorespot.core import notices
from sorespot.core.data.files import refuse_several_splits
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError, count, first_few
from sorespot.tasks.detection.boxes import Boxes, as_xywh
from sorespot.tasks.detection.data.foreign import refuse_foreign
from sorespot.tasks.detection.data.photos import Listing
from sorespot.tasks.detection.data.yolo_config import (
    MOST_UNUSED_NUMBERS,
    VALIDATION_KEYS,
    Config,
    config_near,
    read_config,
)
from sorespot.tasks.detection.data.yolo_parts import config_listing, held_out_photos, listed_photos

_LARGEST_SHARE = 2  # beyond it, a number is in pixels
_CLASS_AND_BOX = 5
_VISIBILITIES = (0, 1, 2)
KEYPOINT_REACH = 0.6  # from a box's centre, as a share of its sides: a little past its edge


@dataclass(frozen=True)
class _Line:
    row: int
    """Of its photo."""
    where: str
    values: tuple[float, ...]

    @property
    def label(self) -> int:
        return int(self.values[0])


def lines_of(file: Path) -> Iterator[tuple[str, list[float]]]:
    """Each with its place, for messages."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        words = line.replace(";", " ").replace(",", "." if "." not in line else " ").split()
        if words and not words[0].startswith("#"):
            where = f"{file}, line {number}"
            try:
                values = list(map(float, words))
            except ValueError:
                refuse_foreign(file)
                raise InputError(f"{where}: not numbers. A line is: class, centre x and y, width, height.") from None
            if not values[0].is_integer() or not 0 <= values[0] < 1e6:
                raise InputError(f"{where}: {words[0]} is not a class's number. They start at 0.")
            if max(values[1:5], default=0) > _LARGEST_SHARE:
                raise InputError(f"{where}: its box is in pixels. Divide by the photo's width and height.")
            yield where, values


def _box(line: _Line, keypoint_values: int | None) -> tuple[float, ...]:
    """Its centre and size. A polygon stands for the box around it."""
    size = len(line.values)
    if size in (_CLASS_AND_BOX, _CLASS_AND_BOX + (keypoint_values or 0)):
        return line.values[1:_CLASS_AND_BOX]
    if keypoint_values:
        raise InputError(
            f"{line.where}: has {size} numbers, but kpt_shape asks for {_CLASS_AND_BOX + keypoint_values}."
        )
    if size < 7 or size % 2 == 0:
        hint = " With a score, it is a prediction: give its folder as predictions:FOLDER." if size == 6 else ""
        raise InputError(f"{line.where}: has {size} numbers, and a label has 5, or a class and a polygon.{hint}")
    points = np.reshape(line.values[1:], (-1, 2))
    return (*(points.min(0) + points.max(0)) / 2, *np.ptp(points, axis=0))


def is_box_with_points(values: np.ndarray) -> bool:
    """Whether the later points lie in the box, and its size, taken for a second corner, lies far from them."""
    centre, size, *rest = values.reshape(-1, 2)
    points = np.array([centre, *(point for point in rest if (point > 0).all())])
    are_inside = (np.abs(points - centre) <= KEYPOINT_REACH * size).all()
    return bool(are_inside and np.abs(size - centre).max() > 2 * np.ptp(points, axis=0).max())


def _refuse_unstated_keypoints(lines: Sequence[_Line]) -> None:
    """Without kpt_shape they would pass for polygons."""
    sizes = {len(line.values) for line in lines}
    if len(sizes) != 1 or (further := sizes.pop() - _CLASS_AND_BOX) < 2:
        return
    table = np.array([line.values[1:] for line in lines])
    if further % 3 == 0 and np.isin(table[:, 6::3], _VISIBILITIES).all():
        shape = [further // 3, 3]
    elif further % 2 == 0 and np.mean([is_box_with_points(values) for values in table]) > 0.5:
        shape = [further // 2, 2]
    else:
        return
    raise InputError(f"{lines[0].where}: seems to be a box with keypoints. Say so in a data.yaml: kpt_shape: {shape}")


def _check_classes(lines: Sequence[_Line], config: Config | None) -> None:
    last = max(lines, key=lambda line: line.label)
    names = config.names if config else None
    size = len(names) if names else config.class_count if config else None
    if config and size is not None and last.label >= size:
        stated = f"{size} are named" if names else f"{config.file.name} counts {count(size, 'class', 'classes')}"
        raise InputError(
            f"{last.where}: has the class {last.label}, but {stated}. "
            "Their numbers start at 0; check whether yours start at 1."
        )
    if not names and last.label - len({line.label for line in lines}) > MOST_UNUSED_NUMBERS:
        raise InputError(f"{last.where}: has the class {last.label}. Number the classes from 0, or name them all.")


def _truth(lines: Sequence[_Line], keypoint_values: int | None, ids: Sequence[str]) -> Boxes:
    """A line that repeats one of its file is dropped, as Ultralytics drops it."""
    if not keypoint_values:
        _refuse_unstated_keypoints(lines)
    kept: dict[object, tuple[_Line, tuple[float, ...]]] = {}
    repeating = []
    for line in lines:
        box = _box(line, keypoint_values)
        key = line.row, line.values  # two polygons may have one box
        if key in kept:
            repeating.append(ids[line.row])
        kept[key] = line, box
    if repeating:
        photos = first_few(list(dict.fromkeys(repeating)), 3)
        notices.skip("repeated labels", f"{count(len(repeating), 'box', 'boxes')} left out ({photos})")
    distinct, boxes = zip(*kept.values())
    return Boxes.of([one.row for one in distinct], [one.label for one in distinct], as_xywh(np.array(boxes), "cxcywh"))


def _label_file(image: Path) -> Path | None:
    """Under labels/ in place of the last images/, or else beside it."""
    parts = list(image.parent.parts)
    places = [image.parent]
    if at := [place for place, part in enumerate(parts) if part.lower() == "images"]:
        places[:0] = [Path(*parts[: at[-1]], name, *parts[at[-1] + 1 :]) for name in ("labels", "Labels")]
    return next((file for place in places if (file := place / f"{image.stem}.txt").is_file()), None)


def is_yolo(folder: Path, images: Sequence[str]) -> bool:
    return any(_label_file(folder.absolute() / name) for name in images)


def _listing(folder: Path, files: Sequence[Path], config: Config | None) -> Listing:
    root = files[0].parent if len({file.parent for file in files}) == 1 else folder
    ids = [file.relative_to(root).as_posix() if file.is_relative_to(root) else file.as_posix() for file in files]
    return _with_labels(folder, ids, files, [_label_file(file) for file in files], config)


def _with_labels(
    folder: Path, ids: Sequence[str], files: Sequence[Path], labels: Sequence[Path | None], config: Config | None
) -> Listing:
    names = config.names if config else None
    lines = [
        _Line(row, where, tuple(values)) for row, file in enumerate(labels) if file for where, values in lines_of(file)
    ]
    if any(labels) and (bare := [sample for sample, label in zip(ids, labels) if not label]):
        notices.warn(
            f"photos without a file of labels count as having no object: {len(bare):,} ({first_few(bare, 3)})."
        )
    if not lines:
        return Listing(ids, files, None, names, is_relative=True)
    _check_classes(lines, config)
    if not names:
        notices.skip(
            "names of the labels' classes",
            f"none were found for {folder.name}, so its numbers are taken as the model's. List them in a classes.txt",
        )
    truth = _truth(lines, config.keypoint_values if config else None, ids)
    return Listing(ids, files, truth, names, is_relative=True, label_files=list(filter(None, labels)))


def _darknets_held_out_list(folder: Path) -> Path | None:
    """Darknet keeps all photos together, and lists each part in a text file."""
    lists = (folder / f"{part}.txt" for part in (*VALIDATION_KEYS, "test"))
    if not (folder / "train.txt").is_file():
        return None
    return next((file for file in lists if file.is_file() and read_text(file).strip()), None)


def read_yolo_folder(folder: Path, images: Sequence[str]) -> Listing:
    folder = folder.absolute()
    if held_out := _darknets_held_out_list(folder):
        notices.warn(f"{folder}: its part {held_out.name} is used.")
        files = listed_photos(held_out)
    else:
        refuse_several_splits(folder, images)
        files = [folder / name for name in images]
    label = next(filter(None, map(_label_file, files)), None)
    return _listing(folder, files, config_near(folder, label and label.parent) or config_listing(folder))


def read_yolo_without_photos(folder: Path, texts: Sequence[str]) -> Listing | None:
    """An export of the text files alone. Each one's name stands for its photo."""
    if not (texts := [name for name in texts if "/" in name and Path(name).name != "classes.txt"]):
        return None
    labels = [folder / name for name in texts]
    ids = [name[: -len(".txt")] for name in texts]
    return _with_labels(folder, ids, [folder / name for name in ids], labels, config_near(folder, labels[0].parent))


def read_yolo(path: Path) -> Listing:
    config = read_config(path)
    return _listing(path.absolute().parent, held_out_photos(config), config)
