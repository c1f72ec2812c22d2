"""Hugging Face's models for semantic segmentation."""

from typing import Any

from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model.huggingface import distinct_names, pretrained, without_progress_bars


def _image_keys(processor: Any) -> dict[str, Any]:
    """A processor that keeps a picture's shape leaves the model without a size."""
    keys: dict[str, Any] = {"scale": 255 * processor.rescale_factor if processor.do_rescale else 255}
    if getattr(processor, "do_normalize", False):
        keys |= {"mean": list(processor.image_mean), "std": list(processor.image_std)}
    if getattr(processor, "do_flip_channel_order", False):
        keys["channel_order"] = "bgr"
    size = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    if processor.do_resize and size.get("height"):
        keys["size"] = size["height"], size["width"]
    return keys


def load(name: str) -> tuple[Any, dict[str, Any]]:
    """The model, and the keys that its files imply. No code from the repository is run."""
    transformers = import_extra("transformers", "hf")
    try:
        with without_progress_bars(transformers):
            module, loading = pretrained(transformers.AutoModelForSemanticSegmentation, name)
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"{name}: cannot be loaded for semantic segmentation ({first_line(error)}). Check the name. For a model "
            "of another kind, such as Mask2Former, save its masks and give predictions:FOLDER."
        ) from error
    if untrained := sorted(key for key in loading["missing_keys"] if "num_batches" not in key):
        raise InputError(f"{name}: has no weights for {untrained[0]}. Give a model that was trained to segment.")
    keys = {"classes": distinct_names(module.config.id2label), "image": _image_keys(processor)}
    return module, keys | {"reduce_labels": bool(getattr(processor, "do_reduce_labels", False))}
