"""Copies of a clip: trimmed, resampled, recompressed or louder. The same words said again have another waveform."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium.copies import CopyFinder

_FRAME_SECONDS = 0.064
_BAND = (100, 2000)  # in Hz: what telephones and codecs keep best
_LEAST_OVERLAP = 0.4  # of each clip's energy


class SoundCopies(CopyFinder):
    least_likeness = 0.92

    def __init__(self, sample_rate: int) -> None:
        self._rate = sample_rate

    def _in_band(self, samples: int) -> Tensor:
        hertz = torch.fft.rfftfreq(samples, 1 / self._rate)
        return (hertz >= min(_BAND[0], self._rate / 20)) & (hertz <= _BAND[1])

    def keys(self, x: Tensor) -> Tensor:
        """The mean spectrum, fine enough to show each harmonic."""
        frame = max(16, round(_FRAME_SECONDS * self._rate))
        frames = F.pad(x, (frame, frame)).unfold(1, frame, frame // 4) * torch.hann_window(frame)
        level = torch.fft.rfft(frames).abs().square().mean(1)[:, self._in_band(frame)] ** 0.25
        return F.normalize(level - F.avg_pool1d(level[:, None], 9, 1, 4, count_include_pad=False)[:, 0], dim=1)

    def likeness(self, x: Tensor, originals: Tensor, ways: Tensor) -> Tensor:
        size = 2 * x.shape[1]
        spectra = [torch.fft.rfft(clip, size) * self._in_band(size) for clip in (x, originals)]
        spans = [
            torch.fft.rfft(((c != 0).cummax(1)[0] & (c != 0).flip(1).cummax(1)[0].flip(1)).float(), size)
            for c in (x, originals)
        ]
        energies = [torch.fft.irfft(spectrum, size).square() for spectrum in spectra]

        def at_each_lag(a: Tensor, b: Tensor) -> Tensor:
            return torch.fft.irfft(a * b.conj(), size)

        shared = at_each_lag(torch.fft.rfft(energies[0]), spans[1]), at_each_lag(spans[0], torch.fft.rfft(energies[1]))
        enough = [part > _LEAST_OVERLAP * whole.sum(1, keepdim=True) for part, whole in zip(shared, energies)]
        correlation = at_each_lag(*spectra).abs() / (shared[0] * shared[1]).clamp_min(1e-20).sqrt()
        return (correlation * (enough[0] & enough[1])).amax(1).clamp_max(1)
