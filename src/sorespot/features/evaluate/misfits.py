"""Whether a model with a head is at chance, for commands that keep only its answers."""

from collections.abc import Sequence

import numpy as np

from sorespot.core import notices
from sorespot.core.chance import Misfit, misfit_of
from sorespot.core.data import Source
from sorespot.core.matches import Matches
from sorespot.core.passes import Runner
from sorespot.features.evaluate.scorecard import Scorecard, Truth


def misfit_among(
    runner: Runner, source: Source, y: np.ndarray, matches: Matches, names: Sequence[str]
) -> Misfit | None:
    """Where the answers look like chance, its scores are read too: they may rank well, and only miss the threshold.

    `y` is for the whole source, in the model's own order of the classes. The `matches` are in that of `names`.
    """
    if not misfit_of(matches, names):
        return None
    truth = Truth(source, y, matches.rows[matches.labelled & matches.answered])
    with notices.skips():
        return runner.subject.task.part(Scorecard).measured(runner, truth, None).misfit()
