"""The evidence on which a concept is called suspect. None of it is proof: a person decides."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import fisher_exact
from torch import Tensor

from sorespot.core.concepts.concept import Concept, Finder
from sorespot.core.concepts.movers import FEWEST_EACH, Material, gentlest_way
from sorespot.core.concepts.twins import Twins
from sorespot.core.data.examples import Examples
from sorespot.core.encoders import Pretrained, Reader
from sorespot.features.explain.survey import Survey

# Set on the tuning kinds of shortcut, and on their healthy twins.
_ON_OR_OFF = 0.8  # a pattern's clarity. The model's own features come in degrees, and errors always follow those
_LEAST_MISLED = 0.4  # the share of the inputs that go against the usual, on which the model follows the concept
_FEWEST_MISLED = 4
_CHANCE = 0.01
_TWINS = 8  # of the class, and as many of other classes
_DONORS = 16
_FEWEST_SWAYED = 6
_LEAST_STEADY = 0.75  # the share of those twins on which a second opinion is right both times


@dataclass(frozen=True)
class Group:
    size: int
    errors: int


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

    @property
    def unusual(self) -> Group:
        """The class without the concept, and other classes with it."""
        return _together(self.class_without, self.others_with)

    @property
    def usual(self) -> Group:
        return _together(self.class_with, self.others_without)


def _together(first: Group, second: Group) -> Group:
    return Group(first.size + second.size, first.errors + second.errors)


def errors_follow(concept: Concept, errors: Errors) -> str:
    """In words, or empty where they do not."""
    unusual = errors.unusual
    usual = errors.usual
    if concept.pattern and concept.split.clarity < _ON_OR_OFF:
        return ""
    if unusual.errors < max(_FEWEST_MISLED, _LEAST_MISLED * unusual.size):
        return ""
    counts = [[group.errors, group.size - group.errors] for group in (unusual, usual)]
    if fisher_exact(counts, alternative="greater").pvalue > _CHANCE:
        return ""
    return (
        f"The errors follow it. Where it and the class disagree, the model is wrong on {unusual.errors:,} of "
        f"{unusual.size:,} inputs, against {usual.errors:,} of {usual.size:,} elsewhere."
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

    def _twins(self, concept: Concept, finder: Finder | None) -> tuple[Twins, Tensor] | None:
        """Of carriers in the class and of plain inputs outside it; and which are of the class."""
        survey = self.survey
        generator = np.random.default_rng(survey.runner.seed)
        is_of_class = survey.y == concept.label
        groups = is_of_class & concept.carries, ~is_of_class & (concept.presence <= concept.split.level)
        inside, outside = (generator.permutation(np.flatnonzero(group))[:_DONORS] for group in groups)
        if min(len(inside), len(outside)) < FEWEST_EACH:
            return None
        places = np.concatenate([inside, outside])
        examples = Examples(survey.inputs(places), torch.from_numpy(survey.y[places]))
        carries = torch.from_numpy(concept.carries[places])
        material = Material(finder, examples, carries, survey.runner.subject)
        mover = gentlest_way(material)(material)
        tried = torch.cat([carries.nonzero()[:_TWINS, 0], (~carries).nonzero()[:_TWINS, 0]])
        return mover.twins(examples.x[tried], carries[tried], torch.Generator().manual_seed(0)), carries[tried]

    def tally(self, concept: Concept, finder: Finder | None) -> tuple[int, int]:
        """On how many twins the concept decides the model's answer, and on how many of those the encoder is right."""
        made = self._twins(concept, finder)
        if made is None:
            return 0, 0
        twins, is_of_class = made
        predict = self.survey.runner.subject.predict
        is_swayed = ((predict(twins.with_it) == concept.label) & (predict(twins.without) != concept.label)).cpu()
        swayed = int(is_swayed.sum())
        if swayed < _FEWEST_SWAYED:
            return swayed, 0
        changed = twins.opposite(is_of_class)[is_swayed]
        return swayed, int((self._says(changed, concept.label) == is_of_class[is_swayed]).sum())

    def does_without(self, concept: Concept, finder: Finder | None) -> str:
        """In words, or empty where it does not."""
        swayed, steady = self.tally(concept, finder)
        if swayed < _FEWEST_SWAYED or steady < _LEAST_STEADY * swayed:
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
