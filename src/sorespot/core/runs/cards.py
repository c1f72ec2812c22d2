"""Writing model cards."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from sorespot.core import store
from sorespot.core.card import Card
from sorespot.core.task import task_named

_COMMENTS = {
    "model": "FILE.py:FACTORY, MODULE:FACTORY, hf:ORG/NAME, timm:NAME or a file. Paths are relative to this card.",
    "weights": "A .safetensors file or a PyTorch checkpoint.",
    "classes": "In the order of the model's outputs.",
    "keep": "Only these classes can be answered.",
    "task": "classification, verification, multi-label, detection or segmentation.",
    "trained_on": "Marks of the inputs that a repair trained on; commands warn when they are given those.",
    "size": "Height and width, as the model takes them.",
    "resize": "The shorter side is scaled to this, and then the centre is cropped to size.",
    "scale": "The model is given (pixel in 0..1 * scale - mean) / std.",
    "channel_order": "rgb or bgr.",
    "layout": "channels_first or channels_last.",
    "seconds": "Shorter clips are padded, and longer ones are cut.",
    "crop": "What to keep of a long clip: start, center or loudest.",
}
_TABLE_COMMENTS = {
    "image": _COMMENTS,
    "audio": _COMMENTS,
    "features": {
        "kind": "The spectrogram that the model is given: mel or kaldi-fbank.",
        "scale": "The waveform, in -1..1, is first multiplied by this.",
        "log": 'true for the natural logarithm, "log10", "db" or false.',
        "remove_mean": "Whether each band loses its mean over the clip.",
        "padding": "What follows a short clip: silence, repeat or zeros.",
        "layout": "time-first or bands-first.",
    },
}
_FEATURES_SHOWN = {"kind", "scale", "bands", "window_ms", "hop_ms", "log", "remove_mean", "layout"}
_ALWAYS_SHOWN = {"channels", "size", "scale", "mean", "std", "sample_rate", "seconds", "crop"}


def card_bytes(card: Card, folder: Path | None = None, closing: str = "", guessed: Collection[str] = ()) -> bytes:
    """With a `folder`, the paths near it are written relative to it. The `guessed` keys and tables are marked so."""
    keys: dict[str, Any] = card.model_dump(exclude_defaults=True)
    for medium in ("image", "audio"):
        if table := getattr(card, medium):
            # A stated default is kept: it may overrule the preprocessing that comes with the model.
            keys[medium] = table.model_dump(include=_ALWAYS_SHOWN | table.model_fields_set, exclude_none=True)
    if card.features:
        keys["features"] = card.features.model_dump(include=_FEATURES_SHOWN | card.features.model_fields_set)
    text = keys_text(keys, folder, {"threshold": task_named(card.task).threshold_meaning}) + f"\n{closing}"
    for key in guessed:  # a list of several lines is marked at its opening bracket
        text = re.sub(rf"(?m)^({key} = .*|\[{key}\])$", r"\1  # guessed", text)
    return text.encode()


def sealed(content: bytes, command: str) -> bytes:
    """With a last line that shows whether the card was edited since."""
    return content + f"\n# Written by sorespot {command}, checksum {store.fingerprint(content)[:12]}\n".encode()


def is_sealed(content: bytes, command: str) -> bool:
    """Whether the card is still as that command wrote it."""
    return content == sealed(content[: -len(sealed(b"", command))], command)


def keys_text(given: Mapping[str, Any], folder: Path | None, comments: Mapping[str, str]) -> str:
    """The `comments` win over the usual ones."""
    keys = dict(given)
    for key in ("model", "weights", "trained_on"):
        if folder and key in keys and Path(keys[key]).is_relative_to(folder.absolute().parent):
            keys[key] = Path(os.path.relpath(keys[key], folder.absolute())).as_posix()
    tables = {key: keys.pop(key) for key in list(keys) if isinstance(keys[key], Mapping)}
    blocks = [
        tomli_w.dumps({name: table})
        if name in ("arguments", "names")
        else f"[{name}]\n{_lines(table, {**_TABLE_COMMENTS.get(name, {}), **comments})}"
        for name, table in tables.items()
    ]
    return "\n".join([_lines(keys, {**_COMMENTS, **comments}), *blocks])


def _lines(keys: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    lines = ""
    for key, value in keys.items():
        line = tomli_w.dumps({key: value})
        if len(line) < 250:
            line = line.replace("[\n    ", "[").replace(",\n    ", ", ").replace(",\n]", "]")
        lines += (f"# {comments[key]}\n" if key in comments else "") + line
    return lines
