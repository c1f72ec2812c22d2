"""The options that every function takes, and reading the values that people type."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from numbers import Integral
from typing import Any, TypedDict

import numpy as np
import torch
from torch.utils.data import Dataset

from sorespot.core.data import Source
from sorespot.core.data.entries import several
from sorespot.core.errors import InputError
from sorespot.core.passes.precision import Precision
from sorespot.core.predictor import Predictor
from sorespot.core.runs.result import Result

PathLike = str | os.PathLike[str]
Model = PathLike | torch.nn.Module | Predictor
Encoders = Model | Sequence[Model]
Data = PathLike | np.ndarray | torch.Tensor | Dataset[Any] | Iterable[object] | Source
TrialList = PathLike | Iterable[Sequence[object]]
Saved = PathLike | Result
Runs = Saved | Sequence[Saved]
Labels = Saved | Mapping[Any, object] | Sequence[Saved | Mapping[Any, object]]


class Common(TypedDict, total=False):
    """The options that every function takes as `**common`.

    Parameters
    ----------
    out : str or path, optional
        Where to save the run folder. By default nothing is saved.
    overwrite : bool, default False
        Replace an earlier run there, unless a file in it was changed.
    seed : int, default 0
        The same inputs, options and machine give the same results.
    device : str or torch.device, optional
        By default CUDA where it is present.
    batch_size : int, optional
        By default it follows the model's size.
    precision : {"fp32", "bf16"}, default "fp32"
        "bf16" speeds up the pass over your data, if the device has it and a sample's answers agree.
    quiet : bool, default False
        No progress bars.
    weights, arguments, task, classes, keep, ignore, layer : optional
        The card's keys of these names. They win over the card.
    channels, size, resize, scale, mean, std, channel_order, layout : optional
        The same, for the keys of [image].
    sample_rate, seconds, crop : optional
        The same, for the keys of [audio].
    card : dict, optional
        Any card keys, as in ``{"mutations": {"rotate": False}}``.
    """

    weights: PathLike | None
    arguments: Mapping[str, Any] | Sequence[str] | None
    task: str | None
    classes: Sequence[str] | str | None
    keep: Sequence[str | int] | str | None
    ignore: int | None
    channels: int | None
    size: int | Sequence[int] | str | None
    mean: float | Sequence[float] | str | None
    std: float | Sequence[float] | str | None
    resize: int | None
    scale: float | None
    channel_order: str | None
    layout: str | None
    sample_rate: int | None
    seconds: float | None
    crop: str | None
    layer: str | None
    card: Mapping[str, Any] | None
    seed: int
    device: str | torch.device | None
    batch_size: int | None
    precision: Precision | None
    quiet: bool
    out: PathLike | None
    overwrite: bool


_RUN_OPTIONS = ("card", "seed", "device", "batch_size", "quiet", "out", "overwrite")


def card_flags(common: Common) -> dict[str, Any]:
    """The options that are given, and that describe the model."""
    return {key: value for key, value in common.items() if key not in _RUN_OPTIONS and value is not None}


_LONGEST_EXPONENT = 4  # characters; the exact value of a longer one takes too long to work out
_QUOTED_COMMAND_OR_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)")


def _with_parameter_names(message: str, parameters: Collection[str]) -> str:
    """The message with `max_failures` for --max-failures. A command in backticks, or any other flag, stays as it is."""
    by_flag = {name.rstrip("_").replace("_", "-"): f"`{name}`" for name in parameters}
    return _QUOTED_COMMAND_OR_FLAG.sub(lambda found: by_flag.get(found["flag"], found[0]), message)


def naming_parameters(command: Callable[..., Result]) -> Callable[..., Result]:
    """The command as Python callers get it. Errors are written with flags, and these name its parameters instead."""
    parameters = {*inspect.signature(command).parameters, *Common.__annotations__}

    @functools.wraps(command)
    def public(*arguments: Any, **options: Any) -> Result:
        try:
            return command(*arguments, **options)
        except InputError as error:
            error.args = (_with_parameter_names(str(error), parameters),)
            raise

    public.__module__ = "sorespot"  # where pickle finds it
    return public


def number(value: object, flag: str) -> Fraction:
    """Read 0.03, "8/255" or "5%". The result is exact, so that 29% of 100 is 29."""
    text = str(value).replace(" ", "")
    try:
        exponent = text.lower().partition("e")[2]
        if len(exponent) > _LONGEST_EXPONENT:
            raise ValueError
        return Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f'{flag} is "{value}", which is not a number. Write it like 50, 2.5% or 8/255.') from None


def amount(value: object, total: int, flag: str) -> int:
    """A count, or a percentage of `total` rounded down."""
    parsed = number(value, flag)
    is_share = str(value).strip().endswith("%")
    if parsed < 0 or (is_share and parsed > 1) or (not is_share and parsed.denominator != 1):
        raise InputError(f"{flag} is {value}. Give a whole count, such as 50, or a percentage, such as 5%.")
    return int(parsed * total if is_share else parsed)


def budget_of(value: object, total: int, flag: str = "--budget") -> int:
    """An `amount` that must come to at least 1."""
    if not (count := amount(value, total, flag)):
        raise InputError(f"{flag} {value} of {total} inputs selects nothing. Give a count of at least 1.")
    return count


def at_least(least: int, **values: object) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, Integral) or int(value) < least):
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a whole number of at least {least}.")


def listed(values: Any) -> list[Any]:
    """A list, from "a,b", a sequence or a single value."""
    if isinstance(values, str):
        return [part.strip() for part in values.split(",") if part.strip()]
    return list(values) if isinstance(values, Sequence) else [values]


def positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a number above 0.")


def cluster_column(source: Source, cluster: str | None) -> str | None:
    return None if cluster is None else source.inputs.cluster_column(cluster)


def paths_among(labels: Any) -> list[str]:
    """The values that are paths, as text. Answers held in memory are not copied into a summary."""
    return [str(value) for value in several(labels) if isinstance(value, str | os.PathLike)]


def encoder_option(encoder: Any) -> str | list[str] | None:
    """The encoders' specs as a summary records them: a list only if there are several."""
    specs = paths_among(encoder)
    return specs if len(specs) > 1 else next(iter(specs), None)


def path_of(value: Any) -> str | None:
    return str(value) if isinstance(value, str | os.PathLike) else None
