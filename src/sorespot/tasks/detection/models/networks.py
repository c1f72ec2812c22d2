"""Detectors that take a tensor: ONNX files, torchvision's and other PyTorch modules."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sorespot.core import notices, store
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model.exported import Loaded
from sorespot.core.model.huggingface import distinct_names
from sorespot.core.model.onnx_encoder import INPUT_TYPES, declared_sides, graph_input, runtime_session, stated_names
from sorespot.core.model.user_code import user_code_key
from sorespot.core.passes.answering import is_out_of_memory
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.card import Picture
from sorespot.tasks.detection.models.detector import Origin, Runnable
from sorespot.tasks.detection.models.formats import is_torchvisions
from sorespot.tasks.detection.models.outputs import Outputs, boxes_in

_PADDING = 114 / 255  # the grey that YOLO models are trained with
_SAME_OUTPUT = 1e-3  # relative and absolute


def fitted(picture: Image.Image, spec: Picture) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The model's input; and the factor and the offset that take a point of the picture into it."""
    pixels = np.atleast_3d(np.array(picture.convert("L") if spec.channels == 1 else picture))
    x, own = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, np.array(picture.size)
    whole = np.array(spec.size[::-1]) if spec.size else own
    sides = whole if spec.fitting == "stretch" else (own * (whole / own).min()).round().clip(1).astype(int)
    (left, top), (right, bottom) = ((whole - sides) // 2).tolist(), ((whole - sides + 1) // 2).tolist()
    # Without antialiasing, as OpenCV resizes for these models in training and in use.
    x = F.pad(F.interpolate(x, sides[::-1].tolist(), mode="bilinear"), (left, right, top, bottom), value=_PADDING)
    x = (x * spec.scale - torch.tensor(spec.mean).view(-1, 1, 1)) / torch.tensor(spec.std).view(-1, 1, 1)
    return x.permute(0, 2, 3, 1) if spec.layout == "channels_last" else x, sides / own, np.array([left, top])


class Network(Runnable):
    usual_layout = "xyxy"

    _takes_batches: bool | None = None
    """Known once it has been given one."""

    @abstractmethod
    def _outputs(self, x: Tensor) -> list[Outputs]:
        """For each input of the batch."""

    def _alone(self, x: Tensor) -> Outputs:
        try:
            return self._outputs(x.contiguous())[0]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"{self.name}: fails on an input of shape {tuple(x.shape)}: {first_line(error)}. "
                "Check size, channels and layout under [image]."
            ) from error

    def _is_alike_in_a_batch(self, inputs: Sequence[Tensor]) -> bool:
        """Many detectors are written for one photo, and fail on more, or answer only the first."""
        alone = self._alone(inputs[-1])
        try:
            each = self._outputs(torch.cat(list(inputs)))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        last = each[-1] if len(each) == len(inputs) else {}
        return last.keys() == alone.keys() and all(
            last[name].shape == values.shape and np.allclose(last[name], values, _SAME_OUTPUT, _SAME_OUTPUT, True)
            for name, values in alone.items()
        )

    def _of_one_shape(self, inputs: Sequence[Tensor]) -> list[Outputs]:
        if len(inputs) > 1 and self._takes_batches is None:
            self._takes_batches = self._is_alike_in_a_batch(inputs)
            if not self._takes_batches:
                notices.warn(f"{self.name}: does not answer a batch as it does one photo, so it runs on one at a time.")
        if len(inputs) > 1 and self._takes_batches:
            return self._outputs(torch.cat(list(inputs)))
        return [self._alone(x) for x in inputs]

    def _detect(self, pictures: Sequence[Image.Image]) -> list[Boxes | None]:
        """Only inputs of one shape share a batch, as padding would change a photo's boxes."""
        spec = self.card.image
        fits = [fitted(picture, spec) for picture in pictures]
        shapes = groupby((x for x, _, _ in fits), Tensor.size)
        outputs = [one for _, inputs in shapes for one in self._of_one_shape(list(inputs))]
        found = []
        for picture, own, (_, factor, offset) in zip(pictures, outputs, fits):
            boxes = boxes_in(own, self.card, spec.size[::-1] if spec.size else picture.size, self.name)
            found.append(None if boxes is None else boxes.moved(1 / factor, -offset / factor))
        return found


def _split(outputs: Outputs, size: int) -> list[Outputs]:
    """A batch of one may come back without its first axis."""
    if size == 1:
        return [outputs]
    return [{name: values[at : at + 1] for name, values in outputs.items()} for at in range(size)]


def onnx_keys(graph: Any, name: str) -> dict[str, Any]:
    """From its input's shape, and from the metadata of an Ultralytics export."""
    stated, sides = {entry.key: entry.value for entry in graph.metadata_props}, declared_sides(graph)[-3:]
    if stated.get("task") in ("pose", "obb"):
        raise InputError(f'{name}: is a model for "{stated["task"]}". Only upright boxes can be tested.')
    is_last = sides[2] in (1, 3) and sides[0] not in (1, 3)
    channels, *size = [sides[2], *sides[:2]] if is_last else sides
    image: dict[str, Any] = {"layout": "channels_last"} if is_last else {}
    image |= {"channels": 1} if channels == 1 else {}
    image |= {"scale": 255} if INPUT_TYPES.get(graph_input(graph).type.tensor_type.elem_type) is np.uint8 else {}
    if all(size) or "imgsz" in stated:
        image["size"] = size if all(size) else stated["imgsz"].strip("[]() ")
    return {"image": image} | ({"classes": names} if (names := stated_names(stated)) else {})


class OnnxDetector(Network):
    def __init__(self, graph: Any, origin: Origin) -> None:
        super().__init__(origin)
        content, given = graph.SerializeToString(), graph_input(graph)
        self.weights_fingerprint, self.weight_count = (
            store.fingerprint(graph.graph.SerializeToString()),
            len(content) // 4,
        )
        self._input, self._type = given.name, INPUT_TYPES.get(given.type.tensor_type.elem_type, np.float32)
        self._sides, self._session = declared_sides(graph), runtime_session(content, torch.device(origin.device))
        if len(self._sides) == 4 and self._sides[0] and not origin.batch_size:
            self._batch_size = self._sides[0]

    def _outputs(self, x: Tensor) -> list[Outputs]:
        # A graph may take one size of batch only, or a photo without a batch.
        batch = x[0] if len(self._sides) == 3 else x[torch.arange(self._sides[0] or len(x)) % len(x)]
        values = (batch.round() if self._type is np.uint8 else batch).numpy().astype(self._type)
        results = zip(self._session.get_outputs(), self._session.run(None, {self._input: values}))
        outputs = {output.name: result.astype(np.float32) for output, result in results}
        return _split(outputs, len(batch) if batch.ndim == 4 else 1)[: len(x)]


def weights_of(module: nn.Module) -> tuple[str, int]:
    """Their fingerprint, and their number."""
    state = {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}
    prints = (store.fingerprint(name, value.detach().cpu().float().numpy()) for name, value in sorted(state.items()))
    return store.fingerprint(*prints), sum(map(Tensor.numel, state.values()))


class TorchDetector(Network):
    def __init__(self, loaded: Loaded, origin: Origin) -> None:
        super().__init__(origin)
        self._module, self._imports = copy.deepcopy(loaded.module).to(origin.device).eval(), loaded.imports
        self.weights_fingerprint, self.weight_count = weights_of(self._module)
        self.prepares_its_input = is_torchvisions(self._module)
        self.numbers_are_positions = False
        self.code_key = user_code_key(loaded)

    @torch.no_grad()
    def _outputs(self, x: Tensor) -> list[Outputs]:
        with self._imports():
            result = self._module(x.to(self.device))
        while isinstance(result, list | tuple) and not isinstance(result[0], Mapping):
            result = result[0]
        if isinstance(result, list | tuple):  # as torchvision's answer
            return list(map(_arrays, result))
        return _split(_arrays(result if isinstance(result, Mapping) else {"output": result}), len(x))


def _arrays(named: Mapping[str, Any]) -> Outputs:
    return {name: value.float().cpu().numpy() for name, value in named.items() if isinstance(value, Tensor)}


def torchvision_keys(spec: str, arguments: Mapping[str, Any], weights: Path | None) -> dict[str, Any]:
    """The classes of the weights that the arguments name. With a file of weights, no backbone is downloaded."""
    models = import_extra("torchvision.models", "timm")

    name = spec.rpartition(":")[2]
    if name not in models.list_models(models.detection):
        return {}
    if not arguments.get("weights"):
        return {"arguments": {"weights_backbone": None}} if weights else {}
    categories = models.get_model_weights(name).verify(arguments["weights"]).meta["categories"]
    return {"classes": distinct_names(dict(enumerate(categories)))}
