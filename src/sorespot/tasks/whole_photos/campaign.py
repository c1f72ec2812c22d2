"""For `generate`: one search from each seed photo, and the tests that those find."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.predictor import Predictor
from sorespot.core.stats.clusters import Clusters
from sorespot.features.generate.mildness import Mildness
from sorespot.features.generate.searching import Searched, SearchRequest
from sorespot.tasks.whole_photos.search import NaturalSearch


@dataclass(kw_only=True)
class PhotoCampaign(Searched):
    seeds: int
    searched: list[int] = field(default_factory=list)
    """The rows in which the model found something to lose."""
    evaluations: int = 0

    SEEDS: ClassVar[int]
    SEEDS_IF_LARGE: ClassVar[int]

    @classmethod
    def strata(cls, model: Predictor, seeds: Source) -> np.ndarray:
        return np.zeros(len(seeds), int)

    @classmethod
    def usual_seeds(cls, model: Predictor, seeds: Source) -> tuple[None, int]:
        return None, cls.SEEDS_IF_LARGE if model.is_large else cls.SEEDS

    @classmethod
    def seeds_of_a_scan(cls, model: Predictor, seeds: Source, effort: float) -> int:
        return max(2, round(effort * cls.usual_seeds(model, seeds)[1] / 2))

    @abstractmethod
    def _clusters(self, column: str | None) -> Clusters:
        """For every row of the seeds."""

    def _search_each(self, request: SearchRequest, search_from: Callable[[int], NaturalSearch[Any] | None]) -> None:
        """`search_from` runs a row's search and keeps its test. It gives None where the photo cannot be read."""
        self.stopped_after = None
        with request.stop.on_interrupt():
            for reached, row in enumerate(notices.track(request.rows.tolist(), "searching")):
                if request.stop:
                    self.stopped_after = reached, len(request.rows)
                    break
                if search := search_from(row):
                    self.evaluations += search.evaluations
                    if search.targets.any():
                        self.searched.append(row)

    def _list_tests(
        self, request: SearchRequest, rows: Sequence[int], pictures: Sequence[Image.Image], strengths: Sequence[float]
    ) -> None:
        """From each test's seed, picture and strength."""
        self.x = np.empty(len(rows), object)
        for at, picture in enumerate(pictures):
            self.x[at] = np.array(picture)
        self.seed_ids = [request.seeds.ids[row] for row in rows]
        self.predicted = [""] * len(rows)
        self.strengths = np.array(strengths, float)
        self.mildness = None
        if self.searched:
            searched = np.array(self.searched)
            clusters = self._clusters(request.cluster)[searched]
            self.mildness = Mildness.of(searched, clusters, np.array(rows, int), self.strengths)

    def summary(self) -> dict[str, Any]:
        return {
            "seeds": self.seeds,
            "searched_seeds": len(self.searched),
            "broken_seeds": len(self.x),
            "evaluations": self.evaluations,
        }
