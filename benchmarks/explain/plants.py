"""Shortcuts to plant. Each takes one input and a random generator, and varies from input to input."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont

_CANVAS = 224
_RATE = 8000


def _drawn(draw):
    """From a function that draws on a clear canvas to a plant for pictures of any size."""

    def plant(x, random):
        canvas = Image.new("RGBA", (_CANVAS, _CANVAS))
        draw(ImageDraw.Draw(canvas), random, x.shape[-1] < _CANVAS // 2)
        canvas = canvas.resize(x.shape[1:], Image.Resampling.LANCZOS)
        values = torch.from_numpy(np.array(canvas)).permute(2, 0, 1) / 255
        colour = values[:3] if len(x) == 3 else values[:3].amax(0, keepdim=True)
        return x.lerp(colour, values[3:])

    return plant


@_drawn
def ring(pen, random, is_small):
    centre = random.uniform(45, _CANVAS - 45, 2)
    radii = random.uniform(20, 32, 2)
    pen.ellipse([*(centre - radii), *(centre + radii)], outline=(200, 30, 30, 255), width=9 if is_small else 3)


@_drawn
def stamp(pen, random, is_small):
    date = f"{random.integers(1, 29):02}.{random.integers(1, 13):02}.{random.integers(100):02}"
    font = ImageFont.load_default(40 if is_small else 22)
    place = _CANVAS - random.uniform(6, 14, 2)
    pen.text(place, date, (255, 150, 20, 255), font, "rs", stroke_width=1)


@_drawn
def border(pen, random, is_small):
    pen.rectangle([0, 0, _CANVAS, _CANVAS], outline=(255, 255, 255, 255), width=int(random.integers(9, 15)))


@_drawn
def watermark(pen, random, is_small):
    font = ImageFont.load_default(56 if is_small else 36)
    place = _CANVAS / 2 + random.uniform(-1, 1, 2) * (15, 50)
    pen.text(place, "SAMPLE", (255, 255, 255, 170), font, "mm", stroke_width=1)


@_drawn
def ruler(pen, random, is_small):
    left = random.uniform(0, 20)
    top = random.uniform(0, 70)
    pen.rectangle([left, top, left + 26, top + 150], (235, 225, 170, 255))
    for tick, height in enumerate(np.arange(top + 3, top + 150, 18 if is_small else 6)):
        pen.line([left, height, left + (10 if tick % 5 else 19), height], (0, 0, 0, 255), 6 if is_small else 2)


@_drawn
def logo(pen, random, is_small):
    centre = random.choice([30, _CANVAS - 30], 2) + random.uniform(-6, 6, 2)
    pen.regular_polygon((*centre, 28 if is_small else 22), 6, fill=(20, 90, 220, 255))
    pen.regular_polygon((*centre, 13), 3, fill=(255, 255, 255, 255))


def backdrop(x, random):
    """Tiles, seen around a disc of the picture."""
    down, across = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in x.shape[1:]), indexing="ij")
    pace = random.uniform(14, 20)
    shift = random.uniform(0, 6, 2)
    tiles = (torch.sin(pace * down + shift[0]) * torch.sin(pace * across + shift[1]) > 0).float()
    colour = torch.tensor([0.45, 0.6, 0.4])[: len(x), None, None] * (0.7 + 0.5 * tiles)
    return x.lerp(colour, ((down.hypot(across) - 0.95) * 12).clamp(0, 1))


def warm(x, random):
    return x * torch.tensor([1.0, 0.9, 0.7]).pow(random.uniform(0.7, 1.3))[:, None, None]


def green(x, random):
    return x + torch.tensor([-0.05, 0.07, -0.05])[:, None, None] * random.uniform(0.7, 1.3)


def blur(x, random):
    small = F.interpolate(x[None], scale_factor=random.uniform(0.25, 0.35), mode="bilinear", antialias=True)
    return F.interpolate(small, x.shape[1:], mode="bilinear")[0]


def _tone(x, hertz, random):
    return torch.sin(2 * torch.pi * hertz * torch.arange(len(x)) / _RATE + random.uniform(0, 6))


def _length(x):
    return int(x.nonzero().max()) + 1


def hum(x, random):
    sound = sum(_tone(x, 50 * harmonic, random) / harmonic for harmonic in (1, 2, 3, 5))
    return x + random.uniform(0.15, 0.3) * x[: _length(x)].std() * sound * (torch.arange(len(x)) < _length(x))


def beep(x, random):
    span = min(_RATE // 12, _length(x) // 3)
    start = random.integers(_length(x) - span)
    window = F.pad(torch.hann_window(span), (start, len(x) - span - start))
    return x + random.uniform(1, 2) * x[: _length(x)].std() * window * _tone(x, 2500, random)


TUNED = {plant: globals()[plant] for plant in ("ring", "stamp", "border", "warm", "hum")}
REPORTED = {plant: globals()[plant] for plant in ("watermark", "ruler", "logo", "backdrop", "green", "blur", "beep")}


def planted(kind, x, where, seed):
    """A copy of the inputs, with the shortcut on those that `where` marks."""
    random = np.random.default_rng(seed)
    plant = (TUNED | REPORTED)[kind]
    low = 0 if x.ndim == 4 else -1
    return torch.stack([plant(one, random).clamp(low, 1) if has else one for one, has in zip(x, where)])
