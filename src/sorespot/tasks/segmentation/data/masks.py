"""Masks as files hold them, and as the classes that they stand for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from PIL import Image

from sorespot.core import notices
from sorespot.core.data.classes import Classes, loose_name
from sorespot.core.data.listed import stamps
from sorespot.core.data.tables import read_table, read_text
from sorespot.core.errors import InputError, UnreadableError, first_few
from sorespot.media.image.files import open_image

IGNORED = 255
"""In a mask of classes: a pixel that is not judged."""
MOST_CLASSES = 254
TWO_CLASSES = ("background", "foreground")
"""The names where a model of two classes gives none."""
_NO_CLASS = 254
_WHITES = (255, 65535)
_UNJUDGED_NAMES = {loose_name(name) for name in ("background", "void", "unlabeled", "unlabelled", "ignore")}
_MASKS_LOOKED_AT = 16  # that are not blank, to tell whether 255 is a class
_COLOUR_LINE = re.compile(r"(?m)^([^#:\n][^:\n]*):\s*(\d+),\s*(\d+),\s*(\d+)")


class Mask(Protocol):
    def read(self) -> np.ndarray:
        """(height, width): each pixel's class, or `IGNORED`."""

    @property
    def stamp(self) -> object:
        """Changes when it does."""


def resized(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To that width and height, with no value that it did not have."""
    width, height = map(int, size)
    if mask.shape == (height, width):
        return mask
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))


def _packed(colours: np.ndarray) -> np.ndarray:
    return np.asarray(colours[..., :3] @ np.array([1 << 16, 1 << 8, 1], np.int32))


def stored_values(file: Path, as_colours: bool = False) -> np.ndarray:
    """(height, width) of numbers, or (height, width, 3) of colours. A palette's indices are its numbers."""
    try:
        with open_image(file) as image:
            if image.format == "JPEG":
                raise InputError(f"{file}: is a JPEG, which blurs a mask's values. Save masks as PNG.")
            if image.mode in ("RGB", "RGBA") or (as_colours and image.mode == "P"):
                colours = np.asarray(image.convert("RGB"))
                return colours if as_colours or (colours != colours[..., :1]).any() else colours[..., 0]
            values = np.asarray(image.getchannel(0) if image.mode == "LA" else image)
    except UnreadableError as error:
        raise InputError(f"{file}: this mask {error}") from error
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise InputError(f"{file}: holds fractions. A mask has a whole number for each pixel.")
    return (values != 0).astype(np.uint8) if values.dtype == bool else values


def colours_near(folder: Path) -> dict[int, str]:
    """Each colour's class, from CVAT's labelmap.txt or a class_dict.csv, in the folder or just above it."""
    for place in (folder, folder.parent):
        if (file := place / "labelmap.txt").is_file():
            lines = _COLOUR_LINE.findall(read_text(file))
            return {int(_packed(np.array(rgb, int))): name.strip() for name, *rgb in lines}
        if (file := place / "class_dict.csv").is_file():
            table = read_table(file, ["name"])
            columns = [table.column(*names) for names in (("r", "red"), ("g", "green"), ("b", "blue"))]
            if not all(column and all(map(str.isdecimal, column)) for column in columns):
                raise InputError(f"{file}: needs the columns name, r, g and b, with colours from 0 to 255.")
            return dict(zip(_packed(np.array(columns, int).T).tolist(), table.columns["name"]))
    return {}


@dataclass(frozen=True)
class Coding:
    """How the values in a set of masks stand for a model's classes."""

    names: tuple[str, ...]
    ignore: int | None = None
    reduce_labels: bool = False
    is_white_a_class: bool = False
    """Whether they hold 0 and 255, for two classes."""
    colours: Mapping[int, int] = field(default_factory=dict)

    @property
    def unjudged_class(self) -> int | None:
        """The model's own output for ignored pixels, where it has one."""
        position = None if self.ignore is None else self.ignore - self.reduce_labels
        return position if position is not None and 0 <= position < len(self.names) else None

    def position_of(self, name: str, where: object) -> int:
        """Of a class that a data set names."""
        found = Classes(self.names).find(name)
        if found is not None and found >= 0:
            return IGNORED if found == self.unjudged_class else found
        if loose_name(name) not in _UNJUDGED_NAMES:
            raise InputError(
                f'{where}: has the class "{name}", and the model has {first_few(self.names, 6)}. '
                "Give its classes, in the order of its outputs, with --classes."
            )
        return 0 if len(self.names) == 2 and loose_name(name) == "background" else IGNORED

    def suited_to(self, files: Sequence[Path], folder: Path) -> Self:
        """With what the files show: a table of their colours, or that white is a class."""
        if colours := colours_near(folder):
            positions = {colour: self.position_of(name, folder) for colour, name in colours.items()}
            return replace(self, colours=positions)
        if self.reduce_labels or not _are_white_on_black(files, self.ignore):
            return self
        if len(self.names) == 2 and self.ignore not in _WHITES:
            return replace(self, is_white_a_class=True)
        cause = (
            f"the card ignores {self.ignore}" if len(self.names) == 2 else f"the model has {len(self.names)} classes"
        )
        raise InputError(f"{folder}: its masks hold only 0 and 255, as for two classes, but {cause}. Check the card.")

    @cached_property
    def _lookup(self) -> np.ndarray:
        """For every value of 16 bits. With two classes, 255 may well be one, so only the card can have it ignored."""
        table = np.full(2**16, _NO_CLASS, np.uint8)
        if self.is_white_a_class:
            table[0] = 0
            table[list(_WHITES)] = 1
        else:
            table[0] = IGNORED
            table[self.reduce_labels :][: len(self.names)] = np.arange(len(self.names))
        if self.ignore is not None:
            table[self.ignore] = IGNORED
        elif len(self.names) > 2:
            table[IGNORED] = IGNORED
        return table

    def _of_colours(self, colours: np.ndarray, file: Path) -> np.ndarray:
        if not self.colours:
            raise InputError(
                f"{file}: is in colours, and nothing says which class each is. That takes a labelmap.txt beside the "
                "folder of masks, with lines such as road:128,64,128. Or save a class's number in each pixel."
            )
        packed = _packed(colours)
        known = np.array(sorted(self.colours))
        places = np.searchsorted(known, packed).clip(max=len(known) - 1)
        if (is_unknown := known[places] != packed).any():
            colour = ",".join(map(str, colours[is_unknown][0]))
            raise InputError(f"{file}: has the colour {colour}, which its table of colours lacks. Add a line for it.")
        return np.asarray(np.array([self.colours[colour] for colour in known.tolist()], np.uint8)[places])

    def _refusal(self, strays: np.ndarray, file: Path) -> InputError:
        shown = first_few(list(map(str, strays)), 4)
        opening = f"{file}: holds the value {shown}, and the model's classes are 0 to {len(self.names) - 1}."
        if len(strays) > len(self.names) and strays.max() > 2 * len(self.names):
            return InputError(f"{opening} It looks smoothed, or saved as a picture. Resize masks by nearest pixel.")
        if self.is_white_a_class:
            return InputError(f"{file}: holds the value {shown}, where others hold only 0 and 255. Save all alike.")
        if len(self.names) == 2:
            return InputError(
                f'{opening} If that is "{self.names[1]}", save it as 1 in every mask, or as 255 in every mask. '
                f"If those pixels are not to be judged, give --ignore {strays[-1]}."
            )
        return InputError(
            f"{opening} If those pixels are not to be judged, give --ignore {strays[-1]}. If 0 is not, and 1 is the "
            "first class, put reduce_labels = true in the card."
        )

    def classes_in(self, file: Path) -> np.ndarray:
        values = stored_values(file, as_colours=bool(self.colours))
        if values.ndim == 3:
            return self._of_colours(values, file)
        mask = self._lookup.take(values if values.dtype == np.uint8 else values.astype(np.int64), mode="wrap")
        if (is_stray := mask == _NO_CLASS).any():
            raise self._refusal(np.unique(values[is_stray]), file)
        return np.asarray(mask)


def spread_sample(files: Sequence[Path], size: int) -> Iterable[Path]:
    """All the files, in an order whose first `size` are spread over the whole."""
    step = max(1, len(files) // size)
    return (file for start in range(step) for file in files[start::step])


def _are_white_on_black(files: Sequence[Path], ignore: int | None) -> bool:
    white = 0
    for file in spread_sample(files, _MASKS_LOOKED_AT):
        values = stored_values(file)
        is_white = np.isin(values, _WHITES)
        if (~is_white & (values != 0) & (values != ignore)).any():
            return False
        white += bool(is_white.any())
        if white == _MASKS_LOOKED_AT:
            break
    return white > 0


@dataclass(frozen=True)
class MaskFile:
    path: Path
    coding: Coding

    def read(self) -> np.ndarray:
        return self.coding.classes_in(self.path)

    @property
    def stamp(self) -> object:
        return str(self.path), stamps([self.path]).tolist(), self.coding


def mask_files(files: Mapping[int, Path], coding: Coding, folder: Path) -> dict[int, Mask]:
    """By row. They all share one coding."""
    suited = coding.suited_to(list(files.values()), folder) if files else coding
    if suited.is_white_a_class:
        notices.warn(f'{folder}: its masks hold 0 and 255, so 255 is read as "{coding.names[1]}".')
    return {row: MaskFile(file, suited) for row, file in files.items()}
