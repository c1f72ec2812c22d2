"""Images: (batch, channels, height, width) in 0..1, on the grid of an 8-bit PNG."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sorespot.core import notices
from sorespot.core.card import Card, ImageCard
from sorespot.core.errors import InputError, UnreadableError
from sorespot.core.medium import Fitted, Medium, Preview, Property, encoded, picture_uri
from sorespot.core.medium.changes import configured
from sorespot.core.medium.conditions import Condition
from sorespot.core.search.trigger_search import Rounds, TriggerSearch
from sorespot.media.image.backdoors import searched
from sorespot.media.image.camera import camera_changes
from sorespot.media.image.changes import CHANGES, GEOMETRY, warp
from sorespot.media.image.copies import PictureCopies
from sorespot.media.image.files import MAX_PIXELS, WHITES, as_file, eight_bit, is_deep, open_image, upright, white_of
from sorespot.media.image.properties import ARTEFACT_WORDS, colour_casts, of_images
from sorespot.media.image.views import VIEWS

_PLAIN_SIDE = 14
_ARTEFACT = "! "


def _phrase_lines() -> list[str]:
    lines = resources.files(__name__).joinpath("phrases.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


class Images(Medium):
    name = "image"
    suffixes = frozenset(
        f".{suffix}"
        for suffix in "png jpg jpeg jpe jfif mpo jp2 j2k bmp gif tif tiff webp ppm pgm pbm pnm avif heic heif".split()  # noqa: SIM905
    )
    test_suffix = ".png"
    levels = 255
    low = 0.0
    high = 1.0
    shape_keys = frozenset({"channels", "size"})
    spec: ImageCard
    views = VIEWS
    encoders: ClassVar = {
        "hf:google/siglip-base-patch16-224": "0.8 GB, Apache-2.0",
        "hf:facebook/dinov2-small": "0.1 GB, Apache-2.0",
    }
    blind_spots = ("triggers that differ for each input", "triggers as large as an object")

    def __init__(self, spec: ImageCard, card: Card) -> None:
        self.copies = PictureCopies(spec.size)
        self.spec = spec
        self.shape = (spec.channels, *spec.size)
        self.changes = configured(CHANGES | camera_changes(self.shape), card)
        self._format_1 = False
        self._white: int | None = None
        """Of the data's 16 and 32-bit files, where some were seen."""

    @classmethod
    def as_file(cls, value: Any) -> bytes | None:
        return as_file(value) if isinstance(value, Image.Image) else None

    @classmethod
    def recognised(cls, examples: Sequence[Any]) -> list[Any]:
        shapes = [
            channels_first(one[None]).shape[1:] for one in examples if isinstance(one, np.ndarray) and one.ndim > 1
        ]
        for file in (one for one in examples if not isinstance(one, np.ndarray)):
            with suppress(UnreadableError), open_image(file) as picture:  # reading proper will name it
                shapes.append((1 if picture.mode[0] in "1LIF" else 3, picture.height, picture.width))
        return shapes

    @classmethod
    def suggested_keys(
        cls, found: Sequence[Any], stated: Mapping[str, Any], mixed: bool, embeds: bool
    ) -> dict[str, Any]:
        sizes = Counter(shape[1:] for shape in found)
        keys: dict[str, Any] = {"channels": 3 if any(shape[0] > 2 for shape in found) else 1}
        return {"image": keys | ({"size": sizes.most_common(1)[0][0]} if mixed or len(sizes) == 1 else {})}

    @property
    def phrases(self) -> Mapping[str, Sequence[str]]:
        wordings = (line.removeprefix(_ARTEFACT).split(" | ") for line in _phrase_lines())
        return {phrase: others for phrase, *others in wordings}

    @property
    def artefacts(self) -> Collection[str]:
        marked = (line.removeprefix(_ARTEFACT) for line in _phrase_lines() if line.startswith(_ARTEFACT))
        return {line.split(" | ")[0] for line in marked} | ARTEFACT_WORDS

    def conditions(self) -> list[Condition]:
        side = min(self.spec.size)
        # Between a fixed width in pixels, which large images shrug off, and a fixed share, which small ones do.
        step = max(0.1, round(side**0.5 / 15, 1))
        widths = tuple(round(step * n, 1) for n in (1, 2, 3, 4, 6))
        return [
            Condition("blur", "blur", "Gaussian σ, in pixels", widths, 1 / side),
            Condition("darkness", "brightness", "% darker", (30, 50, 65, 80, 90), -0.01, 1),
            Condition("noise", "noise", "Gaussian σ, of 255 levels", (5, 10, 20, 35, 50), 1 / 255),
            Condition("jpeg", "jpeg", "JPEG quality", (70, 50, 30, 15, 5)),
            Condition("rotation", "rotate", "degrees", (5, 10, 20, 30, 45)),
        ]

    def backdoors(self, search: TriggerSearch, hints: Sequence[Tensor], effort: float) -> Rounds | None:
        return searched(search, hints, effort)

    def plain_view(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, (min(_PLAIN_SIDE, x.shape[2]), min(_PLAIN_SIDE, x.shape[3]))).flatten(1)

    def as_in_format_1(self) -> Medium:
        if self.spec.resize is None and self._white in (None, WHITES[-1]):
            return self
        earlier = copy.copy(self)
        earlier._format_1 = True
        earlier._white = WHITES[-1]
        return earlier

    def suited_to(self, examples: Iterable[Path | bytes | np.ndarray], name: str) -> Medium:
        whites = []
        arrays = []
        for example in examples:
            if isinstance(example, np.ndarray):
                arrays.append(example)
                continue
            with suppress(UnreadableError), open_image(example) as header:  # reading proper will name it
                if is_deep(header):
                    whites.append(upright(example, 1, lambda image, _: white_of(image)))
        if arrays:
            self._doubt_arrays(arrays, name)
        if not whites:
            return self
        # One scale for all, so that a dark picture stays darker than the rest.
        suited = copy.copy(self)
        suited._white = white = max(whites)
        if white < WHITES[-1]:
            notices.warn(
                f"{name}: its 16 or 32-bit images seem to hold {white.bit_length()}-bit data, so {white} is read as "
                "white. If the model was trained on another scale, save them with 8 bits, as it saw them."
            )
        return suited

    def _doubt_arrays(self, arrays: list[np.ndarray], name: str) -> None:
        size = self.spec.size
        resize = self.spec.resize
        crops = resize not in (None, size, min(size))
        if crops and all(size in (array.shape[:2], array.shape[-2:]) for array in arrays):
            notices.warn(
                f"{name}: its images are already the model's {size[0]}x{size[1]}, and the card's resize enlarges and "
                "crops them. If they were cropped before, remove resize from the card. "
                "Give generated tests as their run folder, their tests.npz or the result's own x."
            )
        if all(array.dtype == np.uint16 for array in arrays) and 0 < max(a.max() for a in arrays) <= WHITES[1]:
            notices.warn(
                f"{name}: uint16 is read as 0..65535, but these images stay below 4096, and so are almost black. "
                "Divide them by their white, such as 4095 for 12-bit data, and give floats."
            )

    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        # A large JPEG decodes much faster at a fraction of its size.
        pixels, size = upright(
            file, 4 * max(self.spec.size), lambda image, size: (self._fit(image, fitted, size), size)
        )
        return self._batch(_in_units(pixels[None].transpose(0, 3, 1, 2)), fitted, np.array([size]))

    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted:
        x = _in_units(channels_first(rows, self.shape))
        if x.shape[1:] != self.shape or (self.spec.resize is not None and not fitted):
            broken = ~x.flatten(1).isfinite().all(1)
            pictures = map(_picture, x.nan_to_num())
            x = _in_units(np.stack([self._fit(one, fitted, one.size) for one in pictures]).transpose(0, 3, 1, 2))
            x[broken] = torch.nan
        return self._batch(x, fitted)

    def _batch(self, x: Tensor, fitted: bool, sizes: np.ndarray | None = None) -> Fitted:
        if self.spec.invert and not fitted:
            x = 1 - x
        return Fitted(x.contiguous(), np.full(len(x), self.shape[-1]), sizes)

    def _fit(self, image: Image.Image, fitted: bool, true_size: tuple[int, int]) -> np.ndarray:
        """As torchvision's `Resize` and `CenterCrop`."""
        image = eight_bit(image, "L" if self.spec.channels == 1 else "RGB", self._white or WHITES[0])
        height, width = self.spec.size
        sides = image.size if self._format_1 else true_size
        resize = None if fitted else self.spec.resize
        if isinstance(resize, int):
            full = int(sides[0] * resize / min(sides)), int(sides[1] * resize / min(sides))
        else:
            full = resize[::-1] if resize else (width, height)
        left = self._half(full[0] - width)
        top = self._half(full[1] - height)
        resampling = Image.Resampling[self.spec.interpolation.upper()]
        if self.spec.interpolation == "nearest" and full[0] * full[1] <= MAX_PIXELS and not self._format_1:
            # Resampling the crop alone is cheaper, but breaks ties between two pixels another way.
            image = image.resize(full, resampling).crop((left, top, left + width, top + height))
        else:
            across = image.width / full[0]
            down = image.height / full[1]
            right = min((left + width) * across, image.width)
            bottom = min((top + height) * down, image.height)
            image = image.resize((width, height), resampling, (left * across, top * down, right, bottom))
        return np.asarray(image).reshape(height, width, -1)

    def _half(self, margin: int) -> int:
        return margin // 2 if self._format_1 or self.spec.crop_rounding == "down" else round(margin / 2)

    def taken_from(self, other: Medium, x: Tensor, lengths: np.ndarray) -> Tensor:
        if x.shape[1] > self.spec.channels:
            return super().taken_from(other, x, lengths)
        if x.shape[2:] != self.spec.size:
            x = F.interpolate(x, self.spec.size, mode="bicubic", antialias=True).clamp(0, 1)
        return x.expand(-1, self.spec.channels, -1, -1)

    def normalise(self, x: Tensor) -> Tensor:
        spec = self.spec
        if spec.channel_order == "bgr":
            x = x.flip(1)
        if (spec.scale, spec.mean, spec.std) != (1, (0,), (1,)):
            mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (spec.mean, spec.std))
            x = (x * spec.scale - mean) / std
        return x.permute(0, 2, 3, 1).contiguous() if spec.layout == "channels_last" else x

    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], draws: Tensor) -> Tensor:
        if any(name in amounts for name in GEOMETRY):
            x = warp(x, amounts, draws)
        for name, amount in amounts.items():
            if apply := self.changes[name].apply:
                x = apply(x, amount, draws)
        return x.clamp(0, 1)

    def support(self, x: Tensor) -> Tensor:
        return x.new_ones(len(x), 1, 1, 1)

    def sketch(self, x: Tensor) -> Tensor:
        coarse = F.adaptive_avg_pool2d(x, 7).flatten(1)
        return coarse - coarse.mean(1, keepdim=True)

    def measured(self, x: Tensor, lengths: np.ndarray, sizes: np.ndarray | None) -> dict[Property, Tensor]:
        return of_images(x, sizes)

    def casts(self, x: Tensor) -> dict[Property, Tensor]:
        return colour_casts(x)

    def export(self, x: Tensor) -> np.ndarray:
        return _bytes(x).permute(0, 2, 3, 1).squeeze(3).numpy()

    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        return encoded(_picture(x), "PNG")

    def preview(self, x: Tensor, length: int | None = None) -> Preview:
        return Preview(picture_uri(_picture(x)))

    def thumbnail(self, x: Tensor, length: int | None, side: int) -> Preview:
        return Preview(picture_uri(_picture(x), side))

    def highlighted(self, x: Tensor, heat: Tensor, length: int) -> Preview | None:
        if heat.ndim != 2:
            return None
        heat = F.interpolate(heat[None, None], x.shape[1:], mode="bilinear")[0]
        shown = x.expand(3, -1, -1) if len(x) == 1 else x[:3]
        glow = 0.3 * heat * torch.tensor([1, 0.75, 0]).view(3, 1, 1)
        return self.preview(shown * (0.25 + 0.6 * heat) + glow) if len(shown) == 3 else None

    def preview_file(self, file: Path, side: int) -> Preview:
        def shown(image: Image.Image, _: object) -> str:
            return picture_uri(eight_bit(image, "RGB", self._white or WHITES[0]), side)

        return Preview(upright(file, side, shown))

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        change = after - before
        return 0.5 + 0.5 * change / change.abs().max().clamp_min(1e-9)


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
    low = float(x.min(where=finite, initial=0))
    high = float(x.max(where=finite, initial=0))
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


def _bytes(x: Tensor) -> Tensor:
    return (x.detach().cpu().clamp(0, 1) * 255).round().byte()


def _picture(x: Tensor) -> Image.Image:
    return Image.fromarray(_bytes(x).permute(1, 2, 0).squeeze(2).numpy())
