"""Detectors that take a tensor: ONNX files, torchvision's and other PyTorch modules."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sorespot.core import notices, store
from sorespot.core.model.devices import copied, is_out_of_memory
from sorespot.core.model.exported import Loaded
from sorespot.core.model.onnx_encoder import runtime_session
from sorespot.core.model.user_code import user_code_key
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.models.detector import Origin, Runnable
from sorespot.tasks.detection.models.formats import is_torchvisions
from sorespot.tasks.detection.models.graphs import DetectorGraph
from sorespot.tasks.detection.models.grids import are_yolox_rows
from sorespot.tasks.detection.models.layouts import Answer, Outputs
from sorespot.tasks.detection.models.outputs import boxes_in, by_photo
from sorespot.tasks.whole_photos.networks import fitted, running, weights_of

_YOLOX_PIXELS = {"scale": 255.0, "channel_order": "bgr"}
_SAME_OUTPUT = 1e-3  # relative and absolute


class Network(Runnable):
    usual_layout = "xyxy"

    _is_rt_detr = False
    _is_centred = True
    """Otherwise a photo lies in the top left corner of its padding."""
    _takes_batches: bool | None = None
    """Known once it has been given one."""

    @abstractmethod
    def _outputs(self, x: Tensor) -> list[Outputs]:
        """For each input of the batch."""

    def _alone(self, x: Tensor) -> Outputs:
        with running(self.name, x):
            return self._outputs(x.contiguous())[0]

    def _run_on(self, picture: Image.Image) -> None:
        """Its outputs are not read: a picture without objects may leave their layout open."""
        self._alone(fitted(picture, self.card.image)[0])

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
        fits = [fitted(picture, spec, self._is_centred) for picture in pictures]
        shapes = groupby((x for x, _, _ in fits), Tensor.size)
        outputs = [one for _, inputs in shapes for one in self._of_one_shape(list(inputs))]
        found = []
        for picture, own, (_, factor, offset) in zip(pictures, outputs, fits):
            size = spec.size[::-1] if spec.size else picture.size
            boxes = boxes_in(Answer(own, self.card, size, self._is_rt_detr), self.name)
            found.append(None if boxes is None else boxes.moved(1 / factor, -offset / factor))
        return found


class OnnxDetector(Network):
    def __init__(self, graph: DetectorGraph, origin: Origin) -> None:
        super().__init__(origin)
        content = graph.model.SerializeToString()
        self.weights_fingerprint = store.fingerprint(graph.model.graph.SerializeToString())
        self.weight_count = len(content) // 4
        self.numbers_are_positions = not graph.is_tensorflows
        self._is_rt_detr = graph.is_rt_detr
        self.code_key = f"RT-DETR: {graph.is_rt_detr}"  # the fingerprint holds no metadata
        self._feed = graph.feed
        self._session = runtime_session(content, torch.device(origin.device))
        sides = graph.feed.sides
        if len(sides) == 4 and sides[0] and not origin.batch_size:
            self._batch_size = sides[0]
        if self._is_yolox():
            self._feed_as_yolox()

    def _is_yolox(self) -> bool:
        """Its exports have no metadata, and are known by their offsets from a grid."""
        size = self.card.image.size
        if not size or len(self._session.get_outputs()) != 1:
            return False
        (values,) = self._alone(fitted(Image.new("RGB", size[::-1]), self.card.image)[0]).values()
        return values.ndim == 3 and are_yolox_rows(values[0], size[::-1])

    def _feed_as_yolox(self) -> None:
        """As it is trained. A card with a mean or a std is of its first release, which took normalised RGB."""
        self._is_centred = False
        stated = self.card.image.model_fields_set
        if not stated & {"mean", "std"}:
            unstated = {key: value for key, value in _YOLOX_PIXELS.items() if key not in stated}
            self.card = self.card.amended({"image": unstated})

    def _outputs(self, x: Tensor) -> list[Outputs]:
        # A graph may take one size of batch only, or a photo without a batch.
        sides = self._feed.sides
        batch = x[0] if len(sides) == 3 else x[torch.arange(sides[0] or len(x)) % len(x)]
        results = zip(self._session.get_outputs(), self._session.run(None, self._feed.of(batch.numpy())))
        outputs = {output.name: result.astype(np.float32) for output, result in results}
        return by_photo(outputs, len(batch) if batch.ndim == 4 else 1)[: len(x)]


class TorchDetector(Network):
    def __init__(self, loaded: Loaded, origin: Origin) -> None:
        super().__init__(origin)
        self._module = copied(loaded.module, origin.device).eval()
        self._imports = loaded.imports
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
        return by_photo(_arrays(result if isinstance(result, Mapping) else {"output": result}), len(x))


def _arrays(named: Mapping[str, Any]) -> Outputs:
    return {name: value.float().cpu().numpy() for name, value in named.items() if isinstance(value, Tensor)}
