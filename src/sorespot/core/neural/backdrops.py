"""Separate inputs that share a backdrop, such as the parts in one fixture or the frames of one fixed camera.

They are far nearer each other than anything else, as the shots of one scene are. But shots differ only by noise, light
and small moves, whereas these show different things: their labels differ, or each has a mark in a place of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_SMALLEST_GROUP = 7  # fewer inputs do not show how much a cell varies
_FEWEST_INPUTS = 12  # that have one backdrop, or that it takes to learn one of its moves
_MOST_GROUPS = 100  # with more groups than this, an interval loses little by taking each for one scene
_MOST_SAMPLED = 500
_ROWS_AT_ONCE = 2**15
_MAD_TO_SIGMA = 1.4826
_LEAST_NOISE = 1e-3  # of the backdrop's own contrast
_MOVES = 4
_LEAST_AT_REST = 0.1
_USUAL = 3.0  # in standard deviations of a cell's noise
_MARKED = 6.0
_LEAST_USUAL_CELLS = 0.7  # an input has the backdrop if this share of its cells is usual
_STRIKING = 1 / 3  # the share of the cells that show what the backdrop is
_LEAST_MARKED = 0.05  # the share of the inputs with a mark that shows them to be separate
_FEWEST_PLACES = 6  # of those marks
_LEAST_RELABELLED = 0.15  # the same share, of inputs with another label than the commonest; fewer may be mistakes


def _noise(differences: Tensor, least: float) -> Tensor:
    """Each cell's standard deviation, whatever marks a few inputs have. None is taken to be quieter than the median."""
    noise = _MAD_TO_SIGMA * differences.abs().median(0).values
    return noise.clamp_min(max(float(noise.median()), least))


@dataclass(frozen=True)
class _Backdrop:
    centre: Tensor
    noise: Tensor
    moves: Tensor
    """(moves, cells): the main ways in which all cells change together, as with the light or a small shift."""
    noise_at_rest: Tensor
    """What those leave, as a share of the noise."""

    @classmethod
    def of(cls, cells: Tensor) -> "_Backdrop":
        centre = cells.median(0).values
        noise = _noise(cells - centre, _LEAST_NOISE * float(centre.abs().median()) + 1e-6)
        deviations = (cells - centre) / noise
        moves = torch.linalg.svd(deviations.clamp(-_USUAL, _USUAL), full_matrices=False).Vh
        moves = moves[: min(_MOVES, len(cells) // _FEWEST_INPUTS)]
        return cls(centre, noise, moves, _noise(deviations - deviations @ moves.T @ moves, _LEAST_AT_REST))

    def is_behind(self, cells: Tensor) -> Tensor:
        """Whether each input has this backdrop."""
        is_usual = ((cells - self.centre).abs() < _USUAL * self.noise).float()
        # Any two things on a plain ground agree in most cells, so those that stand out from it must agree too.
        striking = (self.centre - self.centre.median()).abs().topk(math.ceil(_STRIKING * len(self.centre))).indices
        return is_usual.mean(1).minimum(is_usual[:, striking].mean(1)) >= _LEAST_USUAL_CELLS

    def marks(self, cells: Tensor) -> np.ndarray:
        """The cell of each input's clearest mark, or -1."""
        deviations = (cells - self.centre) / self.noise
        at_rest = (deviations - deviations @ self.moves.T @ self.moves) / self.noise_at_rest
        clearest, place = at_rest.abs().max(1)
        return place.where(clearest > _MARKED, -1).numpy()


def _sampled(cells: Tensor, rows: np.ndarray) -> Tensor:
    return cells[rows[:: 1 + len(rows) // _MOST_SAMPLED]].float()


def _have_own_marks(places: np.ndarray) -> bool:
    marks = places[places >= 0]
    return len(marks) >= _LEAST_MARKED * len(places) and len(np.unique(marks)) >= _FEWEST_PLACES


def _have_mixed_labels(labels: np.ndarray) -> bool:
    counts = np.unique(labels[labels >= 0], return_counts=True)[1]
    return bool(counts.sum() >= _FEWEST_INPUTS and 1 - counts.max() / counts.sum() >= _LEAST_RELABELLED)


def shared_backdrops(cells: Tensor, groups: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each set of separate inputs that share a backdrop. It is sought around each large group of rows.

    `cells` are a coarse sketch of each input. `labels` are negative where they are not known.
    """
    sizes = np.bincount(groups)
    large = np.flatnonzero(sizes >= max(_SMALLEST_GROUP, len(groups) / _MOST_GROUPS))
    is_left = np.ones(len(groups), bool)
    for group in large[np.argsort(-sizes[large], kind="stable")]:
        members = np.flatnonzero(groups == group)
        if not is_left[members].all():
            continue
        backdrop = _Backdrop.of(_sampled(cells, members))
        has_it = torch.cat([backdrop.is_behind(part) for part in cells.split(_ROWS_AT_ONCE)]).numpy()
        if len(found := np.flatnonzero(has_it & is_left)) < _FEWEST_INPUTS:
            continue
        if _have_mixed_labels(labels[found]) or _have_own_marks(backdrop.marks(_sampled(cells, found))):
            rows = np.flatnonzero(np.isin(groups, groups[found]))
            is_left[rows] = False
            yield rows
