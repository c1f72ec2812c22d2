"""Ways to change an input without changing its class, and the ranges that a card gives them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from sorespot.core.card import Card, Span
from sorespot.core.errors import InputError, suggestion

DICE = 6
"""How many uniform draws a change may use for each input."""


@dataclass(frozen=True)
class Change:
    apply: Callable[[Tensor, Tensor, Tensor], Tensor] | None
    """(inputs, amounts, dice) to inputs. None where the medium applies it together with others."""
    neutral: float
    mutation: Span | None
    """The amounts that a mutation draws from; None when switched off."""
    natural: Span | None
    """The amounts that a search for natural failures may use."""
    words: Callable[..., str]
    """An amount for each axis, in words."""
    allowed: Span = (0, math.inf)
    signed: bool = False
    """The spans are magnitudes, and either direction is allowed."""
    axes: int = 1
    damage: bool = False
    """Outside the benign mutations: what sensors and channels do. Only the ranker trains on it."""
    natural_only: bool = False
    """Never a mutation, whatever the card says."""


def damage(
    apply: Callable[[Tensor, Tensor, Tensor], Tensor],
    span: Span,
    words: str,
    *,
    neutral: float = 0,
    allowed: Span = (0, 1),
    signed: bool = False,
) -> Change:
    return Change(apply, neutral, span, None, words.format, allowed, signed, damage=True)


def configured(defaults: Mapping[str, Change], card: Card) -> dict[str, Change]:
    """A range under [mutations] holds for natural searches too, unless [natural] has its own."""
    changes = dict(defaults)
    for table, settings in (("mutations", card.mutations), ("natural", card.natural)):
        for given, setting in settings.items():
            name = given.lower()
            span = setting or None
            if name not in changes:
                raise InputError(f'[{table}] in the card: "{given}" is unknown. {suggestion(name, changes)}')
            change = changes[name]
            if span and change.natural_only and table == "mutations":
                raise InputError(f"[mutations] in the card: {name} is not a mutation. Give its range under [natural].")
            if span and change.signed and span[0] == -span[1]:
                span = (0, span[1])
            low, high = change.allowed
            if span and not low <= span[0] <= span[1] <= high:
                raise InputError(
                    f"[{table}] in the card: {name} is {list(span)}. "
                    f"Give [low, high] with {low:g} <= low <= high <= {high:g}."
                )
            if table == "natural":
                changes[name] = replace(change, natural=span)
            else:
                changes[name] = replace(change, mutation=span, natural=None if change.damage else span)
    return changes


def percent(amount: float, less: str, more: str) -> str:
    return f"{abs(amount):.{0 if abs(amount) >= 0.01 else 1}%} {more if amount > 0 else less}"
