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
_BY_CHANCE = 0.02
_ROUNDING = 1e-3
_REACH = 0.05  # an answer's vote falls by e with each such step of cosine
_SURE = 0.5


@dataclass(frozen=True)
class Unknowns:
    places: np.ndarray
    """In the ranking."""
    are_far: np.ndarray
    chance: np.ndarray
    """Of being of no class, by the answers."""

    @classmethod
    def of(cls, request: RankingRequest, ranking: Ranking, answers: Mapping[int, Label]) -> "Unknowns | None":
        """None where there is nothing to compare with."""
        runner = request.runner
        pool = request.pool
        reference = request.reference
        taught = np.fromiter((row for row, label in answers.items() if label not in (UNLABELLED, UNSURE)), int)
        if not runner.subject.has_embedding or (OTHER not in answers.values() and not reference):
            return None

        def points_of(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = runner.viewing.measure(source, embedded, "unknown classes", rows, column="embedding")
            return found["row"], found["embedding"]

        riskiest = ranking.rows[ranking.order(answers.keys())[: min(3 * request.needed, _MOST_ROWS)]]
        if request.needed - len(answers) > _MOST_ROWS:
            notices.skip("unknown classes", f"only the first {_MOST_ROWS:,} picks were compared with the reference")
        sample = runner.sample(pool, _MOST_ROWS, "unknowns", ranking.rows)
        taught = runner.sample(pool, _MOST_ROWS, "taught", np.intersect1d(taught, ranking.rows))
        rows, embedding = points_of(pool, np.unique(np.concatenate([riskiest, sample, taught])))
        if reference:
            known = points_of(reference.source, runner.sample(reference.source, _MOST_ROWS, "known", reference.rows))[1]
            embedding = np.concatenate([embedding, known])
        points = whitened(torch.from_numpy(embedding))
        is_other = np.array([answers.get(row) == OTHER for row in rows.tolist()])
        are_far = _are_far(points[: len(rows)], points[len(rows) :], np.isin(rows, sample))
        return cls(np.searchsorted(ranking.rows, rows), are_far, _votes(points, np.isin(rows, taught), is_other))

    def applied(self, ranking: Ranking) -> Ranking:
        """Distance alone does not move an input up: a known class in a new light is far too."""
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
    here = int(are_far[is_sampled].sum())
    there = int((usual > cut).sum())
    counts = [[here, is_sampled.sum() - here], [there, len(usual) - there]]
    is_excess = are_far[is_sampled].mean() >= _EXCESS * (usual > cut).mean()
    return np.asarray(are_far & (is_excess and fisher_exact(counts, "greater").pvalue <= _BY_CHANCE))


def _votes(points: Tensor, is_taught: np.ndarray, is_other: np.ndarray) -> np.ndarray:
    """`points` are the pool's, and then the reference's. An input's own nearest others abstain, so that a far
    answer decides nothing.
    """
    size = len(is_taught)
    if not is_other.any():
        return np.zeros(size)
    cosines = points[:size] @ points.T
    around = cosines[:, :size].topk(min(size, 20)).values[:, -1:]
    voters = torch.from_numpy(np.append(is_taught, np.ones(len(points) - size, bool)))
    votes = (torch.cat([cosines[:, voters], around], 1) / _REACH).softmax(1)
    return votes[:, : int(is_taught.sum())][:, torch.from_numpy(is_other[is_taught])].sum(1).double().numpy()
