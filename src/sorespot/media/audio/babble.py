"""A crowd's murmur, synthesised: voices of wandering pitch whose vowels change with each syllable."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

_SECONDS = 6  # of the looped tape
_CONTROL_RATE = 200  # changes of pitch and vowel a second
_PITCHES = (95, 115, 135, 175, 205, 235)
_SYLLABLES_A_SECOND = 4.5
_FORMANTS = ((300, 800, 90), (900, 2200, 120), (2300, 3100, 170))
"""The range of each one's centre, and its width, in Hz."""
_HIGHEST = 5000  # Hz, of a harmonic
_INTONATION = (0.85, 1.2)  # the range of a voice's pitch, as factors
_LOUDNESS = (-0.3, 1)  # the range of a syllable's; below 0 the voice pauses
_BETWEEN_FORMANTS = 0.05  # the strength that a harmonic keeps far from any formant


def _voice(pitch: float, rate: int, generator: np.random.Generator) -> np.ndarray:
    ticks = np.arange(_SECONDS * _CONTROL_RATE + 1) / _CONTROL_RATE
    syllables = np.cumsum(generator.uniform(0.5, 1.5, 3 * _SECONDS * int(_SYLLABLES_A_SECOND))) / _SYLLABLES_A_SECOND

    def wandering(low: float, high: float) -> np.ndarray:
        return np.interp(ticks, syllables, generator.uniform(low, high, len(syllables)))

    pitches = pitch * wandering(*_INTONATION)
    times = np.arange(_SECONDS * rate) / rate
    harmonics = int(min(_HIGHEST, rate / 2) / (max(_INTONATION) * pitch))
    hertz = np.arange(1, 1 + harmonics)[:, None] * pitches
    vowel = sum(1 / (1 + np.square((hertz - wandering(low, high)) / width)) for low, high, width in _FORMANTS)
    strengths = (vowel + _BETWEEN_FORMANTS) * pitch / hertz * wandering(*_LOUDNESS).clip(0)
    phase = 2 * np.pi * np.interp(times, ticks, pitches).cumsum() / rate
    wave = np.zeros_like(times)
    for harmonic, strength in enumerate(strengths, 1):
        wave += np.interp(times, ticks, strength) * np.sin(harmonic * phase)
    return np.asarray(wave / (wave.std() + 1e-12))


@cache
def _tape(rate: int) -> Tensor:
    generator = np.random.default_rng(0)
    return torch.tensor(sum(_voice(pitch, rate, generator) for pitch in _PITCHES), dtype=torch.float32)


def murmur(draws: Tensor, samples: int, rate: int) -> Tensor:
    """(inputs, samples), each from its own place on one looped tape."""
    tape = _tape(rate)
    starts = (draws.cpu() * len(tape)).long()
    return tape[(starts[:, None] + torch.arange(samples)) % len(tape)].to(draws.device)
