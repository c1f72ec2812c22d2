"""Loading weights without running any code that the file may hold."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sorespot.errors import InputError, first_line

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
_PREFIXES = ("module.", "_orig_mod.", "model.", "net.")
# Plain data that training scripts save beside the weights.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.float64(0).__reduce__()[0],
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]


def load_weights(module: nn.Module, path: Path) -> None:
    state, expected = _unwrapped(_read(path), path), module.state_dict()
    for _ in _PREFIXES:
        for prefix in _PREFIXES:
            stripped = {key.removeprefix(prefix): value for key, value in state.items()}
            if len(stripped.keys() & expected.keys()) >= len(state.keys() & expected.keys()):
                state = stripped
    reshaped = [
        f"{key} is {tuple(value.shape)}, not {tuple(expected[key].shape)}"
        for key, value in state.items()
        if key in expected and not nn.parameter.is_lazy(expected[key]) and value.shape != expected[key].shape
    ]
    loaded = {expected[key].data_ptr() for key in state if key in expected and not nn.parameter.is_lazy(expected[key])}
    missing = [
        key
        for key, value in expected.items()
        # Tied weights are stored once, and old checkpoints lack the batch counter.
        if key not in state
        and "num_batches" not in key
        and (nn.parameter.is_lazy(value) or value.data_ptr() not in loaded)
    ]
    problems = {
        "missing": missing,
        "unexpected": [key for key in state if key not in expected],
        "other shape": reshaped,
    }
    if any(problems.values()):
        listed = "; ".join(
            f"{problem}: {', '.join(keys[:6])}{f' and {len(keys) - 6} more' if len(keys) > 6 else ''}"
            for problem, keys in problems.items()
            if keys
        )
        raise InputError(f"{path}: the weights do not fit the model ({listed}). Check the factory and its arguments.")
    module.load_state_dict(state, strict=False)


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path}: no such weights file. A path in a card is relative to the card.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: holds pickled objects besides weights, or is no checkpoint; loading it could run code. "
            "Save the weights alone: torch.save(model.state_dict(), file)."
        ) from error
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as weights ({first_line(error)}). Save or copy it again.") from error


def _unwrapped(saved: Any, path: Path) -> dict[str, Tensor]:
    if isinstance(saved, Mapping):
        if saved and all(isinstance(value, Tensor) for value in saved.values()):
            return dict(saved)
        for key in _WRAPPERS:
            if isinstance(saved.get(key), Mapping):
                return _unwrapped(saved[key], path)
    raise InputError(f"{path}: no state_dict found in it. Save it with torch.save(model.state_dict(), file).")
