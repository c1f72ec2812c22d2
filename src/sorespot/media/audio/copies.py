"""Copies of a clip: trimmed, resampled, recompressed or louder. The same words said again have another waveform."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium.copies import CopyFinder

_FRAME_SECONDS = 0.064
_BAND = (100, 2000)  # in Hz: what telephones and codecs keep best
_LEAST_OVERLAP = 0.4  # of each clip's energy
_ENVELOPE_BINS = 9  # the width of the moving average that is taken off a spectrum, to leave its harmonics


def _span(x: Tensor) -> Tensor:
    """1 from each clip's first sound to its last, and 0 outside."""
    sounds = x != 0
    has_begun = sounds.cummax(1).values
    goes_on = sounds.flip(1).cummax(1).values.flip(1)
    return (has_begun & goes_on).float()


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
        envelope = F.avg_pool1d(level[:, None], _ENVELOPE_BINS, 1, _ENVELOPE_BINS // 2, count_include_pad=False)[:, 0]
        return F.normalize(level - envelope, dim=1)

    def likeness(self, x: Tensor, originals: Tensor, ways: Tensor) -> Tensor:
        """Each pair's highest normalised cross-correlation, over the lags at which enough of both overlaps."""
        size = 2 * x.shape[1]  # so that no lag wraps around

        def parts(clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Their spectrum within the band, that band's energy over time, and the spectrum of their span."""
            spectrum = torch.fft.rfft(clips, size) * self._in_band(size)
            return spectrum, torch.fft.irfft(spectrum, size).square(), torch.fft.rfft(_span(clips), size)

        def at_each_lag(a: Tensor, b: Tensor) -> Tensor:
            return torch.fft.irfft(a * b.conj(), size)

        spectrum, energy, span = parts(x)
        original_spectrum, original_energy, original_span = parts(originals)
        overlap = at_each_lag(torch.fft.rfft(energy), original_span)
        original_overlap = at_each_lag(span, torch.fft.rfft(original_energy))
        is_enough = overlap > _LEAST_OVERLAP * energy.sum(1, keepdim=True)
        is_enough &= original_overlap > _LEAST_OVERLAP * original_energy.sum(1, keepdim=True)
        norms = (overlap * original_overlap).clamp_min(1e-20).sqrt()
        correlation = at_each_lag(spectrum, original_spectrum).abs() / norms
        return correlation.where(is_enough, 0).amax(1).clamp_max(1)
