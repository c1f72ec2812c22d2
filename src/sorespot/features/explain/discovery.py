"""The patterns of each class: the places that add most to its lead are clustered, and alike clusters are merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.concepts.concept import Concept, Finder, Split
from sorespot.core.concepts.evidence import Attribution, shapley_values
from sorespot.core.concepts.patterns import Pattern, Peaks, clustered, textures
from sorespot.core.concepts.stage import Stage
from sorespot.features.explain.survey import Survey

LEAST_SHARE = 0.05
"""Of a class's evidence, for a concept to be told."""
_MOST_ATTRIBUTED = 120  # inputs of one class
_MOST_OTHERS = 64  # inputs of other classes, that a pattern is set apart from
_SAME_CARRIERS = 0.85  # the correlation of two clusters' presences at which they are one concept
_CLEARER_IN_PLACE = 0.01  # the gain in clarity for which a pattern is sought only where it was seen
_AT_ONCE = 32


def presences(stage: Stage, centre: Tensor, patterns: Sequence[Pattern], values: Tensor) -> np.ndarray:
    """(patterns, inputs), from the values that enter the stage."""
    columns = []
    for part in values.split(_AT_ONCE):
        seen = textures(stage.arranged(part), centre)
        columns.append([pattern.presence(seen).numpy() for pattern in patterns])
    return np.concatenate(columns, 1) if patterns else np.zeros((0, len(values)))


@dataclass(frozen=True)
class Discovery:
    survey: Survey
    stage: Stage
    attribution: Attribution = shapley_values

    @cached_property
    def _mean(self) -> Tensor:
        """The baseline of the Shapley values."""
        values = self.survey.seen.values
        return torch.stack([part.float().sum(0) for part in values.split(_AT_ONCE)]).sum(0)[None] / len(values)

    @cached_property
    def centre(self) -> Tensor:
        return self.stage.arranged(self._mean)[0].flatten(1).mean(1)

    def textures_of(self, places: Tensor | np.ndarray) -> Tensor:
        return textures(self.stage.arranged(self.survey.seen.values[places]), self.centre)

    def spots(self, concept: Concept, places: np.ndarray) -> np.ndarray:
        """Where on the stage's grid each of those inputs shows a pattern most."""
        assert concept.pattern
        return concept.pattern.matches(self.textures_of(places)).amax(1).argmax(1).numpy()

    def finder(self, concept: Concept) -> Finder | None:
        return Finder(self.stage, self.centre, concept.pattern, concept.split.level) if concept.pattern else None

    def _peaks(self, label: int, members: Tensor) -> tuple[Peaks, Tensor]:
        """Those of these inputs of one class, and the texture at each."""
        device = self.stage.subject.device
        evidence = []
        for part in members.split(self.stage.subject.batch_size):
            values = self.survey.seen.values[part].to(device).float()
            y = torch.full((len(part),), label, device=device)
            evidence.append(self.attribution(self.stage, values, self._mean.to(device), y).cpu())
        peaks = Peaks.of(torch.cat(evidence), torch.arange(len(members)))
        return peaks, self.textures_of(members)[peaks.inputs, peaks.places]

    def _clusters(self, label: int, generator: torch.Generator) -> list[Pattern]:
        order = torch.randperm(len(self.survey), generator=generator)
        is_of_class = torch.from_numpy(self.survey.y == label)[order]
        peaks, points = self._peaks(label, order[is_of_class][:_MOST_ATTRIBUTED])
        others = self.textures_of(order[~is_of_class][:_MOST_OTHERS])
        return list(clustered(points, peaks, others, self.stage.grid, generator))

    def concepts(self, labels: Sequence[int]) -> list[Concept]:
        generator = torch.Generator().manual_seed(self.survey.runner.seed)
        clusters = {label: self._clusters(label, generator) for label in notices.track(labels, "finding concepts")}
        patterns = [pattern for own in clusters.values() for pattern in own]
        shown = iter(presences(self.stage, self.centre, patterns, self.survey.seen.values))
        merged = [
            (label, pattern)
            for label, own in clusters.items()
            for pattern in _merged([(pattern, next(shown)) for pattern in own], self.survey.y == label)
            if pattern.share >= LEAST_SHARE
        ]
        placed = self._measured(merged)
        roaming = self._measured([(label, pattern.anywhere()) for label, pattern in merged])
        return [
            held if held.split.clarity > free.split.clarity + _CLEARER_IN_PLACE else free
            for held, free in zip(placed, roaming)
        ]

    def _measured(self, patterns: Sequence[tuple[int, Pattern]]) -> list[Concept]:
        """Each pattern comes with its class."""
        shown = presences(self.stage, self.centre, [pattern for _, pattern in patterns], self.survey.seen.values)
        return [
            Concept(label, pattern.share, "neurons", presence, Split.of(presence, self.survey.y == label), pattern)
            for (label, pattern), presence in zip(patterns, shown)
        ]


def _correlation(first: np.ndarray, second: np.ndarray, is_of_class: np.ndarray) -> float:
    """The class weighs as much as all the others, or a rare one would not show."""
    weights = np.where(is_of_class, 1 / is_of_class.sum(), 1 / (~is_of_class).sum())
    covariance = np.cov(first, second, aweights=weights)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1] + 1e-30))


def likeness(survey: Survey, first: Concept, second: Concept) -> float:
    """The correlation of their presences, where both are known."""
    is_known = np.isfinite(first.presence) & np.isfinite(second.presence)
    return _correlation(first.presence[is_known], second.presence[is_known], survey.y[is_known] == first.label)


def _merged(clusters: list[tuple[Pattern, np.ndarray]], is_of_class: np.ndarray) -> Iterator[Pattern]:
    """Each cluster comes with its presence. The one with the most evidence takes those with the same carriers."""
    left = sorted(clusters, key=lambda cluster: -cluster[0].share)
    while left:
        leader, leaders_presence = left.pop(0)
        is_alike = [_correlation(leaders_presence, presence, is_of_class) >= _SAME_CARRIERS for _, presence in left]
        yield Pattern.joined([leader, *(pattern for (pattern, _), alike in zip(left, is_alike) if alike)])
        left = [cluster for cluster, alike in zip(left, is_alike) if not alike]
