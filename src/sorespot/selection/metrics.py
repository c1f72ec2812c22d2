"""Judging a selection, once the true classes are known."""

import numpy as np


def fault_types(y: np.ndarray, predicted: np.ndarray) -> int:
    """Distinct pairs of true and wrong class."""
    return len(set(zip(y[y != predicted].tolist(), predicted[y != predicted].tolist())))


def apfd(is_fault: np.ndarray) -> float | None:
    """Average percentage of faults detected, for faults marked in the order of a ranking."""
    ranks, count = np.flatnonzero(is_fault) + 1, len(is_fault)
    return float(1 - ranks.mean() / count + 1 / (2 * count)) if len(ranks) else None
