"""What every reader of predictions gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sorespot.core.errors import InputError
from sorespot.tasks.detection.boxes import Boxes, Layout

Key = tuple[str, str]
"""A photo's id and its file's name. Either may be empty."""


@dataclass(frozen=True)
class Stored:
    boxes: Boxes
    """With their four numbers as they were written, and with places among the `keys` for their photos."""
    keys: Sequence[Key]
    names: Sequence[str] | None = None
    listed: Sequence[Key] = ()
    """Further photos that the file lists, with boxes or without."""
    layouts: Sequence[Layout] = ("xywh",)
    """What the four numbers may mean."""
    order: str | None = None
    """How the values of a PredictionString were read."""
    are_shares: bool = False
    """Whether the format says that the numbers are shares of a photo's sides."""
    numbers_are_positions: bool = False
    has_scores: bool = True
    """Without them, each box has a score of 1."""
    has_classes: bool = True


def have_scores(scores: Sequence[Any], path: Path) -> bool:
    """All boxes must have one, or none. A missing one is None."""
    missing = sum(score is None for score in scores)
    if 0 < missing < len(scores):
        raise InputError(
            f"{path}: {missing:,} of its {len(scores):,} boxes have no score. Give one to all, or to none."
        )
    return not missing
