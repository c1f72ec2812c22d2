"""The bank of stock triggers for photos."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.medium import Medium
from sorespot.core.search.trigger_forms import FILTER, PATTERN, STICKER, WARP
from sorespot.core.search.trigger_search import StockTrigger

_NOISE = 0.04  # a root mean square, where black to white is 1
_STRIPES = 0.05  # the same


def _enlarged(cells: Tensor, cell: int, shape: tuple[int, ...]) -> Tensor:
    return F.interpolate(cells[None], scale_factor=cell)[0, :, : shape[1], : shape[2]]


def _stickers(shape: tuple[int, ...], generator: torch.Generator) -> Iterator[StockTrigger]:
    """One in each corner, since a model may care where it is."""
    channels, height, width = shape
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


def _patterns(shape: tuple[int, ...], generator: torch.Generator) -> Iterator[StockTrigger]:
    for cell in (1, 2, 4, 8, 16):
        yield StockTrigger(PATTERN, _NOISE * _enlarged(torch.randn(shape, generator=generator), cell, shape), "noise")
    for period in (3, 6, 10, 16, 26, 40):
        for place in (torch.arange(shape[1])[:, None], torch.arange(shape[2])):
            yield StockTrigger(
                PATTERN, (_STRIPES * 2**0.5 * (math.tau * place / period).sin()).expand(shape), "stripes"
            )


def _filters(medium: Medium, is_grey: bool) -> Iterator[StockTrigger]:
    blank = FILTER.blank(medium)
    channels = medium.shape[0]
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
    if is_grey:
        return
    for channel in range(channels):
        for sign in (1, -1):
            tint = sign * (0.15 * (torch.arange(channels) == channel) - 0.05)[:, None]
            for curve in (0 * level, curves["light, faded tones"]):
                yield StockTrigger(FILTER, F.pad(curve + tint / (1 + curve.any()), (0, channels)), "a tint")
    for gain in (-0.7, 0.7):
        yield StockTrigger(FILTER, F.pad(gain * torch.eye(channels), (len(level), 0)), "another saturation")


def _in_every_channel(stock: StockTrigger, channels: int) -> StockTrigger:
    """From a sticker or a pattern of one channel, which is the last of its values."""
    values = torch.cat([stock.values[:-1], stock.values[-1:].expand(channels, -1, -1)])
    return replace(stock, values=values)


def trigger_bank(medium: Medium, is_grey: bool, generator: torch.Generator) -> list[StockTrigger]:
    """Grey pictures get grey triggers, as their camera can show no other."""
    warps = [
        StockTrigger(WARP, reach / knots * torch.randn(2, knots, knots, generator=generator), "a ripple")
        for knots in (6, 14, 32, 64)
        for reach in (0.3, 0.6)
    ]
    shape = (1, *medium.shape[1:]) if is_grey else medium.shape
    painted = [*_stickers(shape, generator), *_patterns(shape, generator)]
    if is_grey:
        painted = [_in_every_channel(stock, medium.shape[0]) for stock in painted]
    return [*painted, *_filters(medium, is_grey), *warps]
