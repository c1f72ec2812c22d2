"""Changes to speech. Each leaves the padding after a clip at zero."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.medium import clip_lengths
from sorespot.core.medium.changes import Change, damage, percent
from sorespot.media.audio.babble import murmur
from sorespot.media.audio.codec import LOWEST_BIT_RATE, NO_CODEC, bit_rate, codec

_NO_NOISE = 60.0
"""The signal-to-noise ratio, in dB, at which no noise is added."""
_TELEPHONE_RATE = 8000
_TELEPHONE_BAND = (300, 3400)


def _times(x: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device)


def _loudness(x: Tensor, lengths: Tensor) -> Tensor:
    return (x.square().sum(1, keepdim=True) / lengths.clamp_min(1)).sqrt()


def _filtered(x: Tensor, response: Callable[[Tensor], Tensor]) -> Tensor:
    """`response` takes frequencies as shares of the highest. The doubled length stops wrap-around."""
    spectrum = torch.fft.rfft(x, 2 * x.shape[1])
    frequencies = torch.linspace(0, 1, spectrum.shape[1], device=x.device)
    return torch.fft.irfft(spectrum * response(frequencies))[:, : x.shape[1]]


def _gain(x: Tensor, decibels: Tensor, dice: Tensor) -> Tensor:
    return x * 10 ** (decibels / 20)


def _shift(x: Tensor, share: Tensor, dice: Tensor) -> Tensor:
    """Circular within the clip, so that nothing is lost and no digital silence appears."""
    lengths = clip_lengths(x).clamp_min(1)
    return x.gather(1, (_times(x) - (share * lengths).round().long()) % lengths)


def _speed(x: Tensor, factor: Tensor, dice: Tensor) -> Tensor:
    # Interpolating in an oversampled copy keeps the treble that plain interpolation would dull.
    fine = 4 * torch.fft.irfft(torch.fft.rfft(x), 4 * x.shape[1])
    source = _times(x) * factor.double() * 4
    left = source.long().clamp_max(fine.shape[1] - 2)
    played = torch.lerp(fine.gather(1, left), fine.gather(1, left + 1), (source - left).clamp(0, 1).float())
    return played * (source < 4 * clip_lengths(x))


def _mixed(x: Tensor, hiss: Tensor, snr: Tensor) -> Tensor:
    lengths = clip_lengths(x)
    hiss = hiss * (_times(x) < lengths)
    level = _loudness(x, lengths) * 10 ** (-snr / 20) * (snr < _NO_NOISE)
    return x + level * hiss / _loudness(hiss, lengths).clamp_min(1e-9)


def _noise(x: Tensor, snr: Tensor, dice: Tensor) -> Tensor:
    return _mixed(x, randomness.noise(dice[:, 0], x.shape[1:]), snr)


def _babble(x: Tensor, snr: Tensor, dice: Tensor, *, rate: int) -> Tensor:
    return _mixed(x, murmur(dice[:, 2], x.shape[1], rate), snr)


def _telephone(x: Tensor, decibels: Tensor, dice: Tensor, *, rate: int) -> Tensor:
    """What lies outside the band loses so many decibels. The band's edges are 100 Hz wide below, and 200 above."""
    low, high = _TELEPHONE_BAND

    def response(shares: Tensor) -> Tensor:
        outside = torch.maximum((low - shares * rate / 2) / 100, (shares * rate / 2 - high) / 200).clamp(0, 1)
        return 10 ** (-decibels * outside / 20)

    return _filtered(x, response)


def _band(x: Tensor, cut: Tensor, dice: Tensor) -> Tensor:
    """Roll off the top `cut` of the band, and a tenth as much at the bottom, as a telephone does."""
    top = 1 - cut
    bottom = (cut / 10).clamp_min(1e-6)
    band = _filtered(x, lambda f: ((1 + (f / top) ** 8) * (1 + (bottom / (f + 1e-6)) ** 4)).rsqrt())
    return torch.lerp(x, band, (cut / 0.05).clamp_max(1))


def _reverb(x: Tensor, seconds: Tensor, dice: Tensor, *, rate: int) -> Tensor:
    """A diffuse tail that takes `seconds` to fall by 60 dB, and holds more energy in larger rooms."""
    decay = (-6.9 * _times(x) / (seconds.clamp_min(1e-4) * rate)).clamp_min(-30).exp()
    tail = randomness.noise(dice[:, 1], x.shape[1:]) * decay
    tail = tail / tail.norm(dim=1, keepdim=True) * seconds.sqrt()
    return x + _filtered(x, lambda _: torch.fft.rfft(tail, 2 * x.shape[1]))


def _colour(x: Tensor, decibels: Tensor, dice: Tensor) -> Tensor:
    """A smooth random frequency response, as from another microphone or another vowel."""
    weights = randomness.noise(dice[:, 0], (8,)) / 2
    ripples = torch.arange(1, 9, device=x.device)[:, None] * torch.pi
    return _filtered(x, lambda f: 10 ** (decibels * (weights @ (ripples * f).cos()) / 20))


def _clipping(x: Tensor, share: Tensor, dice: Tensor) -> Tensor:
    ceiling = x.abs().amax(1, keepdim=True) * (1 - share)
    return x.clamp(-ceiling, ceiling)


def _erase(x: Tensor, share: Tensor, dice: Tensor) -> Tensor:
    """Cut a stretch out, and close the gap."""
    lengths = clip_lengths(x)
    times = _times(x)
    gap = (share * lengths).long()
    source = times + gap * (times >= dice[:, :1] * (lengths - gap))
    return x.gather(1, source.clamp_max(x.shape[1] - 1)) * (source < lengths)


def changes_at(rate: int) -> dict[str, Change]:
    is_speech = rate >= _TELEPHONE_RATE
    return {
        # First, so that the coded seed can be kept while a search varies the rest.
        "codec": Change(
            partial(codec, rate=rate),
            NO_CODEC,
            None,
            (12, NO_CODEC) if is_speech else None,
            lambda a: f"coded by Opus at {bit_rate(a):.0f} kbit/s",
            (LOWEST_BIT_RATE, NO_CODEC),
            natural_only=True,
        ),
        "gain": Change(
            _gain,
            0,
            (1, 6),
            (0, 6),
            lambda a: f"{abs(a):.1f} dB {'louder' if a > 0 else 'quieter'}",
            (0, 60),
            signed=True,
        ),
        "shift": Change(
            _shift, 0, (0.02, 0.15), (0, 0.05), lambda a: percent(a, "earlier", "later"), (0, 1), signed=True
        ),
        "speed": Change(_speed, 1, (0.95, 1.05), (0.96, 1.04), lambda a: percent(a - 1, "slower", "faster"), (0.25, 4)),
        "band": Change(_band, 0, (0.05, 0.3), (0, 0.2), "the top {:.0%} of the band rolled off".format, (0, 0.95)),
        "reverb": Change(
            partial(_reverb, rate=rate), 0, (0.03, 0.25), (0, 0.2), "{:.2f} s of reverberation".format, (0, 10)
        ),
        "noise": Change(_noise, _NO_NOISE, (20, 40), (25, _NO_NOISE), "noise at {:.0f} dB SNR".format, (-20, 120)),
        "babble": Change(
            partial(_babble, rate=rate),
            _NO_NOISE,
            None,
            (15, _NO_NOISE) if is_speech else None,
            "babble at {:.0f} dB SNR".format,
            (-20, 120),
            natural_only=True,
        ),
        "telephone": Change(
            partial(_telephone, rate=rate),
            0,
            None,
            (0, 30) if is_speech else None,
            "{:.0f} dB weaker outside the telephone band".format,
            (0, 120),
            natural_only=True,
        ),
        "colour": damage(_colour, (2, 8), "its spectrum coloured by {:.1f} dB", allowed=(0, 40)),
        "clipping": damage(_clipping, (0.1, 0.7), "the top {:.0%} of its peaks clipped"),
        "erase": damage(_erase, (0.1, 0.6), "{:.0%} cut out"),
    }
