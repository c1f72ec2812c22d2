"""Moving what covers a whole input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sorespot.core.concepts.twins import Twins, each
from sorespot.core.data.examples import Examples

_AT_ONCE = 32
_PICTURE_BANDS = 12
_CLIP_BANDS = 64
_PRIOR_INPUTS = 0.5  # how many inputs' worth of evidence the difference between the classes counts for
_STRENGTHS = (0.7, 1.4)


def _spectra(x: Tensor) -> Tensor:
    return torch.fft.rfft(x) if x.ndim == 2 else torch.fft.rfft2(x)


def _bands(shape: torch.Size) -> Tensor:
    """The band of each frequency of one input. A picture's first is its mean, and each channel has its own."""
    if len(shape) == 1:
        return (torch.fft.rfftfreq(shape[0]) * 2 * _CLIP_BANDS).long()
    channels, height, width = shape
    cycles = torch.fft.fftfreq(height, 1 / height)[:, None].hypot(torch.fft.rfftfreq(width, 1 / width))
    rings = (cycles.log1p() / cycles.max().log1p() * _PICTURE_BANDS).round().long()
    return rings + (_PICTURE_BANDS + 1) * torch.arange(channels)[:, None, None]


@dataclass(frozen=True)
class Filter:
    """Moves what covers a whole input, such as a tint or a blur, as a gain on each band of frequencies."""

    log_gains: Tensor
    low: float
    high: float

    @classmethod
    def of(cls, examples: Examples, carries: Tensor, low: float, high: float) -> "Filter":
        """Carriers are compared with other inputs of their own class, as far as there are any."""
        bands = _bands(examples.x.shape[1:])
        sizes = torch.bincount(bands.flatten()).clamp_min(1)
        amplitudes = (_spectra(part.cpu()).abs().flatten(1) for part in examples.x.split(_AT_ONCE))
        sums = torch.cat([torch.zeros(len(one), len(sizes)).index_add(1, bands.flatten(), one) for one in amplitudes])
        levels = (sums / sizes + 1e-4).log()
        state = carries.float()
        overall = levels[carries].mean(0) - levels[~carries].mean(0)
        y = examples.y.cpu()
        unusual = state - (torch.bincount(y, state) / torch.bincount(y).clamp_min(1))[y]
        gains = (unusual @ levels + _PRIOR_INPUTS * overall) / (unusual @ unusual + _PRIOR_INPUTS)
        return cls(gains[bands], low, high)

    def _applied(self, x: Tensor, strengths: Tensor) -> Tensor:
        spectra = _spectra(x) * (each(strengths, x) * self.log_gains.to(x)).exp()
        if x.ndim == 2:
            return torch.fft.irfft(spectra, x.shape[1]).clamp(self.low, self.high) * (x != 0)  # padding stays silent
        return torch.fft.irfft2(spectra, x.shape[2:]).clamp(self.low, self.high)

    def twins(self, x: Tensor, carries: Tensor, generator: torch.Generator) -> Twins:
        strengths = torch.empty(len(x)).uniform_(*_STRENGTHS, generator=generator)
        return Twins(self._applied(x, strengths * ~carries), self._applied(x, -strengths * carries))
