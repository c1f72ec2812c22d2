"""Models in one file that torch can run: torch.export programs, Keras 3 and TorchScript."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.errors import InputError, first_line, import_extra


@dataclass(frozen=True)
class Loaded:
    module: nn.Module
    keys: dict[str, Any] = field(default_factory=dict)
    """The card keys that the file implies."""
    fixed_batch: int | None = None
    untrainable: str | None = None


def keys_from_shape(shape: Sequence[Any]) -> dict[str, Any]:
    """What the shape of a model's input says about an image model. Sides that are not fixed say nothing."""
    sides = [side if isinstance(side, int) else None for side in shape[1:]]
    if len(sides) != 3:
        return {}
    last = sides[2] in (1, 3) and sides[0] not in (1, 3)
    channels, *size = [sides[2], *sides[:2]] if last else sides
    keys = {"channels": channels, "size": size if all(size) else None, "layout": "channels_last" if last else None}
    return {"image": {key: value for key, value in keys.items() if value}}


def _unreadable(path: Path, kind: str, error: Exception, cure: str) -> InputError:
    return InputError(f"{path}: cannot be loaded as {kind} ({first_line(error)}). {cure}")


def load_program(path: Path, device: str) -> Loaded:
    from torch.export.passes import move_to_device_pass

    try:
        program = move_to_device_pass(torch.export.load(path), device)
    except Exception as error:
        raise _unreadable(path, "a torch.export program", error, "Export it again with this torch.") from error
    first = program.graph_signature.user_inputs[0]
    shape = next(node for node in program.graph.nodes if node.name == first).meta["val"].shape
    fixed_batch = shape[0] if isinstance(shape[0], int) else None
    return Loaded(program.module(), keys_from_shape(shape), fixed_batch, "an exported program is for inference")


def load_script(path: Path, device: str) -> Loaded:
    try:
        return Loaded(torch.jit.load(path, map_location=device), untrainable="TorchScript is for inference")
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{path}: is not a TorchScript model. If it holds weights, name the code that builds the model too: "
            f"FILE.py:FACTORY --weights {path}"
        ) from error


class KerasNetwork(nn.Module):
    def __init__(self, network: Any, device: str) -> None:
        super().__init__()
        self.network, self._device = network, device
        # Keras needs a channel axis on waveforms that a Conv1D reads.
        self._trailing_axis = len(network.input_shape) == 3 and network.input_shape[-1] == 1

    def forward(self, x: Tensor) -> Any:
        x = x[..., None] if self._trailing_axis and x.ndim == 2 else x
        x = x.squeeze(1) if x.ndim == 4 and len(self.network.input_shape) == 3 else x
        with sys.modules["keras"].device(self._device):
            return self.network(x, training=False)


def load_keras(path: Path, device: str) -> Loaded:
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "torch"
    keras = import_extra("keras", "keras")
    if keras.backend.backend() != "torch":
        raise InputError(f"{path}: Keras is loaded with another backend. Set KERAS_BACKEND=torch before importing it.")
    try:
        with keras.device(device):
            network = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        cure = "Save it with Keras 3, without Lambda or custom layers: those would run code."
        raise _unreadable(path, "a Keras model", error, cure) from error
    return wrap_keras(network, device)


def wrap_keras(network: Any, device: str) -> Loaded:
    shape = network.input_shape
    keys = keys_from_shape((shape[0], 1, *shape[1:]) if len(shape) == 3 and shape[-1] != 1 else shape)
    return Loaded(KerasNetwork(network, device), keys, untrainable="weights cannot be written back to a Keras file")
