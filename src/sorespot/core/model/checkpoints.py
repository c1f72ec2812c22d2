"""Finding a model's weights in a checkpoint, without running any code that the file may hold."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import InputError, first_few, first_line

State = dict[str, Any]
USUAL_KEYS = ("state_dict_ema", "state_dict", "model_state_dict", "model", "net", "network", "weights")
"""Where several sets of weights fit, the first of these wins. Only timm writes the first, and it loads that one."""

# What DataParallel and torch.compile put into a name, at any depth.
_WRAPPING = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_OF_TRAINING = re.compile(r"(\w+_)?(criterion|loss)(_?fn|_func|_function)?\.|AuxLogits\.|aux\d\.|n_averaged$")
_DEEPEST = 4


class _UnreadArray:
    """Stands for a NumPy array, such as that of `np.random.get_state()`, and drops its content.

    NumPy's own constructor is not safe to allow: it makes an array of objects from any bytes.
    """

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


_ARRAY_NAMES = ("numpy.ndarray", "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct")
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


class _Candidate(NamedTuple):
    key: str
    """Of its dict in the checkpoint, with dots between the levels."""
    prefix: str
    state: State

    @property
    def name(self) -> str:
        return f"{self.key}.{self.prefix}".strip(".")


def file_and_key(weights: str | Path) -> tuple[Path, str | None]:
    """FILE#KEY names one of a checkpoint's sets of weights."""
    file, mark, key = str(weights).rpartition("#")
    return (Path(file), key) if mark and Path(file).is_file() and not Path(weights).exists() else (Path(weights), None)


def saved_state(weights: str | Path, expected: Mapping[str, Any], preferred: tuple[str, ...] = USUAL_KEYS) -> State:
    """The set whose names and shapes best fit `expected`, under those names."""
    path, wanted = file_and_key(weights)
    own = _bare(expected)
    found = [one for key, state in _dicts(_read(path)) for one in _candidates(key, _bare(state, values=True), own)]
    if not found:
        raise InputError(f"{path}: no state_dict found in it. Save it with torch.save(model.state_dict(), file).")

    def fit(one: _Candidate) -> tuple[int, int]:
        pairs = [(one.state[one.prefix + key], expected[own[key]]) for key in own if one.prefix + key in one.state]
        return len(pairs), sum(not differ_in_shape(*pair) for pair in pairs)

    most = max(map(fit, found))
    best = [one for one in found if fit(one) == most][: None if most[0] else 1]
    if wanted is not None and not (best := [one for one in found if wanted in (one.key, one.name)]):
        names = first_few([one.name for one in found if fit(one) == most], 4)
        raise InputError(f'{path}: has no weights under "{wanted}". Those that fit best are under {names}.')
    state = _renamed(_chosen(best, own, path, preferred), own, path)
    if unread := [key for key, value in state.items() if _holds_an_array(value)]:
        raise InputError(f"{path}: {unread[0]} holds a NumPy array, which is not read. Save it as a tensor.")
    return state


def _holds_an_array(value: Any) -> bool:
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, _UnreadArray) or any(map(_holds_an_array, parts))


def differ_in_shape(saved: Any, own: Any) -> bool:
    is_sized = isinstance(saved, Tensor) and isinstance(own, Tensor) and not torch.nn.parameter.is_lazy(own)
    return is_sized and saved.shape != own.shape


def _bare(state: Mapping[str, Any], values: bool = False) -> dict[str, Any]:
    """By name without the marks of wrappers, unless those tell two names apart: the full name, or the value."""
    names = {_WRAPPING.sub("", key): key for key in state}
    names = names if len(names) == len(state) else {key: key for key in state}
    return {bare: state[key] for bare, key in names.items()} if values else names


def _dicts(saved: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, State]]:
    """Each dict that holds tensors, without the settings beside them. Quantised layers keep theirs in tuples."""
    items = saved.items() if isinstance(saved, Mapping) else enumerate(saved) if isinstance(saved, list | tuple) else ()
    state: State = {}
    for name, value in items:
        if isinstance(name, str) and (isinstance(value, Tensor) or re.search("_packed_params|_extra_state", name)):
            state[name] = value
        elif depth < _DEEPEST:
            yield from _dicts(value, f"{key}.{name}".lstrip("."), depth + 1)
    if state:
        yield key, state


def _candidates(key: str, state: State, own: Mapping[str, str]) -> list[_Candidate]:
    """Under the prefixes that give most of the model's names."""
    fits = {"": sum(name in own for name in state)}
    for name in state if fits[""] < len(state) else ():
        for dot in re.finditer(r"\.", name):
            fits[name[: dot.end()]] = fits.get(name[: dot.end()], 0) + (name[dot.end() :] in own)
    most = max(fits.values())
    return [_Candidate(key, prefix, state) for prefix in sorted(fits) if fits[prefix] == most][: None if most else 1]


def _chosen(best: list[_Candidate], own: Mapping[str, str], path: Path, preferred: tuple[str, ...]) -> _Candidate:
    def is_same(one: _Candidate, other: _Candidate) -> bool:
        pairs = ((one.state.get(one.prefix + key), other.state.get(other.prefix + key)) for key in own)
        return all(
            a.shape == b.shape and bool((a == b).all()) for a, b in pairs if torch.is_tensor(a) and torch.is_tensor(b)
        )

    first, *others = sorted(best, key=lambda one: preferred.index(one.key) if one.key in preferred else len(preferred))
    if not (rivals := [one for one in others if not is_same(first, one)]):
        return first
    choice = f"{path.name}#{rivals[0].name}"
    if first.key not in preferred or rivals[0].key == first.key:
        raise InputError(
            f"{path}: holds several sets of weights that fit the model, under "
            f"{first_few([one.name for one in (first, *rivals)], 4)}. Choose one, as in {choice}."
        )
    notices.skip(
        "other weights", f'{path.name} holds several sets, and "{first.name}" is used. For another, give {choice}'
    )
    return first


def _renamed(chosen: _Candidate, own: Mapping[str, str], path: Path) -> State:
    """Without the prefix, the loss and the auxiliary heads of whatever wrapped it in training."""
    renamed = {}
    outside = []
    for key, value in chosen.state.items():
        inner = key.removeprefix(chosen.prefix)
        if key.startswith(chosen.prefix) and (inner in own or not _OF_TRAINING.match(inner)):
            renamed[own.get(inner, inner)] = value
        elif not _OF_TRAINING.match(inner):
            outside.append(key)
    if outside:
        notices.warn(
            f'{path}: only the weights under "{chosen.prefix}" are loaded, and not {first_few(outside, 4)}. '
            "If those are part of the model, give a factory that builds all of it."
        )
    return renamed


def _to_allow() -> list[Any]:
    """Leaving `safe_globals` takes these off torch's list, so those that the caller put there are left out."""
    allowed = torch.serialization.get_safe_globals()
    arrays = [] if np.ndarray in allowed else [(_UnreadArray, name) for name in _ARRAY_NAMES]
    return [entry for entry in [*_HARMLESS, *arrays] if entry not in allowed]


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path}: no such weights file. A path in a card is relative to the card.")
    if path.suffix.lower() in (".h5", ".keras"):
        raise InputError(f'{path}: Keras weights alone are not read. Save the whole model: model.save("model.keras").')
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_to_allow()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: holds pickled objects besides weights, or is no checkpoint; loading it could run code. "
            "Save the weights alone: torch.save(model.state_dict(), file)."
        ) from error
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as weights ({first_line(error)}). Save or copy it again.") from error
