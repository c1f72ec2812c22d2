"""Telling a detector from other models, without loading it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sorespot.core.errors import import_extra
from sorespot.core.model.onnx_encoder import read_graph
from sorespot.core.model.recorded import PREFIX
from sorespot.tasks.detection.models.predictions import holds_boxes

TORCHVISION = "torchvision.models.detection"
_BOX_TASKS = ("detect", "segment", "pose", "obb")  # as Ultralytics names them
_FEWEST_ROWS = 20


def predictions_path(spec: str) -> str | None:
    return spec[len(PREFIX) :].strip() if spec.lower().startswith(PREFIX) else None


def hub_name(spec: str) -> str | None:
    return spec.removeprefix("hf:") if spec.startswith("hf:") or (Path(spec) / "config.json").is_file() else None


def is_torchvisions(model: object) -> bool:
    return any(kind.__module__.startswith(TORCHVISION) for kind in type(model).__mro__)


def _gives_boxes(graph: Any) -> bool:
    if any(entry.key == "task" and entry.value in _BOX_TASKS for entry in graph.metadata_props):
        return True
    names = [output.name.lower() for output in graph.graph.output]
    sides = [side.dim_value for side in graph.graph.output[0].type.tensor_type.shape.dim]
    has_names = any(entry.key == "names" for entry in graph.metadata_props)
    return any("box" in name for name in names) or (has_names and len(sides) == 3 and max(sides) > _FEWEST_ROWS)


def is_detector(model: Any, keys: Mapping[str, Any]) -> bool:
    if not (spec := keys.get("model")):
        return is_torchvisions(model)
    if (path := predictions_path(spec)) is not None:
        return holds_boxes(path)
    with suppress(OSError, ValueError, ImportError):  # loading it will say what is wrong
        if spec.lower().endswith(".onnx"):
            return _gives_boxes(read_graph(Path(spec)))
        if name := hub_name(spec):
            config = import_extra("transformers", "hf").PretrainedConfig.get_config_dict(name)[0]
            return any(kind.endswith("ForObjectDetection") for kind in config.get("architectures") or ())
    return bool(spec.startswith(TORCHVISION))
