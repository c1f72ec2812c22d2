"""Picks that look like none of the classes, by themselves or by their likeness to inputs answered `_other`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.stats import fisher_exact
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import OTHER, UNLABELLED, UNSURE, Label
from sorespot.core.neural.novelty import distance_to
from sorespot.features.select.embedding_signals import whitened
from sorespot.features.select.one_pass import embedded
from sorespot.features.select.ranking import Ranking, RankingRequest

_MOST_ROWS = 2000  # of each kind: the riskiest, the rest of the pool, the reference, the answers
_FEWEST_KNOWN = 30
_UNUSUAL = 2.5
"""How much further from the reference than a typical input, in the reference's standard deviations."""
_EXCESS = 2  # times the reference's own share of far inputs, so that at least half of those marked are beyond it
_BY_CHANCE = 0.02  # the p-value at which that excess counts
_ROUNDING = 1e-3  # the least typical distance, where the reference is all copies
_HEADROOM = 3  # times the picks that are needed, since this reorders them
_ABSTAINING_RANK = 20  # an answer must be about as near as this neighbour to carry a vote
_REACH = 0.05  # an answer's vote falls by e with each such step of cosine
_SURE = 0.5  # the chance above which `_other` becomes the suspected class


@dataclass(frozen=True)
class Unknowns:
    places: np.ndarray
    """In the ranking."""
    are_far: np.ndarray
    chance: np.ndarray
    """Of being of no class, by the answers."""

    @classmethod
    def of(cls, request: RankingRequest, ranking: Ranking, answers: Mapping[int, Label]) -> "Unknowns | None":
        """Hold the riskiest inputs against the reference and the answers. None where there is neither."""
        runner = request.runner
        pool = request.pool
        reference = request.reference
        answered = np.fromiter((row for row, label in answers.items() if label not in (UNLABELLED, UNSURE)), int)
        if not runner.subject.has_embedding or (OTHER not in answers.values() and not reference):
            return None

        def points_of(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = runner.viewing.measure(source, embedded, "unknown classes", rows, column="embedding")
            return found["row"], found["embedding"]

        riskiest = ranking.rows[ranking.order(answers.keys())[: min(_HEADROOM * request.needed, _MOST_ROWS)]]
        if request.needed - len(answers) > _MOST_ROWS:
            notices.skip("unknown classes", f"only the first {_MOST_ROWS:,} picks were compared with the reference")
        sample = runner.sample(pool, _MOST_ROWS, "unknowns", ranking.rows)
        answered = runner.sample(pool, _MOST_ROWS, "taught", np.intersect1d(answered, ranking.rows))
        rows, embedding = points_of(pool, np.unique(np.concatenate([riskiest, sample, answered])))
        if reference:
            known = points_of(reference.source, runner.sample(reference.source, _MOST_ROWS, "known", reference.rows))[1]
            embedding = np.concatenate([embedding, known])
        points = whitened(torch.from_numpy(embedding))
        is_other = np.array([answers.get(row) == OTHER for row in rows.tolist()])
        are_far = _are_far(points[: len(rows)], points[len(rows) :], np.isin(rows, sample))
        return cls(np.searchsorted(ranking.rows, rows), are_far, _votes(points, np.isin(rows, answered), is_other))

    def applied(self, ranking: Ranking) -> Ranking:
        """The ranking with these suspicions. Distance alone raises no risk: a known class in new light is far too."""
        score = ranking.score.copy()
        suspected = ranking.suspected.copy()
        score[self.places] += self.chance * (1 - score[self.places])
        suspected[self.places[self.are_far | (self.chance > _SURE)]] = OTHER
        return replace(ranking, score=score, suspected=suspected)


def _are_far(pool: Tensor, known: Tensor, is_sampled: np.ndarray) -> np.ndarray:
    """Marks the inputs that are far from the reference, if the pool has clearly more of them than the reference has."""
    if len(known) < _FEWEST_KNOWN:
        return np.zeros(len(pool), bool)
    far = distance_to(pool @ known.T).numpy()
    usual = distance_to((known @ known.T).fill_diagonal_(-1)).numpy()
    typical = max(float(np.median(usual)), _ROUNDING)
    cut = typical + _UNUSUAL * usual.std()
    # A pool from another place is further off as a whole, and that must not make its edge unknown.
    are_far = far > cut * max(1, np.median(far[is_sampled]) / typical)
    far_in_pool = int(are_far[is_sampled].sum())
    far_in_reference = int((usual > cut).sum())
    counts = [[far_in_pool, is_sampled.sum() - far_in_pool], [far_in_reference, len(usual) - far_in_reference]]
    is_excess = are_far[is_sampled].mean() >= _EXCESS * (usual > cut).mean()
    if is_excess and fisher_exact(counts, "greater").pvalue <= _BY_CHANCE:
        return np.asarray(are_far)
    return np.zeros(len(pool), bool)


def _votes(points: Tensor, is_answered: np.ndarray, is_other: np.ndarray) -> np.ndarray:
    """Each input's chance of being of no class, by a vote of the labelled inputs near it.

    `points` are the pool's, and then the reference's. One neighbour abstains, so that a far answer decides nothing.
    """
    size = len(is_answered)
    if not is_other.any():
        return np.zeros(size)
    cosines = points[:size] @ points.T
    abstention = cosines[:, :size].topk(min(size, _ABSTAINING_RANK)).values[:, -1:]
    voters = torch.from_numpy(np.append(is_answered, np.ones(len(points) - size, bool)))
    votes = (torch.cat([cosines[:, voters], abstention], 1) / _REACH).softmax(1)
    of_answers = votes[:, : int(is_answered.sum())]
    return of_answers[:, torch.from_numpy(is_other[is_answered])].sum(1).double().numpy()
