"""What can be measured on an input without a model, and said in plain words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core.errors import UnreadableError
from sorespot.core.media.image_files import open_image

_FRAME_SECONDS = 0.032


@dataclass(frozen=True)
class Property:
    name: str
    low: str
    """The word for inputs that have little of it."""
    high: str
    unit: str = ""


def _rms(values: Tensor) -> Tensor:
    return values.flatten(1).square().mean(1).sqrt()


def _sides(file: Path | None) -> tuple[int, int] | None:
    if file is not None:
        with suppress(UnreadableError), open_image(file) as header:
            return header.size
    return None


def of_images(x: Tensor, files: Sequence[Path | None]) -> dict[Property, Tensor]:
    grey = x.mean(1)
    brightness = grey.mean((1, 2))
    contrast = _rms(grey - brightness[:, None, None])
    found = {
        Property("brightness", "dark", "bright"): brightness,
        Property("contrast", "low contrast", "high contrast"): contrast,
    }
    if min(x.shape[2:]) > 2:
        across, down = grey.diff(n=2, dim=2), grey.diff(n=2, dim=1)
        found[Property("sharpness", "blurred", "sharp")] = (_rms(across) + _rms(down)) / (2 * contrast + 1e-4)
        # This filter cancels shading and straight edges, and the median ignores corners.
        speckle = across.diff(n=2, dim=1).flatten(1)
        found[Property("noise", "smooth", "grainy")] = (
            speckle[:, :: 1 + speckle.shape[1] // 4096].abs().median(1)[0] / 4
        )
    if x.shape[1] == 3:
        step = 1 + min(x.shape[2:]) // 64
        coarse = x[:, :, ::step, ::step].flatten(2)
        red, green, blue = coarse.mean(2).T / (3 * brightness + 1e-3)
        saturation = (coarse.amax(1) - coarse.amin(1)).mean(1) / (coarse.amax(1).mean(1) + 1e-3)
        found[Property("saturation", "colourless", "vivid")] = saturation
        found[Property("warmth", "bluish", "reddish")] = red - blue
        found[Property("tint", "purplish", "greenish")] = green - (red + blue) / 2
    sides = x.new_tensor([_sides(file) or x.shape[2:] for file in files])
    found[Property("shorter side", "small", "large", " pixels")] = sides.amin(1)
    found[Property("aspect ratio", "square", "elongated")] = sides.amax(1) / sides.amin(1)
    return found


def _decibels(power: Tensor) -> Tensor:
    return 10 * (power + 1e-12).log10()


def of_clips(x: Tensor, lengths: np.ndarray, rate: int) -> dict[Property, Tensor]:
    """`lengths` are in samples, before padding or cutting."""
    whole = torch.as_tensor(lengths).to(x)
    heard, size = whole.clamp(1, x.shape[1]), max(2, round(_FRAME_SECONDS * rate))
    frames = F.pad(x, (0, -x.shape[1] % size)).unflatten(1, (-1, size))
    is_padding = torch.arange(frames.shape[1], device=x.device) >= (heard // size).clamp_min(1)[:, None]
    levels = _decibels(frames.square().mean(2)).masked_fill(is_padding, torch.nan)
    floor, top = levels.nanquantile(x.new_tensor([0.1, 0.9]), 1)
    loudness = _decibels(x.square().sum(1) / heard)
    spectrum = torch.fft.rfft(frames * torch.hann_window(size, device=x.device)).abs().sum(1)
    centroid = spectrum @ torch.fft.rfftfreq(size, 1 / rate, device=x.device) / (spectrum.sum(1) + 1e-9)
    return {
        Property("loudness", "quiet", "loud", " dB"): loudness,
        Property("noise floor", "clean", "noisy", " dB"): floor - top,
        Property("length", "short", "long", " s"): whole / rate,
        Property("spectral centroid", "muffled", "shrill", " Hz"): centroid,
        Property("crest factor", "flattened", "peaky", " dB"): _decibels(x.square().amax(1)) - loudness,
    }
