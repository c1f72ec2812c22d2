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


def legend(meanings: Sequence[str] = MEANINGS) -> str:
    return "; ".join(f"{name}: {meaning}" for name, meaning in zip(_NAMES, meanings) if meaning).capitalize() + "."


def drawn_on(picture: Image.Image, xywh: np.ndarray, tones: Sequence[int], focus: int | None = None) -> Preview:
    """With a `focus`, it shows that box in bold, those that touch it, and its surroundings."""
    whole = np.array(picture.size, float)
    window = np.array([0, 0, *picture.size], float)
    if focus is not None:
        sides = np.minimum(whole, max(_CONTEXT * xywh[focus, 2:].max(), whole.max() / 3))
        corner = (xywh[focus, :2] + xywh[focus, 2:] / 2 - sides / 2).clip(0, whole - sides)
        window = np.array([*corner, *np.minimum(corner + sides, whole)])
    zoom = _SIDE / (window[2:] - window[:2]).max()
    width, height = ((window[2:] - window[:2]) * zoom).round().clip(1).astype(int).tolist()
    shown = picture.resize((width, height), Image.Resampling.BILINEAR, tuple(window.tolist()))
    pen = ImageDraw.Draw(shown)
    corners = (corners_of(xywh) - np.tile(window[:2], 2)) * zoom
    near = range(len(xywh)) if focus is None else [*np.flatnonzero(overlaps(xywh, xywh[focus]) > 0.05), focus]
    for place in near:
        box = np.sort(corners[place].reshape(2, 2), 0).ravel().tolist()
        pen.rectangle(box, outline=_COLOURS[tones[place]], width=5 if place == focus else 2)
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
        return self.names[self.boxes.label[place]] + f" {self.boxes.score[place]:.2f}" * (not is_label)

    def tile(self, row: int, caption: str, place: int | None = None) -> Iterator[Tile]:
        """None, where the photo cannot be read."""
        if self.photos.sizes[row].all() and (picture := self.photos.picture(row, 3 * _SIDE)):
            own = np.flatnonzero(self.boxes.photo == row)
            sample = self.photos.ids[row]
            focus = None if place is None else int(np.searchsorted(own, place))
            xywh = self.boxes[own].moved(picture.size / self.photos.sizes[row]).xywh
            view = drawn_on(picture, xywh, self.tones[own].tolist(), focus)
            key = sample if focus is None else f"{sample} #{focus + 1}"
            yield Tile([("", view)], caption, f"id {sample}", key, is_large=True)

    def tiles(self, places: np.ndarray, caption: Callable[[int], str]) -> Iterator[Tile]:
        """Of the first places, one from each photo."""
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
