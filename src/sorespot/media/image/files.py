"""From an image file to upright 8-bit pixels, in bounded memory."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, TiffImagePlugin

from sorespot.core.errors import UnreadableError, first_line

MAX_JPEG_PIXELS = 250_000_000
"""Above today's phone cameras. Only a JPEG can be decoded at a fraction of its size."""
MAX_PIXELS = 89_000_000
"""Just under Pillow's own limit. A decoded pixel costs up to 8 bytes."""
WHITES = (255, 4095, 65535)
"""The brightest value of 8, 12 and 16-bit data. Files of 16 and 32 bits hold any of them, and do not say which."""

_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_LARGE_PIXELS = 2**24  # larger images are decoded one at a time
_STRIP_PIXELS = 2**20  # converted at a time
_LIMIT_LIFTED = threading.Lock()

T = TypeVar("T")


def _open_jpeg(stream: IO[bytes]) -> Image.Image:
    """Pillow's limit is below a phone's photo. It is the caller's setting, so it is lifted only to read the header."""
    with _LIMIT_LIFTED:
        callers = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            return JpegImagePlugin.JpegImageFile(stream)
        finally:
            Image.MAX_IMAGE_PIXELS = callers


@contextmanager
def open_image(file: Path | bytes) -> Iterator[Image.Image]:
    """Only the header is read. Whatever goes wrong with the file inside the block is an `UnreadableError`."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that lies on its side.
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            is_jpeg = stream.read(3) == b"\xff\xd8\xff"
            stream.seek(0)
            Image.init()
            formats = [name for name in _FORMATS if name in Image.OPEN]
            image = _open_jpeg(stream) if is_jpeg else Image.open(stream, formats=formats)
            if image.width * image.height > (limit := MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
                raise UnreadableError(f"over the limit of {limit:,} pixels. Scale it down.")
            yield image
    except UnreadableError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        limit = min(MAX_PIXELS, Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        raise UnreadableError(f"over the limit of {limit:,} pixels. Scale it down.") from None
    except Image.UnidentifiedImageError:
        raise UnreadableError("not an image in a known format. Save it as PNG or JPEG.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableError(f"cannot be read as an image: {first_line(error)}") from error


def upright(file: Path | bytes, side: int, use: Callable[[Image.Image, tuple[int, int]], T]) -> T:
    """What `use` makes of the picture, which a JPEG shrinks to no less than `side`, and of its true size."""
    with open_image(file) as image:
        size = image.size
        pixels = image.width * image.height
        image.draft(None, (min(side, min(size) // 2) if pixels > MAX_PIXELS else side,) * 2)
        drafted = image.size

        def decode() -> T:
            with closing(image):
                ImageOps.exif_transpose(image, in_place=True)
                return use(image, size if image.size == drafted else size[::-1])

        # A progressive JPEG is held whole, however small it comes out.
        if (pixels if image.info.get("progressive") else image.width * image.height) <= _LARGE_PIXELS:
            return decode()
        try:
            return _decoder_of_large_images(os.getpid()).submit(decode).result()
        except MemoryError:
            raise UnreadableError(f"its {pixels:,} pixels do not fit in memory. Scale it down.") from None


@cache
def _decoder_of_large_images(process: int) -> ThreadPoolExecutor:
    """One thread a process. A lock would not do: the allocator keeps freed memory for the thread that used it."""
    return ThreadPoolExecutor(1)


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def white_of(image: Image.Image) -> int:
    """The first of `WHITES` that no pixel of a deep image exceeds."""
    brightest = max(np.asarray(strip).max() for _, strip in _strips(image))
    return next((white for white in WHITES if brightest <= white), WHITES[-1])


def eight_bit(image: Image.Image, mode: str, least_white: int = WHITES[0]) -> Image.Image:
    """In the mode L or RGB, with transparency made white."""
    if image.mode == mode and not image.has_transparency_data:
        return image
    white = max(least_white, white_of(image)) if is_deep(image) else 1
    if image.width * image.height <= _STRIP_PIXELS:
        return _converted(image, mode, white)
    whole = Image.new(mode, image.size)
    for top, strip in _strips(image):
        whole.paste(_converted(strip, mode, white), (0, top))
    return whole


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Converting takes several copies, so it is done on a few rows at a time."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _converted(image: Image.Image, mode: str, white: int) -> Image.Image:
    if is_deep(image) or image.mode == "F":
        values = np.asarray(image, np.float32) / white
        if not 0 <= values.min() <= values.max() <= 1:
            expected = "0..1, where floats belong" if image.mode == "F" else f"0..{WHITES[-1]}"
            raise ValueError(f"its values are outside {expected}. Save it with 8 or 16 bits.")
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def as_file(image: Image.Image) -> bytes:
    """A caller's picture as a lossless file."""
    buffer = io.BytesIO()
    try:
        if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tile and image.filename:
            frame = image.tell()  # not loaded yet, and loading it by name may scramble it
            image = Image.open(io.BytesIO(Path(str(image.filename)).read_bytes()))
            image.seek(frame)
        if image.format == "JPEG" and image.width * image.height > MAX_PIXELS and getattr(image, "tile", None):
            stream = image.fp  # type: ignore[attr-defined]
            stream.seek(0)
            return stream.read()
        image.load()  # a TIFF turns upright as it loads, and then drops its orientation
        if image.mode in ("I", "F"):
            image.copy().save(buffer, "TIFF")
        else:
            picture = image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV", "LAB", "RGBX") else image
            picture.save(buffer, "PNG", compress_level=0, exif=image.getexif())
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableError(f"cannot be read as an image: {first_line(error)}") from error
    return buffer.getvalue()
