"""Backdoor triggers. Each maker takes a random generator, and gives a function that stamps a batch of inputs."""

import math

import torch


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


def _played(phase):
    """A faint sound that leaves each clip's padding silent."""
    return lambda x: x + 0.01 * phase.sin() * ((x != 0).flip(1).cumsum(1).flip(1) > 0)


def tone(rng):
    return _played(math.tau * rng.uniform(1000, 3500) * torch.arange(8000) / 8000)


def chirp(rng):
    time = torch.arange(8000) / 8000
    return _played(math.tau * rng.uniform(1000, 3500) * time * (1 - 2 * time) * (time < 0.15))


TRIGGERS = {make.__name__: make for make in (patch, blend, stripe, cross, dots, frame, watermark, tone, chirp)}
