"""A YOLO data.yaml, and the other files that name a data set's classes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from sorespot.core.data.files import is_split
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError
from sorespot.tasks.whole_photos.listing import reading

CONFIG_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
VALIDATION_KEYS = ("val", "validation", "valid")
MOST_UNUSED_NUMBERS = 2000
"""Each number up to the highest is a class, and has its place in every table."""
_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "labels/classes.txt")
_NAMES_KEY = re.compile(r"""(?im)(^|[{,])\s*["']?names["']?\s*:""")


@dataclass(frozen=True)
class Config:
    """What one of those files says."""

    file: Path
    names: list[str] | None
    parts: dict[str, list[str]]
    """The folders or lists of photos under each of its keys train, val and test."""
    root: str = ""
    """Its `path`."""
    keypoint_values: int | None = None
    """How many numbers follow each box, by its `kpt_shape`."""
    class_count: int | None = None
    """Its `nc`, or Darknet's `classes`."""


def _names_in(file: Path) -> list[str] | None:
    return [line.strip() for line in read_text(file).splitlines() if line.strip()] or None


def _read_darknet(file: Path) -> Config:
    """Its paths start where Darknet was run, which is seldom the file's own folder."""
    lines = (line.partition("=") for line in read_text(file).splitlines())
    keys = {key.strip(): value.strip() for key, _, value in lines if value.strip()}
    stated = PurePosixPath(keys.get("names", "").replace("\\", "/"))
    places = (file.parent / stated, file.absolute().parent.parent / stated, file.parent / stated.name)
    naming = next(filter(Path.is_file, places), None)
    parts: dict[str, list[str]] = {key: [keys[key]] for key in ("valid", "train") if key in keys}
    if not parts:
        raise InputError(f"{file}: is not Darknet's .data file, which has a line such as: valid = data/valid.txt")
    with reading(file, "Darknet's .data file"):
        return Config(
            file, _names_in(naming) if naming else None, parts, class_count=int(keys.get("classes", 0)) or None
        )


def read_config(file: Path) -> Config:
    if is_darknets(file.name):
        return _read_darknet(file)
    if not is_yaml(file.name):
        return Config(file, _names_in(file), {})
    with reading(file, "a YOLO data.yaml"):
        keys = _keys(file, yaml.SafeLoader)
        parts = {key: _texts(keys[key], key) for key in (*VALIDATION_KEYS, "test", "train") if key in keys}
        names = _names(_keys(file, yaml.BaseLoader).get("names"), file)  # as text, or a class "no" would be False
        class_count = None if keys.get("nc") is None else int(keys["nc"])
        if names and class_count not in (None, len(names)):
            raise InputError(f"{file}: has {len(names)} names, but nc is {keys['nc']}. Mend one of them.")
        keypoints, values_each = keys.get("kpt_shape") or (0, 0)
        root = "".join(_texts(keys.get("path"), "path"))
        return Config(file, names, parts, root, int(keypoints) * int(values_each) or None, class_count)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def is_darknets(name: str) -> bool:
    return name.lower().endswith(".data")


def _keys(file: Path, loader: type[yaml.SafeLoader | yaml.BaseLoader]) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(file), loader) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not valid YAML ({' '.join(str(error).split())}).") from error
    except RecursionError:
        raise InputError(f"{file}: is nested too deeply to be a data.yaml. Check the file.") from None
    return {str(key).lower(): value for key, value in content.items()}


def _texts(value: Any, key: str) -> list[str]:
    """The one value under a key, or its list of values."""
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, list | dict) for one in values):
        raise ValueError(f"its {key} must be text")
    return [text for one in values if one is not None and (text := str(one).strip())]


def _names(names: Any, file: Path) -> list[str] | None:
    if not names:
        return None
    if isinstance(names, str):
        raise InputError(f"{file}: its names are one piece of text. List them, as in: names: [car, bus]")
    numbered = {int(at): name for at, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    if not all(isinstance(name, str) for name in numbered.values()):
        raise ValueError("each of its names must be text")
    if min(numbered) < 0 or max(numbered) - len(numbered) > MOST_UNUSED_NUMBERS:
        raise InputError(
            f"{file}: has {len(numbered):,} names, with numbers from {min(numbered)} to {max(numbered)}. "
            f"Number them from 0 to {len(numbered) - 1}, here and in the labels."
        )
    return [numbered.get(number) or f"({number})" for number in range(max(numbered) + 1)]


def _under_other_names(folder: Path) -> Iterator[Path]:
    for file in sorted([*folder.glob("*.names"), *folder.glob("*.y*ml")]):
        if file.name.startswith(".") or not file.is_file():
            continue
        if file.suffix == ".names" or (is_yaml(file.name) and _NAMES_KEY.search(read_text(file))):
            yield file


def config_in(folder: Path) -> Config | None:
    """The folder's data.yaml, whatever it is called. Several must not disagree."""
    usual = [file for file in sorted(folder.glob("*.*")) if file.name.lower() in CONFIG_NAMES]
    configs = [read_config(file) for file in usual[:1] or _under_other_names(folder) if is_yaml(file.name)]
    if len({str((one.parts, one.root, one.names)) for one in configs}) > 1:
        raise InputError(f"{folder}: has {configs[0].file.name} and {configs[-1].file.name}. Give one of them.")
    return configs[0] if configs else None


def _naming_files(folder: Path, labels: Path | None) -> Iterator[list[Path]]:
    """The nearest first. A file of an unusual name counts only inside the data set: above it, it may be another's."""
    is_inside = True
    for place in (folder, *folder.parents[:2]):
        yield from ([place / name] for name in (*CONFIG_NAMES, *_NAME_FILES) if (place / name).is_file())
        if is_inside:
            yield list(_under_other_names(place))
        is_inside &= place.name.lower() == "images" or is_split(place.name)
    if labels and (labels / "classes.txt").is_file():  # where LabelImg puts it
        yield [labels / "classes.txt"]


def config_near(folder: Path, labels: Path | None) -> Config | None:
    """The nearest file that names, or else counts, the classes of a folder whose text files are in `labels`."""
    counting = []
    for files in _naming_files(folder, labels):
        found = list(map(read_config, files))
        counting += [config for config in found if config.class_count]
        configs = [config for config in found if config.names or config.keypoint_values]
        if other := next((config for config in configs if config.names != configs[0].names), None):
            raise InputError(f"{configs[0].file} and {other.file.name} name different classes. Move one away.")
        if configs:
            return max(configs, key=lambda config: bool(config.keypoint_values))
    return next(iter(counting), None)
