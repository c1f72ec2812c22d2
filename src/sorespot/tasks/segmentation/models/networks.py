"""Segmenters that take a tensor: PyTorch modules and ONNX files."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sorespot.core import notices, store
from sorespot.core.errors import InputError
from sorespot.core.model import Recipe, Subject
from sorespot.core.model.devices import copied
from sorespot.core.model.exported import Loaded
from sorespot.core.model.onnx_encoder import runtime_session
from sorespot.core.model.user_code import user_code_key
from sorespot.tasks.segmentation.data.masks import resized
from sorespot.tasks.segmentation.models.scores import answer_of
from sorespot.tasks.segmentation.models.segmenter import LONGEST_SIDE, Answer, Origin, Runnable
from sorespot.tasks.whole_photos.graphs import PhotoGraph
from sorespot.tasks.whole_photos.networks import fitted, in_channel_order, running, weights_of

_STRIDE = 32  # most networks take only sides that are multiples of this
_TRIAL_SIZE = (256, 192)
_VIEWED_SIZE = (256, 256)
_MAIN_OUTPUTS = ("out", "logits")
_ROUNDING = 1e-4


class Network(Runnable):
    _needs_padding = False
    _are_probabilities = False

    @abstractmethod
    def _output(self, x: Tensor) -> Tensor:
        """For a batch of one."""

    def _maps(self, x: Tensor) -> Tensor:
        """(channels, height, width), from an input with its channels first."""
        is_last = self.card.image.layout == "channels_last"
        given = x.permute(0, 2, 3, 1) if is_last else x
        with running(self.name, given):
            output = self._output(given.contiguous())
        if output.ndim not in (3, 4):
            raise InputError(f"{self.name}: gives {tuple(output.shape)} for a picture, and not a map for each class.")
        if output.ndim == 3:
            return output[:1]
        return output[0].permute(2, 0, 1) if is_last else output[0]

    def _maps_of_picture(self, picture: Image.Image) -> Tensor:
        """Without what lies over any padding."""
        spec = self.card.image
        if not spec.size and max(picture.size) > LONGEST_SIDE:
            notices.warn(f"pictures were scaled down to {LONGEST_SIDE} pixels for the model. Give its card a size.")
            picture = picture.copy()
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        x, factor, offset = fitted(picture, spec.model_copy(update={"layout": "channels_first"}))
        height, width = x.shape[2:]
        padding = (0, -width % _STRIDE, 0, -height % _STRIDE)
        may_pad = not spec.size and any(padding)
        if may_pad and self._needs_padding:
            x = F.pad(x, padding, mode="replicate")
        try:
            maps = self._maps(x)
        except InputError:
            if self._needs_padding or not may_pad:
                raise
            self._needs_padding = True
            return self._maps_of_picture(picture)
        scaling = np.array(maps.shape[:0:-1]) / x.shape[:1:-1]
        left, top = np.rint(offset * scaling).astype(int)
        right, bottom = np.rint((offset + factor * picture.size) * scaling).astype(int)
        return maps[:, top : max(bottom, top + 1), left : max(right, left + 1)]

    def try_out(self) -> None:
        """Runs it once, to count its classes and to see whether it gives probabilities."""
        pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
        maps = self._maps_of_picture(Image.fromarray(pixels).resize(_TRIAL_SIZE, Image.Resampling.NEAREST))
        if not maps.is_floating_point():
            if not self.card.classes:
                raise InputError(f"{self.name}: gives a class's number for each pixel. Name them with --classes.")
            self.name_classes(max(2, len(self.card.classes)))
            return
        self.name_classes(max(2, len(maps)))
        self._are_probabilities = self.card.output == "probabilities" if self.card.output else _lie_in_0_to_1(maps)

    def segment(self, picture: Image.Image, size: Sequence[int] | None = None) -> Answer | None:
        maps = self._maps_of_picture(in_channel_order(picture, self.card.image))
        size = picture.size if size is None else size
        if not maps.is_floating_point():
            if maps.min() < 0 or maps.max() >= len(self.names):
                raise InputError(f"{self.name}: gives the class {int(maps.max())}, which its card does not name.")
            return Answer(resized(maps[0].byte().cpu().numpy(), size), None)
        if not maps.isfinite().all():
            return None
        if self._are_probabilities and not _lie_in_0_to_1(maps):
            raise InputError(f'{self.name}: its outputs are no probabilities. Put output = "logits" in its card.')
        return answer_of(maps.float(), size, self._are_probabilities, self.card.threshold)


def _lie_in_0_to_1(maps: Tensor) -> bool:
    return bool(maps.min() >= -_ROUNDING and maps.max() <= 1 + _ROUNDING)


class OnnxSegmenter(Network):
    def __init__(self, graph: PhotoGraph, origin: Origin) -> None:
        super().__init__(origin)
        content = graph.model.SerializeToString()
        self.weights_fingerprint = store.fingerprint(graph.model.graph.SerializeToString())
        self.weight_count = len(content) // 4
        self._feed = graph.feed
        self._session = runtime_session(content, torch.device(origin.device))

    def _output(self, x: Tensor) -> Tensor:
        sides = self._feed.sides
        batch = x[0] if len(sides) == 3 else x.expand(sides[0] or 1, -1, -1, -1)
        output = torch.from_numpy(self._session.run(None, self._feed.of(batch.numpy()))[0])
        return output[None] if len(sides) == 3 else output


def _main_output(result: Any) -> Tensor:
    """As torchvision and Hugging Face name it, or else the first."""
    while not isinstance(result, Tensor):
        if isinstance(result, Mapping):
            result = [result[name] for name in (*_MAIN_OUTPUTS, *result) if name in result]
        result = result[0]
    return result


class _Pooled(nn.Module):
    """A segmenter as a model with a row of scores: their means over the picture."""

    def __init__(self, module: nn.Module, is_channels_last: bool) -> None:
        super().__init__()
        self.module = module
        self.is_channels_last = is_channels_last

    def forward(self, x: Tensor) -> Tensor:
        maps = _main_output(self.module(x)).float()
        means = maps.mean((1, 2) if self.is_channels_last or maps.ndim == 3 else (2, 3)).view(len(x), -1)
        return torch.cat([means, -means], 1)


class TorchSegmenter(Network):
    def __init__(self, loaded: Loaded, origin: Origin) -> None:
        super().__init__(origin)
        self._module = copied(loaded.module, origin.device).eval()
        self._imports = loaded.imports
        self.weights_fingerprint, self.weight_count = weights_of(self._module)
        self.code_key = user_code_key(loaded)

    @torch.no_grad()
    def _output(self, x: Tensor) -> Tensor:
        with self._imports():
            return _main_output(self._module(x.to(self.device)))

    def viewer(self) -> Subject:
        spec = self.card.image
        image = spec.model_dump(exclude={"fitting", "size"}) | {"size": spec.size or _VIEWED_SIZE}
        pooled = _Pooled(self._module, spec.layout == "channels_last")
        with self._imports():
            return Subject(Recipe(pooled, {"image": image, "output": "logits"}, self.device).opened().encoder())
