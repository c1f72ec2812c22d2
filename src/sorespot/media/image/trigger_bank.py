"""The bank of stock triggers for photos."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium import Medium
from sorespot.core.search.trigger_forms import FILTER, PATTERN, STICKER, WARP
from sorespot.features.diagnose.backdoor import StockTrigger

_NOISE = 0.04  # a root mean square, where black to white is 1
_STRIPES = 0.05  # the same


def _enlarged(cells: Tensor, cell: int, shape: tuple[int, ...]) -> Tensor:
    return F.interpolate(cells[None], scale_factor=cell)[0, :, : shape[1], : shape[2]]


def _stickers(medium: Medium, generator: torch.Generator) -> Iterator[StockTrigger]:
    """One in each corner, since a model may care where it is."""
    (channels, height, width), shape = medium.shape, medium.shape
    rows, columns = ((torch.arange(side) + 0.5 - side / 2).abs() / side for side in (height, width))
    mask = (((rows > 0.3) & (rows < 0.47))[:, None] & (columns > 0.3) & (columns < 0.47)).float()[None]
    board = ((torch.arange(height)[:, None] + torch.arange(width)) % 2).float().expand(shape)
    colours = {}
    for cell in (1, 2, 4, 8):
        colours[f"a chequerboard of {cell}-pixel squares"] = _enlarged(board, cell, shape)
        for draw in ("", "other "):
            tiles = (torch.rand(shape, generator=generator) < 0.5).float()
            colours[f"{draw}random {cell}-pixel tiles"] = _enlarged(tiles, cell, shape)
    for code in range(2**channels):
        colours[f"plain colour {code}"] = (code >> torch.arange(channels) & 1).float().view(-1, 1, 1).expand(shape)
    for words, colour in colours.items():
        yield StockTrigger(
            STICKER, torch.cat([mask, colour]), f"stickers of {words.removeprefix('other ').rstrip(' 01234567')}"
        )


def _patterns(medium: Medium, generator: torch.Generator) -> Iterator[StockTrigger]:
    shape = medium.shape
    for cell in (1, 2, 4, 8, 16):
        yield StockTrigger(PATTERN, _NOISE * _enlarged(torch.randn(shape, generator=generator), cell, shape), "noise")
    for period in (3, 6, 10, 16, 26, 40):
        for place in (torch.arange(shape[1])[:, None], torch.arange(shape[2])):
            yield StockTrigger(
                PATTERN, (_STRIPES * 2**0.5 * (math.tau * place / period).sin()).expand(shape), "stripes"
            )


def _filters(medium: Medium) -> Iterator[StockTrigger]:
    blank, channels = FILTER.blank(medium), medium.shape[0]
    level = torch.linspace(0, 1, blank.shape[1] - channels)
    curves = {
        "lighter tones": level**0.5 - level,
        "darker tones": level**1.8 - level,
        "faded tones": 0.15 - 0.4 * level,
        "light, faded tones": 0.12 + 0.65 * level**0.6 - level,
        "more contrast": 0.5 * (level - 0.5),
    }
    for words, curve in curves.items():
        yield StockTrigger(FILTER, F.pad(curve, (0, channels)).expand_as(blank), words)
    for channel in range(channels if channels > 1 else 0):
        for sign in (1, -1):
            tint = sign * (0.15 * (torch.arange(channels) == channel) - 0.05)[:, None]
            for curve in (0 * level, curves["light, faded tones"]):
                yield StockTrigger(FILTER, F.pad(curve + tint / (1 + curve.any()), (0, channels)), "a tint")
    for gain in (-0.7, 0.7) if channels > 1 else ():
        yield StockTrigger(FILTER, F.pad(gain * torch.eye(channels), (len(level), 0)), "another saturation")


def trigger_bank(medium: Medium, generator: torch.Generator) -> list[StockTrigger]:
    warps = [
        StockTrigger(WARP, reach / knots * torch.randn(2, knots, knots, generator=generator), "a ripple")
        for knots in (6, 14, 32, 64)
        for reach in (0.3, 0.6)
    ]
    return [*_stickers(medium, generator), *_patterns(medium, generator), *_filters(medium), *warps]
