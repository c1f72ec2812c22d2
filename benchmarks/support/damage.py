"""Damage to images: four ordinary kinds for the panel, and eight that the ranker never trains on.

They share no code with the product. `RELATIVES` names what must be switched off in the card to
keep each of the eight out of the fitting.
"""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage


def noise(x, rng):
    return x + rng.normal(0, rng.uniform(15, 60), x.shape)


def speckles(x, rng):
    draw, share = rng.random((*x.shape[:2], 1)), rng.uniform(0.01, 0.06)
    return np.where(draw < share, 0, np.where(draw > 1 - share, 255, x))


def pixelation(x, rng):
    picture, cells = Image.fromarray(x.astype(np.uint8).squeeze()), int(len(x) * rng.uniform(0.35, 0.7))
    coarse = picture.resize((cells, cells), Image.Resampling.BOX).resize(picture.size, Image.Resampling.NEAREST)
    return np.asarray(coarse, float).reshape(x.shape)


def occlusion(x, rng):
    side = int(len(x) * rng.uniform(0.2, 0.4))
    (top, left), covered = rng.integers(0, len(x) - side, 2), x.copy()
    covered[top : top + side, left : left + side] = rng.uniform(0, 255)
    return covered


def motion_blur(x, rng):
    kernel = np.zeros((7, 7))
    kernel[3] = 1
    kernel = ndimage.rotate(kernel, rng.uniform(0, 180), reshape=False, order=1)
    return ndimage.convolve(x, (kernel / kernel.sum())[..., None], mode="nearest")


def jpeg(x, rng):
    buffer = io.BytesIO()
    Image.fromarray(x.astype(np.uint8).squeeze()).save(buffer, "JPEG", quality=int(rng.integers(3, 15)))
    return np.asarray(Image.open(buffer), float).reshape(x.shape)


def fog(x, rng):
    cloud = ndimage.gaussian_filter(rng.normal(size=x.shape[:2]), 3)
    cloud = ((cloud - cloud.min()) / np.ptp(cloud))[..., None] * rng.uniform(0.4, 0.8)
    return x * (1 - cloud) + 255 * cloud


def banding(x, rng):
    wave = np.sin(np.arange(len(x)) * rng.uniform(0.8, 2.5) + rng.uniform(0, 6))
    return x + rng.uniform(30, 90) * (wave[:, None, None] if rng.random() < 0.5 else wave[None, :, None])


def scratches(x, rng):
    mask = Image.new("L", x.shape[1::-1])
    for _ in range(2):
        ImageDraw.Draw(mask).line(rng.uniform(0, len(x), 4).tolist(), 255)
    return np.maximum(x, np.asarray(mask)[..., None])


def frosted_glass(x, rng):
    down, across = (np.indices(x.shape[:2]) + rng.integers(-1, 2, (2, *x.shape[:2]))).clip(0, len(x) - 1)
    return x[down, across]


def ripple(x, rng):
    shifts = rng.uniform(1, 2.5) * np.sin(np.arange(len(x)) * rng.uniform(0.3, 0.7) + rng.uniform(0, 6))
    return np.stack([np.roll(row, round(shift), 0) for row, shift in zip(x, shifts)])


def posterise(x, rng):
    steps = rng.integers(1, 4)
    return np.round(x / 255 * steps) * 255 / steps


RELATIVES = {
    motion_blur: ["blur", "resolution"],
    jpeg: ["resolution"],
    fog: ["haze", "contrast"],
    banding: ["noise", "haze"],
    scratches: ["erase", "dropout"],
    frosted_glass: ["elastic", "noise", "dropout"],
    ripple: ["elastic"],
    posterise: ["gamma", "contrast"],
}


def damaged(images, kind, share=0.5):
    """A copy of uint8 `images` in which a random `share` is damaged, as in a pool from mixed sources."""
    rng = np.random.default_rng(0)
    result = images.copy()
    for row in np.flatnonzero(rng.random(len(images)) < share):
        image = np.atleast_3d(images[row]).astype(float)
        result[row] = kind(image, rng).clip(0, 255).round().reshape(images[row].shape)
    return result


def ordinary_damage(images):
    return damaged(images, lambda x, rng: rng.choice([noise, speckles, pixelation, occlusion])(x, rng), share=1)
