"""Masks in colours, with the labelmap.txt that names them, as CVAT writes and reads those."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from sorespot.core.medium import encoded
from sorespot.core.signs import visible
from sorespot.tasks.segmentation.data.masks import IGNORED, Coding

_BACKGROUND = "background"


def _voc_colour(number: int) -> tuple[int, ...]:
    """Its bits are dealt out to red, green and blue, from the highest down. So 0 is black, and no two are alike."""
    return tuple(sum((number >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3)) for channel in range(3))


@dataclass(frozen=True)
class Palette:
    labels: Mapping[int, str]
    """By value in a mask. A value that is not among them gets the first one's colour."""

    @classmethod
    def of(cls, coding: Coding, unjudged_name: str = _BACKGROUND) -> "Palette":
        """CVAT's first label is the background, which is also what it calls the pixels that nobody labelled."""
        judged = {at: name for at, name in enumerate(coding.names) if at != coding.unjudged_class}
        labels = {at: " ".join(visible(name).replace(":", " ").lstrip("#").split()) for at, name in judged.items()}
        namesakes = [at for at, name in labels.items() if name.lower() == unjudged_name]
        if unjudged_name == _BACKGROUND and len(coding.names) == 2:
            namesakes.append(0)
        first = next(iter(namesakes), IGNORED)
        return cls({first: unjudged_name} | {at: name for at, name in labels.items() if at != first})

    @cached_property
    def _colours(self) -> np.ndarray:
        colours = np.zeros((IGNORED + 1, 3), np.uint8)
        colours[list(self.labels)] = list(map(_voc_colour, range(len(self.labels))))
        return colours

    def labelmap(self) -> bytes:
        lines = [f"{name}:{','.join(map(str, self._colours[value]))}::\n" for value, name in self.labels.items()]
        return "".join(["# label:color_rgb:parts:actions\n", *lines]).encode()

    def png(self, mask: np.ndarray) -> bytes:
        return encoded(Image.fromarray(self._colours[mask]), "PNG")
