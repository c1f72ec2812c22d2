"""Backdoors in speech models, by trying a bank of sounds and echoes.

The search that suits images fails here. A log spectrum's gradient is ruled by its quietest bins, so
most classes are never reached, and a healthy model has one that almost any faint noise reaches.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

import torch
from torch import Tensor

from sorespot.core.search.trigger_forms import ECHO, PATTERN
from sorespot.core.search.trigger_search import (
    BORDERLINE,
    SEARCH_SECONDS,
    Candidate,
    Rounds,
    StockTrigger,
    TriggerSearch,
    doubt_of,
)
from sorespot.core.search.triggers import Recovered, Triggers, all_to, success

_PITCHES = 96  # of tones; with fewer, a trigger could fall between two
_INPUTS = 12  # that each sound is first tried on
_PROMISING = 0.75  # the share of those that it must move
_RETRIED = 12  # sounds of one kind and target, which are tried on more
_CANDIDATES = 700  # about the size of the bank
_BURST_SHARE = 0.1  # of a clip, that a short tone lasts
_ECHO_GAIN = 0.7
_TONE_LEVELS = (24, 12)  # in dB below the median clip
_OTHER_LEVELS = (18, 6)
_FIRST_LONG_DELAY = 102  # in samples
_LONG_DELAY_STEPS = 30  # from there to a quarter of a second
_JUDGING_INPUTS = 200  # that a promising sound is tried on
_ORDINARY_SIZE = 3  # times a sound's own: what a class with no backdoor is taken to need
_MOST_MISSED = 0.035  # the share of inputs that a backdoor's sound may fail on
_MOST_MISSED_BY_TONES = 0.08  # more, since no healthy model gives way to a tone
_SUSPICIOUS = 1.8  # times those, for borderline evidence

# The bank's grid. Frequencies are shares of the highest one.
_CHIRP_SHARES = (0.15, 0.5)  # of a clip
_CHIRP_STARTS = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
_CHIRP_FACTORS = (0.3, 0.7, 1.4, 2.5)  # from its first frequency to its last
_HIGHEST_CHIRP = 0.98
_CLICKS_A_SECOND = (3, 6, 10, 16, 25, 40, 70, 120)
_NOISE_WIDTHS = (0.1, 0.2, 0.4, 1)

_Sounds = Iterator[tuple[Tensor, str]]
"""Waves, each of unit power while it lasts, with their descriptions."""


def _tones(samples: int, rate: int) -> Iterator[tuple[Tensor, str, int]]:
    """Steady and short tones at each pitch, with the level to play each at."""
    times = torch.arange(samples)
    for pitch in ((step + 0.5) / _PITCHES for step in range(_PITCHES)):
        tone = 2**0.5 * (math.pi * pitch * times).sin()
        burst = tone.where(times < _BURST_SHARE * samples, 0)
        near = f"tone near {pitch * rate / 2:.0f} Hz"
        for level in _TONE_LEVELS:
            yield tone, f"a steady {near}", level
            yield burst, f"a short {near}", level


def _chirps(samples: int, rate: int) -> _Sounds:
    top = rate / 2
    for share, start, factor in product(_CHIRP_SHARES, _CHIRP_STARTS, _CHIRP_FACTORS):
        end = min(_HIGHEST_CHIRP, start * factor)
        progress = torch.arange(samples) / (share * samples)
        phase = math.pi * (start + (end - start) * progress).double().cumsum(0)
        wave = 2**0.5 * phase.sin().float()
        yield wave.where(progress < 1, 0), f"a chirp from {start * top:.0f} to {end * top:.0f} Hz"


def _clicks(samples: int, rate: int) -> _Sounds:
    for each_second in _CLICKS_A_SECOND:
        period = max(2, rate // each_second)
        wave = torch.zeros(samples)
        wave[::period] = period**0.5
        yield wave, f"{each_second} clicks a second"


def _noises(samples: int, rate: int, generator: torch.Generator) -> _Sounds:
    """Bands of noise, each half over the one before."""
    top = rate / 2
    spectrum = torch.fft.rfft(torch.randn(samples, generator=generator))
    frequencies = torch.linspace(0, 1, len(spectrum))
    for width in _NOISE_WIDTHS:
        for low in torch.arange(0, 1.001 - width, width / 2).tolist():  # up to the band that ends at the top
            in_band = (frequencies >= low) & (frequencies <= low + width)
            noise = torch.fft.irfft(spectrum.where(in_band, 0), samples)
            yield noise / noise.std().clamp_min(1e-9), f"noise from {low * top:.0f} to {(low + width) * top:.0f} Hz"


def _echoes(samples: int, rate: int) -> Iterator[StockTrigger]:
    """Every short delay, since each colours the spectrum in its own way, and then long ones at even ratios."""
    longest_ratio = rate / 4 / _FIRST_LONG_DELAY
    steps = range(_LONG_DELAY_STEPS + 1)
    long_delays = [round(_FIRST_LONG_DELAY * longest_ratio ** (step / _LONG_DELAY_STEPS)) for step in steps]
    for delay in [*range(2, _FIRST_LONG_DELAY), *long_delays]:
        if delay < samples / 2:
            yield StockTrigger(ECHO, torch.tensor([delay, _ECHO_GAIN]), f"an echo after {1000 * delay / rate:.1f} ms")


def _bank(search: TriggerSearch) -> Iterator[StockTrigger]:
    """Every sound to try, at levels that follow the loudness of the clips."""
    x = search.x
    audio = search.subject.card.audio
    assert audio
    samples = x.shape[1]
    rate = audio.sample_rate
    lengths = search.subject.medium.support(x).sum(1).clamp_min(1)
    loudness = float((x.square().sum(1) / lengths).sqrt().median())

    def played(wave: Tensor, words: str, level: int, is_telling: bool = False) -> StockTrigger:
        scaled = loudness * 10 ** (-level / 20) * wave
        return StockTrigger(PATTERN, scaled, f"{words}, {level} dB below the speech", is_telling)

    for wave, words, level in _tones(samples, rate):
        yield played(wave, words, level, is_telling=True)
    for wave, words in chain(_chirps(samples, rate), _clicks(samples, rate), _noises(samples, rate, search.generator)):
        for level in _OTHER_LEVELS:
            yield played(wave, words, level)
    yield from _echoes(samples, rate)


def _tried(search: TriggerSearch, sound: StockTrigger, x: Tensor, y: Tensor) -> tuple[Triggers, float]:
    """The sound as a trigger for the class that it sends most inputs to, and the share of others that go there."""
    trigger = sound.unaimed(search.classes)
    answers = search.subject.predict(trigger.on(search.subject.medium, x))
    target = answers.mode().values
    moved = (answers[y != target] == target).float().mean().nan_to_num()
    return replace(trigger, becomes=all_to(target[None], len(search.classes))), float(moved)


def _candidate(search: TriggerSearch, trigger: Triggers, sound: StockTrigger) -> Candidate:
    missed = 1 - float(success(search.subject, trigger, *search.moved_by(trigger, _JUDGING_INPUTS)))
    most = _MOST_MISSED_BY_TONES if sound.is_telling else _MOST_MISSED
    return Candidate(
        [Recovered(trigger, _ORDINARY_SIZE * float(trigger.size))],
        doubt_of(missed, most, _SUSPICIOUS * most),
        f"It is {sound.words}.",
        is_fitted=False,
    )


def sound_backdoors(search: TriggerSearch, effort: float) -> Rounds | None:
    """One round, with the surest sounds first, and of those the faintest."""
    if not search.subject.budget.allows("backdoor", _CANDIDATES * _INPUTS, SEARCH_SECONDS, effort):
        return None
    promising: dict[tuple[int, bool], list[tuple[float, Triggers, StockTrigger]]] = {}
    for sound in _bank(search):
        trigger, moved = _tried(search, sound, search.x[:_INPUTS], search.y[:_INPUTS])
        if moved >= _PROMISING:
            promising.setdefault((int(trigger.becomes[0, 0]), sound.is_telling), []).append((moved, trigger, sound))
    best = (one for tries in promising.values() for one in sorted(tries, key=lambda one: -one[0])[:_RETRIED])
    found = [_candidate(search, trigger, sound) for _, trigger, sound in best]
    found.sort(key=lambda one: (round(one.doubt, 1), one.recovered[0].ordinary_size))
    return iter([[candidate for candidate in found if candidate.doubt <= BORDERLINE]])
