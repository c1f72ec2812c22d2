"""What can be wrong with a card, in words, with the keys that would mend it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from sorespot.core import notices
from sorespot.core.errors import first_few
from sorespot.core.preflight.normalisations import Alternative

_SYMPTOMS = {
    "inverted": "the images look inverted",
    "channel-order": "the channel order looks wrong",
    **{
        kind: f"the {kind.replace('-', ' ')} looks wrong, and {{}} suits it"
        for kind in ("normalisation", "scale", "logarithm", "mean-removal", "layout", "padding", "front-end")
    },
}


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    cure: dict[str, Any] = field(default_factory=dict)
    """Card keys that would mend it."""
    score: float = 0
    """The check's measure once it is cured, where higher is better."""
    logits: Tensor | None = field(default=None, compare=False)
    """The sample's once it is cured, where those are known."""


def problem_of(other: Alternative, evidence: str) -> Problem:
    symptom = _SYMPTOMS[other.kind].format(other.name)
    message = f"{symptom}: {evidence}. Set under [{other.table}] in the card: {as_toml(other.keys)}"
    return Problem(other.kind, message, {other.table: other.keys})


def as_toml(keys: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())


def tell_rivals(evidence: str, taken: str, rivals: Sequence[Alternative], check: str) -> None:
    names = first_few([other.name for other in rivals], 3)
    notices.skip(check, f"{evidence} cannot tell {taken} from {names} (compare it with the training code)")


def tell_favourite(evidence: str, favourite: Alternative) -> None:
    """It is no advice: a head may have been fitted on a frozen network under another normalisation than its own."""
    notices.skip(
        "normalisation",
        f"{evidence} cannot tell the card's from {favourite.name}, which suits the model's batch norm better "
        f"(compare the training code with {as_toml(favourite.keys)})",
    )
