"""Changes to images: the seven mutations of the NSS paper, and kinds of damage."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.medium.changes import Change, damage, percent


def each(amount: Tensor) -> Tensor:
    return amount.reshape(-1, 1, 1, 1)


def coordinates(x: Tensor) -> tuple[Tensor, Tensor]:
    """Pixel centres from -1 to 1, down and across."""
    down, across = ((torch.arange(side, device=x.device) * 2 + 1) / side - 1 for side in x.shape[2:])
    return down, across


def warp(x: Tensor, amounts: Mapping[str, Tensor], dice: Tensor) -> Tensor:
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
    black = dice[:, -1] > 0.5
    warped = torch.empty_like(x)
    for rows, fill in ((black, "zeros"), (~black, "border")):
        warped[rows] = F.grid_sample(x[rows], grid[rows], padding_mode=fill, align_corners=False)
    return warped


def _brightness(x: Tensor, factor: Tensor, dice: Tensor) -> Tensor:
    return x * each(factor)


def _contrast(x: Tensor, factor: Tensor, dice: Tensor) -> Tensor:
    return torch.lerp(x.mean((1, 2, 3), keepdim=True), x, each(factor))


def _smoothed(x: Tensor, weights_down: Tensor, weights_across: Tensor) -> Tensor:
    down, across = (w[:, None] / w.sum(2, keepdim=True)[:, None] for w in (weights_down, weights_across))
    return down @ x @ across.transpose(2, 3)


def _blur(x: Tensor, share: Tensor, dice: Tensor) -> Tensor:
    sigma = (share * min(x.shape[2:])).clamp_min(1e-2).view(-1, 1, 1)
    pixels = [torch.arange(side, device=x.device) for side in x.shape[2:]]
    # The floor keeps far weights out of the denormal range, where CPUs crawl.
    down, across = ((-0.5 * ((p[:, None] - p) / sigma) ** 2).clamp_min(-30).exp() for p in pixels)
    return _smoothed(x, down, across)


def _noise(x: Tensor, sigma: Tensor, dice: Tensor) -> Tensor:
    return x + each(sigma) * randomness.noise(dice[:, 0], x.shape[1:])


def _dropout(x: Tensor, share: Tensor, dice: Tensor) -> Tensor:
    """Pixels stuck at black or white."""
    draw = torch.special.ndtr(randomness.noise(dice[:, 0], (1, *x.shape[2:])))
    return torch.where(draw < each(share), (draw < each(share) * each(dice[:, 1])).to(x.dtype), x)


def _erase(x: Tensor, side: Tensor, dice: Tensor) -> Tensor:
    down, across = coordinates(x)
    stretch = 2 ** (dice[:, 2:3] * 2 - 1)
    rows = (down - (dice[:, :1] * 1.6 - 0.8)).abs() < side * stretch
    columns = (across - (dice[:, 1:2] * 1.6 - 0.8)).abs() < side / stretch
    fill = (dice[:, 3] * 1.6 - 0.3).clamp(0, 1)
    return torch.where(rows[:, None, :, None] & columns[:, None, None], each(fill), x)


def _resolution(x: Tensor, kept: Tensor, dice: Tensor) -> Tensor:
    cells = [((torch.arange(side, device=x.device) + 0.5) * kept).floor() for side in x.shape[2:]]
    down, across = ((cell[:, :, None] == cell[:, None]).to(x.dtype) for cell in cells)
    return _smoothed(x, down, across)


def _thickness(x: Tensor, amount: Tensor, dice: Tensor) -> Tensor:
    """Bright regions bleed into dark ones, or the reverse."""
    sign = each(amount.sign())
    spread = sign * F.max_pool2d(sign * x, 3, 1, 1)
    return torch.lerp(x, spread, each(amount.abs()))


def _gamma(x: Tensor, stops: Tensor, dice: Tensor) -> Tensor:
    return x.clamp(1e-6, 1) ** each(2**stops)


def _smooth_field(x: Tensor, die: Tensor, channels: int) -> Tensor:
    return F.interpolate(randomness.noise(die, (channels, 4, 4)), x.shape[2:], mode="bilinear", align_corners=True)


def _elastic(x: Tensor, share: Tensor, dice: Tensor) -> Tensor:
    down, across = coordinates(x)
    still = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2)
    grid = still + 2 * each(share) * _smooth_field(x, dice[:, 0], 2).permute(0, 2, 3, 1)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _haze(x: Tensor, amount: Tensor, dice: Tensor) -> Tensor:
    return torch.lerp(x, (0.5 + 0.3 * _smooth_field(x, dice[:, 0], 1)).expand_as(x), each(amount))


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
