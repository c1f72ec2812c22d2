"""Whether a file or a labeller stopped early, which leaves a run of photos without a box."""

import numpy as np

_BY_CHANCE = 1e-4


def unfinished_run(rows: np.ndarray, is_bare: np.ndarray) -> np.ndarray:
    """The last of those rows, if more of them in a row are bare than the others' rate explains."""
    done = int(np.flatnonzero(~is_bare[rows]).max(initial=-1)) + 1
    rate = (is_bare[rows[:done]].sum() + 1) / (done + 2)
    return rows[done:] if done and rate ** (len(rows) - done) < _BY_CHANCE else rows[:0]
