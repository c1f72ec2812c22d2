"""What was fixed and what broke, by slice."""

import numpy as np

from sorespot.core import notices
from sorespot.core.data.label_arrays import label_groups
from sorespot.core.passes import Runner
from sorespot.core.slices import Phrases, Slice, find_slices
from sorespot.features.diff.changes import Changes

_HANDFUL = 10
"""So few inputs are all in the report's pictures, and need no grouping."""


def by_slice(runner: Runner, changes: Changes, phrases: Phrases | None) -> dict[str, list[Slice]]:
    """By event: "regressed" and "fixed", or "changed" while some disagreements lack labels.

    The old model's answer stands in for the class, since agreements need no label.
    """
    rows = np.flatnonzero(changes.old.answered)
    if changes.unlabelled.any():
        events = {"changed": changes.differ[rows]}
    else:
        events = {"regressed": changes.regressed[rows], "fixed": changes.fixed[rows]}
    # A column that only the answers have, such as the labeller's name, would just mark the disagreements.
    agreed = np.setdiff1d(rows, changes.disagreements).tolist()
    source = changes.source
    source.annotations = {name: texts for name, texts in source.annotations.items() if any(texts[r] for r in agreed)}
    strata = label_groups(changes.old.answer[rows])
    found = {}
    for event, marked in events.items():
        if marked.sum() <= _HANDFUL:
            continue
        with notices.skips() as skipped:
            found[event] = find_slices(runner, source, rows, marked, strata, changes.old.clusters[rows], None, phrases)
        if event == "fixed":  # where much changed both ways, a group may have many fixes and yet more regressions
            found[event] = [one for one in found[event] if one.wrong.sum() > changes.regressed[one.rows].sum()]
        for check, reason in skipped.items():
            notices.skip(check.replace("slices", f"slices of {event} inputs"), reason)
    return found
