"""What data says about the inputs of a model that has no card."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from sorespot.core.data import arrays_in
from sorespot.core.data.files import list_files, listed_files, read_manifest, splits_among
from sorespot.core.data.frames import columns_in, inputs_in
from sorespot.core.data.label_sets import SEPARATORS, TICKS, listed_names
from sorespot.core.data.numpy_files import read_arrays
from sorespot.core.data.objects import split_item, stored
from sorespot.core.data.tables import LABEL_HEADINGS
from sorespot.core.data.values import as_mark
from sorespot.core.errors import UnreadableError
from sorespot.core.media import SUFFIXES
from sorespot.core.media.audio import UNKNOWN_FRAMES, Audio
from sorespot.core.media.image import channels_first
from sorespot.core.media.image_files import open_image

_LOOKED_AT = 50
_LONGEST_VOICE = 10.0
"""In seconds. More speech adds little but cost."""


def guessed_keys(data: Any, known: Mapping[str, Any], mixed: bool = False, embeds: bool = False) -> dict[str, Any]:
    """Card keys that `known` lacks. Files of several sizes say nothing, unless `mixed` allows the commonest."""
    image, audio = known.get("image", {}), known.get("audio", {})
    if data is None or {"size", "channels"} <= image.keys() or {"sample_rate", "seconds"} <= audio.keys():
        return {}
    examples = _examples(data)
    if arrays := [example for example in examples if isinstance(example, np.ndarray)]:
        if audio or arrays[0].ndim == 1:
            rate = audio.get("sample_rate")
            return {} if image else {"audio": {"seconds": arrays[0].shape[-1] / int(rate)} if rate else {}}
        return _image_keys([channels_first(array[None]).shape[1:] for array in arrays], mixed)
    shapes, clips = [], []
    for file in examples:
        try:
            if isinstance(file, Path) and file.suffix.lower() in Audio.suffixes:
                clips.append(soundfile.info(file))
            else:
                with open_image(file) as picture:
                    shapes.append((1 if picture.mode[0] in "1LIF" else 3, picture.height, picture.width))
        except Exception:  # reading proper will name it
            continue
    if clips and not image and (audio or len(clips) > len(shapes)):
        keys = {"sample_rate": Counter(clip.samplerate for clip in clips).most_common(1)[0][0]}
        if mixed and (durations := [clip.duration for clip in clips if clip.frames != UNKNOWN_FRAMES]):
            keys["seconds"] = _seconds(durations, embeds)
        return {"audio": keys} if mixed or audio else {}
    return _image_keys(shapes, mixed) if shapes and not audio else {}


def _seconds(durations: Sequence[float], embeds: bool) -> float:
    """Few clips are cut for a classifier, and few are padded for a model that `embeds`, as padding blurs a voice."""
    if len(durations) > 1 and min(durations) == max(durations) <= _LONGEST_VOICE:
        return round(durations[0], 6)
    if embeds:
        return float(np.clip(np.floor(np.quantile(durations, 0.1) * 10) / 10, 0.1, _LONGEST_VOICE))
    return float(np.ceil(np.quantile(durations, 0.9) * 2) / 2)


def _image_keys(shapes: Sequence[tuple[int, ...]], mixed: bool) -> dict[str, Any]:
    sizes = Counter(shape[1:] for shape in shapes)
    keys: dict[str, Any] = {"channels": 3 if any(shape[0] > 2 for shape in shapes) else 1}
    return {"image": keys | ({"size": sizes.most_common(1)[0][0]} if mixed or len(sizes) == 1 else {})}


def _examples(data: Any) -> list[Any]:
    columns = columns_in(data)
    if columns is None and (arrays := arrays_in(data)) is not None:
        return [np.asarray(row) for row in arrays[0][:1] if row.ndim]
    if not isinstance(data, str | os.PathLike):
        items = getattr(data, "dataset", data) if columns is None else inputs_in(columns)
        if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")) or isinstance(items, Mapping):
            return []
        examples = []
        for row in range(min(len(items), _LOOKED_AT)):
            with suppress(UnreadableError):
                examples.append(stored(split_item(items[row])[0]))
        return examples
    path = Path(data).expanduser()
    if path.suffix.lower() in (".npy", ".npz"):
        x = read_arrays(path)[0]
        return list(x[:1]) if len(x.shape) > 1 else []
    if path.is_dir():
        files = [path / name for name in list_files(path, SUFFIXES)]
    elif path.suffix.lower() in (".csv", ".tsv"):
        files = [path.parent / name for name in listed_files(read_manifest(path))]
    else:
        files = [path]
    return files[:: max(1, len(files) // _LOOKED_AT)]


def class_names(data: Any) -> list[str]:
    """The names that label the data, sorted as training code usually sorts them."""
    if not isinstance(data, str | os.PathLike):
        return []
    path = Path(data).expanduser()
    if path.is_dir():
        files = list_files(path, SUFFIXES)
        return [] if splits_among(files) else sorted({file.partition("/")[0] for file in files if "/" in file})
    if path.suffix.lower() in (".csv", ".tsv"):
        return sorted(set(read_manifest(path).column(*LABEL_HEADINGS) or []) - {"", "_other", "_unsure"})
    y = read_arrays(path)[1] if path.suffix.lower() == ".npz" else None
    return sorted(set(y.astype(str).tolist())) if y is not None and y.dtype.kind in "US" else []


def label_names(data: Any, count: int) -> list[str] | None:
    """The names of a model's `count` labels, if an input of the data has several. Empty where it does not name them."""
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else Path()
    texts = class_names(data)
    if path.suffix.lower() in (".csv", ".tsv"):
        table = read_manifest(path)
        if table.column(*LABEL_HEADINGS) is None:
            ticked = [h for h, cells in table.columns.items() if any(cells) and set(map(as_mark, cells)) <= set(TICKS)]
            if len(ticked) == count > 1:
                return ticked
            texts = sorted(set(table.column("tags") or ()))
    for separator in SEPARATORS:
        sets = [listed_names(text, separator) for text in texts]
        names = sorted({name for listed in sets for name in listed} - {"_none"})
        is_likely = len(names) == count != len(texts) or (separator == ";" and not len(texts) == count != len(names))
        if is_likely and any(len(listed) > 1 for listed in sets):
            return names
    y = np.asarray(read_arrays(path)[1] if path.suffix.lower() == ".npz" else (arrays_in(data) or [None] * 2)[1])
    return [] if y.shape[1:] == (count,) and count > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) != 1).any() else None
