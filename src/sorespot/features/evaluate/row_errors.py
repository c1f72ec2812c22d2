"""The errors of a model with a head: its classes, its weak slices and its suspected labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from sorespot.core.data.labelled import Labelled
from sorespot.core.data.metadata import beside
from sorespot.core.data.tables import csv_bytes
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count, first_few
from sorespot.core.matches import laid_out
from sorespot.core.passes import Runner
from sorespot.core.runs.folder import Files
from sorespot.core.runs.frames import Columns, columns_of_csv
from sorespot.core.runs.reasons import neighbours_among, reasons
from sorespot.core.runs.report import Opens, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.runs.slice_report import slice_files, slice_sections, slice_sets
from sorespot.core.slices import Phrases, Slice, find_slices
from sorespot.core.stats.clusters import Clusters
from sorespot.features.evaluate.classes import ClassResult, class_results, class_section, classes_csv, weak_class_notes
from sorespot.features.evaluate.findings import Errors
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import percent
from sorespot.features.evaluate.suspects import Suspects

_PREDICTIONS = ("id", "label", "predicted", "confidence", "correct")
_NAMED_SLICES = 3
_LEADING_SUSPECTS = 12


def _slices(runner: Runner, scorecard: RowScorecard, phrases: Phrases | None) -> list[Slice]:
    seen = scorecard.matches[scorecard.answered]
    strata, by_answer = (scorecard.strata(decisions) for decisions in (seen.truth, seen.answer))
    return find_slices(runner, scorecard.source, seen.rows, ~seen.right, strata, seen.clusters, by_answer, phrases)


@dataclass
class RowErrors(Errors):
    scorecard: RowScorecard
    classes: Sequence[ClassResult]
    found: Sequence[Slice]
    suspects: Suspects | None
    runner: Runner

    def __post_init__(self) -> None:
        ids = self.scorecard.source.ids
        self.slices = {one.name: tuple(ids[row] for row in one.rows.tolist()) for one in self.found}

    @classmethod
    def of(
        cls, runner: Runner, scorecard: RowScorecard, phrases: Phrases | None, encoders: Sequence[Pretrained]
    ) -> Self:
        suspects = None
        if scorecard.embeddings is not None and "suspected labels" not in scorecard.subject.task.cannot:
            suspects = Suspects.of(scorecard, encoders)
        return cls(scorecard, class_results(scorecard), _slices(runner, scorecard, phrases), suspects, runner.local)

    def summary(self) -> dict[str, Any]:
        scorecard = self.scorecard
        summary = {"errors": (~scorecard.correct).sum(), **scorecard.summary()}
        summary["weak_classes"] = [result.name for result in self.classes if result.is_weak]
        if self.suspects:
            summary["suspected_labels"] = len(self.suspects.places)
        precisions = zip(scorecard.class_names, scorecard.by_class("precision"))
        summary["precision"] = {name: rate for name, rate in precisions if not np.isnan(rate)}
        return summary

    def _predictions(self) -> bytes:
        scorecard = self.scorecard
        further = scorecard.columns()
        further |= beside(scorecard.source.metadata(), [*_PREDICTIONS, *further])
        confidence = np.where(np.isnan(scorecard.matches.confidence), "", scorecard.matches.confidence.astype(object))
        columns = scorecard.rows.tolist(), confidence.tolist(), scorecard.correct.tolist()
        rows = (
            [
                scorecard.source.ids[row],
                *scorecard.label_and_answer(place),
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
            yield from self.suspects.files()
        yield from slice_files(self.scorecard.source, self.found)

    def notes(self) -> list[str]:
        notes = self.scorecard.notes()
        if self.scorecard.CLASSES_TITLE:
            notes += weak_class_notes(self.classes)
        if self.found:
            named = [f"{one.title} ({one.error:.0%} wrong)" for one in self.found[:_NAMED_SLICES]]
            led_by = ", led by" if len(self.found) > _NAMED_SLICES else ""
            notes.append(f"{count(len(self.found), 'weak slice')}{led_by}: {first_few(named, _NAMED_SLICES)}.")
        return notes + (self.suspects.notes() if self.suspects else [])

    def weakness(self) -> str:
        if self.found:
            return f"It is wrong on {self.found[0].error:.0%} of one slice: {self.found[0].title}."
        weak = [one for one in self.classes if one.is_weak] if self.scorecard.CLASSES_TITLE else []
        return f'It finds only {weak[0].recall.value:.0%} of "{weak[0].name}".' if weak else ""

    def tables(self) -> dict[str, Callable[[], Columns]]:
        if not self.scorecard.matches.has_confidences:
            return {}
        return {"predictions": self._scored_predictions, "thresholds": self.scorecard.thresholds}

    def _scored_predictions(self) -> Columns:
        scorecard = self.scorecard
        head = self.scorecard.subject.head
        found = self.runner.measure(
            scorecard.source,
            lambda seen: {"p": head.probabilities(seen.logits)},
            "scores",
            scorecard.rows[scorecard.matches.answered],
        )
        scores = zip(scorecard.subject.classes.names, laid_out(found, "p", scorecard.rows).T)
        return columns_of_csv(self._predictions()) | {f"p_{name}": values for name, values in scores}

    def gallery(self) -> Gallery:
        """Errors come first, the surest of them first; then the rest, the least sure first."""
        scorecard = self.scorecard
        matches = self.scorecard.matches
        signed_confidence = np.nan_to_num(np.where(matches.right, matches.confidence, -matches.confidence))
        order = np.lexsort((signed_confidence, matches.right))
        columns, lists = scorecard[order].viewed()
        sets = slice_sets(self.found)
        if self.suspects and len(self.suspects.places):
            sets["suspected labels"] = scorecard.rows[self.suspects.places]
        y = scorecard.subject.classes.blank(len(scorecard.source))
        clusters = np.full(len(scorecard.source), -1)
        usable = matches[matches.answered]
        if matches.clusters.are_disjoint:
            y[usable.rows] = usable.truth
            clusters[usable.rows] = usable.clusters.numbers
        errors = scorecard.rows[order[(~matches.right & matches.answered)[order]]]
        suspected = sets.get("suspected labels", errors[:0])[:_LEADING_SUSPECTS]
        leading = np.array(list(dict.fromkeys([*suspected, *errors])), int)
        about = self.runner, scorecard.source, leading, Labelled(scorecard.source, y), Clusters(clusters)
        return Gallery(
            scorecard.source,
            scorecard.rows[order],
            columns,
            sets,
            lists,
            reasons=partial(reasons, *about),
            neighbours=partial(neighbours_among, *about),
            titles=scorecard.viewed_titles(),
        )

    def headline(self) -> str:
        return self.scorecard.headline()

    def sections(self) -> list[Section]:
        scorecard = self.scorecard
        sections = scorecard.sections()
        if scorecard.CLASSES_TITLE:
            sections.insert(0, class_section(scorecard, self.classes))
        weak: list[Section] = []
        if "weak slices" not in scorecard.subject.task.cannot:
            weak += slice_sections(scorecard.source, self.found, scorecard.caption)
        if self.suspects:
            weak += self.suspects.sections()
        return [*sections[:1], *weak, *sections[1:]]

    def figures(self) -> list[tuple[str | Opens, str]]:
        accuracy, low, high = self.scorecard.accuracy()
        words = f"accuracy ({low:.1%} to {high:.1%}), {count(len(self.scorecard), self.scorecard.NOUN)}"
        return [(Opens(percent(accuracy), {}), words), *self.scorecard.figures()]

    def actions(self) -> list[tuple[str, str]]:
        errors = int((~self.scorecard.correct).sum())
        return [Opens(f"Look at the {count(errors, 'error')}", {"outcome": "wrong"}).link] if errors else []
