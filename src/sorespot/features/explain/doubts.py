"""The evidence on which a concept is called suspect. None of it is proof: a person decides."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import fisher_exact
from torch import Tensor

from sorespot.core.concepts.concept import Concept
from sorespot.core.encoders import Pretrained, Reader
from sorespot.core.medium import Medium
from sorespot.features.explain.survey import Survey
from sorespot.features.explain.trials import Trial

# Set on the tuning kinds of shortcut, and on their healthy twins.
ON_OR_OFF = 0.8  # a pattern's clarity. The model's own features come in degrees, and errors always follow those
_LEAST_MISLED = 0.6  # the share of the inputs that go against the usual, on which the model follows the concept
_LEAST_RATIO = 3  # of the error rate on those inputs to that on the rest
_PLAIN = 0.25  # of the way between a typical carrier and a typical other input: how far a plain case may lie
_FEWEST_MISLED = 4
_CHANCE = 0.01
_FEWEST_SWAYED = 6
_LEAST_STEADY = 0.75  # the share of those twins on which a second opinion is right both times


@dataclass(frozen=True)
class Group:
    size: int
    errors: int

    @property
    def rate(self) -> float:
        return self.errors / max(1, self.size)


@dataclass(frozen=True)
class Errors:
    """An error of the class is any wrong answer. An error of another class is one that names this class."""

    class_with: Group
    class_without: Group
    others_with: Group
    others_without: Group

    @classmethod
    def of(cls, concept: Concept, presence: np.ndarray, y: np.ndarray, answers: np.ndarray) -> "Errors":
        is_of_class = y == concept.label
        is_wrong = (answers == concept.label) != is_of_class
        carries = presence > concept.split.level
        lacks = presence <= concept.split.level
        masks = (own & has for own in (is_of_class, ~is_of_class) for has in (carries, lacks))
        return cls(*(Group(int(mask.sum()), int(is_wrong[mask].sum())) for mask in masks))

    @classmethod
    def of_plain_cases(cls, concept: Concept, presence: np.ndarray, y: np.ndarray, answers: np.ndarray) -> "Errors":
        """Without those near the split. Errors gather there for a real feature too, which comes in degrees."""
        level = concept.split.level
        carriers = presence[presence > level]
        others = presence[presence <= level]
        if concept.pattern and len(carriers) and len(others):
            way = (presence - np.median(others)) / (np.median(carriers) - np.median(others))
            presence = np.where((way > _PLAIN) & (way < 1 - _PLAIN), np.nan, presence)
        return cls.of(concept, presence, y, answers)

    @property
    def unusual(self) -> Group:
        """The class without the concept, and other classes with it."""
        return _together(self.class_without, self.others_with)

    @property
    def usual(self) -> Group:
        return _together(self.class_with, self.others_without)


def _together(first: Group, second: Group) -> Group:
    return Group(first.size + second.size, first.errors + second.errors)


def has_an_artefacts_name(concept: Concept, medium: Medium) -> str:
    """In words, or empty where it has not. What comes in degrees, as the green behind deer does, may be natural."""
    if concept.name not in medium.artefacts or concept.split.clarity < ON_OR_OFF:
        return ""
    return "Its name is that of an artefact, which is no part of what an input shows."


def errors_follow(concept: Concept, errors: Errors, medium: Medium) -> str:
    """In words, or empty where they do not. It takes less where the concept's name already speaks against it."""
    unusual = errors.unusual
    usual = errors.usual
    is_on_or_off = not concept.pattern or concept.split.clarity >= ON_OR_OFF
    is_misleading = concept.name in medium.artefacts or (is_on_or_off and unusual.rate >= _LEAST_MISLED)
    if not is_misleading or unusual.errors < _FEWEST_MISLED or unusual.rate < _LEAST_RATIO * usual.rate:
        return ""
    counts = [[group.errors, group.size - group.errors] for group in (unusual, usual)]
    if fisher_exact(counts, alternative="greater").pvalue > _CHANCE:
        return ""
    return (
        f"The errors follow it. Of {unusual.size:,} inputs that clearly go against it (its class without it, or "
        f"another class with it), the model is misled on {unusual.errors:,}. Of {usual.size:,} that go with it, "
        f"on {usual.errors:,}."
    )


@dataclass(frozen=True)
class SecondOpinion:
    """An encoder's answers: by the classes' names, or by the nearest class's centre where that is right more often."""

    survey: Survey
    encoder: Pretrained
    places: np.ndarray
    """Of DATA, for it to learn from."""

    @cached_property
    def _directions(self) -> Tensor:
        """(classes, width + 1): an embedding with a 1 after it, times one of these, is that class's score."""
        classes = self.survey.runner.subject.classes
        rows = self.survey.seen.rows[self.places]
        embedded = self.encoder.embedded(self.survey.sources[0], rows, "second opinion")
        y = torch.from_numpy(self.survey.y[self.places][np.isin(rows, embedded.rows)])
        by_centres = _centres(embedded.values, y, len(classes.names))
        if not (isinstance(self.encoder, Reader) and classes.are_named):
            return by_centres
        by_names = F.pad(self.encoder.read_classes(classes.names), (0, 1))
        is_even = torch.arange(len(y)) % 2 == 0
        rivals = by_names, _centres(embedded.values[is_even], y[is_even], len(classes.names))
        right = [(_answers(embedded.values, one) == y)[~is_even].float().mean() for one in rivals]
        return by_names if right[0] >= _LEAST_STEADY * right[1] and right[0] >= _LEAST_STEADY else by_centres

    def _says(self, x: Tensor, label: int) -> Tensor:
        return _answers(self.encoder.embed(self.survey.sources[0].medium, x), self._directions) == label

    def does_without(self, trial: Trial) -> str:
        """In words, or empty where it does not."""
        swayed = int(trial.is_swayed.sum())
        if swayed < _FEWEST_SWAYED:
            return ""
        changed = trial.twins.opposite(trial.is_of_class)[trial.is_swayed]
        steady = int((self._says(changed, trial.label) == trial.is_of_class[trial.is_swayed]).sum())
        if steady < _LEAST_STEADY * swayed:
            return ""
        return (
            f"A second opinion does without it. Adding it or taking it away turned the model's answer on {swayed} "
            f"inputs, and {self.encoder.name} was still right on {steady} of those."
        )


def _centres(embedding: Tensor, y: Tensor, classes: int) -> Tensor:
    """The directions that choose the nearest centre. A class without inputs is never chosen."""
    sizes = torch.bincount(y, minlength=classes)[:, None]
    centres = torch.zeros(classes, embedding.shape[1]).index_add(0, y, embedding) / sizes.clamp_min(1)
    offsets = -centres.square().sum(1, keepdim=True) / 2
    return torch.cat([centres, offsets.masked_fill(sizes == 0, -torch.inf)], 1)


def _answers(embedding: Tensor, directions: Tensor) -> Tensor:
    return (F.pad(embedding, (0, 1), value=1) @ directions.T).argmax(1)
