"""The report and the files of an evaluation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from sorespot.core.data.labelled import Labelled
from sorespot.core.data.metadata import beside
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count, first_few
from sorespot.core.matches import laid_out
from sorespot.core.passes import Runner
from sorespot.core.runs.folder import Files
from sorespot.core.runs.frames import Columns, columns_of_csv
from sorespot.core.runs.reasons import reasons
from sorespot.core.runs.report import Level, Opens, Report, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.runs.slice_report import slice_files, slice_sections, slice_sets
from sorespot.core.slices import Slice
from sorespot.core.stats.clusters import Clusters
from sorespot.features.evaluate.classes import ClassResult, class_section, classes_csv, weak_class_notes
from sorespot.features.evaluate.conditions import Curve, conditions_csv, conditions_section
from sorespot.features.evaluate.groups import Group, group_classes_csv, group_section
from sorespot.features.evaluate.leaks import LeakFindings
from sorespot.features.evaluate.measurable import split_by
from sorespot.features.evaluate.rules import Outcome, gate_words, rule_sections
from sorespot.features.evaluate.scorecard import Scorecard, percent
from sorespot.features.evaluate.suspects import Suspects

_PREDICTIONS = ("id", "label", "predicted", "confidence", "correct")


class Part(Protocol):
    """Findings that only some runs have."""

    def summary(self) -> dict[str, Any]: ...

    def notes(self) -> list[str]: ...

    def sections(self) -> list[Section]: ...


@dataclass(frozen=True)
class Findings:
    scorecard: Scorecard
    classes: Sequence[ClassResult]
    slices: Sequence[Slice]
    suspects: Suspects | None
    on_clusters: Sequence[str]
    groups: Mapping[str, Sequence[Group]]
    curves: Sequence[Curve]
    outcomes: Sequence[Outcome]
    parts: Sequence[Part]
    leaks: LeakFindings | None
    runner: Runner

    @property
    def broken(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    def summary(self) -> dict[str, Any]:
        scorecard = self.scorecard
        summary: dict[str, Any] = dict(zip(("accuracy", "low", "high"), scorecard.accuracy()))
        summary |= {
            "inputs": len(scorecard),
            "errors": (~scorecard.correct).sum(),
            **scorecard.summary(),
            "slices": len(self.slices),
        }
        summary["clusters"] = scorecard.matches.clusters.count
        summary["weak_classes"] = [result.name for result in self.classes if result.is_weak]
        if self.suspects:
            summary["suspected_labels"] = len(self.suspects.places)
        for measure in ("recall", "precision"):
            rates = zip(scorecard.subject.classes.names, scorecard.by_class(measure))
            summary[measure] = {name: rate for name, rate in rates if not np.isnan(rate)}
        for part in self.parts:
            summary |= part.summary()
        if self.outcomes:
            summary |= {"rules": [outcome.summary for outcome in self.outcomes], "passed": not self.broken}
        return summary

    def _predictions(self) -> bytes:
        scorecard = self.scorecard
        further = scorecard.columns()
        further |= beside(scorecard.source.metadata(), [*_PREDICTIONS, *further])
        confidence = np.where(scorecard.matches.answered, scorecard.matches.confidence.astype(object), "")
        columns = scorecard.rows.tolist(), confidence.tolist(), scorecard.correct.tolist()
        rows = (
            [
                scorecard.source.ids[row],
                *scorecard.said(place),
                confidence,
                int(correct),
                *(v[row] for v in further.values()),
            ]
            for place, (row, confidence, correct) in enumerate(zip(*columns))
        )
        return csv_bytes([*_PREDICTIONS, *further], rows)

    def files(self) -> Files:
        yield "predictions.csv", self._predictions()
        yield "classes.csv", classes_csv(self.classes)
        if self.suspects:
            yield "suspects.csv", self.suspects.table()
        yield from self.leaks.files() if self.leaks else ()
        yield from slice_files(self.scorecard.source, self.slices)
        if self.groups:
            rows = (group.row for groups in self.groups.values() for group in groups)
            yield (
                "groups.csv",
                csv_bytes(["column", "value", "size", "accuracy", "low", "high", *self.scorecard.GROUP_MEASURES], rows),
            )
            yield "group-classes.csv", group_classes_csv(g for groups in self.groups.values() for g in groups)
        if self.curves:
            yield "conditions.csv", conditions_csv(self.curves)

    def _notes(self) -> list[str]:
        notes = [f"Broken: {outcome.rule} ({outcome.finding})." for outcome in self.broken]
        if unanswered := int((~self.scorecard.matches.answered).sum()):
            notes.append(
                f"No answer for {count(unanswered, self.scorecard.NOUN)}. Each counts as an error in every measure."
            )
        notes += [
            *(note for part in self.parts for note in part.notes()),
            *self.on_clusters,
            *self.scorecard.notes(),
            *(weak_class_notes(self.classes) if self.scorecard.CLASSES_TITLE else []),
        ]
        for column, groups in self.groups.items():
            ends = [groups[0], groups[-1]][: len(groups)]
            notes.append(f"By {column}: {' to '.join(f'{percent(g.accuracy)} ({g.value})' for g in ends)}.")
        if self.slices:
            named = [f"{s.name} ({s.error:.0%} wrong)" for s in self.slices[:3]]
            notes.append(
                f"{count(len(self.slices), 'weak slice')}{', led by' * (len(self.slices) > 3)}: {first_few(named, 3)}."
            )
        notes += self.suspects.notes() if self.suspects else []
        if self.curves:
            worst = min(self.curves, key=lambda curve: curve.accuracy.mean())
            notes.append(
                f"Of the conditions, {worst.condition.name} costs most, down to {percent(worst.accuracy.min())}."
            )
        return notes

    def tables(self) -> dict[str, Callable[[], Columns]]:
        return {"predictions": self._scored_predictions, "thresholds": self.scorecard.thresholds}

    def _scored_predictions(self) -> Columns:
        scorecard, head = self.scorecard, self.scorecard.subject.head
        found = self.runner.measure(
            scorecard.source,
            lambda seen: {"p": head.probabilities(seen.logits)},
            "scores",
            scorecard.rows[scorecard.matches.answered],
        )
        scores = zip(scorecard.subject.classes.names, laid_out(found, "p", scorecard.rows).T)
        return columns_of_csv(self._predictions()) | {f"p_{name}": values for name, values in scores}

    def _gallery(self) -> Gallery:
        """Errors come first, the surest of them first; then the rest, the least sure first."""
        scorecard, matches = self.scorecard, self.scorecard.matches
        order = np.lexsort((np.nan_to_num(np.where(matches.right, 1, -1) * matches.confidence), matches.right))
        columns, lists = scorecard[order].viewed()
        sets = slice_sets(self.slices)
        if self.suspects and len(self.suspects.places):
            sets["suspected labels"] = scorecard.rows[self.suspects.places]
        y, clusters = scorecard.subject.classes.blank(len(scorecard.source)), np.full(len(scorecard.source), -1)
        usable = matches[matches.answered]
        leading = scorecard.rows[order[(~matches.right & matches.answered)[order]]]
        if matches.clusters.are_disjoint:
            y[usable.rows], clusters[usable.rows] = usable.truth, usable.clusters.numbers
        why = partial(
            reasons, self.runner, scorecard.source, leading, Labelled(scorecard.source, y), Clusters(clusters)
        )
        return Gallery(scorecard.source, scorecard.rows[order], columns, sets, lists, why)

    def _group_sections(self, overall: float) -> Iterator[Section]:
        for column, groups in self.groups.items():
            yield group_section(groups, overall)
            if self.scorecard.GROUP_MEASURES:
                yield from self.scorecard.group_sections(column, dict(split_by(self.scorecard, column)))

    def report(self) -> Report:
        scorecard, (accuracy, low, high) = self.scorecard, self.scorecard.accuracy()
        verdict = gate_words(self.outcomes) + scorecard.headline()
        first, *rest = [
            *([class_section(scorecard, self.classes)] if scorecard.CLASSES_TITLE else []),
            *scorecard.sections(),
        ]
        sections = [
            *rule_sections(self.outcomes),
            *(section for part in self.parts for section in part.sections()),
            first,
            *self._group_sections(accuracy),
            *(
                []
                if "weak slices" in scorecard.subject.task.cannot
                else slice_sections(scorecard.source, self.slices, scorecard.caption)
            ),
            *(self.suspects.sections() if self.suspects else []),
            *rest,
            *([conditions_section(self.curves, scorecard)] if self.curves else []),
        ]
        level: Level = "problem" if self.broken else "warning" if self.slices else "fine" if self.outcomes else "note"
        errors = Opens(f"Look at the {count(int((~scorecard.correct).sum()), 'error')}", {"outcome": "wrong"})
        figures: list[tuple[str | Opens, str]] = [
            (
                Opens(percent(accuracy), {}),
                f"accuracy ({low:.1%} to {high:.1%}), {count(len(scorecard), scorecard.NOUN)}",
            ),
            *scorecard.figures(),
        ]
        actions = [] if scorecard.correct.all() else [errors.link]
        return Report(verdict, level, self._notes(), figures, sections, actions=actions, gallery=self._gallery)
