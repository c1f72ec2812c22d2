"""Conditions to plant in a part of the data. They share no code with the product.

Each takes one input, a strength from 0 to 1, and a generator. Pictures are (height, width, channels) from 0 to 255, and
clips are at 8 kHz, without their padding.
"""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, signal

RATE = 8000


def _through_pillow(x, change):
    return np.asarray(change(Image.fromarray(x.astype(np.uint8).squeeze())), float).reshape(x.shape)


def _warped(x, matrix):
    centre = np.array(x.shape[:2]) / 2
    (a, b), (c, d) = matrix
    down, across = centre - np.array(matrix) @ centre
    return _through_pillow(x, lambda p: p.transform(p.size, Image.AFFINE, (d, c, across, b, a, down), Image.BILINEAR))


def noise(x, strength, rng):
    return x + rng.normal(0, 160 * strength**2, x.shape)


def blur(x, strength, rng):
    return ndimage.gaussian_filter(x, (5 * strength, 5 * strength, 0))


def darkness(x, strength, rng):
    return x * 0.02**strength


def rotation(x, strength, rng):
    angle = rng.choice([-1, 1]) * strength * np.pi / 3
    return _warped(x, [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def occlusion(x, strength, rng):
    side = int(len(x) * 0.8 * strength)
    (top, left), covered = rng.integers(0, len(x) - side, 2), x.copy()
    covered[top : top + side, left : left + side] = 128
    return covered


def colour_cast(x, strength, rng):
    return x * (1 + 0.8 * strength * np.array([0.5, 0, -1]))


def jpeg(x, strength, rng):
    def saved(picture):
        picture.save(buffer := io.BytesIO(), "JPEG", quality=round(80 ** (1 - strength)))
        return Image.open(buffer)

    return _through_pillow(x, saved)


def off_centre(x, strength, rng):
    return ndimage.shift(x, (0, 0.3 * strength * len(x), 0), order=1)


def stamp(x, strength, rng):
    """It does little harm, so its errors are mostly wrong labels, as from one careless supplier."""
    side, stamped = len(x) // 6, x.copy()
    stamped[-side:, -side:] = 255
    return stamped


def fog(x, strength, rng):
    cloud = ndimage.gaussian_filter(rng.normal(size=x.shape[:2]), len(x) / 10)
    cloud = (0.6 + 0.4 * (cloud - cloud.min()) / np.ptp(cloud))[..., None] * strength
    return x * (1 - cloud) + 255 * cloud


def pixelation(x, strength, rng):
    cells = max(2, round(len(x) * 0.08**strength))
    return _through_pillow(x, lambda p: p.resize((cells, cells), Image.BOX).resize(p.size, Image.NEAREST))


def banding(x, strength, rng):
    return x + 200 * strength**2 * np.sin(np.arange(len(x)) * rng.uniform(0.8, 1.2) + rng.uniform(0, 6))[:, None, None]


def scratches(x, strength, rng):
    mask = Image.new("L", x.shape[1::-1])
    for _ in range(1 + int(len(x) / 3 * strength)):
        ImageDraw.Draw(mask).line(rng.uniform(0, len(x), 4).tolist(), 255)
    return np.maximum(x, np.asarray(mask)[..., None])


def ripple(x, strength, rng):
    shifts = 0.2 * len(x) * strength**2 * np.sin(np.arange(len(x)) * 20 / len(x) + rng.uniform(0, 6))
    return np.stack([np.roll(row, round(shift), 0) for row, shift in zip(x, shifts)])


def far_away(x, strength, rng):
    return _warped(x, np.eye(2) * (1 + 2 * strength))


def slant(x, strength, rng):
    return _warped(x, [[1, 0], [1.5 * strength, 1]])


def thick_strokes(x, strength, rng):
    whole, part = divmod(6 * strength, 1)
    thinner, thicker = (ndimage.grey_dilation(x, (side, side, 1)) for side in (int(whole) + 1, int(whole) + 2))
    return thinner + part * (thicker - thinner)


def vignette(x, strength, rng):
    radius = np.hypot(*(np.indices(x.shape[:2]) / len(x) - 0.5))
    return x * np.exp(-60 * (strength * radius) ** 2)[..., None]


def posterise(x, strength, rng):
    step = 255 * strength + 1
    return np.round(x / step) * step


def upside_down(x, strength, rng):
    return x[::-1]


def mirrored(x, strength, rng):
    return x[:, ::-1]


def negative(x, strength, rng):
    return 255 - x


def on_its_side(x, strength, rng):
    return np.rot90(x)


def swapped_halves(x, strength, rng):
    return np.roll(x, len(x) // 2, 0)


def swapped_channels(x, strength, rng):
    return x[..., ::-1]


def outline(x, strength, rng):
    return ndimage.morphological_gradient(x, (2, 2, 1))


def close_up(x, strength, rng):
    return _warped(x, np.eye(2) * 0.65)


def squashed(x, strength, rng):
    return _warped(x, [[1.7, 0], [0, 1]])


def cut_off(x, strength, rng):
    return x * (np.arange(len(x)) < 0.6 * len(x))[:, None, None]


def _level(x, strength):
    """From 50 dB below the clip to 10 dB above it."""
    return x.std() * 10 ** (3 * strength - 2.5)


def hiss(x, strength, rng):
    return x + rng.normal(0, _level(x, strength), len(x))


def low_pass(x, strength, rng):
    return signal.sosfilt(signal.butter(3, 3900 * 0.1**strength, fs=RATE, output="sos"), x)


def reverberation(x, strength, rng):
    tail = rng.normal(size=RATE // 2) * np.exp(-np.arange(RATE // 2) / (0.1 * RATE))
    return x + signal.fftconvolve(x, 3 * strength**2 * tail / np.linalg.norm(tail))[: len(x)]


def clipping(x, strength, rng):
    ceiling = np.abs(x).max() * 0.02**strength
    return x.clip(-ceiling, ceiling)


def fast_speech(x, strength, rng):
    return signal.resample(x, int(len(x) / (1 + 0.5 * strength)))


def quietness(x, strength, rng):
    return x * 0.01**strength


def hum(x, strength, rng):
    phase = 2 * np.pi * 100 * np.arange(len(x)) / RATE + rng.uniform(0, 6)
    return x + _level(x, strength) * signal.sawtooth(phase)


def lost_packets(x, strength, rng):
    return x * np.repeat(rng.random(len(x) // 80 + 1) > 0.7 * strength, 80)[: len(x)]


def high_pass(x, strength, rng):
    return signal.sosfilt(signal.butter(3, 50 * 60**strength, "high", fs=RATE, output="sos"), x)


def clicks(x, strength, rng):
    return x + 15 * _level(x, strength) * rng.normal(size=len(x)) * (rng.random(len(x)) < 0.004)


def comb_filter(x, strength, rng):
    return signal.lfilter([1], [1, *[0] * 11, -0.95 * strength], x)


def few_bits(x, strength, rng):
    step = 3 * _level(x, strength)
    return np.round(x / step) * step
