"""The tests of a model with a head: each labelled input is one."""

from typing import Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import is_answered
from sorespot.core.data.labelled import no_labels
from sorespot.core.matching import matches_of
from sorespot.core.passes import Runner
from sorespot.features.evaluate import misfit_among
from sorespot.features.replay.report import Outcome, Outcomes


class RowOutcomes(Outcomes):
    @classmethod
    def of(cls, runner: Runner, source: Source) -> Self:
        classes = runner.subject.classes
        y = source.labels(classes)
        # An input that is none of the classes is a test too: whatever the model calls it is wrong.
        rows = np.flatnonzero(is_answered(y))
        if not len(rows):
            raise no_labels(source, classes)
        if len(rows) < len(y):
            notices.skip("unlabelled rows", f"{len(y) - len(rows):,} of {len(y):,} have no class, so they test nothing")
        runner.subject.task.settle(runner, source, None)
        matches = matches_of(runner, source, y, rows, "replaying")
        run = matches[matches.answered]
        tests = [
            Outcome(row, source.ids[row], source.digest(row), classes.name(y[row]), classes.name(answer), passed)
            for row, answer, passed in zip(run.rows.tolist(), run.answer, run.right.tolist())
        ]
        unread = [(source.ids[row], reason) for row, reason in source.skipped.items()]
        return cls(source, classes, tests, unread, misfit_among(runner, source, y, matches, classes.names))
