"""timm's models, with their own preprocessing and classes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model import preprocessing
from sorespot.core.model.checkpoints import USUAL_KEYS
from sorespot.core.model.huggingface import distinct_names
from sorespot.core.model.weights import class_counts, load_weights

_AS_TIMM_PREFERS = ("state_dict_ema", "model_ema", *USUAL_KEYS[1:])


def name_in(spec: str) -> str | None:
    """What `timm.create_model` calls the model, if the spec is one of timm's."""
    if spec.startswith("hf:timm/"):
        return f"hf-hub:{spec.removeprefix('hf:')}"
    folder = Path(spec.removeprefix("hf:").removeprefix("timm:"))
    with suppress(OSError, ValueError, TypeError):
        if {"architecture", "pretrained_cfg"} <= set(json.loads((folder / "config.json").read_bytes())):
            return f"local-dir:{folder}"
    # timm:create_model is a MODULE:FACTORY.
    return spec.removeprefix("timm:") if spec.startswith("timm:") and spec != "timm:create_model" else None


def load(
    name: str,
    headless: bool = False,
    arguments: Mapping[str, Any] | None = None,
    weights: Path | None = None,
    size: tuple[int, int] | None = None,
) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the card keys that its config implies. A `headless` one gives the pooled embedding.

    With `weights`, timm's own are not fetched. `size` replaces the config's.
    """
    timm = import_extra("timm", "timm")
    arguments = dict(arguments or {}) | ({"num_classes": 0} if headless else {})

    def create() -> Any:
        try:
            return timm.create_model(name, **{"pretrained": weights is None} | arguments).eval()
        except Exception as error:  # the hub, the registry and each architecture object in their own ways
            raise InputError(
                f"{name}: timm cannot load it ({first_line(error)}). "
                "Check the name against timm.list_pretrained(), and the card's [arguments]."
            ) from error

    module = create()
    if weights and "num_classes" not in arguments and (counts := class_counts(module, weights)):
        arguments["num_classes"] = counts[0]
        module = create()
    if weights:
        heads = module.pretrained_cfg.get("classifier") or ()
        unused = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads) if not module.num_classes)
        load_weights(module, weights, _AS_TIMM_PREFERS, unused)
    keys: dict[str, Any] = {"image": _image_keys(timm, module, arguments, size)}
    if headless:
        return module, keys
    if not module.num_classes:
        keys["task"] = "verification"
    elif module.num_classes == module.pretrained_cfg.get("num_classes"):
        keys |= {"classes": names} if (names := _class_names(timm, module)) else {}
    elif not weights and arguments.get("pretrained", True):
        raise InputError(f"{name}: has no weights for {module.num_classes} classes. Give your own with --weights.")
    return module, keys | ({"arguments": arguments} if arguments else {})


def _image_keys(timm: Any, module: Any, arguments: Mapping[str, Any], size: tuple[int, int] | None) -> dict[str, Any]:
    channels, *own_size = module.pretrained_cfg["input_size"]
    sides = size or arguments.get("img_size") or own_size
    channels = arguments.get("in_chans", channels)
    height, width = [sides] * 2 if isinstance(sides, int) else sides
    config = timm.data.resolve_data_config({"input_size": (channels, height, width)}, model=module)
    if channels == 1:  # the config's are for three colours
        config |= {key: [sum(config[key]) / len(config[key])] for key in ("mean", "std")}
    scaled = [int(side / config["crop_pct"]) for side in (height, width)]
    keys = {
        "channels": channels,
        "size": [height, width],
        "resize": scaled if config["crop_mode"] == "squash" or height != width else scaled[0],
        "interpolation": config["interpolation"],
        "mean": list(config["mean"]),
        "std": list(config["std"]),
    }
    if channels in (1, 3):  # the card refuses any other
        preprocessing.compare(keys, timm.data.create_transform(**config), "timm's transform")
    return keys


def _class_names(timm: Any, module: Any) -> list[str] | None:
    names = module.pretrained_cfg.get("label_names")
    if not names and (subset := timm.data.infer_imagenet_subset(module)):
        names = timm.data.ImageNetInfo(subset).label_descriptions()
    return distinct_names(dict(enumerate(names))) if names and len(names) == module.num_classes else None
