"""What an encoder that reads texts adds: phrases as cues, and names for patterns."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.concepts.concept import Concept
from sorespot.core.concepts.crops import enlarged_crop
from sorespot.core.slices.naming import FEWEST_PAIRS, Standard, confirmed_phrase
from sorespot.core.slices.phrases import Phrases
from sorespot.features.explain.cues import Measures
from sorespot.features.explain.discovery import Discovery
from sorespot.features.explain.survey import Seen, Survey
from sorespot.features.explain.trials import Trial

_FOR_A_CLASS = 25  # inputs that go through the encoder in the search for cues
_FEWEST_SEARCHED = 80
_FOR_CROPS = Standard(least_aptness=3.1)  # the best of many phrases always fits a few crops somewhat
_FOR_TWINS = Standard(level_weight=0, least_aptness=0.9)  # what both twins show is no part of the concept


def searched_places(survey: Survey, classes: int, most: int) -> np.ndarray:
    """A stratified sample of DATA, for an encoder to look at."""
    source = survey.sources[0]
    rows = survey.seen.rows[survey.is_of_data]
    y = np.zeros(len(source), int)
    y[rows] = survey.y[survey.is_of_data]
    size = min(most, max(_FEWEST_SEARCHED, _FOR_A_CLASS * classes))
    return np.searchsorted(rows, survey.runner.sample(source, size, "phrases", rows, y))


def of_phrases(survey: Survey, phrases: Phrases, places: np.ndarray) -> Measures:
    source = survey.sources[0]
    searched = survey.seen.rows[places]
    affordable = np.union1d(searched, survey.runner.sample(source, phrases.most_searched, "phrases"))

    def scores(rows: np.ndarray) -> np.ndarray:
        return phrases.scores(phrases.look_at(source, rows)(np.arange(len(rows))))

    def reading(phrase: int, seen: Seen) -> np.ndarray:
        is_read = np.isin(seen.rows, affordable)
        if not is_read.all():
            notices.skip("phrases", f"their presence was measured on {len(affordable):,} of {len(source):,} inputs")
        presence = np.full(len(seen.rows), np.nan)
        presence[is_read] = scores(seen.rows[is_read])[:, phrase]
        return presence

    readings = [partial(reading, phrase) for phrase in range(len(phrases.texts))]
    return Measures("words", phrases.texts, places, scores(searched), readings)


@dataclass(frozen=True)
class Namer:
    """Holds the crops of a pattern against crops from anywhere. One set of those serves every pattern."""

    discovery: Discovery
    phrases: Phrases

    def _scores(self, places: np.ndarray, spots: np.ndarray) -> np.ndarray:
        stage = self.discovery.stage
        inputs = self.discovery.survey.inputs(places)
        crops = torch.stack([enlarged_crop(x, spot, stage.grid) for x, spot in zip(inputs, spots.tolist())])
        return self.phrases.scores(self.phrases.reader.embed(stage.subject.medium, crops).numpy())

    @cached_property
    def _of_any_crops(self) -> np.ndarray:
        generator = np.random.default_rng(self.phrases.seed)
        places = generator.integers(len(self.discovery.survey), size=FEWEST_PAIRS)
        return self._scores(places, generator.integers(self.discovery.stage.grid.numel(), size=FEWEST_PAIRS))

    def by_crops(self, concept: Concept) -> str:
        """Empty where no phrase is confirmed."""
        places = concept.plainest_carriers(FEWEST_PAIRS)
        if len(places) < FEWEST_PAIRS:
            return ""
        members = self._scores(places, self.discovery.spots(concept, places))
        return confirmed_phrase(self.phrases, members, self._of_any_crops, _FOR_CROPS)

    def by_twins(self, trial: Trial) -> str:
        """Twins differ in the concept alone, and show it at its own size and place."""
        if len(trial.is_of_class) < FEWEST_PAIRS:
            return ""
        medium = self.discovery.stage.subject.medium
        twins = trial.twins.with_it, trial.twins.without
        with_it, without = (self.phrases.scores(self.phrases.reader.embed(medium, x).numpy()) for x in twins)
        return confirmed_phrase(self.phrases, with_it, without, _FOR_TWINS)
