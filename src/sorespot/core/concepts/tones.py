"""Moving a steady sound, such as a hum."""

from dataclasses import dataclass

import torch
from scipy.ndimage import median_filter
from scipy.signal import find_peaks
from torch import Tensor

from sorespot.core.concepts.twins import Twins, drawn
from sorespot.core.medium import clip_lengths

STEADY_TONE = "a steady tone"
_FINENESS = 4  # points of the spectrum, for each that a clip resolves
_SURROUNDINGS = 41 * _FINENESS
_LEAST_LINE = 0.7  # the log of how far a tone stands above its surroundings
_MOST_TONES = 12


def _lines(x: Tensor) -> Tensor:
    """How far these clips stand above the surroundings of each frequency. A voice's pitch varies, and averages out."""
    levels = (torch.fft.rfft(x.cpu(), _FINENESS * x.shape[1]).abs() + 1e-6).log().mean(0)
    return levels - torch.from_numpy(median_filter(levels.numpy(), _SURROUNDINGS, mode="nearest"))


def _loudness(x: Tensor) -> Tensor:
    return (x.square().sum(1, keepdim=True) / clip_lengths(x).clamp_min(1)).sqrt().clamp_min(1e-9)


def _heard(x: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device) < clip_lengths(x)


def _amplitudes(waves: Tensor, x: Tensor) -> Tensor:
    """(clips, waves), each fitted by itself."""
    return x @ waves.T / (_heard(x).float() @ waves.square().T).clamp_min(1e-9)


@dataclass(frozen=True)
class Tones:
    """Both twins lose the tones that they had, so that the gaps say nothing about the class."""

    waves: Tensor
    """(waves, samples): a sine and a cosine for each tone."""
    amplitudes: Tensor
    """(carriers, waves), against each one's loudness."""

    @classmethod
    def of(cls, donors: Tensor, plain: Tensor) -> "Tones":
        excess = (_lines(donors) - _lines(plain).relu()).numpy()
        peaks, found = find_peaks(excess, _LEAST_LINE, distance=2 * _FINENESS, prominence=_LEAST_LINE)
        strongest = torch.from_numpy(peaks[found["peak_heights"].argsort()[-_MOST_TONES:]])
        length = donors.shape[1]
        phases = 2 * torch.pi * strongest[:, None].double() * torch.arange(length) / (_FINENESS * length)
        waves = torch.cat([phases.sin(), phases.cos()]).to(donors)
        return cls(waves, _amplitudes(waves, donors) / _loudness(donors))

    def twins(self, x: Tensor, carries: Tensor, generator: torch.Generator) -> Twins:
        without = x - _amplitudes(self.waves, x) @ self.waves * _heard(x)
        sounds = self.amplitudes[drawn(self.amplitudes, len(x), generator)] @ self.waves
        return Twins(without + sounds * _loudness(x) * _heard(x), without)
