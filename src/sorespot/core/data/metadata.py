"""The further columns of a table: what is known of each row besides its input and its label."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from sorespot.core.data.values import folded

Metadata = Mapping[str, Sequence[str]]
"""By lower-case heading, a text for each row. A missing value is empty."""
MetadataReader = Callable[[], Metadata]

_BOOKKEEPING = {"id", "sample_id", "fitted", "digest", "audit", "settles", "seed_mark"}
_OUR_FINDINGS = {"rank", "predicted", "confidence", "score", "suspected", "answers"}
_OUR_FINDINGS |= {"old", "new", "old_confidence", "new_confidence", "outcome"}


def heading_of(name: str) -> str:
    return folded(name.strip("\ufeff").replace("-", " ")).replace(" ", "_")


def further(headings: Collection[str], used: Iterable[str | None]) -> list[str]:
    """In a table that a run wrote, the model's own answers are no facts about the rows."""
    holds_answers_alone = "settles" in headings and "path" in headings
    is_ours = ("digest" in headings and not holds_answers_alone) or "seed_mark" in headings
    taken = {*used, *_BOOKKEEPING, *(_OUR_FINDINGS if is_ours else ())}
    return [name for name in headings if name not in taken and heading_of(name) not in taken]


def as_texts(values: Iterable[object], names: Sequence[str] | None = None) -> list[str]:
    """Typed values as a CSV would hold them. With `names`, each is a position in that list."""

    def text(value: object) -> str:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, float) and abs(value) < 1e6 and float(np.float32(value)) == value:
            return str(np.float32(value)) if len(str(value)) > 12 else str(value)  # 0.1, not 0.10000000149
        if names and isinstance(value, int):
            return names[value] if 0 <= value < len(names) else ""
        return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()

    return list(map(text, values))


def beside(metadata: Metadata, header: Collection[str]) -> Metadata:
    """For copying into a table that has its own columns. One whose heading is taken gets "data_" before it."""
    copied: dict[str, Sequence[str]] = {}
    for heading, values in sorted(metadata.items(), key=lambda column: column[0] in header):
        while heading in header or heading in copied:
            heading = f"data_{heading}"
        copied[heading] = values
    return copied
