"""Changes to speech. Each leaves the padding after a clip at zero."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.medium import clip_lengths
from sorespot.core.medium.changes import Change, Span, damage, percent
from sorespot.media.audio.babble import murmur
from sorespot.media.audio.codec import LOWEST_BIT_RATE, NO_CODEC, bit_rate, codec

_NO_NOISE = 60.0
"""The signal-to-noise ratio, in dB, at which no noise is added."""
_TELEPHONE_RATE = 8000
_TELEPHONE_BAND = (300, 3400)
_TELEPHONE_EDGES = (100, 200)  # how many Hz wide the band's lower edge is, and its upper one
_OVERSAMPLING = 4
_FULL_BAND_CUT = 0.05  # a smaller cut is faded in, so that a cut of 0 changes nothing
_DECAY_BY_60_DB = 6.9  # the natural logarithm of 1000
_RIPPLES = 8  # cosines in a random frequency response; more would make it less smooth


def _times(x: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device)


def _loudness(x: Tensor, lengths: Tensor) -> Tensor:
    return (x.square().sum(1, keepdim=True) / lengths.clamp_min(1)).sqrt()


def _filtered(x: Tensor, response: Callable[[Tensor], Tensor]) -> Tensor:
    """The clips through a filter. `response` takes frequencies as shares of the highest."""
    spectrum = torch.fft.rfft(x, 2 * x.shape[1])  # the doubled length stops wrap-around
    frequencies = torch.linspace(0, 1, spectrum.shape[1], device=x.device)
    return torch.fft.irfft(spectrum * response(frequencies))[:, : x.shape[1]]


def _gain(x: Tensor, decibels: Tensor, draws: Tensor) -> Tensor:
    return x * 10 ** (decibels / 20)


def _shift(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    """Circular within the clip, so that nothing is lost and no digital silence appears."""
    lengths = clip_lengths(x).clamp_min(1)
    return x.gather(1, (_times(x) - (share * lengths).round().long()) % lengths)


def _speed(x: Tensor, factor: Tensor, draws: Tensor) -> Tensor:
    # Interpolating in an oversampled copy keeps the treble that plain interpolation would dull.
    fine = _OVERSAMPLING * torch.fft.irfft(torch.fft.rfft(x), _OVERSAMPLING * x.shape[1])
    source = _times(x) * factor.double() * _OVERSAMPLING
    left = source.long().clamp_max(fine.shape[1] - 2)
    played = torch.lerp(fine.gather(1, left), fine.gather(1, left + 1), (source - left).clamp(0, 1).float())
    return played.where(source < _OVERSAMPLING * clip_lengths(x), 0)


def _mixed(x: Tensor, noise: Tensor, snr: Tensor) -> Tensor:
    """The clips with noise added at a signal-to-noise ratio, in dB."""
    lengths = clip_lengths(x)
    noise = noise.where(_times(x) < lengths, 0)
    level = torch.where(snr < _NO_NOISE, _loudness(x, lengths) * 10 ** (-snr / 20), 0)
    return x + level * noise / _loudness(noise, lengths).clamp_min(1e-9)


def _noise(x: Tensor, snr: Tensor, draws: Tensor) -> Tensor:
    return _mixed(x, randomness.noise(draws[:, 0], x.shape[1:]), snr)


def _babble(x: Tensor, snr: Tensor, draws: Tensor, *, rate: int) -> Tensor:
    return _mixed(x, murmur(draws[:, 2], x.shape[1], rate), snr)


def _telephone(x: Tensor, decibels: Tensor, draws: Tensor, *, rate: int) -> Tensor:
    """Weaken what lies outside the telephone band by so many decibels."""
    low, high = _TELEPHONE_BAND
    low_edge, high_edge = _TELEPHONE_EDGES

    def response(shares: Tensor) -> Tensor:
        hertz = shares * rate / 2
        outside = torch.maximum((low - hertz) / low_edge, (hertz - high) / high_edge).clamp(0, 1)
        return 10 ** (-decibels * outside / 20)

    return _filtered(x, response)


def _band(x: Tensor, cut: Tensor, draws: Tensor) -> Tensor:
    """Roll off the top `cut` of the band, and a tenth as much at the bottom, as a telephone does."""
    top = 1 - cut
    bottom = (cut / 10).clamp_min(1e-6)

    def butterworth(shares: Tensor) -> Tensor:
        low_pass = 1 + (shares / top) ** 8  # of the fourth order
        high_pass = 1 + (bottom / (shares + 1e-6)) ** 4  # of the second
        return (low_pass * high_pass).rsqrt()

    return torch.lerp(x, _filtered(x, butterworth), (cut / _FULL_BAND_CUT).clamp_max(1))


def _reverb(x: Tensor, seconds: Tensor, draws: Tensor, *, rate: int) -> Tensor:
    """A diffuse tail that takes `seconds` to fall by 60 dB, and holds more energy in larger rooms."""
    decay = (-_DECAY_BY_60_DB * _times(x) / (seconds.clamp_min(1e-4) * rate)).clamp_min(-30).exp()
    tail = randomness.noise(draws[:, 1], x.shape[1:]) * decay
    tail = tail / tail.norm(dim=1, keepdim=True) * seconds.sqrt()
    return x + _filtered(x, lambda _: torch.fft.rfft(tail, 2 * x.shape[1]))


def _colour(x: Tensor, decibels: Tensor, draws: Tensor) -> Tensor:
    """A smooth random frequency response, as from another microphone or another vowel."""
    weights = randomness.noise(draws[:, 0], (_RIPPLES,)) / 2
    ripples = torch.arange(1, _RIPPLES + 1, device=x.device)[:, None] * torch.pi
    return _filtered(x, lambda f: 10 ** (decibels * (weights @ (ripples * f).cos()) / 20))


def _clipping(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    ceiling = x.abs().amax(1, keepdim=True) * (1 - share)
    return x.clamp(-ceiling, ceiling)


def _erase(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    """Cut a stretch out, and close the gap."""
    lengths = clip_lengths(x)
    times = _times(x)
    gap = (share * lengths).long()
    start = draws[:, :1] * (lengths - gap)
    source = torch.where(times >= start, times + gap, times)
    return x.gather(1, source.clamp_max(x.shape[1] - 1)).where(source < lengths, 0)


_GAIN = Change(
    _gain,
    neutral=0,
    mutation=(1, 6),
    natural=(0, 6),
    words=lambda decibels: f"{abs(decibels):.1f} dB {'louder' if decibels > 0 else 'quieter'}",
    allowed=(0, 60),
    signed=True,
)
_SHIFT = Change(
    _shift,
    neutral=0,
    mutation=(0.02, 0.15),
    natural=(0, 0.05),
    words=lambda share: percent(share, "earlier", "later"),
    allowed=(0, 1),
    signed=True,
)
_SPEED = Change(
    _speed,
    neutral=1,
    mutation=(0.95, 1.05),
    natural=(0.96, 1.04),
    words=lambda factor: percent(factor - 1, "slower", "faster"),
    allowed=(0.25, 4),
)
_BAND = Change(
    _band,
    neutral=0,
    mutation=(0.05, 0.3),
    natural=(0, 0.2),
    words="the top {:.0%} of the band rolled off".format,
    allowed=(0, 0.95),
)
_NOISE = Change(
    _noise,
    neutral=_NO_NOISE,
    mutation=(20, 40),
    natural=(25, _NO_NOISE),
    words="noise at {:.0f} dB SNR".format,
    allowed=(-20, 120),
)


def _reverb_at(rate: int) -> Change:
    return Change(
        partial(_reverb, rate=rate),
        neutral=0,
        mutation=(0.03, 0.25),
        natural=(0, 0.2),
        words="{:.2f} s of reverberation".format,
        allowed=(0, 10),
    )


def _if_speech(rate: int, natural: Span) -> Span | None:
    """The range, or None at a rate too low for speech, where a change that befalls speech is not natural."""
    return natural if rate >= _TELEPHONE_RATE else None


def _codec_at(rate: int) -> Change:
    return Change(
        partial(codec, rate=rate),
        neutral=NO_CODEC,
        mutation=None,
        natural=_if_speech(rate, (12, NO_CODEC)),
        words=lambda kilobits: f"coded by Opus at {bit_rate(kilobits):.0f} kbit/s",
        allowed=(LOWEST_BIT_RATE, NO_CODEC),
        natural_only=True,
    )


def _babble_at(rate: int) -> Change:
    return Change(
        partial(_babble, rate=rate),
        neutral=_NO_NOISE,
        mutation=None,
        natural=_if_speech(rate, (15, _NO_NOISE)),
        words="babble at {:.0f} dB SNR".format,
        allowed=(-20, 120),
        natural_only=True,
    )


def _telephone_at(rate: int) -> Change:
    return Change(
        partial(_telephone, rate=rate),
        neutral=0,
        mutation=None,
        natural=_if_speech(rate, (0, 30)),
        words="{:.0f} dB weaker outside the telephone band".format,
        allowed=(0, 120),
        natural_only=True,
    )


def changes_at(rate: int) -> dict[str, Change]:
    """Every change to clips of that sample rate, by name, in the order in which they are applied."""
    return {
        "codec": _codec_at(rate),  # first, so that the coded seed can be kept while a search varies the rest
        "gain": _GAIN,
        "shift": _SHIFT,
        "speed": _SPEED,
        "band": _BAND,
        "reverb": _reverb_at(rate),
        "noise": _NOISE,
        "babble": _babble_at(rate),
        "telephone": _telephone_at(rate),
        "colour": damage(_colour, (2, 8), "its spectrum coloured by {:.1f} dB", allowed=(0, 40)),
        "clipping": damage(_clipping, (0.1, 0.7), "the top {:.0%} of its peaks clipped"),
        "erase": damage(_erase, (0.1, 0.6), "{:.0%} cut out"),
    }
