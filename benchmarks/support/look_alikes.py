"""Separate inputs that look alike: made parts in a fixture, made frames of fixed cameras, and real solar cells."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import shift

_PLACED_TO = 0.2  # pixels, as a standard deviation
_SCRATCHED = 0.3
_NOISE = 3  # grey levels
_LIGHT = 0.02


def _exposed(picture, rng, noise=_NOISE):
    """With a little more or less light, and the sensor's noise."""
    lit = picture * rng.normal(1, _LIGHT)
    return (lit + rng.normal(0, noise, picture.shape)).clip(0, 255).round().astype(np.uint8)


def _scratched(picture, rng, depth):
    """With a line one pixel wide and about a third of the side long, anywhere near the middle."""
    side = len(picture)
    middle = rng.uniform(0.25, 0.75, 2) * side
    angle = rng.uniform(0, np.pi)
    half = rng.uniform(0.1, 0.2) * side * np.array([np.cos(angle), np.sin(angle)])
    line = Image.new("1", (side, side))
    ImageDraw.Draw(line).line([*(middle - half), *(middle + half)], 1)
    marked, on_line = picture.copy(), np.asarray(line)
    marked[on_line] += np.where(picture[on_line] > 127, -depth, depth)
    return marked


def parts(types, count, rng, depth=100, noise=_NOISE):
    """`types` are square pictures. Gives the parts' pictures, which are scratched, and each one's type."""
    kinds = rng.integers(len(types), size=count)
    is_scratched = rng.random(count) < _SCRATCHED
    pictures = []
    for kind, has_scratch in zip(kinds, is_scratched):
        offset = np.pad(rng.normal(0, _PLACED_TO, 2), (0, types.ndim - 3))
        picture = shift(types[kind].astype(float), offset, order=1, mode="nearest")
        pictures.append(_exposed(_scratched(picture, rng, depth) if has_scratch else picture, rng, noise))
    return np.stack(pictures), is_scratched.astype(int), kinds


def frames(backgrounds, things, count, rng, width=0.2):
    """Each frame shows one of `things` at a random place. Gives the frames, each one's thing, and its camera."""
    side = backgrounds.shape[1]
    size = round(width * side)
    cameras = np.arange(count) % len(backgrounds)
    shown = rng.integers(len(things), size=count)
    pictures = []
    for camera, thing in zip(cameras, shown):
        picture = backgrounds[camera].astype(float)
        top, left = rng.integers(side - size, size=2)
        picture[top : top + size, left : left + size] = Image.fromarray(things[thing]).resize((size, size))
        pictures.append(_exposed(picture, rng))
    return np.stack(pictures), shown, cameras


def solar_cells(folder):
    """The files of a clone of github.com/zae-bayern/elpv-dataset, and which are likelier than not to be defective."""
    data = folder / "src/elpv_dataset/data"
    rows = [line.split() for line in (data / "labels.csv").read_text().splitlines()]
    return [data / row[0] for row in rows], np.array([int(float(row[1]) >= 0.5) for row in rows])
