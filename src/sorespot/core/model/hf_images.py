"""The card keys that reproduce a Hugging Face image processor, found by running it on made-up photos."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.errors import first_line
from sorespot.core.model.preprocessing import SAME_LEVELS, Keys, made_up_photos, note_gap, pixel_gap

Process = Callable[[np.ndarray], np.ndarray]
"""From a (height, width, channels) photo to the network's (channels, height, width) input."""

_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def image_keys(transformers: Any, name: str, config: Any) -> Keys:
    """Where no card gives the processor's pixels, the nearest one, and a notice."""
    settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    stated = _stated_keys(settings, config)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        gap, keys = _nearest_keys(partial(_pixels, processor), processor, stated)
    except Exception as error:  # a processor may object in any way
        notices.skip(
            "preprocessing",
            f"the image processor of {name} does not run ({first_line(error)}), so its settings were read and not "
            "compared with it. Check the card's [image]",
        )
        return stated
    note_gap(gap, type(processor).__name__)
    return keys


def _pixels(processor: Any, photo: np.ndarray) -> np.ndarray:
    return np.asarray(processor(photo, return_tensors="pt")["pixel_values"][0], np.float64)


def _sides(size: Any) -> Any:
    if isinstance(size, dict):
        return size.get("shortest_edge") or [size.get("height"), size.get("width")]
    return size


def _stated_keys(settings: Keys, config: Any) -> Keys:
    """What the settings usually mean. Fingerprints hold these keys, so they are preferred to equivalent ones."""
    size = _sides(settings.get("size") or getattr(config, "image_size", 224))
    keys: Keys = {
        "channels": getattr(config, "num_channels", 3),
        "size": size,
        "interpolation": _INTERPOLATIONS.get(settings.get("resample", 2), "bilinear"),
        "scale": round(255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1), 6),
    }
    if settings.get("crop_pct") and isinstance(size, int):
        if size < 384:  # from 384 up, these processors resize without cropping
            keys["resize"] = int(size / settings["crop_pct"])
    elif settings.get("crop_size") and settings.get("do_center_crop", True):
        keys |= {"resize": size, "size": _sides(settings["crop_size"])}
    if settings.get("do_normalize", True) and settings.get("image_mean") is not None:
        keys |= {"mean": settings["image_mean"], "std": settings.get("image_std", 1)}
    if settings.get("do_flip_channel_order") or settings.get("do_flip_channels"):
        keys["channel_order"] = "bgr"
    return keys


def _nearest_keys(process: Process, processor: Any, stated: Keys) -> tuple[float, Keys]:
    channels = stated["channels"]
    size = process(np.zeros((96, 96, channels), np.uint8)).shape[1:]
    colours = _colour_keys(process, channels)
    photos = list(made_up_photos(max(size), channels))
    wanted = [process(photo) for photo in photos]
    level = colours["scale"] / 255 / np.array(colours["std"]).reshape(-1, 1, 1)
    interpolation = _INTERPOLATIONS.get(getattr(processor, "resample", 2), "bilinear")
    measured = colours | {"channels": channels, "size": size, "interpolation": interpolation}
    if any(pixels.shape[1:] != size for pixels in wanted):
        return np.inf, measured | {"resize": max(size)}
    tried = []
    for keys in (stated, *(measured | resize for resize in _resizes(process, colours, channels))):
        for rounding in ({"crop_rounding": "down"}, {}) if "resize" in keys else ({},):
            tried.append((pixel_gap(keys | rounding, photos, wanted, level), keys | rounding))
        if min(gap for gap, _ in tried) <= SAME_LEVELS:
            break
    return min(tried, key=lambda attempt: attempt[0])


def _colour_keys(process: Process, channels: int) -> Keys:
    """From what becomes of black, and of each pure colour."""

    def centre(colour: np.ndarray) -> np.ndarray:
        pixels = process(np.full((96, 96, channels), colour, np.uint8))
        return np.asarray(pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2])

    black = centre(np.zeros(channels))
    rises = np.stack([centre(255 * colour) - black for colour in np.eye(channels)])
    scale = 255 if rises.max() > 100 else 1
    std = scale / rises.sum(0)
    mean = -black * std
    return {
        "scale": scale,
        "mean": [float(f"{value:.5g}") + 0 for value in mean],
        "std": [float(f"{value:.5g}") for value in std],
        "channel_order": "bgr" if rises[0].argmax() else "rgb",
    }


def _resizes(process: Process, colours: Keys, channels: int) -> Iterator[Keys]:
    """The slope that is left of a ramp from black to white says to what length it was scaled, within a pixel."""
    yield {}
    lengths = []
    for axis, ramp in enumerate(np.meshgrid(np.linspace(0, 255, 512), np.linspace(0, 255, 768), indexing="ij")):
        pixels = process(ramp.round().astype(np.uint8)[..., None].repeat(channels, 2))[0]
        line = pixels.take(pixels.shape[1 - axis] // 2, 1 - axis)[1:-1] * colours["std"][0] / colours["scale"]
        lengths.append(round(1 / max(np.polyfit(np.arange(len(line)), line, 1)[0], 1e-4)))
    for error in (0, -1, 1):
        yield {"resize": lengths[0] + error}
        yield {"resize": [length + error for length in lengths]}
