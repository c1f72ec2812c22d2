"""Images: (batch, channels, height, width) in 0..1, on the grid of an 8-bit PNG."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from sorespot.card import Card, ImageCard
from sorespot.errors import InputError, UnreadableError, first_line
from sorespot.media.changes import configured
from sorespot.media.image_changes import CHANGES, GEOMETRY, warp
from sorespot.media.medium import Fitted, Medium, Preview

MAX_PIXELS = 250_000_000
# Pillow's own limit is below what today's phone cameras produce.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_PREVIEW_SIDE, _LABELLING_SIDE = 224, 448


class Images(Medium):
    name = "image"
    suffixes = frozenset(
        f".{suffix}"
        for suffix in "png jpg jpeg jfif bmp gif tif tiff webp ppm pgm avif heic heif".split()  # noqa: SIM905
    )
    test_suffix = ".png"
    levels, low, high = 255, 0.0, 1.0

    def __init__(self, spec: ImageCard, card: Card) -> None:
        self.spec = spec
        self.shape = (spec.channels, *spec.size)
        self.changes = configured(CHANGES, card)

    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        try:
            with open_image(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                # A large JPEG decodes much faster at a fraction of its size.
                image.draft(None, (4 * max(self.spec.size),) * 2)
                ImageOps.exif_transpose(image, in_place=True)
                pixels = self._fit(image, fitted)
        except Image.DecompressionBombError:
            raise UnreadableError(f"over the limit of {MAX_PIXELS:,} pixels. Scale it down.") from None
        except Image.UnidentifiedImageError:
            raise UnreadableError("not an image in a known format. Save it as PNG or JPEG.") from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise UnreadableError(f"cannot be read as an image: {first_line(error)}") from error
        return self._batch(_in_units(pixels[None].transpose(0, 3, 1, 2)), fitted)

    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted:
        x = _in_units(channels_first(rows, self.shape))
        if x.shape[1:] != self.shape or (self.spec.resize is not None and not fitted):
            broken = ~x.flatten(1).isfinite().all(1)
            pictures = map(_picture, x.nan_to_num())
            x = _in_units(np.stack([self._fit(one, fitted) for one in pictures]).transpose(0, 3, 1, 2))
            x[broken] = torch.nan
        return self._batch(x, fitted)

    def _batch(self, x: Tensor, fitted: bool) -> Fitted:
        if self.spec.invert and not fitted:
            x = 1 - x
        return Fitted(x.contiguous(), np.full(len(x), self.shape[-1]))

    def _fit(self, image: Image.Image, fitted: bool) -> np.ndarray:
        image = _eight_bit(image).convert("L" if self.spec.channels == 1 else "RGB")
        height, width = self.spec.size
        resize = None if fitted else self.spec.resize
        if isinstance(resize, int):
            full = tuple(int(side * resize / min(image.size)) for side in image.size)
        else:
            full = resize[::-1] if resize else (width, height)
        left, top = (full[0] - width) // 2, (full[1] - height) // 2
        across, down = image.width / full[0], image.height / full[1]
        box = (left * across, top * down, (left + width) * across, (top + height) * down)
        box = (*box[:2], min(box[2], image.width), min(box[3], image.height))
        image = image.resize((width, height), Image.Resampling[self.spec.interpolation.upper()], box)
        return np.asarray(image).reshape(height, width, -1)

    def normalise(self, x: Tensor) -> Tensor:
        spec = self.spec
        if spec.channel_order == "bgr":
            x = x.flip(1)
        if (spec.scale, spec.mean, spec.std) != (1, (0,), (1,)):
            mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (spec.mean, spec.std))
            x = (x * spec.scale - mean) / std
        return x.permute(0, 2, 3, 1).contiguous() if spec.layout == "channels_last" else x

    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], dice: Tensor) -> Tensor:
        if any(name in amounts for name in GEOMETRY):
            x = warp(x, amounts, dice)
        for name, amount in amounts.items():
            if apply := self.changes[name].apply:
                x = apply(x, amount, dice)
        return x.clamp(0, 1)

    def support(self, x: Tensor) -> Tensor:
        return x.new_ones(len(x), 1, 1, 1)

    def sketch(self, x: Tensor) -> Tensor:
        coarse = F.adaptive_avg_pool2d(x, 7).flatten(1)
        return coarse - coarse.mean(1, keepdim=True)

    def export(self, x: Tensor) -> np.ndarray:
        return _bytes(x).permute(0, 2, 3, 1).squeeze(3).numpy()

    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        return _saved(_picture(x), "PNG")

    def preview(self, x: Tensor, length: int | None = None) -> Preview:
        return Preview(picture_uri(_picture(x)))

    def preview_file(self, file: Path) -> Preview:
        with open_image(file) as image:
            image.draft(None, (_LABELLING_SIDE,) * 2)
            upright = _eight_bit(ImageOps.exif_transpose(image)).convert("RGB")
        return Preview(picture_uri(upright, _LABELLING_SIDE))

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        change = after - before
        return 0.5 + 0.5 * change / change.abs().max().clamp_min(1e-9)


def open_image(file: Path | bytes) -> Image.Image:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=formats)


def picture_uri(image: Image.Image, side: int = _PREVIEW_SIDE) -> str:
    image.thumbnail((side, side))
    kind = "png" if max(image.size) <= 64 else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(_saved(image, kind)).decode()}"


def channels_first(rows: np.ndarray, expected: tuple[int, ...] | None = None) -> np.ndarray:
    if rows.ndim == 3:
        return rows[:, None]
    if rows.ndim == 4:
        if rows.shape[1:] == expected:
            return rows
        if rows.shape[3] <= min(4, rows.shape[1]):
            return rows.transpose(0, 3, 1, 2)
        if rows.shape[1] <= 4:
            return rows
    raise InputError(
        f"each input has shape {rows.shape[1:]}, which is not an image. "
        "Reshape the array to (N,H,W), (N,H,W,C) or (N,C,H,W)."
    )


def _in_units(rows: np.ndarray) -> Tensor:
    # NumPy, not torch: this runs beside the model, and torch would start a rival pool of threads.
    x = rows.astype(np.float32, order="C")
    if rows.dtype in (np.uint8, np.uint16):
        return torch.from_numpy(np.divide(x, np.iinfo(rows.dtype).max, out=x))
    finite = np.isfinite(x)
    low, high = float(x.min(where=finite, initial=0)), float(x.max(where=finite, initial=0))
    if rows.dtype.kind in "iu" and low >= 0 and high <= 255:
        return torch.from_numpy(x / 255)
    if low < -1e-4 or high > 1 + 1e-4:
        if low < -1e-4 or high < 8:
            cure = "They look already normalised. Undo that, and put the mean and std in the card."
        elif high <= 255.5:
            cure = "They look like 0..255. Divide by 255, or store them as uint8."
        else:
            cure = "Scale them to 0..1."
        raise InputError(f"values run from {low:.4g} to {high:.4g}, but must be in 0..1. {cure}")
    return torch.from_numpy(x.clip(0, 1, out=x, where=finite))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its values are outside the range of its type. Save it with 8 or 16 bits.")
        return Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _bytes(x: Tensor) -> Tensor:
    return (x.detach().cpu().clamp(0, 1) * 255).round().byte()


def _picture(x: Tensor) -> Image.Image:
    return Image.fromarray(_bytes(x).permute(1, 2, 0).squeeze(2).numpy())


def _saved(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()
