"""Putting saved weights into a module, or saying why they do not fit."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.core.errors import InputError
from sorespot.core.model.checkpoints import USUAL_KEYS, State, differ_in_shape, saved_state


def load_weights(
    module: nn.Module, path: Path, preferred: tuple[str, ...] = USUAL_KEYS, unused: tuple[str, ...] = ()
) -> None:
    """`unused` are the starts of names that the file may have and the module lack."""
    state = saved_state(path, expected := module.state_dict(), preferred)
    if _is_quantised(state) and not _is_quantised(expected):
        _quantise_like(module, state, path)
        expected = module.state_dict()
    state = {key: value for key, value in state.items() if key in expected or not key.startswith(unused)}
    if any((problems := _misfits(state, expected)).values()):
        listed = "; ".join(
            f"{problem}: {', '.join(keys[:6])}{f' and {len(keys) - 6} more' if len(keys) > 6 else ''}"
            for problem, keys in problems.items()
            if keys
        )
        raise InputError(
            f"{path}: the weights do not fit the model ({listed}). Check the factory, and give it any --arguments."
        )
    versioned: Any = OrderedDict(state)
    versioned._metadata = getattr(expected, "_metadata", None) if _is_quantised(state) else None
    module.load_state_dict(versioned, strict=False)


def _misfits(state: State, expected: Mapping[str, Any]) -> dict[str, list[str]]:
    places = {key: v.data_ptr() for key, v in expected.items() if isinstance(v, Tensor) and not nn.parameter.is_lazy(v)}
    loaded = {places[key] for key in state if key in places}
    # Tied weights are stored once, and old checkpoints lack the batch counter.
    missing = [
        key for key in expected if key not in state and "num_batches" not in key and places.get(key) not in loaded
    ]
    return {
        "missing": missing,
        "unexpected": [key for key in state if key not in expected],
        "other shape": [
            f"{key} is {tuple(value.shape)}, not {tuple(expected[key].shape)}"
            for key, value in state.items()
            if differ_in_shape(value, expected.get(key))
        ],
    }


def fits(module: nn.Module, path: Path) -> bool:
    return not any(_misfits(saved_state(path, expected := module.state_dict()), expected).values())


def _is_quantised(state: Mapping[str, Any]) -> bool:
    return any("_packed_params" in key or getattr(value, "is_quantized", False) for key, value in state.items())


def _quantise_like(module: nn.Module, state: State, path: Path) -> None:
    """Dynamic quantisation only swaps linear layers, so it can be done again. Any other kind changes the code."""
    layers = {key.rpartition("._packed_params.dtype")[0]: v for key, v in state.items() if isinstance(v, torch.dtype)}
    is_static = any(key.endswith("scale") and (value != 1).any() for key, value in state.items())
    if is_static or not layers or len(set(layers.values())) > 1:
        raise InputError(
            f"{path}: holds int8 weights, and the factory builds a float model. Have it return the model after "
            "torch.ao.quantization's prepare and convert, or save that model with torch.jit.save."
        )
    torch.ao.quantization.quantize_dynamic(module, set(layers), next(iter(layers.values())), inplace=True)


def class_counts(module: nn.Module, path: Path) -> tuple[int, int] | None:
    """Where the file's weights fit the module in all but the number of classes: the file's number, and the module's."""
    state = saved_state(path, expected := module.state_dict())
    shapes = [
        (value.shape, expected[key].shape) for key, value in state.items() if differ_in_shape(value, expected.get(key))
    ]
    counts = {(saved[0], own[0]) if saved[1:] == own[1:] and saved and own else None for saved, own in shapes}
    return counts.pop() if len(counts) == 1 else None
