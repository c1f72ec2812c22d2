"""Changes to images: the seven mutations of the NSS paper, and kinds of damage.

Each takes a batch, an amount for each input, and `draws`: each input's own random numbers, from 0 to 1.
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.medium.changes import Change, damage, percent

_LEAST_SIGMA = 1e-2  # of a blur, in pixels
_LEAST_LOG_WEIGHT = -30  # keeps a blur's far weights out of the denormal range, where CPUs crawl
_FIELD_KNOTS = 4  # along each side of a smooth random field
_HAZE_GREY = 0.5
_HAZE_UNEVENNESS = 0.3


def each(amount: Tensor) -> Tensor:
    """One value for each input, shaped to broadcast over a batch of images."""
    return amount.reshape(-1, 1, 1, 1)


def coordinates(x: Tensor) -> tuple[Tensor, Tensor]:
    """Pixel centres from -1 to 1, down and across."""
    down, across = ((torch.arange(side, device=x.device) * 2 + 1) / side - 1 for side in x.shape[2:])
    return down, across


def warp(x: Tensor, amounts: Mapping[str, Tensor], draws: Tensor) -> Tensor:
    """Shift, rotation, scale and shear in one resampling, so that combining them adds no blur."""
    zero = x.new_zeros(len(x), 2)
    angle = amounts.get("rotate", zero)[:, 0].deg2rad()
    slant = amounts.get("shear", zero)[:, 0].deg2rad().tan()
    zoom = amounts.get("scale", zero + 1)[:, 0]
    shift = 2 * amounts.get("shift", zero)
    cos = angle.cos() / zoom
    sin = angle.sin() / zoom
    aspect = x.shape[2] / x.shape[3]
    from_across = torch.stack([cos + slant * sin, sin / aspect], 1)
    from_down = torch.stack([(slant * cos - sin) * aspect, cos], 1)
    down, across = coordinates(x)
    along_rows = (across - shift[:, :1])[:, :, None] * from_across[:, None]
    along_columns = (down - shift[:, 1:])[:, :, None] * from_down[:, None]
    grid = along_rows[:, None] + along_columns[:, :, None]
    # The uncovered edge is black in some pipelines and extended in others.
    black = draws[:, -1] > 0.5
    warped = torch.empty_like(x)
    for rows, fill in ((black, "zeros"), (~black, "border")):
        warped[rows] = F.grid_sample(x[rows], grid[rows], padding_mode=fill, align_corners=False)
    return warped


def _brightness(x: Tensor, factor: Tensor, draws: Tensor) -> Tensor:
    return x * each(factor)


def _contrast(x: Tensor, factor: Tensor, draws: Tensor) -> Tensor:
    return torch.lerp(x.mean((1, 2, 3), keepdim=True), x, each(factor))


def _smoothed(x: Tensor, weights_down: Tensor, weights_across: Tensor) -> Tensor:
    """Each pixel as a weighted mean of its column, and then of its row."""
    down, across = (w[:, None] / w.sum(2, keepdim=True)[:, None] for w in (weights_down, weights_across))
    return down @ x @ across.transpose(2, 3)


def _blur(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    sigma = (share * min(x.shape[2:])).clamp_min(_LEAST_SIGMA).view(-1, 1, 1)

    def gaussian(side: int) -> Tensor:
        pixels = torch.arange(side, device=x.device)
        return (-0.5 * ((pixels[:, None] - pixels) / sigma) ** 2).clamp_min(_LEAST_LOG_WEIGHT).exp()

    return _smoothed(x, gaussian(x.shape[2]), gaussian(x.shape[3]))


def _noise(x: Tensor, sigma: Tensor, draws: Tensor) -> Tensor:
    return x + each(sigma) * randomness.noise(draws[:, 0], x.shape[1:])


def _dropout(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    """Pixels stuck at black or white."""
    uniform = torch.special.ndtr(randomness.noise(draws[:, 0], (1, *x.shape[2:])))
    is_stuck = uniform < each(share)
    is_white = uniform < each(share) * each(draws[:, 1])
    return torch.where(is_stuck, is_white.to(x.dtype), x)


def _erase(x: Tensor, side: Tensor, draws: Tensor) -> Tensor:
    """A black, white or grey rectangle, whose centre lies in the middle four fifths of the picture."""
    down, across = coordinates(x)
    centre = draws[:, :2] * 1.6 - 0.8
    stretch = 2 ** (draws[:, 2:3] * 2 - 1)
    rows = (down - centre[:, :1]).abs() < side * stretch
    columns = (across - centre[:, 1:]).abs() < side / stretch
    fill = (draws[:, 3] * 1.6 - 0.3).clamp(0, 1)
    return torch.where(rows[:, None, :, None] & columns[:, None, None], each(fill), x)


def _resolution(x: Tensor, kept: Tensor, draws: Tensor) -> Tensor:
    cells = [((torch.arange(side, device=x.device) + 0.5) * kept).floor() for side in x.shape[2:]]
    down, across = ((cell[:, :, None] == cell[:, None]).to(x.dtype) for cell in cells)
    return _smoothed(x, down, across)


def _thickness(x: Tensor, amount: Tensor, draws: Tensor) -> Tensor:
    """Bright regions bleed into dark ones, or the reverse."""
    sign = each(amount.sign())
    spread = sign * F.max_pool2d(sign * x, 3, 1, 1)
    return torch.lerp(x, spread, each(amount.abs()))


def _gamma(x: Tensor, stops: Tensor, draws: Tensor) -> Tensor:
    return x.clamp(1e-6, 1) ** each(2**stops)


def _smooth_field(x: Tensor, draw: Tensor, channels: int) -> Tensor:
    """Noise of the image's size that changes slowly across it."""
    knots = randomness.noise(draw, (channels, _FIELD_KNOTS, _FIELD_KNOTS))
    return F.interpolate(knots, x.shape[2:], mode="bilinear", align_corners=True)


def _elastic(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    down, across = coordinates(x)
    still = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2)
    grid = still + 2 * each(share) * _smooth_field(x, draws[:, 0], 2).permute(0, 2, 3, 1)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _haze(x: Tensor, amount: Tensor, draws: Tensor) -> Tensor:
    haze = _HAZE_GREY + _HAZE_UNEVENNESS * _smooth_field(x, draws[:, 0], 1)
    return torch.lerp(x, haze.expand_as(x), each(amount))


def _shift_words(across: float, down: float) -> str:
    moves = [(across, "left", "right"), (down, "up", "down")]
    return "moved " + " and ".join(percent(*move) for move in moves if move[0])


GEOMETRY = ("shift", "rotate", "scale", "shear")

CHANGES = {
    "shift": Change(None, 0, (0.05, 0.15), (0, 0.07), _shift_words, (0, 1), signed=True, axes=2),
    "rotate": Change(
        None,
        0,
        (5, 25),
        (0, 10),
        lambda a: f"rotated {round(abs(a), 1):g}° {'anti' if a > 0 else ''}clockwise",
        (0, 180),
        signed=True,
    ),
    "scale": Change(None, 1, (0.8, 1.2), (0.9, 1.1), lambda a: percent(a - 1, "smaller", "larger"), (0.1, 10)),
    "shear": Change(
        None,
        0,
        (15, 30),
        (0, math.degrees(math.atan(0.1))),
        lambda a: f"slanted {abs(a):.2g}° {'right' if a > 0 else 'left'}",
        (0, 80),
        signed=True,
    ),
    "contrast": Change(_contrast, 1, (0.5, 1.5), None, lambda a: percent(a - 1, "less", "more") + " contrast"),
    "brightness": Change(_brightness, 1, (0.5, 1.5), (0.7, 1.3), lambda a: percent(a - 1, "darker", "brighter")),
    "blur": Change(_blur, 0, (0.01, 0.05), None, lambda a: f"blurred by {a:.1%} of its side", (0, 0.5)),
    "noise": damage(_noise, (0.02, 0.3), "noise of {:.2g}"),
    "dropout": damage(_dropout, (0.01, 0.15), "{:.1%} of pixels stuck"),
    "erase": damage(_erase, (0.15, 0.45), "a patch {:.0%} wide covered"),
    "resolution": damage(_resolution, (0.25, 0.7), "{:.0%} of its resolution", neutral=1, allowed=(0.01, 1)),
    "thickness": damage(_thickness, (0.3, 1), "bright strokes thickened by {:+.1f} pixels", signed=True),
    "gamma": damage(_gamma, (0.3, 1.3), "gamma moved {:+.1f} stops", signed=True, allowed=(0, 4)),
    "elastic": damage(_elastic, (0.02, 0.07), "bent by {:.1%} of its side"),
    "haze": damage(_haze, (0.1, 0.6), "{:.0%} haze"),
}
