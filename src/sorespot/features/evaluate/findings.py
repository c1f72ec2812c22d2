"""The verdict, the summary and the page of an evaluation, from its parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count
from sorespot.core.runs.folder import Files
from sorespot.core.runs.frames import Columns
from sorespot.core.runs.report import Level, Next, Opens, Report, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.slices import Phrases
from sorespot.features.evaluate.rules import Outcome, gate_words, rule_sections
from sorespot.features.evaluate.scorecard import Scorecard


class Part:
    """Findings that only some runs have."""

    def summary(self) -> dict[str, Any]:
        return {}

    def notes(self) -> list[str]:
        return []

    def weakness(self) -> str:
        """A sentence for the verdict on its worst confirmed weakness, or "" if there is none."""
        return ""

    def sections(self) -> list[Section]:
        return []

    def files(self) -> Files:
        return ()


class Errors(Part, ABC):
    """A task's own account of a model's errors. Its first section is the one that a scan shows."""

    slices: Mapping[str, tuple[str, ...]]
    """The ids of each confirmed slice by its name, most important first."""
    doubts: Sequence[str] = ()
    """Signs that the card is wrong."""

    @classmethod
    @abstractmethod
    def of(cls, runner: Any, scorecard: Any, phrases: Phrases | None, encoders: Sequence[Pretrained]) -> Self: ...

    @abstractmethod
    def headline(self) -> str: ...

    @abstractmethod
    def figures(self) -> list[tuple[str | Opens, str]]: ...

    @abstractmethod
    def gallery(self) -> Gallery: ...

    @abstractmethod
    def tables(self) -> dict[str, Callable[[], Columns]]:
        """The tables that are too wide or too long for the run folder."""

    def actions(self) -> list[tuple[str, str]]:
        return []


def _sections_of(*parts: Part | None) -> list[Section]:
    return [section for part in parts if part is not None for section in part.sections()]


@dataclass(frozen=True)
class EvaluationFindings:
    scorecard: Scorecard
    errors: Errors
    outcomes: Sequence[Outcome]
    misfit: str | None
    """Why the model may be at chance, where it is judged all the same."""
    data_notes: Sequence[str]
    leaks: Part | None
    costs: Part | None
    groups: Part | None
    conditions: Part | None
    attributes: Part | None

    @property
    def broken(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    @property
    def _parts(self) -> list[Part]:
        parts = (self.leaks, self.costs, self.errors, self.groups, self.conditions, self.attributes)
        return [part for part in parts if part is not None]

    def summary(self) -> dict[str, Any]:
        scorecard = self.scorecard
        summary: dict[str, Any] = dict(zip((scorecard.MEASURES[0], "low", "high"), scorecard.main_rate))
        summary["inputs"] = len(scorecard)
        summary["clusters"] = scorecard.clusters.count
        summary["slices"] = len(self.errors.slices)
        summary["at_chance"] = self.misfit is not None
        recalls = zip(scorecard.class_names, scorecard.by_class("recall"), scorecard.class_counts()[1])
        summary["recall"] = {name: recall for name, recall, size in recalls if size}
        for part in self._parts:
            summary |= part.summary()
        if self.outcomes:
            summary["rules"] = [outcome.summary for outcome in self.outcomes]
            summary["passed"] = not self.broken
        return summary

    def files(self) -> Files:
        for part in self._parts:
            yield from part.files()

    def _notes(self) -> list[str]:
        notes = [f"Broken: {outcome.rule} ({outcome.finding})." for outcome in self.broken]
        if self.misfit:
            notes.append(self.misfit)
        notes += self.errors.doubts
        if unanswered := int((~self.scorecard.answered).sum()):
            inputs = count(unanswered, self.scorecard.ROW_NOUN)
            notes.append(f"No answer for {inputs}. Each counts against the model in every measure.")
        notes += self.data_notes
        return notes + [note for part in self._parts for note in part.notes()]

    @property
    def _level(self) -> Level:
        if self.broken or self.misfit:
            return "problem"
        if self.errors.slices or self.errors.doubts or (self.groups and self.groups.weakness()):
            return "warning"
        return "fine" if self.outcomes else "note"

    def _verdict(self) -> str:
        gate = gate_words(self.outcomes)
        headline = self.errors.headline()
        if self.misfit:
            return f"{gate}The model does not fit this data. {headline}"
        doubt = "The card looks wrong. " if self.errors.doubts else ""
        weakness = (self.groups and self.groups.weakness()) or self.errors.weakness()
        return f"{gate}{doubt}{headline} {weakness}" if weakness else f"{gate}{doubt}{headline}"

    def _sections(self) -> list[Section]:
        """Leaks and costs come before the errors, since they change how the figures are to be read."""
        first, *rest = self.errors.sections()
        return [
            *rule_sections(self.outcomes),
            *_sections_of(self.leaks, self.costs),
            first,
            *_sections_of(self.groups),
            *rest,
            *_sections_of(self.conditions, self.attributes),
        ]

    def report(self, step: Next | None) -> Report:
        return Report(
            self._verdict(),
            self._level,
            self._notes(),
            self.errors.figures(),
            self._sections(),
            step,
            self.errors.actions(),
            self.errors.gallery,
        )
