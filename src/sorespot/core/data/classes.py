"""Matching what people type to a model's classes."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.values import as_number, folded
from sorespot.core.errors import InputError, suggestion

UNLABELLED, OTHER, UNSURE, PARTLY_KNOWN = -1, -2, -3, -4
"""From PARTLY_KNOWN down, a number is a set of labels of which some are unknown."""
_SPECIAL = {"": UNLABELLED, "_other": OTHER, "_unsure": UNSURE}


def _loose(text: str) -> object:
    number = as_number(text.strip())
    return folded(text.replace("_", " ").replace("/", " ")).removesuffix(".") if number is None else number


def _unless_named(text: str) -> int | None:
    """What programs write for a missing value is no label. "Na" and "Nan" are people's names."""
    return UNLABELLED if text.strip() in ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null") else None


class Classes:
    is_open = False
    """Whether any name will do."""
    dtype: type = np.int64
    """Of an array with a label for each row."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names: Sequence[str] = tuple(names)
        self._exact = {name: position for position, name in enumerate(self.names)}
        self._loose: dict[object, list[int]] = {}
        for position, name in enumerate(self.names):
            self._loose.setdefault(_loose(name), []).append(position)

    @property
    def are_named(self) -> bool:
        """False for a model whose classes are only its outputs' numbers."""
        return any(name != str(position) for position, name in enumerate(self.names))

    def find(self, text: str) -> int | None:
        """Letter case, spacing, and 3.0 for 3 do not matter, unless they tell two classes apart."""
        if text in self._exact:
            return self._exact[text]
        matches = self._loose.get(_loose(text), [])
        return matches[0] if len(matches) == 1 else _SPECIAL.get(folded(text), _unless_named(text))

    def position(self, text: str, where: str) -> int:
        if (found := self.find(text)) is not None:
            return found
        cure = suggestion(text, self.names)
        if self.names[0] == "0" and as_number(text) is None:
            cure = "Name the classes in the card, or with --classes."
        elif self.names[0] != "0" and as_number(text) is not None:
            cure = f"In a text table a label is a name, not a position. {cure}"
        shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
        raise InputError(f'{where}: "{shown}" is not one of the model\'s classes. {cure}')

    def tensor(self, y: np.ndarray) -> Tensor:
        """Labels as the head takes them."""
        return torch.from_numpy(y)

    @staticmethod
    def codes(decisions: np.ndarray) -> np.ndarray:
        """The head's decisions as labels, one number for each row. A row of 0 and 1 becomes a bit mask.

        Where some of a row are -1, a mask of those stands above it, and the whole counts down from PARTLY_KNOWN.
        """
        if decisions.ndim == 1:
            return decisions
        is_partial = np.asarray((decisions < 0).any(1) & (decisions >= 0).any(1))
        bits = np.hstack([decisions > 0, (decisions < 0) & is_partial[:, None]])
        packed = np.packbits(bits, axis=1, bitorder="little")
        masks = np.array([int.from_bytes(row.tobytes(), "little") for row in packed], object)
        return np.where(is_partial, PARTLY_KNOWN - masks, masks)

    def name(self, position: int) -> str:
        return self.names[position] if position >= 0 else {v: k for k, v in _SPECIAL.items()}[position]


class Speakers(Classes):
    """Whoever or whatever the labels name. Each new name takes the next position."""

    is_open = True

    def __init__(self) -> None:
        super().__init__(())
        self.names: list[str] = []

    def find(self, text: str) -> int:
        if (special := _SPECIAL.get(folded(text), _unless_named(text))) is not None:
            return special
        if (key := _loose(text)) not in self._loose:
            self._loose[key] = [len(self.names)]
            self.names.append(text)
        return self._loose[key][0]
