"""Judging a selection, once the true classes are known."""

import time
from dataclasses import dataclass

import numpy as np

from sorespot.core.data.label_arrays import equal, label_at, label_groups
from sorespot.features.select.ranking import Ranking


@dataclass(frozen=True)
class Score:
    method: str
    budget: str
    selected: int
    faults: int
    fdr: float
    fault_types: int
    apfd: float | None
    seconds: float


def fault_types(y: np.ndarray, predicted: np.ndarray) -> int:
    """Distinct pairs of true and wrong class."""
    wrong = ~equal(y, predicted)
    return len(set(zip(label_groups(y[wrong]).tolist(), label_groups(predicted[wrong]).tolist())))


def apfd(is_fault: np.ndarray) -> float | None:
    """Average percentage of faults detected, for faults marked in the order of a ranking."""
    ranks = np.flatnonzero(is_fault) + 1
    count = len(is_fault)
    return float(1 - ranks.mean() / count + 1 / (2 * count)) if len(ranks) else None


def simulated_order(ranking: Ranking, y: np.ndarray, budget: int, rounds: int = 1) -> np.ndarray:
    """The ranking's entries in the order labelled, where each round is told the answers to those before."""
    asked = np.zeros(0, int)
    for stop in np.linspace(0, budget, rounds + 1).round().astype(int)[1:]:
        answers = {row: label_at(y, row) for row in ranking.rows[asked].tolist()}
        order = np.concatenate([asked, ranking.given(answers).order(answers)])
        asked = order[:stop]
    return order


def scored(method: str, ranking: Ranking, seconds: float, y: np.ndarray, budget: str, size: int, rounds: int) -> Score:
    """`seconds` is what the ranking took; the rounds' own time is added."""
    started = time.perf_counter()
    order = simulated_order(ranking, y, size, rounds)
    seconds = round(seconds + time.perf_counter() - started, 3)
    truth = y[ranking.rows[order]]
    predicted = ranking.predicted[order]
    wrong = ~equal(truth, predicted)
    kinds = fault_types(truth[:size], predicted[:size])
    top = wrong[:size]
    return Score(method, budget, len(top), int(top.sum()), float(top.mean()), kinds, apfd(wrong), seconds)
