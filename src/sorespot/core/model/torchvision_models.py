"""torchvision's factories, with the preprocessing and classes of the weights that their arguments name."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sorespot.core import notices
from sorespot.core.card import validated
from sorespot.core.errors import import_extra
from sorespot.core.model import factories
from sorespot.core.model.exported import Loaded
from sorespot.core.model.huggingface import distinct_names
from sorespot.core.model.weights import class_counts, fits

PREFIX = "torchvision.models:"
_RESCALING = ("inception_v3", "googlenet")
"""With torchvision's weights they rescale their input, which no checkpoint records."""
_IMAGENET_MEAN = (0.485, 0.456, 0.406)


def _for_own_weights(spec: str, folder: Path, keys: Mapping[str, Any], weights: Path) -> Loaded:
    """With the arguments that the model most likely had when it was fine-tuned."""
    given = keys.get("arguments", {})
    found = dict[str, Any]()
    if rescales := spec.removeprefix(PREFIX) in _RESCALING:
        found["init_weights"] = False
        mean = validated({"image": {"size": 1} | keys.get("image", {})}, spec).image.mean  # type: ignore[union-attr]
        if "transform_input" not in given and mean in (_IMAGENET_MEAN, (0,)):
            found["transform_input"] = True
            notices.skip(
                "transform_input",
                "it is taken to be on, as for a model that began with torchvision's weights. "
                "If yours was trained from nothing, give --arguments transform_input=false",
            )
    loaded = factories.build(spec, folder, found | given)
    if counts := class_counts(loaded.module, weights):
        loaded = factories.build(spec, folder, (found := found | {"num_classes": counts[0]}) | given)
    if rescales and not fits(loaded.module, weights):  # the auxiliary heads have no part in an answer
        loaded = factories.build(spec, folder, (found := found | {"aux_logits": False}) | given)
    return replace(loaded, keys={"arguments": found} if found else {})


def build(spec: str, folder: Path, keys: Mapping[str, Any], size: tuple[int, int] | None) -> Loaded:
    """`keys` are the card's, whose `weights` the caller is to load. `size` replaces the preset's."""
    models = import_extra("torchvision.models", "timm")
    name = spec.removeprefix(PREFIX)
    arguments = keys.get("arguments", {})
    is_known = name in models.list_models(models)
    if is_known and keys.get("weights") and not arguments.get("weights"):
        return _for_own_weights(spec, folder, keys, Path(keys["weights"]))
    loaded = factories.build(spec, folder, arguments)
    if not is_known or not arguments.get("weights"):
        return loaded
    if {key.lower() for key in keys.get("image", ())} & {"scale", "mean", "std"}:  # the card states its own
        return loaded
    chosen = models.get_model_weights(name).verify(arguments["weights"])
    preset = chosen.transforms()
    (crop,) = preset.crop_size
    (resize,) = preset.resize_size
    image = {
        "channels": 3,
        "size": size or crop,
        "resize": resize * max(size or [crop]) // crop,
        "interpolation": preset.interpolation.value,
        "mean": preset.mean,
        "std": preset.std,
    }
    return replace(loaded, keys={"image": image, "classes": distinct_names(dict(enumerate(chosen.meta["categories"])))})
