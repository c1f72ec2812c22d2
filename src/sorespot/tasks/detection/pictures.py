"""Photos with their boxes: as pictures for a report, and as an overlay for the viewer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from sorespot.core.medium import Preview, picture_uri
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Overlay
from sorespot.tasks.detection.boxes import Boxes, corners_of, overlaps
from sorespot.tasks.detection.data import Photos

LABEL, ANSWER, FALSE, MISSED = range(4)
_COLOURS = ("#35e06b", "#38c6ff", "#ff4fd8", "#ffd21f")
_NAMES = ("green", "blue", "pink", "yellow")
MEANINGS = ("a label", "the model's box", "a false box", "a missed object")
_SIDE = 320
_TILES = 12
_CONTEXT = 3  # a tile shows so many times its box's longer side
_MOST_ZOOM = 3  # but the photo is enlarged no further than this
_TOUCHING_IOU = 0.05
_BOLD = 5  # line widths, in pixels
_THIN = 2


def legend(meanings: Sequence[str] = MEANINGS) -> str:
    return "; ".join(f"{name}: {meaning}" for name, meaning in zip(_NAMES, meanings) if meaning).capitalize() + "."


def _window(size: tuple[int, int], box: np.ndarray | None) -> np.ndarray:
    """The corners of the part of a picture to show: the box's surroundings, or without one, all."""
    if box is None:
        return np.array([0, 0, *size], float)
    whole = np.array(size, float)
    sides = np.minimum(whole, max(_CONTEXT * box[2:].max(), whole.max() / _MOST_ZOOM))
    centre = box[:2] + box[2:] / 2
    corner = (centre - sides / 2).clip(0, whole - sides)
    return np.array([*corner, *np.minimum(corner + sides, whole)])


def drawn_on(picture: Image.Image, xywh: np.ndarray, tones: Sequence[int], focus: int | None = None) -> Preview:
    """A preview with the boxes drawn. With a `focus`, it zooms in on that box, in bold, and those that touch it."""
    window = _window(picture.size, None if focus is None else xywh[focus])
    sides = window[2:] - window[:2]
    zoom = _SIDE / sides.max()
    width, height = (sides * zoom).round().clip(1).astype(int).tolist()
    shown = picture.resize((width, height), Image.Resampling.BILINEAR, tuple(window.tolist()))

    places = list(range(len(xywh)))
    if focus is not None:
        places = [*np.flatnonzero(overlaps(xywh, xywh[focus]) > _TOUCHING_IOU).tolist(), focus]  # last, so on top
    pen = ImageDraw.Draw(shown)
    corners = (corners_of(xywh) - np.tile(window[:2], 2)) * zoom
    for place in places:
        box = np.sort(corners[place].reshape(2, 2), 0).ravel().tolist()
        pen.rectangle(box, outline=_COLOURS[tones[place]], width=_BOLD if place == focus else _THIN)
    return Preview(picture_uri(shown, _SIDE))


@dataclass(frozen=True)
class Marks:
    """Boxes to show, in any order."""

    photos: Photos
    names: Sequence[str]
    boxes: Boxes
    tones: np.ndarray
    meanings: Sequence[str] = MEANINGS
    """Of each tone."""

    def caption(self, place: int) -> str:
        is_label = self.tones[place] in (LABEL, MISSED)
        name = self.names[self.boxes.label[place]]
        return name if is_label else f"{name} {self.boxes.score[place]:.2f}"

    def tile(self, row: int, caption: str, place: int | None = None) -> Iterator[Tile]:
        """Yields the photo's tile, with the box at `place` in focus; or nothing, where the photo cannot be read."""
        if self.photos.sizes[row].all() and (picture := self.photos.picture(row, 3 * _SIDE)):
            own = np.flatnonzero(self.boxes.photo == row)
            sample = self.photos.ids[row]
            focus = None if place is None else int(np.searchsorted(own, place))
            xywh = self.boxes[own].moved(picture.size / self.photos.sizes[row]).xywh
            view = drawn_on(picture, xywh, self.tones[own].tolist(), focus)
            key = sample if focus is None else f"{sample} #{focus + 1}"
            yield Tile([("", view)], caption, f"id {sample}", key, is_large=True)

    def tiles(self, places: np.ndarray, caption: Callable[[int], str]) -> Iterator[Tile]:
        """Tiles for the first few places, at most one from each photo."""
        firsts = np.sort(np.unique(self.boxes.photo[places], return_index=True)[1])
        for place in places[firsts[:_TILES]].tolist():
            yield from self.tile(int(self.boxes.photo[place]), caption(place), place)

    def overlay(self, noun: str, items: np.ndarray | None = None) -> Overlay:
        """`items` are places among the boxes. Without them, an item is a photo."""
        order = np.argsort(self.boxes.photo, kind="stable")
        photo = self.boxes.photo[order]
        used = np.flatnonzero(list(map(bool, self.meanings)))

        def drawn(row: int) -> tuple[list[int], list[list[object]]]:
            own = order[slice(*np.searchsorted(photo, [row, row + 1]))].tolist()
            tones = np.searchsorted(used, self.tones[own]).tolist()
            boxes = [[*self.boxes.xywh[at].round(1).tolist(), tone, self.caption(at)] for at, tone in zip(own, tones)]
            return self.photos.sizes[row].astype(int).tolist(), boxes

        focus = (np.arange(len(order)) - np.searchsorted(photo, photo))[order.argsort()]
        tones = [(self.meanings[tone], _COLOURS[tone], tone in (LABEL, MISSED)) for tone in used.tolist()]
        return Overlay(noun, tones, drawn, None if items is None else focus[items].tolist())
