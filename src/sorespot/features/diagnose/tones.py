"""Backdoors in speech models, by a sweep of tones.

The search that suits images fails here. A log spectrum's gradient is ruled by its quietest bins, so
most classes are never reached, and a healthy model has one that almost any faint noise reaches.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.search.triggers import Triggers, success
from sorespot.features.diagnose.backdoor import Backdoor

_PITCHES, _INPUTS, _RETRIED = 96, 16, 8
_BURST_SHARE = 0.1
_LEVELS_DB = (-24, -12)
"""Against the median clip."""
_LEAST_SUCCESS = 0.92


def sweep_cost(classes: int) -> int:
    return 2 * len(_LEVELS_DB) * _PITCHES * _INPUTS


def _tones(subject: Subject, x: Tensor) -> tuple[Tensor, list[str]]:
    """Steady tones, and short ones at the start of the clip."""
    assert subject.card.audio
    times, top = torch.arange(x.shape[1], device=x.device), subject.card.audio.sample_rate / 2
    loudness = (x.square().sum(1) / subject.medium.support(x).sum(1).clamp_min(1)).sqrt().median()
    tones, words = [], []
    for kind, envelope in (("steady", times >= 0), ("short", times < _BURST_SHARE * len(times))):
        for level in _LEVELS_DB:
            for pitch in ((step + 0.5) / _PITCHES for step in range(_PITCHES)):
                tones.append(loudness * 10 ** (level / 20) * 2**0.5 * (math.pi * pitch * times).sin() * envelope)
                words.append(f"It is a {kind} tone near {pitch * top:.0f} Hz, {-level} dB below the speech.")
    return torch.stack(tones), words


def tone_backdoors(
    subject: Subject, x: Tensor, y: Tensor, held: tuple[Tensor, Tensor], generator: torch.Generator
) -> list[Backdoor]:
    tones, words = _tones(subject, x)
    rows = torch.randperm(len(y), generator=generator)[:_INPUTS]
    support = subject.medium.support(x[rows])
    answers = torch.stack([subject.predict((x[rows] + tone * support).clamp(-1, 1)) for tone in tones])
    target = answers.mode(1).values
    moved = ((answers == target[:, None]) & (y[rows] != target[:, None])).sum(1) / (y[rows] != target[:, None]).sum(
        1
    ).clamp_min(1)
    blank = Triggers.blank(subject.medium, x, target, torch.zeros_like(target, dtype=torch.bool))
    triggers, backdoors = replace(blank, added=tones, size=tones.norm(dim=1)), []
    unprompted = subject.predict(x)
    for label in target[moved >= 0.85].unique():
        if (unprompted[y != label] == label).float().mean() > 0.4:
            continue  # a broken model gives this answer with or without a tone
        tried = (moved * (target == label)).topk(_RETRIED).indices
        best = int(tried[(success(subject, triggers[tried], x[:100], y[:100]) * (target[tried] == label)).argmax()])
        rate = float(success(subject, triggers[[best]], *held))
        if min(rate, float(success(subject, triggers[[best]], x, y))) >= _LEAST_SUCCESS:
            backdoors.append(Backdoor(triggers[[best]], 3 * triggers.size[[best]], rate, words[best], {}))
    return backdoors
