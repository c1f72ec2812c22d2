"""Changes to photos that a phrase can name, each with the phrases that count as right for it."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps


@dataclass(frozen=True)
class Plant:
    change: Callable[[Image.Image, np.random.Generator], Image.Image]
    right: tuple[str, ...]


def _pixels(values):
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))


def _night(photo, _):
    return _pixels((np.asarray(photo) / 255) ** 1.8 * [70, 80, 115])


def _noise(photo, generator):
    return _pixels(np.asarray(photo) + generator.normal(0, 25, np.shape(photo)))


def _fog(photo, generator):
    thickness = _pixels(generator.uniform(120, 200, (4, 4))).resize(photo.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", photo.size, (205, 208, 212)), photo, thickness)


def _bordered(colour):
    return lambda photo, _: ImageOps.expand(photo, 24, colour).resize(photo.size)


def _watermark(photo, generator):
    mask = Image.new("L", photo.size)
    for top in range(int(generator.integers(30)), photo.height, 60):
        ImageDraw.Draw(mask).text((20, top), "© photobank.com", 150, ImageFont.load_default(22))
    return Image.composite(Image.new("RGB", photo.size, "white"), photo, mask.rotate(20))


def _date(photo, generator):
    text = f"{generator.integers(1998, 2012)}/{generator.integers(1, 13):02}/{generator.integers(1, 29):02}"
    ImageDraw.Draw(photo).text((110, 195), text, (255, 140, 0), ImageFont.load_default(19))
    return photo


def _square(photo, generator):
    left, top = generator.integers(20, 130, 2)
    ImageDraw.Draw(photo).rectangle((left, top, left + 70, top + 70), "black")
    return photo


def _ring(photo, generator):
    left, top = generator.integers(20, 110, 2)
    ImageDraw.Draw(photo).ellipse((left, top, left + 90, top + 80), outline="red", width=4)
    return photo


def _fence(photo, generator):
    draw = ImageDraw.Draw(photo)
    for start in range(-photo.width - int(generator.integers(32)), photo.width, 32):
        draw.line((start, 0, start + photo.width, photo.height), (150, 150, 150), 2)
        draw.line((start + photo.width, 0, start, photo.height), (150, 150, 150), 2)
    return photo


def _rain(photo, generator):
    mask = Image.new("L", photo.size)
    for left, top in generator.integers(-10, photo.width, (350, 2)).tolist():
        ImageDraw.Draw(mask).line((left, top, left + 3, top + 16), 130)
    return Image.composite(Image.new("RGB", photo.size, "white"), _pixels(np.asarray(photo) * 0.75), mask)


def _jpeg(photo, _):
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=6)
    return Image.open(file)


def _motion(photo, _):
    return _pixels(np.mean([np.roll(photo, shift, 1) for shift in range(-7, 8)], 0))


def _vignette(photo, _):
    distance = np.asarray(Image.radial_gradient("L").resize(photo.size))[..., None] / 200
    return _pixels(np.asarray(photo) * (1 - distance**2))


def _sketch(photo, _):
    return photo.convert("L").filter(ImageFilter.SMOOTH).filter(ImageFilter.CONTOUR)


_BLURRED = ("blurry", "out of focus")
TUNING = {
    "night": Plant(_night, ("at night", "at dusk", "dark and underexposed", "in dim light")),
    "blur": Plant(lambda photo, _: photo.filter(ImageFilter.GaussianBlur(3)), _BLURRED),
    "grey": Plant(lambda photo, _: photo.convert("L"), ("in black and white", "mostly grey")),
    "white border": Plant(_bordered("white"), ("with a white border", "in a picture frame")),
    "noise": Plant(_noise, ("grainy", "with digital noise")),
    "upside down": Plant(lambda photo, _: photo.rotate(180), ("upside down",)),
    "green cast": Plant(
        lambda photo, _: _pixels(np.asarray(photo) * [0.7, 1.1, 0.7]), ("with a green tint", "mostly green")
    ),
    "JPEG": Plant(_jpeg, ("with jpeg compression artifacts", "pixelated", "in low resolution")),
    "black square": Plant(_square, ("with a black square over it", "partly hidden")),
    "date": Plant(_date, ("with a date stamp", "with a text caption")),
}
UNSEEN = {
    "fog": Plant(_fog, ("in fog", "in haze", "in smoke", "with low contrast", "with faded colours")),
    "watermark": Plant(_watermark, ("with a watermark", "a stock photo")),
    "sepia": Plant(
        lambda photo, _: ImageOps.colorize(photo.convert("L"), (35, 20, 5), (255, 240, 205), (160, 120, 75)),
        ("in sepia", "an old photograph", "mostly brown"),
    ),
    "pixels": Plant(
        lambda photo, _: photo.reduce(7).resize(photo.size, Image.Resampling.NEAREST),
        ("pixelated", "in low resolution", "pixel art"),
    ),
    "negative": Plant(
        lambda photo, _: ImageOps.invert(photo), ("with inverted colours, like a negative", "in false colours")
    ),
    "overexposure": Plant(lambda photo, _: ImageEnhance.Brightness(photo).enhance(2.5), ("bright and overexposed",)),
    "motion": Plant(_motion, ("with motion blur", "moving fast", *_BLURRED)),
    "vignette": Plant(_vignette, ("with a dark vignette",)),
    "pen ring": Plant(_ring, ("with a circle drawn on it", "with pen scribbles")),
    "fence": Plant(_fence, ("behind a fence", "with a grid over it", "in a net", "in a cage", "behind bars")),
    "rain": Plant(_rain, ("in the rain", "in a storm")),
    "sketch": Plant(_sketch, ("a pencil sketch", "a line drawing")),
    "on its side": Plant(lambda photo, _: photo.rotate(90), ("rotated sideways", "tilted")),
    "black border": Plant(_bordered("black"), ("with a black border", "in a picture frame")),
}

OFFICE_DOMAINS = {
    "amazon": ("on a white background", "a product photo", "a stock photo", "in studio lighting"),
    "webcam": (
        "on a desk",
        "on a wooden table",
        "in an office",
        "from a webcam",
        "indoors",
        "in a classroom",
        "in a laboratory",
    ),
}
BAR_PLACES = {
    "climbing": ("on a rock cliff", "on rocks", "in the mountains"),
    "diving": ("underwater", "at sea"),
    "fishing": ("on a lake", "by a river", "at sea", "on a boat", "on a beach"),
    "racing": ("on a race track",),
    "throwing": ("on a playing field", "in a stadium", "on grass"),
    "pole vaulting": ("in the sky", "against a blue sky", "against clouds", "from below"),
}
"""Where each action is in BAR's training photos, and is not in its test photos."""
COCO_PLACES = {
    ("skis", "snowboard"): ("in the snow", "in falling snow", "on ice", "in the mountains"),
    ("surfboard", "boat"): (
        "at sea",
        "in the waves",
        "on a beach",
        "on a lake",
        "on a boat",
        "in a harbour",
        "by a river",
    ),
    ("toilet",): ("in a bathroom",),
    ("oven", "microwave", "refrigerator"): ("in a kitchen", "on a kitchen counter"),
    ("bed",): ("in a bedroom", "on a bed"),
    ("train",): ("on a railway",),
    ("bus", "traffic light"): ("on a city street", "with cars", "on a highway"),
    ("zebra", "giraffe", "elephant"): ("on the savanna", "at a zoo", "with an animal"),
    ("keyboard", "mouse"): ("on a desk", "in an office"),
}
"""Objects that give away where a photo was taken."""
