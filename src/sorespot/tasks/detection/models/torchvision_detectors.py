"""torchvision's detectors, built as they were for the weights that they are to take."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch import nn

from sorespot.core import notices
from sorespot.core.errors import import_extra
from sorespot.core.model import factories
from sorespot.core.model.checkpoints import State, differ_in_shape, saved_state
from sorespot.core.model.exported import Loaded
from sorespot.core.model.huggingface import distinct_names

_WITHOUT_EPS = (
    "fasterrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
)
"""With their COCO_V1 weights, torchvision sets the batch norms' eps to 0."""
_SSDLITE = "ssdlite320_mobilenet_v3_large"
_CLASS_LAYERS = ("cls_score.bias", "cls_logits.bias", "classification_head.module_list.0.bias", "module_list.0.1.bias")
_USUAL_CLASSES = 91


def card_keys(spec: str, arguments: Mapping[str, Any], weights: Path | None) -> dict[str, Any]:
    """The classes of the weights that the arguments name. With a file of weights, no backbone is downloaded."""
    models = import_extra("torchvision.models", "timm")
    name = spec.rpartition(":")[2]
    if name not in models.list_models(models.detection):
        return {}
    if not arguments.get("weights"):
        return {"arguments": {"weights_backbone": None}} if weights else {}
    categories = models.get_model_weights(name).verify(arguments["weights"]).meta["categories"]
    return {"classes": distinct_names(dict(enumerate(categories)))}


def _with_whole_tail() -> AbstractContextManager[Any]:
    """SSDLite halves its backbone's last layers unless it downloads ImageNet's weights, and has no argument for it."""
    ssdlite = import_extra("torchvision.models.detection.ssdlite", "timm")
    backbone = ssdlite.mobilenet_v3_large
    return patch.object(ssdlite, "mobilenet_v3_large", lambda **keys: backbone(**keys | {"reduced_tail": False}))


def _drop_eps(module: nn.Module, state: State) -> None:
    """Only frozen batch norms count no batches. They show that training began with torchvision's weights."""
    variances = [value for key, value in state.items() if key.endswith("running_var")]
    is_frozen = not any(key.endswith("num_batches_tracked") for key in state)
    if not is_frozen or not all(value.all() for value in variances):  # a variance of 0 needs an eps
        return
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = 0.0
    notices.skip(
        "the batch norms' eps",
        "it is taken to be 0, as for a model that began with COCO_V1. "
        "If yours began with only a backbone, give --arguments weights_backbone=IMAGENET1K_V1",
    )


def build(spec: str, folder: Path, arguments: Mapping[str, Any], weights: Path | None) -> Loaded:
    """The caller is to load the `weights`. They show the number of classes, SSDLite's tail and frozen batch norms."""
    loaded = factories.build(spec, folder, arguments)
    if not weights or arguments.get("weights") or arguments.get("weights_backbone", "the factory's own"):
        return loaded
    name = spec.rpartition(":")[2]
    own = loaded.module.state_dict()
    state = saved_state(weights, own)
    misfits = [key for key, value in state.items() if differ_in_shape(value, own.get(key))]
    classes = [len(state[key]) * _USUAL_CLASSES // len(own[key]) for key in misfits if key.endswith(_CLASS_LAYERS)]
    found = {"num_classes": classes[0]} if classes and "num_classes" not in arguments else {}
    has_whole_tail = name == _SSDLITE and any(key.startswith("backbone.") for key in misfits)
    if found or has_whole_tail:
        with _with_whole_tail() if has_whole_tail else nullcontext():
            loaded = factories.build(spec, folder, {**arguments, **found})
    if name in _WITHOUT_EPS:
        _drop_eps(loaded.module, state)
    return loaded
