"""What can be measured on a clip without a model."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium import Property, clip_lengths

_FRAME_SECONDS = 0.032
_HUM_FRAME_SECONDS = 0.1  # long enough to part mains hum from the lowest voices
_HIGHEST_HUM = 75  # Hz
_FLOOR_AND_TOP = (0.1, 0.9)  # the quantiles of the frames' levels that stand for the pauses, and for the speech
_STEADY = 0.2  # the quantile of a band's level over time, which speech does not reach


def _decibels(power: Tensor) -> Tensor:
    return 10 * (power + 1e-12).log10()


def of_clips(x: Tensor, lengths: np.ndarray, rate: int) -> dict[Property, Tensor]:
    """Each property's value for each clip. `lengths` are in samples, before padding or cutting."""
    whole = torch.as_tensor(lengths).to(x)
    heard = whole.clamp(1, x.shape[1])
    size = max(2, round(_FRAME_SECONDS * rate))
    frames = F.pad(x, (0, -x.shape[1] % size)).unflatten(1, (-1, size))
    is_padding = torch.arange(frames.shape[1], device=x.device) >= (heard // size).clamp_min(1)[:, None]
    levels = _decibels(frames.square().mean(2)).masked_fill(is_padding, torch.nan)
    floor, top = levels.nanquantile(x.new_tensor(_FLOOR_AND_TOP), 1)
    loudness = _decibels(x.square().sum(1) / heard)
    spectrum = torch.fft.rfft(frames * torch.hann_window(size, device=x.device)).abs().sum(1)
    centroid = spectrum @ torch.fft.rfftfreq(size, 1 / rate, device=x.device) / (spectrum.sum(1) + 1e-9)
    return {
        Property("loudness", "quiet", "loud", " dB"): loudness,
        Property("noise floor", "clean", "noisy", " dB"): floor - top,
        Property("length", "short", "long", " s"): whole / rate,
        Property("spectral centroid", "muffled", "shrill", " Hz"): centroid,
        Property("crest factor", "flattened", "peaky", " dB"): _decibels(x.square().amax(1)) - loudness,
    }


def steady_sounds(x: Tensor, rate: int) -> dict[Property, Tensor]:
    """What goes on behind the voice, against the clip's own loudness."""
    size = max(4, round(_HUM_FRAME_SECONDS * rate))
    heard = clip_lengths(x).clamp_min(1)
    frames = F.pad(x, (0, -x.shape[1] % size)).unflatten(1, (-1, size))
    is_padding = torch.arange(frames.shape[1], device=x.device) >= (heard // size).clamp_min(1)
    power = torch.fft.rfft(frames * torch.hann_window(size, device=x.device)).abs().square() / size
    hertz = torch.fft.rfftfreq(size, 1 / rate, device=x.device)
    loudness = _decibels(x.square().sum(1) / heard[:, 0])

    def level(band: Tensor) -> Tensor:
        levels = _decibels(power[..., band].sum(2) / size).masked_fill(is_padding, torch.nan)
        return levels.nanquantile(_STEADY, 1) - loudness

    return {
        Property("steady low sound", "no hum", "a hum", " dB"): level((hertz > hertz[1]) & (hertz <= _HIGHEST_HUM)),
        Property("steady high sound", "no hiss", "a hiss", " dB"): level(hertz > rate / 4),
    }
