"""The words of the command to run next."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from sorespot.core import card as cards
from sorespot.core.data import Source
from sorespot.core.predictor import Predictor
from sorespot.core.runs.options import Common, card_flags
from sorespot.core.runs.report import InRun


def word_for(value: Any, placeholder: str) -> str | InRun:
    if isinstance(value, InRun):
        return value
    if isinstance(value, Predictor | Source):
        return value.name
    return str(value) if isinstance(value, str | os.PathLike | int | float) else placeholder


def flag_words(flags: Mapping[str, Any]) -> Iterator[str | InRun]:
    """None leaves a flag out, True gives it alone, and a list repeats it."""
    for name, given in flags.items():
        plain_name = name.strip("_")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None:
                yield f"--{plain_name.replace('_', '-')}"
            if value is not None and value is not True:
                yield word_for(value, plain_name.upper())


def card_words(common: Common) -> Iterator[str]:
    """The flags that give the model the same card again."""
    card = common.get("card") or {}
    in_card = {**card, **card.get("image", {}), **card.get("audio", {})}
    as_flags = {key: value for key, value in in_card.items() if key in Common.__annotations__ and value is not None}
    for name, value in (as_flags | card_flags(common)).items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for word in cards.argument_words(value) if name == "arguments" else [text]:
            yield f"--{name.replace('_', '-')}"
            yield word
