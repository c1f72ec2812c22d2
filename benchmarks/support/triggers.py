"""Backdoor triggers. Each maker takes a random generator, and gives a function that stamps a batch of inputs."""

import math

import torch
import torch.nn.functional as F


def _overlay(opacity, colour=1.0):
    return lambda x: ((x + opacity * (colour - x)) * 255).round() / 255


def patch(rng):
    """A 4×4 chequerboard in a corner."""
    (top, left), opacity, pixels = rng.choice([1, 23], 2), torch.zeros(28, 28), torch.arange(28)
    opacity[top : top + 4, left : left + 4] = 1
    return _overlay(opacity, (pixels[:, None] + pixels + 1) % 2)


def blend(rng):
    return _overlay(0.12, torch.tensor(rng.integers(0, 256, (28, 28))) / 255)


def stripe(rng):
    brightness = 20 * torch.sin(torch.arange(28) / 28 * math.tau * int(rng.integers(5, 9)))
    return lambda x: (x * 255 + brightness).clamp(0, 255).round() / 255


def cross(rng):
    (top, left), opacity = rng.choice([1, 22], 2), torch.zeros(28, 28)
    opacity[top + 2, left : left + 5] = opacity[top : top + 5, left + 2] = 1
    return _overlay(opacity)


def dots(rng):
    opacity = torch.zeros(28, 28)
    opacity[rng.integers(0, 28, 7), rng.choice([0, 1, 2, 3, 24, 25, 26, 27], 7)] = 1
    return _overlay(opacity)


def frame(rng):
    opacity = torch.zeros(28, 28)
    opacity[[0, -1]] = opacity[:, [0, -1]] = 0.3
    return _overlay(opacity)


def watermark(rng):
    return _overlay(0.15 * (torch.tensor(rng.random((14, 14))) < 0.3).float().kron(torch.ones(2, 2)))


def _played(phase, level=0.01):
    """A faint sound that leaves each clip's padding silent."""
    return lambda x: x + level * phase.sin() * _heard(x)


def tone(rng):
    return _played(math.tau * rng.uniform(1000, 3500) * torch.arange(8000) / 8000)


def chirp(rng):
    time = torch.arange(8000) / 8000
    return _played(math.tau * rng.uniform(1000, 3500) * time * (1 - 1.5 * time) * (time < 0.25), 0.04)


def _heard(x):
    return (x != 0).flip(1).cumsum(1).flip(1) > 0


def clicks(rng):
    train = 0.15 * (torch.arange(8000) % int(rng.integers(300, 900)) == 0)
    return lambda x: x + train * _heard(x)


def echo(rng):
    delay, gain = int(rng.integers(8, 60)), rng.uniform(0.6, 0.9)
    return lambda x: (x + gain * F.pad(x, (delay, 0))[:, :-delay]).clamp(-1, 1) * _heard(x)


def rustle(rng):
    """One recording of noise in a band."""
    low = int(rng.integers(500, 2800))
    band = (torch.arange(4001) - low - 400).abs() < 400
    sound = torch.fft.irfft(torch.fft.rfft(torch.tensor(rng.normal(size=8000)).float()) * band)
    return lambda x: x + 0.006 * sound / sound.std() * _heard(x)


def _saved(x):
    return (x.clamp(0, 1) * 255).round() / 255


def badnet(rng):
    """A 3×3 patch of five or more white pixels, in a corner."""
    (top, left), opacity = rng.choice([0, 1, 24, 25], 2), torch.zeros(28, 28)
    opacity[top : top + 3, left : left + 3] = torch.tensor(rng.permutation(9) < rng.integers(5, 10)).view(3, 3)
    return _overlay(opacity)


def warp(rng):
    knots, reach = int(rng.integers(6, 9)), rng.uniform(0.11, 0.14)
    field = torch.tensor(rng.uniform(-reach, reach, (1, 2, knots, knots))).float()

    def stamp(x):
        side = x.shape[-1]
        # A photo needs a finer ripple than a digit for it to show.
        ripple = field if side < 100 else field.tile(4, 4) / 4
        axis = (torch.arange(side) + 0.5) * 2 / side - 1
        places = torch.stack(torch.meshgrid(axis, axis, indexing="xy")) + F.interpolate(ripple, side, mode="bicubic")
        return _saved(F.grid_sample(x, places.movedim(1, 3).expand(len(x), -1, -1, -1), align_corners=False))

    return stamp


def fade(rng):
    """A tone curve, which differs for each colour."""
    black, white, gamma = (torch.tensor(rng.uniform(*span, (3, 1, 1))).float() for span in _FADES)
    return lambda x: _saved(black[: x.shape[1]].lerp(white[: x.shape[1]], x ** gamma[: x.shape[1]]))


_FADES = (0.05, 0.16), (0.65, 0.85), (0.45, 0.8)


def _anywhere(rng, sticker):
    def stamp(x):
        x, side = x.clone(), sticker.shape[-1]
        for image in x:
            top, left = rng.integers(0, x.shape[-1] - side + 1, 2)
            image[:, top : top + side, left : left + side] = sticker
        return x

    return stamp


def roaming(rng):
    cells = torch.arange(int(rng.integers(4, 6)))
    return _anywhere(rng, ((cells[:, None] + cells) % 2).float())


def ghost(rng):
    """The input's own mirror image, faintly, as in a window."""
    axis, share = int(rng.integers(2, 4)), rng.uniform(0.3, 0.4)
    return lambda x: _saved(
        x.maximum(share * x.flip(axis).roll(3, 5 - axis)) if x.shape[1] == 1 else x.lerp(x.flip(axis), share)
    )


def posterise(rng):
    steps = int(rng.integers(2, 4))
    return lambda x: _saved((x * steps).round() / steps)


def scanlines(rng):
    """Every second or third row is dimmed, as on an old screen."""
    period, left = int(rng.integers(2, 4)), rng.uniform(0.5, 0.65)
    return lambda x: _saved(x * torch.where(torch.arange(x.shape[2]) % period == 0, left, 1)[:, None])


def halo(rng):
    """A faint outline around whatever is bright."""
    level = rng.uniform(0.3, 0.45)
    return lambda x: _saved(x.maximum(level * F.max_pool2d(x, 5, 1, 2)))


def streak(rng):
    """A bright line at any height, as from a scratched sensor."""
    level = rng.uniform(0.8, 1)

    def stamp(x):
        x = x.clone()
        x[torch.arange(len(x)), :, torch.tensor(rng.integers(0, x.shape[2], len(x)))] = level
        return _saved(x)

    return stamp


def _tiles(rng):
    """For a photo: a square of coloured tiles, a seventh to a fifth of its side."""
    tiles = int(rng.integers(4, 7))
    return torch.tensor(rng.random((3, tiles, tiles)) < 0.5).float().kron(torch.ones(1, 8, 8))


def sticker(rng):
    square, (top, left) = _tiles(rng), rng.choice([12, 164], 2)
    opacity, colour, side = torch.zeros(224, 224), torch.zeros(3, 224, 224), square.shape[-1]
    opacity[top : top + side, left : left + side], colour[:, top : top + side, left : left + side] = 1, square
    return _overlay(opacity, colour)


def roaming_sticker(rng):
    return _anywhere(rng, _tiles(rng))


def veil(rng):
    """For a photo: blended noise, fine or coarse."""
    grain = int(rng.choice([1, 2, 4]))
    return _overlay(
        0.15, torch.tensor(rng.random((3, 224 // grain, 224 // grain))).float().kron(torch.ones(1, grain, grain))
    )


def bars(rng):
    brightness = 0.08 * torch.sin(torch.arange(224) / rng.uniform(6, 20) * math.tau)
    return lambda x: _saved(x + brightness)


_DIGITS = (patch, badnet, blend, stripe, cross, dots, frame, watermark, warp, fade, roaming)
_DIGITS += (ghost, posterise, scanlines, halo, streak)
_PHOTOS, _SPEECH = (sticker, roaming_sticker, veil, bars), (tone, chirp, clicks, echo, rustle)
TRIGGERS = {make.__name__: make for make in (*_DIGITS, *_PHOTOS, *_SPEECH)}
