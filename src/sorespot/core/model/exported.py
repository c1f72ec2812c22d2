"""Models in one file that torch can run: torch.export programs and TorchScript."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from sorespot.core.errors import InputError, first_line
from sorespot.core.model.devices import CPU, refuse_int8


@dataclass(frozen=True)
class Loaded:
    module: nn.Module
    keys: dict[str, Any] = field(default_factory=dict)
    """The card keys that the file implies."""
    fixed_batch: int | None = None
    untrainable: str | None = None
    smallest_batch: int = 1
    largest_batch: int | None = None
    imports: Callable[[], AbstractContextManager[None]] = nullcontext
    """Where the module's code finds its neighbours."""
    sides: Sequence[int | None] | None = None
    """Of the input, where the file states them. None is a free one."""
    code: ModuleType | None = None
    """The Python module that has its factory."""
    is_tied_to_its_device: bool = False
    """Whether it must be loaded again for another, since moving the module leaves its constants behind."""


def keys_from_shape(shape: Sequence[Any]) -> dict[str, Any]:
    """What the shape of a model's input says about an image model. Sides that are not fixed say nothing."""
    sides = [side if isinstance(side, int) else None for side in shape[1:]]
    if len(sides) != 3:
        return {}
    last = sides[2] in (1, 3) and sides[0] not in (1, 3)
    channels, *size = [sides[2], *sides[:2]] if last else sides
    keys = {"channels": channels, "size": size if all(size) else None, "layout": "channels_last" if last else None}
    return {"image": {key: value for key, value in keys.items() if value}}


def unreadable(path: Path, kind: str, error: Exception, cure: str) -> InputError:
    return InputError(f"{path}: cannot be loaded as {kind} ({first_line(error)}). {cure}")


def load_program(path: Path, device: str) -> Loaded:
    from torch.export.passes import move_to_device_pass

    try:
        program = move_to_device_pass(torch.export.load(path), device)
    except Exception as error:
        raise unreadable(path, "a torch.export program", error, "Export it again with this torch.") from error
    first = program.graph_signature.user_inputs[0]
    shape = next(node for node in program.graph.nodes if node.name == first).meta["val"].shape
    loaded = Loaded(program.module(), keys_from_shape(shape), untrainable="an exported program is for inference")
    loaded = replace(
        loaded, sides=[side if isinstance(side, int) else None for side in shape], is_tied_to_its_device=True
    )
    if isinstance(shape[0], int):
        return replace(loaded, fixed_batch=shape[0])
    allowed = program.range_constraints[shape[0].node.expr]
    # Export records a lower bound of 2 for programs that take 1 as well.
    smallest = int(allowed.lower) if allowed.lower > 2 else 1
    return replace(loaded, smallest_batch=smallest, largest_batch=int(allowed.upper) if allowed.upper < 2**31 else None)


def load_script(path: Path, device: str) -> Loaded:
    try:
        module = torch.jit.load(path, map_location=CPU)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{path}: is not a TorchScript model. If it holds weights, name the code that builds the model too: "
            f"FILE.py:FACTORY --weights {path}"
        ) from error
    if device != CPU:
        refuse_int8(module, device)
        module = torch.jit.load(path, map_location=device)
    return Loaded(module, untrainable="TorchScript is for inference", is_tied_to_its_device=True)
