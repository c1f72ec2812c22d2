"""torchvision's factories, with the preprocessing and classes of the weights that their arguments name."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sorespot.core.errors import import_extra
from sorespot.core.model import factories
from sorespot.core.model.exported import Loaded
from sorespot.core.model.huggingface import distinct_names
from sorespot.core.model.weights import saved_class_count

PREFIX = "torchvision.models:"


def build(spec: str, folder: Path, keys: Mapping[str, Any], size: tuple[int, int] | None) -> Loaded:
    """`keys` are the card's, whose `weights` the caller is to load. `size` replaces the preset's."""
    models = import_extra("torchvision.models", "timm")
    name, arguments = spec.removeprefix(PREFIX), keys.get("arguments", {})
    loaded = factories.build(spec, folder, arguments)
    if name not in models.list_models(models):
        return loaded
    if not arguments.get("weights"):
        if keys.get("weights") and (count := saved_class_count(loaded.module, Path(keys["weights"]))):
            arguments = {"num_classes": count} | arguments
            return replace(factories.build(spec, folder, arguments), keys={"arguments": arguments})
        return loaded
    if {key.lower() for key in keys.get("image", ())} & {"scale", "mean", "std"}:  # the card states its own
        return loaded
    chosen = models.get_model_weights(name).verify(arguments["weights"])
    preset = chosen.transforms()
    (crop,), (resize,) = preset.crop_size, preset.resize_size
    image = {
        "channels": 3,
        "size": size or crop,
        "resize": resize * max(size or [crop]) // crop,
        "interpolation": preset.interpolation.value,
        "mean": preset.mean,
        "std": preset.std,
    }
    return replace(loaded, keys={"image": image, "classes": distinct_names(dict(enumerate(chosen.meta["categories"])))})
