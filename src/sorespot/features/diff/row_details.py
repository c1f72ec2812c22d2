"""What changed between two models with a head: the inputs, the slices and the layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sorespot.core.data.answers import Answers
from sorespot.core.data.labelled import Labelled
from sorespot.core.data.sampling import stratified_order
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.gate import Gate
from sorespot.core.matches import Matches
from sorespot.core.runs.guides import Guide
from sorespot.core.runs.labelling import page_links, previews, sample_files
from sorespot.core.runs.reasons import reasons
from sorespot.core.runs.report import InRun, Level, Opens, Section, Table, Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.runs.slice_report import slice_files, slice_sections, slice_sets
from sorespot.core.slices import Slice
from sorespot.features.diff.blame import Blame
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.comparison import Details
from sorespot.features.diff.costs import Cost
from sorespot.features.diff.guess import Guess
from sorespot.features.diff.model_sections import blame_sections, size_and_speed
from sorespot.features.diff.verdict import what_would_decide
from sorespot.features.diff.versions import Version, card_differences

_TILES = 24  # pictures in a section
_LEAST_BLAME = 0.005  # a smaller share would be shown as 0%
_OPEN = "to be labelled"
_OUTCOMES = ("regressed", _OPEN, "fixed", "both wrong", "no old answer", "same answer")


@dataclass(frozen=True)
class RowDetails(Details):
    old: Version
    new: Version
    changes: Changes
    gate: Gate
    answers: Answers
    cluster: str | None
    asked: np.ndarray
    slices: Mapping[str, Sequence[Slice]]
    blame: Blame | None
    costs: Sequence[Cost]
    guess: Guess | None

    LABELLING: ClassVar = "label selection.csv (or use the pages in the report)"

    @property
    def layers(self) -> Mapping[str, float]:
        return self.blame.shares if self.blame else {}

    def labels_to_give(self, given: list[str]) -> list[str | InRun]:
        """The given files, if their other columns are needed. The run keeps only their answers."""
        source = self.changes.source
        return [*given] if self.cluster in source.annotations or source.inputs.names_given else []

    def _about(self, side: Matches, cost: Cost | None) -> dict[str, Any]:
        about: dict[str, Any] = {"accuracy": self.changes.accuracy_of(side)}
        if self.gate.costs:
            about["cost"] = self.changes.cost_of(side, self.gate.costs)
        return about | (asdict(cost) if cost else {})

    def summary(self) -> dict[str, Any]:
        changes = self.changes
        old_cost, new_cost = self.costs or (None, None)
        return {
            "p_value": changes.accuracy.p_value,
            "inputs": changes.size,
            "clusters": changes.clusters.count,
            "disagreements": len(changes.disagreements),
            "unlabelled": changes.unlabelled.sum(),
            "slices": len(self.weak_slices),
            **({"guess": self.guess.change, "probably_ahead": self.guess.ahead} if self.guess else {}),
            "old": self._about(changes.old, old_cost),
            "new": self._about(changes.new, new_cost),
        }

    @property
    def weak_slices(self) -> Sequence[Slice]:
        return self.slices.get("regressed") or self.slices.get("changed") or []

    def _outcome(self, row: int) -> str:
        changes = self.changes
        if not changes.old.labelled[row]:
            return ""
        if changes.fixed[row]:
            return "fixed"
        return "regressed" if changes.regressed[row] else "both wrong"

    def _change(self, row: int) -> list[object]:
        changes = self.changes
        sides = (changes.old, changes.new)
        return [
            changes.source.ids[row],
            changes.classes.name(changes.y[row]),
            *(changes.answer_name(side, row) for side in sides),
            *("" if np.isnan(side.confidence[row]) else float(side.confidence[row]) for side in sides),
            self._outcome(row),
            changes.source.digest(row),
        ]

    def _guide(self) -> Guide:
        """Examples for whoever labels, of the classes that the two models disagree about."""
        changes = self.changes
        differing = changes.differ & changes.old.answered & changes.new.answered
        confusions = changes.old.answer[differing], changes.new.answer[differing]
        return Guide.of(self.old.runner, changes.source, [Labelled(changes.source, changes.y)], confusions)

    def files(self) -> Iterator[tuple[str, bytes]]:
        source = self.changes.source
        classes = self.changes.classes
        header = ["id", "label", "old", "new", "old_confidence", "new_confidence", "outcome", "digest"]
        yield "changes.csv", csv_bytes(header, map(self._change, self.changes.disagreements.tolist()))
        yield from slice_files(source, self.weak_slices)
        if self.blame:
            yield "layers.csv", csv_bytes(["layer", "share"], self.blame.shares.items())
        if len(self.asked):
            yield from sample_files(source, classes, self.asked, self._guide())
        if self.answers.labels:
            settled = self.answers.settled
            given = (
                [source.ids[row], classes.name(label), source.digest(row), "yes" if row in settled else ""]
                for row, label in self.answers.labels.items()
            )
            yield "labelled.csv", csv_bytes(["id", "label", "digest", "settles"], given)

    def _disagreement_note(self) -> str:
        changes = self.changes
        differing = len(changes.disagreements)
        opening = f"They disagree on {differing:,} of {count(changes.size, 'input')}"
        labelled = differing - changes.unlabelled.sum()
        if not labelled:
            return f"{opening}."
        fixed = changes.fixed.sum()
        regressed = changes.regressed.sum()
        outcomes = f"{fixed:,} fixed, {regressed:,} regressed, and {labelled - fixed - regressed:,} wrong in both"
        if labelled < differing:
            return f"{opening}. Of the {labelled:,} with labels, {outcomes}."
        return f"{opening}: {outcomes}."

    def notes(self) -> Iterator[str]:
        yield self._disagreement_note()
        if self.guess:
            yield self.guess.words()
        if differences := card_differences(self.old.subject, self.new.subject):
            yield f"Their cards differ: {'; '.join(differences)}."
        if not self.gate.passed and self.blame and self.blame.inputs and not self.blame.is_tangled:
            layer, share = next(iter(self.blame.shares.items()))
            if share > _LEAST_BLAME:
                yield f"The layer most to blame for the {self.blame.event} inputs is `{layer}`, with {share:.0%}."

    def advice(self, gate: Gate) -> Iterator[str]:
        return what_would_decide(gate, int(self.changes.unlabelled.sum()) - len(self.changes.open))

    def figures(self) -> Iterator[tuple[str | Opens, str]]:
        changes = self.changes
        accuracy = self.changes.accuracy
        if (before := changes.accuracy_of(changes.old)) is not None:
            after = changes.accuracy_of(changes.new)
            yield f"{before:.1%} → {after:.1%}", f"accuracy, on {count(changes.size, 'input')}"
            if costs := self.gate.costs:
                each = (f"{changes.cost_of(side, costs):.3g}" for side in (changes.old, changes.new))
                yield " → ".join(each), "the cost of an input"
        yield (
            Opens(f"{changes.differ.sum() / changes.size:.1%}", {"_set": "disagreements"}),
            "of the inputs get another answer",
        )
        if not changes.unlabelled.any():
            yield (
                Opens(f"{changes.regressed.sum() / changes.size:.1%}", {"outcome": "regressed"}),
                "were right and are now wrong: the negative flip rate",
            )
        if accuracy.fixed + accuracy.regressed:
            p_value = "< 0.001" if accuracy.p_value < 0.001 else f"{accuracy.p_value:.2g}"
            yield p_value, "McNemar's p-value, for the change in accuracy"
        if not self.costs:
            return
        old, new = self.costs
        if old.file_bytes and new.file_bytes:
            yield f"{new.file_bytes / old.file_bytes:.2f}×", "the old model's size on disk"
        yield f"{new.seconds_per_input / old.seconds_per_input:.2f}×", "the old model's time for an input"

    def _caption(self, row: int) -> str:
        if self.changes.unlabelled[row]:
            return _OPEN
        return " → ".join(self._answer(side, row) for side in (self.changes.old, self.changes.new))

    def _answer(self, side: Matches, row: int) -> str:
        if not side.answered[row]:
            return "no answer"
        answer = self.changes.answer_name(side, row)
        return f"{answer} ({side.confidence[row]:.0%})" if side.has_confidences else answer

    def _tiles(self, rows: np.ndarray) -> Iterator[Tile]:
        """Pictures of a sample across the classes, the most confident changes first."""
        changes = self.changes
        rows = rows[stratified_order(changes.old.answer[rows], np.random.default_rng(0))[:_TILES]]
        rows = rows[np.argsort(-(changes.old.confidence + changes.new.confidence)[rows], kind="stable")]
        for row, view in zip(rows.tolist(), previews(changes.source, rows)):
            yield Tile.of(changes.source.ids[row], view, self._caption(row))

    def _pictures(self, title: str, rows: np.ndarray, text: str, outcome: str) -> Iterator[Section]:
        if len(rows):
            if outcome != _OPEN:
                text += " Below each: the old answer → the new one, with their confidences."
            shows = Opens(f"See all {len(rows):,}", {"outcome": outcome})
            yield Section(title, text, tiles=partial(self._tiles, rows), shows=shows)

    def gallery(self) -> Gallery:
        """Every input, by outcome. Answers on unlabelled disagreements are hidden, as they would sway the labels."""
        changes = self.changes
        name = self.changes.classes.name
        kinds = [changes.regressed, changes.unlabelled, changes.fixed, changes.differ, ~changes.compared]
        rank = np.select(kinds, range(len(kinds)), len(kinds))
        rows = np.flatnonzero(changes.counted)
        rows = rows[np.argsort(rank[rows], kind="stable")]
        columns: dict[str, Any] = {"label": [name(label) for label in changes.y[rows]]}
        sides = {"old": changes.old, "new": changes.new}
        is_open = changes.unlabelled[rows]
        for role, side in sides.items():
            columns[role] = ["" if hidden else name(answer) for answer, hidden in zip(side.answer[rows], is_open)]
        columns["outcome"] = np.array(_OUTCOMES)[rank[rows]]
        columns |= {
            f"{role}_confidence": np.where(is_open, np.nan, side.confidence[rows]) for role, side in sides.items()
        }
        sets = {"disagreements": changes.disagreements}
        for event, slices in self.slices.items():
            sets |= slice_sets(slices, event)
        why = partial(
            reasons,
            self.new.runner.local,
            self.new.source,
            np.flatnonzero(changes.regressed & changes.new.answered),
            None,
        )
        lists = ("label", "old", "new") if changes.classes.allows_several else ()
        return Gallery(changes.source, rows, columns, sets, lists, why)

    def _to_label(self) -> Iterator[Section]:
        if asked := len(self.asked):
            links = page_links(self.changes.source, "selection", asked)
            text = (
                f"{asked:,} of the {len(self.changes.open):,} disagreements without a label, in random order. Where "
                "the models agree, a label cannot change the difference. Answer from the top, and stop when you like: "
                "each one that you pass over widens the interval. On each page, press Save CSV."
            )
            yield Section(
                "Label these" if self.gate.verdict == "undecided" else "To narrow the interval", text, links=links
            )

    def _by_slice(self) -> Iterator[Section]:
        changes = self.changes
        for event, slices in self.slices.items():
            title = f"Slices where more inputs {'were fixed' if event == 'fixed' else event}"
            level: Level | None = "warning" if event == "regressed" else None
            text = (
                "In these groups it happened more often than their classes explain. Each was found in one half of the "
                "data, and confirmed in the other."
            )
            first, *rest = slice_sections(changes.source, slices, self._caption, event, title, text, level)
            if slices and first.table and not changes.unlabelled.any():
                both = (f"{changes.fixed[s.rows].sum():,} / {changes.regressed[s.rows].sum():,}" for s in slices)
                rows = [[*row, cell] for row, cell in zip(first.table.rows, both)]
                first = replace(first, table=Table([*first.table.header, "Fixed / regressed"], rows))
            yield first
            yield from rest[:1] if event == "fixed" else rest

    def sections(self, by_class: list[Section]) -> list[Section]:
        changes = self.changes
        sections = [
            *self._to_label(),
            *by_class,
            *self._pictures("What broke", np.flatnonzero(changes.regressed), "The old model was right.", "regressed"),
            *self._pictures("What was fixed", np.flatnonzero(changes.fixed), "The new model is right.", "fixed"),
            *self._by_slice(),
            *blame_sections(self.blame),
            *([size_and_speed(self.old, self.new, self.costs)] if self.costs else []),
        ]
        if changes.unlabelled.sum() == len(changes.disagreements):
            sections[1:1] = self._pictures(
                "What changed", changes.disagreements, "The answers would sway you, so they are kept back.", _OPEN
            )
        return sections

    def actions(self) -> list[tuple[str, str]]:
        to_label = [section.links[0] for section in self._to_label()]
        if to_label and not self.gate.passed:
            return to_label
        broken = int(self.changes.regressed.sum())
        return [Opens(f"Look at the {count(broken, 'regression')}", {"outcome": "regressed"}).link] if broken else []
