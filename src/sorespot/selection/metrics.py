"""Judging a selection, once the true classes are known."""

import numpy as np

from sorespot.selection.task import Ranking


def fault_types(y: np.ndarray, predicted: np.ndarray) -> int:
    """Distinct pairs of true and wrong class."""
    return len(set(zip(y[y != predicted].tolist(), predicted[y != predicted].tolist())))


def apfd(is_fault: np.ndarray) -> float | None:
    """Average percentage of faults detected, for faults marked in the order of a ranking."""
    ranks, count = np.flatnonzero(is_fault) + 1, len(is_fault)
    return float(1 - ranks.mean() / count + 1 / (2 * count)) if len(ranks) else None


def simulated_order(ranking: Ranking, y: np.ndarray, budget: int, rounds: int = 1) -> np.ndarray:
    """The ranking's entries in the order labelled, where each round is told the answers to those before."""
    asked = np.zeros(0, int)
    for stop in np.linspace(0, budget, rounds + 1).round().astype(int)[1:]:
        answers = {row: int(y[row]) for row in ranking.rows[asked].tolist()}
        order = np.concatenate([asked, ranking.given(answers).order(answers)])
        asked = order[:stop]
    return order
