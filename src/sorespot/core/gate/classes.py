"""Whether a class or a label was lost, which the overall rates can hide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import betabinom

from sorespot.core.gate.versions import Versions
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Tally, whole_tally
from sorespot.core.stats.rates import holm

LOST_RECALL = 0.1
"""Models that are equally good overall trade a few points between classes, so only a larger fall is a loss."""
COLLAPSE = 0.5  # a small class cannot show that, but can lose this share of its hits where others lose hardly any
_COLLAPSE_CHANCE = 0.02  # that any class seems to collapse where none has
_EVENNESS = 5
"""Of the beta distribution of classes' rates of regression: the lower, the more they are taken to differ."""
_TIE_SLACK = 1.001  # chances that differ only by rounding count as equal
_FEWEST_POSITIVES = 10
"""False additions of a label are a share of the inputs that have it, or of this many."""


@dataclass(frozen=True)
class ClassChange:
    name: str
    fixed: int
    regressed: int
    size: int
    recall: Tally
    """Over the inputs that have it. Where the models agree without a label, they are taken to be right."""
    is_worse: bool
    """Beyond chance, with the number of classes allowed for."""
    is_lost: bool
    in_doubt: np.ndarray
    """Where it may be lost: the inputs whose labels would tell."""
    is_wiped_out: bool
    """The new model gets none of it right, and the old one got some. Too few inputs may not show that as a loss."""


@dataclass(frozen=True)
class _Moves:
    """One kind of decision: giving a class to the inputs that have it, or keeping a label from those that do not."""

    position: int
    size: int
    inputs: np.ndarray
    """Those that the models differ on, or that have the class."""
    gains: np.ndarray
    """If each of `inputs` without a label were of this kind."""
    labelled: np.ndarray
    clusters: Clusters
    hits: int | None
    """The old model's, of those that are surely of the class. None for false additions."""

    def counted(self, gains: bool, losses: bool) -> np.ndarray:
        """Which inputs are of this kind, if the unlabelled gains are, and if the unlabelled losses are."""
        return self.labelled | (self.gains == 0) | np.where(self.gains > 0, gains, losses)

    def tally(self, gains: bool, losses: bool) -> Tally:
        kept = self.counted(gains, losses)
        tally = whole_tally(self.gains[kept], self.clusters[kept])
        return tally if self.hits is not None else replace(tally, scale=tally.rows / max(self.size, _FEWEST_POSITIVES))


def _moves(versions: Versions, position: int) -> list[_Moves]:
    """The moves of one class: first its recall's, and then, for a label, those of its false additions."""
    old = versions.old
    new = versions.new
    before, after, truth = (old.naming(v, position) for v in (old.answer, new.answer, old.truth))
    has = np.where(old.labelled, truth, before & after) & versions.compared
    gains = (after.astype(np.int8) - before) * versions.compared

    def of(possible: np.ndarray, sign: int, hits: int | None) -> _Moves:
        own = sign * gains * (possible | ~old.labelled)
        at = np.flatnonzero(has | (own != 0))
        return _Moves(position, int(has.sum()), at, own[at], old.labelled[at], old.clusters[at], hits)

    return [of(truth, 1, int((has & before).sum())), *(of(lacks, -1, None) for lacks in old.lacking(position))]


def _collapsed(moves: Sequence[_Moves], gains: bool, losses: bool) -> np.ndarray:
    """Which lose most of their hits, beyond what the other classes' regressions explain.

    The number of classes is allowed for by Tarone's rule, which leaves out those too small to show anything.
    """
    hits, net_losses, regressions, rows_per_cluster = np.zeros((4, len(moves)))
    for at, one in enumerate(moves):
        if one.hits is not None:
            kept = one.counted(gains, losses)
            counted = one.gains[kept]
            hits[at] = one.hits + (counted < 0)[~one.labelled[kept]].sum()
            net_losses[at] = -counted.sum()
            regressions[at] = (counted < 0).sum()
        rows_per_cluster[at] = len(one.clusters) / max(1, one.clusters.distinct_rows)
    gone = net_losses > COLLAPSE * np.maximum(hits, 1)
    if not gone.any():
        return gone
    usual_rate = (regressions[~gone].sum() + 1) / (hits[~gone].sum() + 2)  # Laplace's rule, so never 0 or 1
    independent_hits = np.ceil(hits / np.maximum(rows_per_cluster, 1))
    independent_losses = np.round(independent_hits * net_losses / np.maximum(hits, 1))
    by_chance = betabinom(independent_hits, _EVENNESS * usual_rate, _EVENNESS * (1 - usual_rate))
    p_values = by_chance.sf(independent_losses - 1)
    least_possible = np.sort(by_chance.pmf(independent_hits))
    testable_classes = np.searchsorted(least_possible, p_values * _TIE_SLACK, "right")
    return gone & (p_values * testable_classes <= _COLLAPSE_CHANCE)


def _judged(moves: Sequence[_Moves], margins: np.ndarray, gains: bool, losses: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which are worse beyond chance, and which are lost."""
    tallies = [one.tally(gains, losses) for one in moves]
    moved = [at for at, tally in enumerate(tallies) if tally.disagreements]
    worse = np.zeros(len(moves), bool)
    worse[moved] = holm([tallies[at].p_value for at in moved])
    worse &= [tally.regressed > tally.fixed for tally in tallies]
    beyond = [is_worse and tally.interval[1] < -margin for is_worse, tally, margin in zip(worse, tallies, margins)]
    lost = np.array(beyond, bool) | _collapsed(moves, gains, losses)
    return worse | lost, lost


def _class_change(
    name: str, moves: Sequence[_Moves], is_worse: bool, is_lost: bool, is_doubted: bool
) -> ClassChange | None:
    """One class's change, from its own moves. None where no label shows one and nothing is in doubt."""
    of_recall = moves[0]
    gains = np.concatenate([one.gains[one.labelled] for one in moves])
    in_doubt = of_recall.inputs[:0]
    if is_doubted:
        in_doubt = np.unique(np.concatenate([one.inputs[~one.labelled & (one.gains != 0)] for one in moves]))
    if not gains.any() and not len(in_doubt):
        return None
    recall = of_recall.tally(gains=False, losses=False)
    return ClassChange(
        name=name,
        fixed=int((gains > 0).sum()),
        regressed=int((gains < 0).sum()),
        size=of_recall.size,
        recall=recall,
        is_worse=is_worse,
        is_lost=is_lost,
        in_doubt=in_doubt,
        is_wiped_out=not recall.fixed and recall.regressed == of_recall.hits != 0,
    )


def class_changes(versions: Versions, names: Sequence[str], margins: Sequence[float]) -> list[ClassChange]:
    """The classes with a change, the greatest loss first. Each is lost where its recall falls by over its margin.

    A class is lost only if it is so at best. It is in doubt if the models' answers, taken at their word, show it lost,
    or if most of it is gone at worst.
    """
    moves = [one for position in range(len(names)) for one in _moves(versions, position)]
    allowed = np.array([margins[one.position] for one in moves])
    worse, lost = _judged(moves, allowed, gains=True, losses=False)
    doubted = np.zeros(len(moves), bool)
    if versions.unlabelled.any():
        _, gone_at_worst = _judged(moves, np.maximum(allowed, COLLAPSE), gains=False, losses=True)
        _, lost_as_answered = _judged(moves, allowed, gains=True, losses=True)
        doubted = (lost_as_answered | gone_at_worst) & ~lost
    found = []
    each = len(moves) // len(names)
    for position, name in enumerate(names):
        own = slice(each * position, each * (position + 1))
        change = _class_change(
            name,
            moves[own],
            is_worse=bool(worse[own].any()),
            is_lost=bool(lost[own].any()),
            is_doubted=bool(doubted[own].any()),
        )
        if change:
            found.append(change)
    return sorted(found, key=lambda one: (one.fixed - one.regressed, -one.regressed))
