"""Telling a detector from other models, without loading it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sorespot.tasks.detection.models.graphs import DetectorGraph
from sorespot.tasks.detection.models.predictions import holds_boxes
from sorespot.tasks.whole_photos.specs import has_architecture, hub_name, predictions_path

TORCHVISION = "torchvision.models.detection"


def is_torchvisions(model: object) -> bool:
    return any(kind.__module__.startswith(TORCHVISION) for kind in type(model).__mro__)


def is_detector(model: Any, keys: Mapping[str, Any]) -> bool:
    if not (spec := keys.get("model")):
        return is_torchvisions(model)
    if (path := predictions_path(spec)) is not None:
        return holds_boxes(path)
    with suppress(OSError, ValueError, ImportError):  # loading it will say what is wrong
        if spec.lower().endswith(".onnx"):
            return DetectorGraph(Path(spec)).gives_boxes
        if name := hub_name(spec):
            return has_architecture(name, "ForObjectDetection")
    return bool(spec.startswith(TORCHVISION))
