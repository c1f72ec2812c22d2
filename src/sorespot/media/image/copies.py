"""Copies of a picture: resized, cropped, recompressed or brightened.

A coarse search finds the scale and the shift, and Lucas and Kanade's method refines them. A second shot of one scene
also turns and tilts, so its details never quite line up.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium.copies import CopyFinder

_KEY_SIDE = 8
_COARSE_SIDE = 32
_MIDDLE = 0.6
"""The share of an original's side that its key shows. A crop mostly keeps it."""
_ZOOMS = (1, 0.8, 0.9, 1.11, 1.23, 1.37, 1.52)
_SHIFT_STEP = 0.14  # of a window's half side
_MOST_SHIFTS = 3  # each way
_LEVELS = ((16, 6), (32, 4), (64, 3))  # the side at which the alignment is refined, and the steps there
_HOPELESS = 0.85  # a pair that correlates less at one level is not taken further
_LEAST_OVERLAP = 0.3
_SMALL = 64  # pixels along the shorter side
_SMALL_COPYING_MISFIT = 0.01
_DETAIL = (1.0, 3.0)  # the band that is compared, as the σ of two blurs in pixels
_ALIGNING_BLUR = 0.8  # σ, in pixels
_LARGEST_STEP = 0.15  # of a zoom or a shift, while they are refined
_LEAST_LIKENESS = 0.97
_LEAST_LIKENESS_IF_SMALL = 0.985  # small pictures have few details, so more of them look alike by chance


def _grey(x: Tensor, side: int) -> Tensor:
    return F.interpolate(x.mean(1, keepdim=True), (side, side), mode="bilinear", antialias=True)


def _blurred(x: Tensor, sigma: float) -> Tensor:
    places = torch.arange(x.shape[-1])
    weights = F.normalize(torch.exp(-0.5 * ((places[:, None] - places) / sigma) ** 2), p=1, dim=1)
    return weights @ x @ weights.T


@cache
def _ways() -> Tensor:
    """(ways, 3): the zoom, and the place of the original's centre in the copy, whose sides run from -1 to 1."""
    ways = []
    for zoom in _ZOOMS:
        step = _SHIFT_STEP * _MIDDLE * zoom
        reach = min(1.1 - _MIDDLE * zoom, abs(zoom - 1) + 0.1)
        count = min(_MOST_SHIFTS, int(reach / step))
        shifts = [step * number for number in sorted(range(-count, count + 1), key=abs)]
        ways += [(zoom, across, down) for across in shifts for down in shifts]
    return torch.tensor(ways)


def _windows(x: Tensor, ways: Tensor) -> Tensor:
    """(pictures, ways, cells): a small grey view of each window, centred and of unit length."""
    pixels, cells = ((torch.arange(side) + 0.5) * 2 / side - 1 for side in (_COARSE_SIDE, _KEY_SIDE))
    half = _MIDDLE * ways[:, 0, None, None]

    def pooling(shifts: Tensor) -> Tensor:
        distances = (pixels - half * cells[:, None] - shifts[:, None, None]) / (half / _KEY_SIDE * 1.2)
        return (-0.5 * distances**2).softmax(2)

    across = pooling(ways[:, 1])
    down = pooling(ways[:, 2])
    seen = torch.einsum("wry,nyx,wcx->nwrc", down, _grey(x, _COARSE_SIDE)[:, 0], across).flatten(2)
    return F.normalize(seen - seen.mean(2, keepdim=True), dim=2)


def _warped(x: Tensor, warp: Tensor) -> tuple[Tensor, Tensor]:
    """The pictures in the original's frame, and where they overlap. A warp is two zooms and two shifts."""
    side = x.shape[-1]
    grid = F.affine_grid(torch.cat([warp[:, :2].diag_embed(), warp[:, 2:, None]], 2), list(x.shape), False)
    inner = F.pad(torch.ones(side - 2, side - 2), (1, 1, 1, 1))
    overlap = (grid.abs().amax(3) < 1 - 2 / side)[:, None] * inner
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False), overlap


def _correlation(a: Tensor, b: Tensor, overlap: Tensor) -> Tensor:
    """The correlation of each pair where they overlap, or 0 if they overlap too little."""
    area = overlap.sum((1, 2, 3), keepdim=True).clamp_min(1)

    def centred(x: Tensor) -> Tensor:
        mean = (x * overlap).sum((1, 2, 3), keepdim=True) / area
        return ((x - mean) * overlap).flatten(1)

    correlation = F.cosine_similarity(centred(a), centred(b), eps=1e-4)
    return correlation.masked_fill(overlap.mean((1, 2, 3)) < _LEAST_OVERLAP, 0)


def _refined(x: Tensor, originals: Tensor, warp: Tensor, steps: int) -> Tensor:
    """The warp after some steps of Gauss-Newton, with a gain and an offset for the brightness."""
    side = x.shape[-1]
    across = ((torch.arange(side) + 0.5) * 2 / side - 1).expand(side, side)
    for _ in range(steps):
        seen, overlap = _warped(x, warp)
        dy, dx = torch.gradient(seen, spacing=2 / side, dim=(2, 3))
        terms = (torch.cat([dx * across, dy * across.T, dx, dy, -originals, -overlap], 1) * overlap).flatten(2)
        normal = terms @ terms.mT
        normal += (1e-4 * normal.diagonal(dim1=1, dim2=2) + 1e-6).diag_embed()
        step = torch.linalg.solve(normal, -terms @ seen.flatten(1)[:, :, None])[:, :4, 0].clamp(
            -_LARGEST_STEP, _LARGEST_STEP
        )
        warp = warp + step * warp[:, :2].repeat(1, 2)
    return warp


def _details_alike(x: Tensor, originals: Tensor, warp: Tensor) -> Tensor:
    seen, overlap = _warped(x, warp)

    def details(picture: Tensor) -> Tensor:
        fine, broad = (_blurred(picture * overlap, s) / _blurred(overlap, s).clamp_min(1e-6) for s in _DETAIL)
        return fine - broad

    return _correlation(details(seen), details(originals), overlap)


class PictureCopies(CopyFinder):
    def __init__(self, size: tuple[int, int]) -> None:
        self.least_likeness = _LEAST_LIKENESS if min(size) >= _SMALL else _LEAST_LIKENESS_IF_SMALL

    def copying_misfit(self, x: Tensor, sizes: np.ndarray | None) -> np.ndarray:
        """Resampling blurs the details of a picture that is stored small."""
        stored = np.zeros(len(x)) if sizes is None else sizes.min(1)
        sides = np.where(stored > 0, stored, min(x.shape[2:]))
        return np.where(sides < _SMALL, _SMALL_COPYING_MISFIT, super().copying_misfit(x, sizes))

    def keys(self, x: Tensor) -> Tensor:
        return _windows(x, _ways()[:1])[:, 0]

    def queries(self, x: Tensor) -> Tensor:
        return _windows(x, _ways())

    def likeness(self, x: Tensor, originals: Tensor, ways: Tensor) -> Tensor:
        found = torch.zeros(len(x))
        places = torch.arange(len(x))
        warp = _ways()[ways][:, [0, 0, 1, 2]]
        for level, steps in _LEVELS:
            side = min(level, max(_LEVELS[0][0], *x.shape[2:]))
            pair = _grey(x[places], side), _grey(originals[places], side)
            soft, soft_originals = (_blurred(picture, _ALIGNING_BLUR) for picture in pair)
            warp = _refined(soft, soft_originals, warp, steps)
            seen, overlap = _warped(soft, warp)
            hopeful = _correlation(seen, soft_originals, overlap) > _HOPELESS
            if not hopeful.any():
                return found
            places = places[hopeful]
            warp = warp[hopeful]
        found[places] = _details_alike(pair[0][hopeful], pair[1][hopeful], warp).clamp_min(0)
        return found
