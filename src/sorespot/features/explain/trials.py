"""A trial of a concept: it is taken from inputs of its class, and given to inputs of other classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core.concepts.concept import Concept, Finder
from sorespot.core.concepts.movers import FEWEST_EACH, Material, gentlest_way
from sorespot.core.concepts.twins import Twins
from sorespot.core.data.examples import Examples
from sorespot.features.explain.survey import Survey

_DONORS = 16  # carriers of the class, and as many plain inputs of other classes
_TWINS = 6  # of each of those


@dataclass(frozen=True)
class Trial:
    label: int
    material: Material

    @classmethod
    def of(cls, survey: Survey, concept: Concept, finder: Finder | None) -> "Trial | None":
        """None where there are too few inputs for one, or where the model takes no new ones."""
        subject = survey.runner.subject
        generator = np.random.default_rng(survey.runner.seed)
        is_of_class = survey.y == concept.label
        groups = is_of_class & concept.carries, ~is_of_class & (concept.presence <= concept.split.level)
        inside, outside = (generator.permutation(np.flatnonzero(group))[:_DONORS] for group in groups)
        if min(len(inside), len(outside)) < FEWEST_EACH or not subject.encoder.can("new inputs"):
            return None
        places = np.concatenate([inside, outside])
        examples = Examples(survey.inputs(places), torch.from_numpy(survey.y[places]))
        return cls(concept.label, Material(finder, examples, torch.from_numpy(concept.carries[places]), subject))

    @cached_property
    def _tried(self) -> Tensor:
        return torch.cat([self.material.places(True)[:_TWINS], self.material.places(False)[:_TWINS]])

    @property
    def is_of_class(self) -> Tensor:
        """For each pair of twins."""
        return self.material.carries[self._tried]

    @cached_property
    def twins(self) -> Twins:
        mover = gentlest_way(self.material)(self.material)
        return mover.twins(self.material.examples.x[self._tried], self.is_of_class, torch.Generator().manual_seed(0))

    @cached_property
    def is_swayed(self) -> Tensor:
        """For each pair, whether the model names the class with the concept, and another without it."""
        predict = self.material.subject.predict
        return ((predict(self.twins.with_it) == self.label) & (predict(self.twins.without) != self.label)).cpu()
