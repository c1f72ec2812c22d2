"""From the data to each class's concepts, with their names and the doubts about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sorespot.core import notices
from sorespot.core.concepts.concept import Concept, Split
from sorespot.core.concepts.movers import is_a_steady_sound
from sorespot.core.concepts.stage import last_stage
from sorespot.core.concepts.tones import STEADY_TONE
from sorespot.core.data.labelled import Labelled
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import InputError, count, first_few
from sorespot.core.passes import Runner
from sorespot.core.slices.phrases import MOST_SEARCHED, Phrases
from sorespot.features.explain import cues, wording
from sorespot.features.explain.cues import Cue, Reading
from sorespot.features.explain.discovery import LEAST_SHARE, Discovery, likeness
from sorespot.features.explain.doubts import ON_OR_OFF, SecondOpinion, has_an_artefacts_name
from sorespot.features.explain.survey import Survey
from sorespot.features.explain.trials import Trial

FEWEST_OF_A_CLASS = 4
_MOST_CLASSES = 100
_FEWEST_CLASSES = 10
_MOST_CLASS_ROWS = 500_000  # classes times the rows of DATA, since each row gets a line for each concept
_SAME_THING = 0.75  # the correlation of presences at which a cue only restates another concept
_MOST_ASKED = 24  # concepts that an encoder looks at
_LEAST_ASKED_SHARE = 0.2  # of a concept, for an encoder's time to be spent on it
_CLEARER = 0.05  # the lead in clarity at which a cue adds something to the concept that it restates


@dataclass(frozen=True)
class Found:
    concept: Concept
    reading: Reading | None = None
    """For a cue."""
    second_opinion: str = ""
    """The doubt that an encoder raised, if any."""


@dataclass(frozen=True)
class Inquiry:
    survey: Survey
    discovery: Discovery | None
    encoders: Sequence[Pretrained]

    @classmethod
    def of(cls, runner: Runner, parts: Sequence[Labelled], encoders: Sequence[Pretrained]) -> "Inquiry":
        stage = last_stage(runner.subject)
        if isinstance(stage, str):
            notices.skip("patterns", f"only cues that cover a whole input were sought, as {stage}")
            return cls(Survey.of(runner, None, parts), None, encoders)
        survey = Survey.of(runner, stage, parts)
        return cls(survey, Discovery(survey, stage), encoders)

    @cached_property
    def labels(self) -> list[int]:
        """The classes to explain. Those that the most errors are from, or go to, come first."""
        survey = self.survey
        names = survey.runner.subject.classes.names
        sizes = np.bincount(survey.y, minlength=len(names))
        enough = np.flatnonzero(sizes >= FEWEST_OF_A_CLASS)
        if np.count_nonzero(sizes) < 2 or not len(enough):
            raise InputError(
                f"{survey.sources[0].name}: explain needs inputs of two classes or more, and at least "
                f"{FEWEST_OF_A_CLASS} of one. Give a few dozen of each class."
            )
        if few := [names[label] for label in np.flatnonzero(sizes < FEWEST_OF_A_CLASS).tolist()]:
            lacking = count(len(few), "class", "classes")
            notices.skip("classes", f"{lacking} had fewer than {FEWEST_OF_A_CLASS} inputs ({first_few(few, 3)})")
        is_wrong = survey.is_of_data & (survey.answers != survey.y)
        errors = np.bincount(np.append(survey.y[is_wrong], survey.answers[is_wrong]), minlength=len(names))
        most = int(np.clip(_MOST_CLASS_ROWS // len(survey.sources[0]), _FEWEST_CLASSES, _MOST_CLASSES))
        if len(enough) > most:
            notices.skip("further classes", f"of {len(enough):,}, the {most} with the most errors were explained")
        return list(enough[np.argsort(-errors[enough], kind="stable")][:most].tolist())

    @cached_property
    def _phrases(self) -> Phrases | None:
        return Phrases.among(self.encoders, self.survey.sources[0].medium, self.survey.runner.seed)

    @cached_property
    def _searched(self) -> np.ndarray:
        return wording.searched_places(self.survey, len(self.labels), MOST_SEARCHED)

    def _cues(self) -> Iterator[Cue]:
        kinds = [cues.of_metadata(self.survey), cues.of_properties(self.survey)]
        if self._phrases:
            kinds.append(wording.of_phrases(self.survey, self._phrases, self._searched))
        for measures in kinds:
            least = _LEAST_ASKED_SHARE if measures.origin == "words" else LEAST_SHARE
            yield from filter(None, (cues.strongest(self.survey, measures, label, least) for label in self.labels))

    def _restates(self, cue: Concept, other: Concept) -> bool:
        """A cue that is clearer is told apart, unless it is a column of the table, which is always on or off."""
        is_clearer = cue.origin != "metadata" and cue.split.clarity > other.split.clarity + _CLEARER
        if cue.label != other.label or is_clearer:
            return False
        return likeness(self.survey, cue, other) >= _SAME_THING

    def _filled(self, cue: Cue) -> Found:
        """With its presence in all of DATA's sample. Phrases are searched for in only a part of that."""
        presence = cue.concept.presence.copy()
        missing = np.flatnonzero(self.survey.is_of_data & np.isnan(presence))
        if len(missing):
            presence[missing] = cue.reading(self.survey.seen[missing])
        is_known = np.isfinite(presence)
        split = Split.of(presence[is_known], self.survey.y[is_known] == cue.concept.label)
        return Found(replace(cue.concept, presence=presence, split=split), cue.reading)

    def _distinct(self) -> list[Found]:
        found = [Found(pattern) for pattern in self.discovery.concepts(self.labels)] if self.discovery else []
        for cue in self._cues():
            same = next((at for at, other in enumerate(found) if self._restates(cue.concept, other.concept)), None)
            if same is None:
                found.append(self._filled(cue))
            elif cue.concept.origin == "metadata":  # it says where the pattern comes from
                found[same] = replace(found[same], concept=replace(found[same].concept, name=cue.concept.name))
        totals = np.bincount([one.concept.label for one in found], [one.concept.share for one in found])
        # A cue and a pattern may claim the same evidence.
        shares = (one.concept.share / max(1, totals[one.concept.label]) for one in found)
        return [replace(one, concept=replace(one.concept, share=float(share))) for one, share in zip(found, shares)]

    def found(self) -> list[Found]:
        found = self._distinct()
        if not self.encoders:
            notices.skip("names and a second opinion", "they need --encoder. Without it, many shortcuts go unmarked")
            if not self.survey.sources[0].medium.has_snr:
                return found
        large = [place for place, one in enumerate(found) if one.concept.share >= _LEAST_ASKED_SHARE]
        large.sort(key=lambda place: -found[place].concept.share * found[place].concept.split.clarity)
        if len(large) > _MOST_ASKED:
            notices.skip("further trials", f"the {_MOST_ASKED} clearest of {len(large)} concepts were tried and named")
        for place in notices.track(large[:_MOST_ASKED], "trying concepts"):
            found[place] = self._tried(found[place])
        return found

    @cached_property
    def _namer(self) -> wording.Namer | None:
        return wording.Namer(self.discovery, self._phrases) if self.discovery and self._phrases else None

    @cached_property
    def _opinion(self) -> SecondOpinion:
        return SecondOpinion(self.survey, self._phrases.reader if self._phrases else self.encoders[0], self._searched)

    def _name(self, concept: Concept, trial: Trial | None) -> str:
        """What is either there or not is named by what it adds to an input, and anything else by its crops."""
        if concept.name:
            return concept.name
        if trial and concept.split.clarity >= ON_OR_OFF:
            if is_a_steady_sound(trial.material):
                return STEADY_TONE
            if self._namer and (name := self._namer.by_twins(trial)):
                return name
        return self._namer.by_crops(concept) if self._namer else ""

    def _tried(self, found: Found) -> Found:
        finder = self.discovery.finder(found.concept) if self.discovery else None
        trial = Trial.of(self.survey, found.concept, finder)
        concept = replace(found.concept, name=self._name(found.concept, trial))
        if not trial or not self.encoders or has_an_artefacts_name(concept, self.survey.sources[0].medium):
            return replace(found, concept=concept)
        return Found(concept, found.reading, self._opinion.does_without(trial))
