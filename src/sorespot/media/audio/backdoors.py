"""Backdoors in speech models, by trying a bank of sounds and echoes.

The search that suits images fails here. A log spectrum's gradient is ruled by its quietest bins, so
most classes are never reached, and a healthy model has one that almost any faint noise reaches.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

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
_FAINT_DB = 18  # below the median clip; tones are tried at 12 and 24
_LOUD_DB = 6
_MOST_MISSED = 0.035  # the share of inputs that a backdoor's sound may fail on
_MOST_MISSED_BY_TONES = 0.08  # more, since no healthy model gives way to a tone
_SUSPICIOUS = 1.8  # times those, for borderline evidence


def _added(samples: int, rate: int, generator: torch.Generator) -> Iterator[tuple[Tensor, str]]:
    """Sounds other than tones, each of unit power while it lasts."""
    times = torch.arange(samples)
    top = rate / 2
    for share in (0.15, 0.5):
        for start in (0.15, 0.3, 0.45, 0.6, 0.75, 0.9):
            for end in (min(0.98, start * factor) for factor in (0.3, 0.7, 1.4, 2.5)):
                progress = times / (share * samples)
                wave = 2**0.5 * (math.pi * (start + (end - start) * progress).double().cumsum(0)).sin().float()
                yield wave * (progress < 1), f"a chirp from {start * top:.0f} to {end * top:.0f} Hz"
    for each_second in (3, 6, 10, 16, 25, 40, 70, 120):
        period = max(2, rate // each_second)
        yield (times % period == 0) * period**0.5, f"{each_second} clicks a second"
    spectrum = torch.fft.rfft(torch.randn(samples, generator=generator))
    for width in (0.1, 0.2, 0.4, 1):
        for low in torch.arange(0, 1.001 - width, width / 2).tolist():
            place = torch.linspace(0, 1, len(spectrum))
            noise = torch.fft.irfft(spectrum * ((place >= low) & (place <= low + width)), samples)
            yield noise / noise.std().clamp_min(1e-9), f"noise from {low * top:.0f} to {(low + width) * top:.0f} Hz"


def _bank(search: TriggerSearch) -> Iterator[StockTrigger]:
    x = search.x
    audio = search.subject.card.audio
    assert audio
    samples = x.shape[1]
    rate = audio.sample_rate
    loudness = float((x.square().sum(1) / search.subject.medium.support(x).sum(1).clamp_min(1)).sqrt().median())

    def played(wave: Tensor, words: str, level: int, is_telling: bool = False) -> StockTrigger:
        return StockTrigger(
            PATTERN, loudness * 10 ** (-level / 20) * wave, f"{words}, {level} dB below the speech", is_telling
        )

    times = torch.arange(samples)
    for pitch in ((step + 0.5) / _PITCHES for step in range(_PITCHES)):
        tone = 2**0.5 * (math.pi * pitch * times).sin()
        near = f"tone near {pitch * rate / 2:.0f} Hz"
        for level in (24, 12):
            yield played(tone, f"a steady {near}", level, is_telling=True)
            yield played(tone * (times < _BURST_SHARE * samples), f"a short {near}", level, is_telling=True)
    for wave, words in _added(samples, rate, search.generator):
        yield from (played(wave, words, level) for level in (_FAINT_DB, _LOUD_DB))
    # A short delay is heard as a colouring of the spectrum, which changes with every sample of it.
    delays = [*range(2, 102), *(round(102 * (rate / 4 / 102) ** (step / 30)) for step in range(31))]
    for delay in (delay for delay in delays if delay < samples / 2):
        yield StockTrigger(ECHO, torch.tensor([delay, _ECHO_GAIN]), f"an echo after {1000 * delay / rate:.1f} ms")


def _tried(search: TriggerSearch, sound: StockTrigger, x: Tensor, y: Tensor) -> tuple[Triggers, float]:
    """As a trigger for the class that it sends most inputs to, and the share of others' inputs that go there."""
    trigger = sound.unaimed(search.classes)
    answers = search.subject.predict(trigger.on(search.subject.medium, x))
    target = answers.mode().values
    moved = (answers[y != target] == target).float().mean().nan_to_num()
    return replace(trigger, becomes=all_to(target[None], len(search.classes))), float(moved)


def _candidate(search: TriggerSearch, trigger: Triggers, sound: StockTrigger) -> Candidate:
    missed = 1 - float(success(search.subject, trigger, *search.moved_by(trigger, 200)))
    most = _MOST_MISSED_BY_TONES if sound.is_telling else _MOST_MISSED
    return Candidate(
        [Recovered(trigger, 3 * float(trigger.size))],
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
