"""Pictures with their masks laid over them, for a report and for the viewer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from sorespot.core.data.classes import loose_name
from sorespot.core.medium import Preview, picture_uri
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Painting
from sorespot.tasks.segmentation.counts import KINDS, kinds_of
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.data.masks import IGNORED, resized
from sorespot.tasks.segmentation.models.segmenter import grid_size
from sorespot.tasks.segmentation.segmented import SHOWN_SIDE, Segmented

TILES = 8
KIND_COLOURS = dict(zip(KINDS, ("white", "yellow", "magenta", "cyan")))
CHANGE_COLOURS = {"fixed": "lime", "regressed": "magenta"}
_TINT = 0.6
_DIMMED = 0.45  # the light of a picture behind its errors
_MOST_IN_A_LEGEND = 40
_TITLE_BOX = (2, 1)

Panels = Mapping[str, Image.Image]


def legend_of(colours: Mapping[str, str]) -> str:
    marks = "; ".join(f"{colour}: {name.replace('_', ' ')}" for name, colour in colours.items())
    return f"{marks.capitalize()}. Each class has a tint of its own, and what is not judged is darkened."


def _marked(picture: Image.Image, marks: np.ndarray, colours: Iterable[str]) -> Image.Image:
    """`marks` are places among the colours, or negative. The rest of the picture is dimmed."""
    pixels = np.array(picture.convert("L").point(lambda value: _DIMMED * value).convert("RGB"))
    for place, colour in enumerate(colours):
        pixels[marks == place] = ImageColor.getrgb(colour)
    return Image.fromarray(pixels)


def _side_by_side(panels: Panels, side: int) -> Preview:
    """Two to a row, each with its title."""
    width, height = next(iter(panels.values())).size
    sheet = Image.new("RGB", (2 * width, -(-len(panels) // 2) * height))
    pen = ImageDraw.Draw(sheet)
    for place, (title, panel) in enumerate(panels.items()):
        corner = place % 2 * width, place // 2 * height
        sheet.paste(panel, corner)
        start = corner[0] + _TITLE_BOX[0], corner[1] + _TITLE_BOX[1]
        pen.text(start, title, "white", font_size=max(10, width // 18), stroke_width=2, stroke_fill="black")
    return Preview(picture_uri(sheet, side))


@dataclass(frozen=True)
class Overlays:
    pictures: Pictures
    models: Mapping[str, Segmented]
    """By the title of each one's panel: a model, or an old and a new one."""

    @cached_property
    def _colours(self) -> np.ndarray:
        """(256, 3): for each class, and black for the ignored."""
        from matplotlib import colormaps  # every command imports this file, and few draw

        strong, pale = (np.array(colormaps["tab20"].colors[start::2]) for start in (0, 1))  # type: ignore[attr-defined]
        distinct = np.vstack([strong, pale, colormaps["tab20b"].colors]) * 255  # type: ignore[attr-defined]
        colours = np.resize(distinct, (IGNORED + 1, 3))
        colours[IGNORED] = 0
        return colours.round().astype(np.uint8)

    @cached_property
    def _is_tinted(self) -> np.ndarray:
        is_tinted = np.ones(IGNORED + 1, bool)
        is_tinted[[at for at, name in enumerate(self.pictures.coding.names) if loose_name(name) == "background"]] = (
            False
        )
        return is_tinted

    def tinted(self, picture: Image.Image, mask: np.ndarray) -> Image.Image:
        mask = resized(mask, picture.size)
        opacity = Image.fromarray((255 * _TINT * self._is_tinted[mask]).astype(np.uint8))
        return Image.composite(Image.fromarray(self._colours[mask]), picture, opacity)

    def panels_of(self, picture: Image.Image, truth: np.ndarray | None, masks: Mapping[str, np.ndarray]) -> Panels:
        picture = picture.resize(grid_size(picture.size, SHOWN_SIDE), Image.Resampling.BILINEAR)
        answers = {title: self.tinted(picture, mask) for title, mask in masks.items()}
        if truth is None:
            return {"picture": picture, **answers}
        truth = resized(truth, picture.size)
        labels = {"labels": self.tinted(picture, truth)}
        first, *second = (resized(mask, picture.size) for mask in masks.values())
        if not second:
            errors = _marked(picture, kinds_of(truth, first), KIND_COLOURS.values())
            return {"picture": picture, **labels, "errors": errors, **answers}
        is_changed = (truth != IGNORED) & (first != second[0])
        changes = np.select([is_changed & (second[0] == truth), is_changed & (first == truth)], [0, 1], -1)
        return {**labels, "changes": _marked(picture, changes, CHANGE_COLOURS.values()), **answers}

    def view(self, row: int, side: int = 2 * SHOWN_SIDE) -> Preview | None:
        """None where the picture cannot be read."""
        if not (picture := self.pictures.picture(row, SHOWN_SIDE)):
            return None
        blank = np.full((1, 1), IGNORED, np.uint8)
        masks = {title: seen.shown_mask(row) for title, seen in self.models.items()}
        filled = {title: blank if mask is None else mask for title, mask in masks.items()}
        return _side_by_side(self.panels_of(picture, self.pictures.truth(row), filled), side)

    def sheet(self, picture: Image.Image, truth: np.ndarray, mask: np.ndarray) -> Preview:
        """For a picture that is not among the rows."""
        return _side_by_side(self.panels_of(picture, truth, {"model": mask}), 2 * SHOWN_SIDE)

    def tiles(self, rows: Sequence[int] | np.ndarray, caption: Callable[[int], str]) -> Iterator[Tile]:
        """Of the first few rows."""
        for row in islice(dict.fromkeys(map(int, rows)), TILES):
            if view := self.view(row):
                sample = self.pictures.ids[row]
                yield Tile([("", view)], caption(row), f"id {sample}", sample, is_sheet=True)

    @property
    def _mark_colours(self) -> dict[str, str]:
        if not self.pictures.masks:
            return {}
        colours = KIND_COLOURS if len(self.models) == 1 else CHANGE_COLOURS
        return {name.replace("_", " "): colour for name, colour in colours.items()}

    def legend(self) -> str:
        return legend_of(self._mark_colours) if self.pictures.masks else ""

    def painting(self) -> Painting:
        names = self.pictures.coding.names[:_MOST_IN_A_LEGEND]
        shown = [at for at in range(len(names)) if self._is_tinted[at] and at != self.pictures.coding.unjudged_class]
        classes = [(names[at], "#{:02x}{:02x}{:02x}".format(*self._colours[at])) for at in shown]
        marks = [(f"{'errors' if len(self.models) == 1 else 'changes'}: {n}", c) for n, c in self._mark_colours.items()]
        return Painting(self.view, [*classes, *marks])
