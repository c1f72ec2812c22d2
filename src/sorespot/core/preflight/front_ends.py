"""What an audio model may have been trained on instead of what its card says."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from sorespot.core.card import Card, FeaturesCard
from sorespot.core.preflight.normalisations import Alternative

_KALDI = {"kind": "kaldi-fbank"}
_TORCHAUDIO = {"mel_scale": "htk", "edges": "reflect"}
_USUAL: dict[str, dict[str, Any]] = {
    "WeSpeaker's filter bank": _KALDI,
    "Kaldi's own filter bank": _KALDI | {"window": "povey", "remove_mean": False},
    "librosa's mel power": {"log": False},
    "librosa's log mel": {},
    "librosa's mel in dB": {"log": "db", "top_db": 80},
    "torchaudio's mel power": _TORCHAUDIO | {"log": False},
    "torchaudio's log mel": _TORCHAUDIO | {"offset": 1e-6},
    "torchaudio's mel in dB": _TORCHAUDIO | {"log": "db"},
    "SpeechBrain's filter bank": {
        "mel_scale": "speechbrain",
        "window": "hamming",
        "log": "db",
        "top_db": 80,
        "remove_mean": True,
    },
    "Whisper's log mel": {"edges": "reflect", "log": "log10", "top_db": 80, "mean": -4, "std": 4},
}
_SHAPE = {"window_ms", "hop_ms", "bands", "frames", "stack", "layout", "channel"}
_LOGARITHMS = {False: "no logarithm", True: "the natural logarithm", "db": "decibels", "log10": "log10"}


def audio_alternatives(card: Card, has_short_clips: bool) -> Iterator[Alternative]:
    """The smallest changes first."""
    assert card.audio
    if not (spec := card.features):
        name = "waveforms as they are" if card.audio.normalize else "normalised waveforms"
        yield Alternative("normalisation", name, {"normalize": not card.audio.normalize}, table="audio")
        return
    seen = {_essence(spec)}
    for kind, name, keys in _changes(spec, has_short_clips):
        if (essence := _essence(spec.model_copy(update=keys))) not in seen:
            seen.add(essence)
            yield Alternative(kind, name, keys, table="features")


def _essence(spec: FeaturesCard) -> tuple[object, ...]:
    """After a logarithm the scale is a constant, which goes with the mean."""
    return tuple(spec.model_dump(exclude={"scale"} if spec.log and spec.remove_mean else None).items())


def _changes(spec: FeaturesCard, has_short_clips: bool) -> Iterator[tuple[str, str, dict[str, Any]]]:
    scale = 32768 if spec.scale == 1 else 1
    slips: list[list[tuple[str, str, dict[str, Any]]]] = [
        [("scale", f"a scale of {scale}", {"scale": scale})],
        [("logarithm", name, {"log": log}) for log, name in _LOGARITHMS.items() if log != spec.log],
        [
            (
                "mean-removal",
                f"the mean {'kept' if spec.remove_mean else 'removed'}",
                {"remove_mean": not spec.remove_mean},
            )
        ],
    ]
    for group in slips:
        yield from group
    if spec.remove_mean:
        yield (
            "mean-removal",
            f"the variance {'kept' if spec.unit_variance else 'set to 1'}",
            {"unit_variance": not spec.unit_variance},
        )
    other = "bands-first" if spec.layout == "time-first" else "time-first"
    yield "layout", f"the {other} layout", {"layout": other}
    if has_short_clips:
        padding = "silence" if spec.padding == "repeat" else "repeat"
        yield "padding", f"padding by {padding}", {"padding": padding}
    for name, keys in _USUAL.items():
        yield "front-end", name, _difference(spec, FeaturesCard(**spec.model_dump(include=_SHAPE), **keys))
    # One slip can hide another.
    for chosen in product(*([None, *group] for group in slips)):
        if len(parts := [part for part in chosen if part]) > 1:
            keys = {key: value for part in parts for key, value in part[2].items()}
            if keys.get("log") != "log10" and (
                keys.get("log", spec.log) or not keys.get("remove_mean", spec.remove_mean)
            ):
                yield "front-end", " with ".join(part[1] for part in parts), keys


def _difference(spec: FeaturesCard, wanted: FeaturesCard) -> dict[str, Any]:
    """The keys that turn one into the other, whether a card states the rest or leaves it to its kind."""
    own = spec.model_dump()
    usual = wanted.usual() | {"kind": wanted.kind}
    return {
        key: value
        for key, value in wanted.model_dump(exclude=_SHAPE).items()
        if value != own[key] or (value != usual[key] and (spec.kind, spec.mel_scale) != (wanted.kind, wanted.mel_scale))
    }
