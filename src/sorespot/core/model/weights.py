"""Loading weights without running any code that the file may hold."""

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sorespot.core import notices
from sorespot.core.errors import InputError, first_few, first_line

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
# What DataParallel and torch.compile put into a name, at any depth.
_WRAPPING = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_OF_THE_LOSS = re.compile(r"(\w+_)?(criterion|loss)(_?fn|_func|_function)?\.")
# Plain data that training scripts save beside the weights, under the names of every version and system.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *((np.float64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
    *(
        (kind, f"{module}.{name}")
        for kind in (PurePosixPath, PureWindowsPath)
        for module in ("pathlib", "pathlib._local")
        for name in (kind.__name__, kind.__name__.removeprefix("Pure"))
    ),
]


def load_weights(module: nn.Module, path: Path) -> None:
    expected = module.state_dict()
    state = _renamed(_unwrapped(_read(path), path), expected, path)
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


def saved_class_count(module: nn.Module, path: Path) -> int | None:
    """Where the file's weights fit the module in all but the number of classes, that number."""
    expected = module.state_dict()
    state = _renamed(_unwrapped(_read(path), path), expected, path)
    shapes = [(value.shape, expected[key].shape) for key, value in state.items() if key in expected]
    counts = {saved[0] if saved[1:] == own[1:] else None for saved, own in shapes if saved != own}
    return counts.pop() if len(counts) == 1 else None


def _renamed(state: dict[str, Tensor], expected: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Under the model's own names, without the prefix and the loss of whatever wrapped it in training."""
    if state.keys() <= expected.keys():
        return state
    own, saved = ({_WRAPPING.sub("", key): key for key in keys} for keys in (expected, state))
    if len(own) < len(expected) or len(saved) < len(state):
        own, saved = ({key: key for key in keys} for keys in (expected, state))
    prefixes = {"", *(key[: dot.end()] for key in saved for dot in re.finditer(r"\.", key))}
    fits = {prefix: sum(prefix + key in saved for key in own) for prefix in sorted(prefixes)}
    most = max(fits.values())
    prefix, *rivals = (prefix for prefix, count in fits.items() if count == most)
    if most == len(own) and rivals:
        raise InputError(
            f"{path}: holds several sets of weights that fit the model, under {first_few([prefix, *rivals], 4)}. "
            "Save the one that you mean alone."
        )
    renamed, outside = {}, []
    for key, name in saved.items():
        inner = key.removeprefix(prefix)
        if key.startswith(prefix) and inner in own:
            renamed[own[inner]] = state[name]
        elif _OF_THE_LOSS.match(inner):
            continue
        elif key.startswith(prefix):
            renamed[inner] = state[name]
        else:
            outside.append(name)
    if outside:
        notices.warn(
            f'{path}: only the weights under "{prefix}" are loaded, and not {first_few(outside, 4)}. '
            "If those are part of the model, give a factory that builds all of it."
        )
    return renamed


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path}: no such weights file. A path in a card is relative to the card.")
    if path.suffix.lower() in (".h5", ".keras"):
        raise InputError(f'{path}: Keras weights alone are not read. Save the whole model: model.save("model.keras").')
    # Leaving the block takes these off torch's list, so those that the caller put there are left out.
    harmless = [entry for entry in _HARMLESS if entry not in torch.serialization.get_safe_globals()]
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(harmless):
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
