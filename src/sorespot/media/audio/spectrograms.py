"""The card's [features]: from waveforms to what a spectrogram model takes, with gradients.

No operation here is one that `taps` watches, so the front end adds no layers to the model.
"""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.card import FeaturesCard

_SLANEY_STEP = math.log(6.4) / 27
_LOG_UNITS = {True: 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10)}
_CHANCE_ZEROS = 8
"""A clip that fills its input may end in so many zeros without being a short one."""


def _mels(hertz: np.ndarray, scale: str) -> np.ndarray:
    if scale != "slaney":
        return 1127 * np.log1p(hertz / 700)
    return np.where(hertz < 1000, hertz * 3 / 200, 15 + np.log(np.maximum(hertz, 1) / 1000) / _SLANEY_STEP)


def _hertz(mels: np.ndarray, scale: str) -> np.ndarray:
    if scale != "slaney":
        return 700 * np.expm1(mels / 1127)
    return np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(_SLANEY_STEP * (mels - 15)))


def _filters(spec: FeaturesCard, rate: int) -> np.ndarray:
    """The mel filters, (bands, frequencies). Kaldi's are triangles along the mel scale, and the others' along Hz."""
    ends = _mels(np.array([spec.low_hz, spec.top_hz(rate)]), spec.mel_scale)
    corners = np.linspace(ends[0], ends[1], spec.bands + 2)[:, None]
    bins = np.fft.rfftfreq(spec.samples(rate)[2], 1 / rate)
    hertz = _hertz(corners, spec.mel_scale)
    at, corners = (_mels(bins, spec.mel_scale), corners) if spec.kind == "kaldi-fbank" else (bins, hertz)
    widths = np.diff(corners, axis=0)
    falling = widths[:-1] if spec.mel_scale == "speechbrain" else widths[1:]  # its triangles are symmetric
    triangles = (1 + np.minimum((at - corners[1:-1]) / widths[:-1], (corners[1:-1] - at) / falling)).clip(0)
    return np.asarray(triangles * 2 / (hertz[2:] - hertz[:-2]) if spec.equal_area else triangles)


def _window(spec: FeaturesCard, length: int) -> np.ndarray:
    """The window's weights. Kaldi's are symmetric, and the others' periodic."""
    period = length - 1 if spec.kind == "kaldi-fbank" else length
    angles = 2 * np.pi * np.arange(length) / period
    hann = 0.5 - 0.5 * np.cos(angles)
    return {
        "hann": hann,
        "hamming": 0.08 + 0.92 * hann,
        "povey": hann**0.85,
        "blackman": hann + 0.08 * (np.cos(2 * angles) - 1),
        "rectangular": np.ones(length),
    }[spec.window]


@lru_cache(64)
def _constants(spec: FeaturesCard, rate: int) -> tuple[np.ndarray, np.ndarray]:
    length, _, fft = spec.samples(rate)
    window = _window(spec, length)
    if spec.kind == "mel":
        window = np.pad(window, ((fft - length) // 2, (fft - length + 1) // 2))
    return window.astype(np.float32), _filters(spec, rate).astype(np.float32)


def _mirrored(x: Tensor, lengths: Tensor, span: int, hop: int) -> Tensor:
    """Kaldi's snip_edges=false: a frame is centred on each hop, and the clip is mirrored at its own two ends."""
    frames = (x.shape[1] + hop // 2) // hop
    places = (torch.arange((frames - 1) * hop + span, device=x.device) + hop // 2 - span // 2) % (2 * lengths)
    return x.gather(1, places.minimum(2 * lengths - 1 - places))


def _energies(spec: FeaturesCard, rate: int, x: Tensor, lengths: Tensor) -> Tensor:
    """The energy in each mel band: (inputs, frames, bands)."""
    window, filters = (torch.from_numpy(values).to(x.device) for values in _constants(spec, rate))
    _, hop, fft = spec.samples(rate)
    # Kaldi's floor is so low that single precision would show in the weakest bands.
    x = (x.double() if spec.kind == "kaldi-fbank" else x) * spec.scale
    if spec.kind == "mel" and spec.preemphasis:
        x = x - spec.preemphasis * F.pad(x, (1, -1))
    if spec.edges == "kaldi":
        x = _mirrored(x, lengths, len(window), hop)
    elif spec.edges != "none":
        x = F.pad(x, (len(window) // 2,) * 2, "reflect" if spec.edges == "reflect" else "constant")
    frames = x.unfold(1, len(window), hop)
    if spec.kind == "kaldi-fbank":
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - spec.preemphasis * torch.cat([frames[..., :1], frames[..., :-1]], 2)
    spectrum = torch.fft.rfft(frames * window, fft)
    strengths = spectrum.abs() if spec.power == 1 else spectrum.real.square() + spectrum.imag.square()
    return torch.einsum("ntf,bf->ntb", strengths.float(), filters)


def _own_frames(spec: FeaturesCard, rate: int, lengths: Tensor) -> Tensor:
    """(inputs, 1, 1): how many frames each clip would have without its padding."""
    window, hop, fft = spec.samples(rate)
    span = fft if spec.kind == "mel" else window
    unused = {"none": span, "kaldi": hop - hop // 2}.get(spec.edges, span % 2)
    return ((lengths - unused) // hop + 1).clamp_min(1)[:, None]


def _logarithms(spec: FeaturesCard, energies: Tensor, inside: Tensor) -> Tensor:
    """The energies in the card's logarithmic unit, at most `top_db` below each clip's peak."""
    values = (energies + spec.offset).clamp_min(spec.floor).log()
    if spec.top_db:
        peak = values.masked_fill(~inside, -torch.inf).amax((1, 2), keepdim=True)
        values = values.maximum(peak - spec.top_db * spec.power / 2 / _LOG_UNITS["db"])
    unit = _LOG_UNITS[spec.log]
    if spec.log == "db":
        unit *= 2 / spec.power  # decibels are of power, so magnitudes count double
    return values * unit


def _normalised(spec: FeaturesCard, values: Tensor, inside: Tensor, count: Tensor) -> Tensor:
    """Each band without its mean, or with unit variance, or both, over the clip's own frames."""
    centred = values - values.where(inside, 0).sum(1, keepdim=True) / count
    if spec.remove_mean:
        values = centred
    if spec.unit_variance:
        variance = centred.square().where(inside, 0).sum(1, keepdim=True) / (count - 1).clamp_min(1)
        values = values * (variance + 1e-7).rsqrt()
    return values


def _padded(spec: FeaturesCard, values: Tensor, inside: Tensor, count: Tensor) -> Tensor:
    """As many frames as the model takes: a clip's own, and then those again, or zeros."""
    frames = values.shape[1]
    wanted = spec.frames or frames
    if spec.padding == "repeat":
        source = torch.arange(wanted, device=values.device)[:, None] % count
        return values.gather(1, source.expand(-1, -1, spec.bands))
    return F.pad(values.where(inside, 0), (0, 0, 0, wanted - frames))


def spectrogram(spec: FeaturesCard, rate: int, x: Tensor, lengths: Tensor) -> Tensor:
    """The features of some clips, laid out as the model takes them. `lengths` is (inputs, 1), in samples."""
    is_whole = (lengths >= x.shape[1] - _CHANCE_ZEROS) | (spec.padding == "silence")
    lengths = torch.where(is_whole, x.shape[1], lengths.clamp_min(1)).long()
    with torch.autocast(x.device.type, enabled=False):
        values = _energies(spec, rate, x.float(), lengths)[:, : spec.frames or None]

    # How many frames are each clip's own, and which.
    times = torch.arange(values.shape[1], device=x.device)[:, None]
    count = times.new_full((len(x), 1, 1), len(times))
    if spec.padding != "silence":
        count = count.minimum(_own_frames(spec, rate, lengths))
    inside = times < count

    if spec.log:
        values = _logarithms(spec, values, inside)
    if spec.remove_mean or spec.unit_variance:
        values = _normalised(spec, values, inside, count)
    values = _padded(spec, values, inside, count)
    return _arranged(spec, (values - spec.mean) / spec.std)


def _arranged(spec: FeaturesCard, values: Tensor) -> Tensor:
    steps = values.shape[1] // spec.stack
    values = values[:, : steps * spec.stack].reshape(len(values), steps, spec.stack * spec.bands)
    values = values.mT if spec.layout == "bands-first" else values
    return values if spec.channel == "none" else values.unsqueeze(1 if spec.channel == "first" else -1)
