"""What cameras and their surroundings do to a photo. Only searches for natural failures use these."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sorespot.core.card import Span
from sorespot.core.medium.changes import Change, percent
from sorespot.media.image.changes import coordinates, each

_SMALLEST_PHOTO = 64
"""Pixels on the shorter side. Below that a JPEG block is a large part of the object, and a shake less than a pixel."""
_GLARE_WIDTH = 0.3  # as a share of half the side
_PENUMBRA = 0.06  # the same


def _towards(x: Tensor, draw: Tensor) -> Tensor:
    """(inputs, 1, height, width): how far each pixel lies from the centre, in the direction that the draw gives."""
    down, across = coordinates(x)
    angle = each(draw * 2 * torch.pi)
    return down[:, None] * angle.sin() + across * angle.cos()


def _occlusion(x: Tensor, area: Tensor, draws: Tensor) -> Tensor:
    """A plain card, twice as long as it is deep, reaches in from one edge. So the middle is the last to be hidden."""
    down, across = coordinates(x)
    edge = each((draws[:, 0] * 4).long())
    depth = each(area / 2).sqrt()
    is_top_or_bottom = edge < 2
    inward = torch.where(is_top_or_bottom, down[:, None], across) * (1 - edge % 2 * 2)
    middle = each(draws[:, 1] * 2 - 1) * (1 - 2 * depth)
    along = torch.where(is_top_or_bottom, across, down[:, None]) - middle
    is_covered = (inward + 1 < 2 * depth) & (along.abs() < 2 * depth)
    grey = each(0.2 + 0.7 * draws[:, 2])
    return torch.where(is_covered, grey, x)


def _shadow(x: Tensor, depth: Tensor, draws: Tensor) -> Tensor:
    return x * (1 - each(depth) * (_towards(x, draws[:, 3]) / _PENUMBRA).sigmoid())


def _glare(x: Tensor, strength: Tensor, draws: Tensor) -> Tensor:
    down, across = coordinates(x)
    apart = (down[:, None] - each(draws[:, 4] - 0.5)) ** 2 + (across - each(draws[:, 2] - 0.5)) ** 2
    return x + (1 - x) * each(strength) * (-0.5 * apart / _GLARE_WIDTH**2).exp()


def _cast(x: Tensor, warmth: Tensor, draws: Tensor) -> Tensor:
    """A wrong white balance trades red for blue. A grey image has neither."""
    return x * (1 + each(warmth) * x.new_tensor([1, 0, -1] if x.shape[1] == 3 else [0]).view(-1, 1, 1))


def _motion(x: Tensor, share: Tensor, draws: Tensor) -> Tensor:
    """The mean along a straight line, which is a sinc in the spectrum."""
    length = each(share) * min(x.shape[2:])
    angle = each(draws[:, 1] * torch.pi)
    margin = min(x.shape[2:]) // 14 + 1
    padded = F.pad(x, [margin] * 4, "replicate")
    down = torch.fft.fftfreq(padded.shape[2]).to(x)
    across = torch.fft.rfftfreq(padded.shape[3]).to(x)
    response = torch.sinc(length * (down[:, None] * angle.sin() + across * angle.cos()))
    return torch.fft.irfft2(torch.fft.rfft2(padded) * response, padded.shape[2:])[..., margin:-margin, margin:-margin]


def _jpeg(x: Tensor, quality: Tensor, draws: Tensor) -> Tensor:
    def saved(pixels: Tensor, level: float) -> Tensor:
        file = io.BytesIO()
        Image.fromarray(pixels.squeeze(2).numpy()).save(file, "JPEG", quality=round(level))
        return torch.from_numpy(np.array(Image.open(file))).view(pixels.shape)

    pictures = (x * 255).round().byte().permute(0, 2, 3, 1).cpu()
    return torch.stack(list(map(saved, pictures, quality.flatten().tolist()))).permute(0, 3, 1, 2).to(x) / 255


def _camera(
    apply: Callable[[Tensor, Tensor, Tensor], Tensor],
    span: Span,
    words: Callable[[float], str],
    allowed: Span = (0, 1),
    *,
    neutral: float = 0,
    signed: bool = False,
) -> Change:
    """A change that is applied only to the inputs whose amount is not `neutral`."""

    def where_wanted(x: Tensor, amount: Tensor, draws: Tensor) -> Tensor:
        rows = (amount[:, 0] != neutral).nonzero()[:, 0]
        return x.index_copy(0, rows, apply(x[rows].clamp(0, 1), amount[rows], draws[rows])) if len(rows) else x

    return Change(where_wanted, neutral, None, span, words, allowed, signed, natural_only=True)


# In the order in which light meets them.
_CHANGES = {
    "occlusion": _camera(_occlusion, (0, 0.2), "{:.0%} covered at one edge".format, (0, 0.5)),
    "shadow": _camera(_shadow, (0, 0.7), "half in a shadow {:.0%} darker".format),
    "glare": _camera(_glare, (0, 0.9), "a spot of {:.0%} glare".format),
    "cast": _camera(_cast, (0, 0.15), lambda a: f"colours {percent(a, 'cooler', 'warmer')}", signed=True),
    "motion": _camera(_motion, (0, 0.04), "motion blur over {:.1%} of its side".format, (0, 0.14)),
    "jpeg": _camera(_jpeg, (15, 100), "saved at JPEG quality {:.0f}".format, (1, 100), neutral=100),
}


def camera_changes(shape: tuple[int, ...]) -> dict[str, Change]:
    """The changes by name. They are on for colour images large enough to show them, and where a card says so."""
    is_photo = shape[0] == 3 and min(shape[1:]) >= _SMALLEST_PHOTO
    return {name: change if is_photo else replace(change, natural=None) for name, change in _CHANGES.items()}
