"""The options that every verb takes, and reading the values that people type."""

import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Integral
from typing import Any, TypedDict

from sorespot.data.entries import several
from sorespot.errors import InputError

PathLike = str | os.PathLike[str]


class Common(TypedDict, total=False):
    weights: PathLike | None
    classes: Sequence[str] | str | None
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
    device: object
    batch_size: int | None
    quiet: bool
    out: PathLike | None
    overwrite: bool


def number(value: object, flag: str) -> Fraction:
    """From 0.03, "8/255" or "5%". Exact, so that 29% of 100 is 29."""
    text = str(value).replace(" ", "")
    try:
        if len(text.lower().partition("e")[2]) > 4:
            raise ValueError
        return Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f'{flag} is "{value}", which is not a number. Write it like 50, 2.5% or 8/255.') from None


def amount(value: object, total: int, flag: str) -> int:
    """A count, or a percentage of `total` rounded down."""
    parsed, is_share = number(value, flag), str(value).strip().endswith("%")
    if parsed < 0 or (is_share and parsed > 1) or (not is_share and parsed.denominator != 1):
        raise InputError(f"{flag} is {value}. Give a whole count, such as 50, or a percentage, such as 5%.")
    return int(parsed * total if is_share else parsed)


def budget_of(value: object, total: int, flag: str = "--budget") -> int:
    if not (count := amount(value, total, flag)):
        raise InputError(f"{flag} {value} of {total} inputs selects nothing. Give a count of at least 1.")
    return count


def at_least(least: int, **values: object) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, Integral) or int(value) < least):
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a whole number of at least {least}.")


def listed(values: Any) -> list[Any]:
    if isinstance(values, str):
        return [part.strip() for part in values.split(",") if part.strip()]
    return list(values) if isinstance(values, Sequence) else [values]


def positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a number above 0.")


def paths_among(labels: Any) -> list[str]:
    """For the summary's options: answers held in memory are not copied into it."""
    return [str(value) for value in several(labels) if isinstance(value, str | os.PathLike)]
