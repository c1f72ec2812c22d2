"""Two models with a head, where each input makes one decision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sorespot.core import notices
from sorespot.core.chance import Misfit
from sorespot.core.data.answers import Answers, read_answers, with_answers
from sorespot.core.errors import InputError
from sorespot.core.gate import Gate
from sorespot.core.passes import Runner
from sorespot.core.runs.options import amount, cluster_column
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Change
from sorespot.core.stats.thresholds import TARGET_PRIOR
from sorespot.features.diff.blame import blame_layers
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.comparison import Comparison, Details, Request
from sorespot.features.diff.costs import costs_of
from sorespot.features.diff.guess import guessed
from sorespot.features.diff.row_details import RowDetails
from sorespot.features.diff.slices import by_slice
from sorespot.features.diff.versions import Version, class_order
from sorespot.features.evaluate import Measure, Scorecard, Truth, misfit_among

_MOST_ASKED = 10_000


@dataclass(frozen=True)
class RowComparison(Comparison):
    request: Request
    old: Version
    new: Version
    changes: Changes
    answers: Answers

    @classmethod
    def settled(cls, request: Request) -> np.ndarray:
        old = request.old.runner
        new = request.new.runner
        order = class_order(old.subject, new.subject)
        old.subject.task.settle(old, request.source, None)
        return order

    @classmethod
    def compared(cls, request: Request, settled: np.ndarray) -> Self:
        source = request.source
        old_runner = request.old.runner
        new_runner = request.new.runner
        assert isinstance(old_runner, Runner) and isinstance(new_runner, Runner)
        old = Version("old", request.old.name, old_runner, source, np.arange(len(settled)))
        new = Version("new", request.new.name, new_runner, source.for_medium(new_runner.subject.medium), settled)
        rows = request.new.new_rows(new.source, request.old.new_rows(source, request.rows))
        classes = old.subject.classes
        own = source.labels(classes)
        answers = read_answers(request.files, source, classes, in_part=True)
        request = replace(request, cluster=cluster_column(source, request.cluster))
        changes = Changes.of(old, new, with_answers(own, answers.labels), rows, request.cluster, request.seed)
        return cls(request, old, new, changes, answers)

    @property
    def clusters(self) -> Clusters:
        return self.changes.clusters

    @property
    def _has_fair_labels(self) -> bool:
        """Whether the labels stand for the data. Answers to a `diff` or a `select` are of hard inputs, and do not."""
        return not self.answers.labels or bool(self.changes.old.labelled[self.changes.counted].all())

    def misfits(self) -> tuple[Misfit | None, Misfit | None]:
        changes = self.changes
        names = self.changes.classes.names
        fair = changes.counted.copy()
        if not self._has_fair_labels:
            fair[list(self.answers.labels)] = False
        agreements = fair & ~changes.differ
        if changes.old.labelled[agreements].sum() < agreements.sum() / 2:
            return None, None  # only the disagreements were labelled
        old, new = (
            misfit_among(side.runner, side.source, side.in_own_order(changes.y), matches[fair], names)
            for side, matches in ((self.old, changes.old), (self.new, changes.new))
        )
        return old, new

    def gate(self) -> Gate:
        request = self.request
        return self.old.subject.task.gate(self.changes, self.changes.classes, request.tolerance, request.costs)

    @cached_property
    def _scorecards(self) -> list[Scorecard]:
        changes = self.changes
        rows = np.flatnonzero(changes.counted & changes.old.labelled)
        if not self._has_fair_labels or not len(rows):
            raise InputError(
                "--measure: only accuracy can be told from labels of the disagreements. Label all of the data, or "
                "leave it out."
            )
        if len(rows) < changes.size:
            notices.skip("unlabelled rows", f"--measure leaves out the {changes.size - len(rows):,} without a label")
        kind = self.old.subject.task.part(Scorecard)
        return [
            kind.measured(side.runner, Truth(side.source, side.in_own_order(changes.y), rows), self.request.cluster)
            for side in (self.old, self.new)
        ]

    def change_in(self, measure: Measure) -> Change:
        old, new = (side.wanting((), TARGET_PRIOR, self.request.costs) for side in self._scorecards)
        return measure.change(old, new, self.changes, self.request.seed)

    def _asked(self, gate: Gate, budget: int | str | None) -> np.ndarray:
        """The rows to label, in their random order. Where only a class is in doubt, its rows come first."""
        rows = self.changes.open
        if gate.in_doubt and not gate.rates_that_are("undecided"):
            is_telling = np.isin(rows, np.concatenate([one.in_doubt for one in gate.in_doubt]))
            rows = rows[np.argsort(~is_telling, kind="stable")]
        if budget is not None:
            return rows[: amount(budget, len(self.changes.disagreements), "--budget")]
        if len(rows) > _MOST_ASKED:
            notices.skip("labelling pages", f"they hold {_MOST_ASKED:,} of {len(rows):,}; --budget sets the number")
        return rows[:_MOST_ASKED]

    def details(self, gate: Gate, budget: int | str | None, effort: float) -> Details:
        old = self.old
        new = self.new
        changes = self.changes
        if unlabelled := int(changes.unlabelled.sum()):
            notices.skip(
                "labels",
                f"{unlabelled:,} of {len(changes.disagreements):,} disagreements have none. The interval "
                "allows for that; the counts of fixed and regressed inputs leave them out",
            )
        slices = by_slice(old.runner, changes, self.request.phrases)
        blame = blame_layers(old, new, changes, effort)
        costs = costs_of([old, new], [np.flatnonzero(side.answered) for side in (changes.old, changes.new)])
        asked = self._asked(gate, budget)
        guess = guessed(old, new, changes, self.request.encoders)
        return RowDetails(
            old, new, changes, gate, self.answers, self.request.cluster, asked, slices, blame, costs, guess
        )
