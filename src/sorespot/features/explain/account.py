"""The concepts in the order in which they are told, each with what every row of DATA shows of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sorespot.core.chance import Misfit, misfit_of
from sorespot.core.concepts.concept import Concept, Origin
from sorespot.core.data import Source
from sorespot.core.stats.clusters import Clusters
from sorespot.features.explain.discovery import likeness, presences
from sorespot.features.explain.doubts import Errors, errors_follow, has_an_artefacts_name
from sorespot.features.explain.inquiry import Found, Inquiry
from sorespot.features.explain.survey import Seen, Survey, passes_over

_OPPOSITE = -0.7  # the correlation of presences at which one concept is only the lack of another


@dataclass(frozen=True)
class ConceptRow:
    number: int
    label: str
    """The name of its class."""
    share: float
    name: str
    """Empty where none is confirmed."""
    origin: Origin
    carriers: int
    """In DATA."""
    errors: Errors
    doubts: tuple[str, ...]

    @property
    def suspect(self) -> bool:
        return bool(self.doubts)

    def summary(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"concept": fields.pop("number"), "class": fields.pop("label"), **fields, "suspect": self.suspect}


@dataclass(frozen=True)
class Entry:
    row: ConceptRow
    concept: Concept
    presence: np.ndarray
    """For every row of DATA. NaN where it could not be measured."""

    @property
    def carries(self) -> np.ndarray:
        return self.presence > self.concept.split.level


def presences_in(inquiry: Inquiry, found: Sequence[Found], seen: Seen) -> np.ndarray:
    """(concepts, rows), for rows beyond the survey."""
    shown = np.zeros((len(found), len(seen.rows)))
    if discovery := inquiry.discovery:
        patterns = {place: one.concept.pattern for place, one in enumerate(found) if one.concept.pattern}
        shown[list(patterns)] = presences(discovery.stage, discovery.centre, list(patterns.values()), seen.values)
    for place, one in enumerate(found):
        if one.reading:
            shown[place] = one.reading(seen)
    return shown


def _over_data(inquiry: Inquiry, found: Sequence[Found]) -> tuple[np.ndarray, np.ndarray]:
    """For every row of DATA, each concept's presence and the model's answer. That is -1 where it has none."""
    survey = inquiry.survey
    source = survey.sources[0]
    surveyed = survey.seen.rows[survey.is_of_data]
    presence = np.full((len(found), len(source)), np.nan)
    for place, one in enumerate(found):
        presence[place, surveyed] = one.concept.presence[survey.is_of_data]
    answers = np.full(len(source), -1)
    answers[surveyed] = survey.answers[survey.is_of_data]
    for seen in passes_over(survey.runner, survey.stage, source, np.setdiff1d(np.arange(len(source)), surveyed)):
        presence[:, seen.rows] = presences_in(inquiry, found, seen)
        answers[seen.rows] = survey.runner.subject.head.decide(seen.logits).cpu().numpy()
    return presence, answers


def _misfit(survey: Survey) -> Misfit | None:
    subject = survey.runner.subject
    places = np.arange(len(survey))
    confidence = subject.head.confidence(survey.seen.logits).cpu().numpy()
    records = {"row": places, "answer": survey.answers, "confidence": confidence}
    return misfit_of(subject.task.matches.of(places, survey.y, records, Clusters(places)), subject.classes.names)


def _doubts(survey: Survey, found: Sequence[Found], errors: Sequence[Errors]) -> list[tuple[str, ...]]:
    """Other classes come to be known by the lack of a shortcut. The shortcut is doubted, and its lack is not."""
    concepts = [one.concept for one in found]
    medium = survey.sources[0].medium
    artefacts = [has_an_artefacts_name(concept, medium) for concept in concepts]
    raised = [
        tuple(filter(None, [artefact, one.second_opinion, errors_follow(one.concept, its_errors, medium)]))
        for one, artefact, its_errors in zip(found, artefacts, errors)
    ]
    suspects = [place for place, own in enumerate(raised) if own]
    suspects.sort(key=lambda place: (not artefacts[place], -concepts[place].share * concepts[place].split.clarity))
    kept: list[int] = []
    for place in suspects:
        rivals = (concepts[other] for other in kept if concepts[other].label != concepts[place].label)
        if all(likeness(survey, concepts[place], rival) > _OPPOSITE for rival in rivals):
            kept.append(place)
    return [own if place in kept else () for place, own in enumerate(raised)]


@dataclass(frozen=True)
class Account:
    inquiry: Inquiry
    entries: Sequence[Entry]
    y: np.ndarray
    answers: np.ndarray
    """Those two are for every row of DATA, and negative where it has none."""
    misfit: Misfit | None
    """Where the model is at chance on DATA, and in the training data."""

    @classmethod
    def of(cls, inquiry: Inquiry) -> "Account":
        found = inquiry.found()
        presence, answers = _over_data(inquiry, found)
        classes = inquiry.survey.runner.subject.classes
        y = inquiry.survey.sources[0].labels(classes)
        is_judged = (y >= 0) & (answers >= 0)
        concepts = [one.concept for one in found]
        judged = [(one, own[is_judged], y[is_judged], answers[is_judged]) for one, own in zip(concepts, presence)]
        doubts = _doubts(inquiry.survey, found, [Errors.of_plain_cases(*one) for one in judged])
        if misfit := _misfit(inquiry.survey):
            doubts = [() for _ in found]
        entries = []
        for number, place in enumerate(_order(concepts, doubts, inquiry.labels), 1):
            concept = concepts[place]
            row = ConceptRow(
                number=number,
                label=classes.names[concept.label],
                share=concept.share,
                name=concept.name,
                origin=concept.origin,
                carriers=int((presence[place] > concept.split.level).sum()),
                errors=Errors.of(*judged[place]),
                doubts=doubts[place],
            )
            entries.append(Entry(row, concept, presence[place]))
        return cls(inquiry, entries, y, answers, misfit)

    @property
    def source(self) -> Source:
        return self.inquiry.survey.sources[0]

    @property
    def rows(self) -> list[ConceptRow]:
        return [entry.row for entry in self.entries]

    @property
    def labels(self) -> list[int]:
        """The classes that have a concept, in order."""
        return list(dict.fromkeys(entry.concept.label for entry in self.entries))


def _order(concepts: Sequence[Concept], doubts: Sequence[Sequence[str]], labels: list[int]) -> list[int]:
    """The classes with the most evidence in doubt lead, and the others keep the order of `labels`."""
    doubted = dict.fromkeys(labels, 0.0)
    for concept, own in zip(concepts, doubts):
        doubted[concept.label] += concept.share * bool(own)

    def rank(place: int) -> tuple[float, int, float]:
        concept = concepts[place]
        return -doubted[concept.label], labels.index(concept.label), -concept.share

    return sorted(range(len(concepts)), key=rank)
