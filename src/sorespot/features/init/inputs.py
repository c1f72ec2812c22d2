"""What a model takes, found by trying shapes on it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import torch

from sorespot.core import card as cards
from sorespot.core.errors import InputError
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.exported import Loaded
from sorespot.core.model.loading import Opened
from sorespot.features.init.sizes import likeliest

Keys = Mapping[str, Any]

_USUAL_SIZES = (224, 32, 28, 64, 96, 128, 48, 256, 299)
_USUAL_BANDS = (80, 40, 64, 128, 60, 24, 23, 30, 32, 48, 72, 96)
_USUAL_AUDIO = {"sample_rate": 16000, "seconds": 4.0}
_ARRANGEMENTS = (("time-first", "none"), ("bands-first", "none"), ("bands-first", "first"), ("time-first", "first"))


def first_that_runs(opened: Opened, found: Keys) -> Encoder:
    """`found` is what the data suggests."""
    has_free_frames = opened.sides is not None and len(opened.sides) == 3 and None in opened.sides[1:]
    if (
        opened.sides is not None
        and "image" not in opened.keys
        and ("audio" in found or (has_free_frames and not found))
    ):
        opened = opened.given({"audio": {}})
    failures: list[InputError] = []
    for guess in _guesses(opened, found):
        try:
            return opened.encoder(lambda known, guess=guess: {} if _other_medium(guess, known) else guess)  # type: ignore[misc]
        except InputError as error:
            failures.append(error)
            if "fails on inputs" not in str(error):
                break
    raise failures[0]


def _other_medium(guess: Keys, known: Keys) -> bool:
    return ("image" in guess and "audio" in known) or ("audio" in guess and "image" in known)


def _guesses(opened: Opened, found: Keys) -> Iterator[Keys]:
    """What the data suggests first, and then the usual shapes."""
    if "image" in found:
        channels = found["image"].get("channels", 3)
        size = found["image"].get("size")
        for side in dict.fromkeys((likeliest(size), size, *_USUAL_SIZES) if size else _USUAL_SIZES):
            for count in (channels, 4 - channels):
                yield {"image": {"channels": count, "size": side}}
        return
    known = cards.merged(found, opened.known)
    is_open = "audio" in known and not known.keys() & {"features", "image"}
    if is_open and opened.sides and (stated := _stated_spectrogram(opened.sides)):
        yield cards.merged({"audio": _USUAL_AUDIO}, found, stated)
    yield found
    if is_open and opened.loaded and not opened.sides:
        audio = cards.validated({"audio": known["audio"]}, opened.name).audio
        assert audio
        for features in _accepted_spectrograms(opened.loaded, audio.seconds):
            yield cards.merged(found, {"features": features})


def _stated_spectrogram(sides: Sequence[int | None]) -> Keys | None:
    plane = list(sides[1:])
    channel = "none"
    if len(plane) == 3 and 1 in (plane[0], plane[2]):
        plane, channel = (plane[1:], "first") if plane[0] == 1 else (plane[:2], "last")
    if len(plane) != 2 or 1 in plane:
        return None
    fixed = sorted(side for side in plane if side)
    bands = next((side for side in fixed if side in _USUAL_BANDS), fixed[0] if fixed else _USUAL_BANDS[0])
    bands_first = plane[0] == bands != plane[1]
    layout = "bands-first" if bands_first else "time-first"
    features = {"kind": "kaldi-fbank", "bands": bands, "layout": layout}
    if channel != "none":
        features["channel"] = channel
    if frames := plane[bands_first]:
        return {"audio": {"seconds": (10 * frames + 15) / 1000}, "features": features | {"frames": frames}}
    return {"features": features}


def _accepted_spectrograms(loaded: Loaded, seconds: float) -> Iterator[Keys]:
    """A model for one length only takes the frames of one kind: Kaldi's are two or three fewer."""
    lengths = {"kaldi-fbank": int(100 * seconds - 1.5 + 1e-6), "mel": int(100 * seconds + 1 + 1e-6)}
    example = next(loaded.module.parameters(), torch.zeros(0)).detach()
    for (kind, frames), bands, (layout, channel) in product(lengths.items(), _USUAL_BANDS, _ARRANGEMENTS):
        plane = (frames, bands) if layout == "time-first" else (bands, frames)
        try:
            with torch.no_grad(), loaded.imports():
                loaded.module.eval()(example.new_ones(3, *[1] * (channel == "first"), *plane))
        except Exception:  # a model may object to a shape in any way
            continue
        features = {"kind": kind, "bands": bands, "layout": layout} | ({"frames": frames} if kind == "mel" else {})
        yield features | ({"channel": channel} if channel == "first" else {})
