"""Keras 3 models, run on its torch backend."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from sorespot.core import card as cards
from sorespot.core import notices
from sorespot.core.errors import InputError, import_extra
from sorespot.core.model.exported import Loaded, keys_from_shape, unreadable
from sorespot.core.model.taps import KINDS, Watcher

_FIRST_SAFE_WITH_H5 = (3, 11, 3)
# Layers that expect 0..255 shrink their input 50 to 255 times; those that expect 0..1 do not shrink it.
_GAIN_OF_RESCALING = 0.05
_ANY_SIDE = 96


class KerasNetwork(nn.Module):
    def __init__(self, network: Any, device: str) -> None:
        super().__init__()
        self.network = network
        self._device = device
        # Keras needs a channel axis on waveforms that a Conv1D reads.
        self._trailing_axis = len(network.input_shape) == 3 and network.input_shape[-1] == 1

    def forward(self, x: Tensor) -> Any:
        x = x[..., None] if self._trailing_axis and x.ndim == 2 else x
        x = x.squeeze(1) if x.ndim == 4 and len(self.network.input_shape) == 3 else x
        with sys.modules["keras"].device(self._device):
            return self.network(x, training=False)


def load(path: Path, device: str) -> Loaded:
    with patch.dict(os.environ, KERAS_BACKEND="torch"):
        keras = import_extra("keras", "keras")
    if keras.backend.backend() != "torch":
        raise InputError(f"{path}: Keras is loaded with another backend. Set KERAS_BACKEND=torch before importing it.")
    if path.suffix.lower() == ".h5":
        _check_h5(path, keras.__version__)
    try:
        with keras.device(device), tempfile.TemporaryDirectory() as scratch:
            readable = _as_keras_3(path, Path(scratch)) if path.suffix.lower() == ".h5" else path
            network = keras.saving.load_model(readable, compile=False, safe_mode=True)
    except Exception as error:
        cure = "Save it with Keras 3, without Lambda or custom layers: those would run code."
        raise unreadable(path, "a Keras model", error, cure) from error
    return wrap(network, device)


def _check_h5(path: Path, version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < _FIRST_SAFE_WITH_H5:
        raise InputError(
            f"{path}: Keras {version} ignores safe mode for .h5 files, so loading one could run code. "
            "Install Keras 3.11.3 or later."
        )
    try:
        with import_extra("h5py", "keras").File(path) as file:
            whole = "model_config" in file.attrs
    except OSError as error:
        raise unreadable(path, "a Keras model", error, "Save or copy it again.") from error
    if not whole:
        raise InputError(f'{path}: holds weights alone. Save the whole model: model.save("model.keras").')


def _updated(config: dict[str, Any]) -> dict[str, Any]:
    """Keras 2 wrote an option that depthwise layers never had, and put a model's only input and output in lists."""
    if config.get("class_name") == "DepthwiseConv2D":
        config["config"].pop("groups", None)
    for key in ("input_layers", "output_layers"):
        if len(config.get(key, ())) == 1 and isinstance(config[key], list):
            config[key] = config[key][0]
    return config


def _as_keras_3(path: Path, scratch: Path) -> Path:
    """The file, or a copy that Keras 3 can read, as Teachable Machine's needs."""
    h5py = import_extra("h5py", "keras")
    with h5py.File(path) as file:
        text = file.attrs["model_config"]
    if (config := json.loads(text, object_hook=_updated)) == json.loads(text):
        return path
    with h5py.File(copy := shutil.copyfile(path, scratch / "model.h5"), "r+") as file:
        file.attrs["model_config"] = json.dumps(config)
    return copy


def wrap(network: Any, device: str) -> Loaded:
    shape = network.input_shape
    keys = keys_from_shape((shape[0], 1, *shape[1:]) if len(shape) == 3 and shape[-1] != 1 else shape)
    untrainable = "weights cannot be written back to a Keras file"
    return Loaded(KerasNetwork(network, device), keys, untrainable=untrainable, sides=shape, is_tied_to_its_device=True)


def with_scale(loaded: Loaded, given: Mapping[str, Any], name: str, device: str) -> dict[str, Any]:
    """The keys that the file implies, with scale = 255 for a Keras model that rescales its own input."""
    image = given.get("image") or {}
    if not isinstance(loaded.module, KerasNetwork) or "image" not in loaded.keys or not isinstance(image, Mapping):
        return loaded.keys
    stated = {key.lower() for key in image} & {"scale", "mean", "std"}
    if (stated and image.get("scale", 1) != 1) or not _rescales(loaded.module, device):
        return loaded.keys
    if not stated:
        return cards.merged(loaded.keys, {"image": {"scale": 255}})
    notices.warn(f"{name}: rescales its own input, so it seems to take 0..255. If so, set scale = 255 under [image].")
    return loaded.keys


def _rescales(module: KerasNetwork, device: str) -> bool:
    """Judged by what reaches its first weights, since a layer or plain arithmetic may do it."""
    shape = [side or _ANY_SIDE for side in module.network.input_shape[1:]]
    x = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0)).to(device)
    reached: list[Tensor] = []

    def note(operation: str, given: Tensor, result: Tensor) -> Tensor:
        if KINDS[operation] == "weights":
            reached.append(given)
        return result

    try:
        with torch.no_grad(), Watcher({}, note):
            module(torch.cat([x, torch.zeros_like(x)]))
        lit, dark = reached[0]
    except Exception:  # a model that cannot run is reported when it is examined
        return False
    return bool(0 < (lit - dark).abs().max() < _GAIN_OF_RESCALING)
