"""A photo as a network takes it, and what tells one network from another."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sorespot.core import store
from sorespot.core.errors import InputError, first_line
from sorespot.core.model.devices import is_out_of_memory
from sorespot.tasks.whole_photos.card import Picture

_PADDING = 114 / 255  # the grey that YOLO models are trained with


def in_channel_order(picture: Image.Image, spec: Picture) -> Image.Image:
    return Image.merge("RGB", picture.split()[::-1]) if spec.channel_order == "bgr" else picture


def fitted(picture: Image.Image, spec: Picture, is_centred: bool = True) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The model's input; and the factor and the offset that take a point of the picture into it."""
    pixels = np.atleast_3d(np.array(picture.convert("L") if spec.channels == 1 else picture))
    x = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    own = np.array(picture.size)
    whole = np.array(spec.size[::-1]) if spec.size else own
    sides = whole if spec.fitting == "stretch" else (own * (whole / own).min()).round().clip(1).astype(int)
    left, top = ((whole - sides) // 2).tolist() if is_centred else (0, 0)
    right, bottom = (whole - sides - (left, top)).tolist()
    # Without antialiasing, as OpenCV resizes for these models in training and in use.
    x = F.pad(F.interpolate(x, sides[::-1].tolist(), mode="bilinear"), (left, right, top, bottom), value=_PADDING)
    x = (x * spec.scale - torch.tensor(spec.mean).view(-1, 1, 1)) / torch.tensor(spec.std).view(-1, 1, 1)
    return x.permute(0, 2, 3, 1) if spec.layout == "channels_last" else x, sides / own, np.array([left, top])


@contextmanager
def running(name: str, x: Tensor) -> Iterator[None]:
    """Inside it, any failure of the network but a lack of memory is put down to the shape of its input."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{name}: fails on an input of shape {tuple(x.shape)}: {first_line(error)}. "
            "Check size, channels and layout under [image]."
        ) from error


def weights_of(module: nn.Module) -> tuple[str, int]:
    """Their fingerprint, and their number."""
    state = {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}
    prints = (store.fingerprint(name, value.detach().cpu().float().numpy()) for name, value in sorted(state.items()))
    return store.fingerprint(*prints), sum(map(Tensor.numel, state.values()))
