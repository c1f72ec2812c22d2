"""Hugging Face image and audio classifiers, with classes and preprocessing from their configs."""

from collections import Counter
from typing import Any

from torch import nn

from sorespot.errors import InputError, first_line, import_extra

_DEFAULT_SECONDS = 4.0
_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def load(name: str) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the card keys that its configs imply. No code from the repository is run."""
    transformers = import_extra("transformers", "hf")
    transformers.utils.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        sees = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        auto = transformers.AutoModelForImageClassification if sees else transformers.AutoModelForAudioClassification
        module, loading = auto.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
        settings, _ = transformers.FeatureExtractionMixin.get_feature_extractor_dict(name)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"{name}: cannot be loaded as an image or audio classifier ({first_line(error)}). Check the name, "
            "and that it has a preprocessor_config.json. A model that needs remote code must be given as a factory."
        ) from error
    if untrained := sorted(key for key in loading["missing_keys"] if "masked_spec" not in key):
        raise InputError(f"{name}: has no weights for {untrained[0]}. Give a model that was trained to classify.")
    if not sees and (module.main_input_name != "input_values" or settings.get("feature_size", 1) != 1):
        raise InputError(f"{name}: takes spectrograms. Give a factory whose module computes them from a waveform.")
    medium = {"image": _image_keys(settings, config)} if sees else {"audio": _audio_keys(settings)}
    return module, {"classes": _class_names(config.id2label)} | medium


def _class_names(id2label: dict[int, str]) -> list[str]:
    """ImageNet has two classes called "crane"."""
    counts = Counter(id2label.values())
    return [name if counts[name] == 1 else f"{name} ({position})" for position, name in sorted(id2label.items())]


def _sides(size: Any) -> Any:
    if isinstance(size, dict):
        return size.get("shortest_edge") or [size["height"], size["width"]]
    return size


def _image_keys(settings: dict[str, Any], config: Any) -> dict[str, Any]:
    size = _sides(settings.get("size") or getattr(config, "image_size", 224))
    keys: dict[str, Any] = {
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
    if settings.get("do_normalize", True) and "image_mean" in settings:
        keys |= {"mean": settings["image_mean"], "std": settings["image_std"]}
    if settings.get("do_flip_channel_order") or settings.get("do_flip_channels"):
        keys["channel_order"] = "bgr"
    return keys


def _audio_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "sample_rate": settings.get("sampling_rate", 16000),
        "seconds": _DEFAULT_SECONDS,
        "normalize": settings.get("do_normalize", True),
    }
