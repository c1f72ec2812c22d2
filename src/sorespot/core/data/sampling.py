"""Samples that stand for the whole data, however it is sorted."""

import numpy as np

from sorespot.core.data.label_arrays import label_groups


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """How many earlier entries have the same group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def stratified_order(y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A random order of the rows whose every start is a stratified sample: one of each class, then in proportion."""
    shuffled = generator.permutation(len(y))
    _, group, sizes = np.unique(label_groups(y)[shuffled], return_inverse=True, return_counts=True)
    turn = ranks_within(group)
    due = np.where(turn == 0, 0, (turn + generator.random(len(sizes))[group]) / sizes[group])
    return shuffled[due.argsort(kind="stable")]
