"""What was fixed and what broke, by class and by slice."""

from dataclasses import dataclass

import numpy as np

from sorespot.core import notices
from sorespot.core.passes import Runner
from sorespot.core.slices import Slice, find_slices
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.paired import mcnemar

_HANDFUL = 10
"""So few inputs are all in the report's pictures, and need no grouping."""


@dataclass(frozen=True)
class ClassChange:
    name: str
    fixed: int
    regressed: int
    size: int | None
    """Known only where every input is labelled."""
    is_beyond_chance: bool


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Which stand at 5%, with the number of tests allowed for."""
    order, stands = np.argsort(p_values), np.zeros(len(p_values), bool)
    stands[order] = np.logical_and.accumulate(p_values[order] * np.arange(len(order), 0, -1) <= 0.05)
    return stands


def by_class(changes: Changes) -> list[ClassChange]:
    """The classes with a change, the greatest loss first."""
    names = changes.head.classes.names

    def counted(rows: np.ndarray) -> np.ndarray:
        """An input with several labels counts for each."""
        y = changes.head.classes.tensor(changes.y[rows][changes.y[rows] >= 0]).numpy()
        return np.bincount(y, minlength=len(names)) if y.ndim == 1 else y.sum(0)

    fixed, regressed = counted(changes.fixed), counted(changes.regressed)
    sizes = counted(changes.rows) if changes.labelled[changes.rows].all() else None
    moved = np.flatnonzero(fixed + regressed)
    moved = moved[np.lexsort((-regressed[moved], (fixed - regressed)[moved]))].tolist()
    # Answers outside the random sample may have been picked for being one model's errors.
    sample = changes.shuffled[: changes.tally.sampled]
    won, lost = (counted(sample[mask[sample]]) for mask in (changes.fixed, changes.regressed))
    stands = _holm(np.array([mcnemar(won[c], lost[c]) for c in moved]))
    return [
        ClassChange(names[c], int(fixed[c]), int(regressed[c]), None if sizes is None else int(sizes[c]), bool(sure))
        for c, sure in zip(moved, stands)
    ]


def by_slice(runner: Runner, changes: Changes) -> dict[str, list[Slice]]:
    """By event: "regressed" and "fixed", or "changed" while some disagreements lack labels.

    The old model's answer stands in for the class, since agreements need no label.
    """
    rows = changes.rows[changes.old.answered[changes.rows]]
    if changes.unanswered:
        events = {"changed": np.isin(rows, changes.disagreements)}
    else:
        events = {"regressed": changes.regressed[rows], "fixed": changes.fixed[rows]}
    # A column that only the answers have, such as the labeller's name, would just mark the disagreements.
    agreed = np.setdiff1d(rows, changes.disagreements).tolist()
    source = changes.source
    source.annotations = {name: texts for name, texts in source.annotations.items() if any(texts[r] for r in agreed)}
    found = {}
    for event, marked in events.items():
        if marked.sum() <= _HANDFUL:
            continue
        with notices.skips() as skipped:
            found[event] = find_slices(runner, source, rows, marked, changes.old.decided[rows])
        for check, reason in skipped.items():
            notices.skip(check.replace("slices", f"slices of {event} inputs"), reason)
    return found
