"""Making a Hugging Face audio model answer a padded clip as it answers the clip alone.

Hooks do it, so that module paths and weights keep their names, and copies behave alike.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sorespot.core import notices
from sorespot.core.media.audio_changes import clip_lengths


def mask_padding(module: Any, name: str) -> None:
    module.register_forward_pre_hook(_add_attention_mask, with_kwargs=True)
    first = module.base_model.feature_extractor.conv_layers[0]
    if isinstance(getattr(first, "layer_norm", None), nn.GroupNorm):
        first.register_forward_pre_hook(_count_frames)
        first.layer_norm.register_forward_hook(_normalise_without_padding)
    clip = torch.randn(1, 20 * _shortest_clip(module.config), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        alone, padded = (module(x.to(module.dtype)).logits for x in (clip, F.pad(clip, (0, clip.shape[1]))))
    if (alone - padded).abs().max() > max(1e-3, 10 * torch.finfo(module.dtype).eps) * alone.abs().max():
        notices.skip(
            "preprocessing",
            f"{name} cannot mask all of the padding, so its answers to clips shorter than the card's seconds may "
            "differ from those to the unpadded clips. Set seconds to the clips' length",
        )


def _shortest_clip(config: Any) -> int:
    """The samples that make one frame."""
    samples = 1
    for kernel, stride in zip(reversed(config.conv_kernel), reversed(config.conv_stride)):
        samples = (samples - 1) * stride + kernel
    return samples


def _add_attention_mask(module: Any, args: tuple[Tensor], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    (x,) = args or (kwargs["input_values"],)
    inside = torch.arange(x.shape[1], device=x.device) < clip_lengths(x).clamp_min(_shortest_clip(module.config))
    return args, {"attention_mask": inside.long()} | kwargs


def _count_frames(layer: Any, args: tuple[Tensor]) -> None:
    (kernel,), (stride,) = layer.conv.kernel_size, layer.conv.stride
    layer.layer_norm.frames = ((clip_lengths(args[0][:, 0]) - kernel) // stride + 1).clamp_min(1)[:, None]


def _normalise_without_padding(norm: Any, args: tuple[Tensor], output: Tensor) -> Tensor:
    """This norm takes each channel's statistics over the whole clip, and no attention mask reaches it."""
    x = args[0].float()
    weights = (torch.arange(x.shape[2], device=x.device) < norm.frames) / norm.frames
    centred = x - (x * weights).sum(2, keepdim=True)
    scaled = centred * ((centred.square() * weights).sum(2, keepdim=True) + norm.eps).rsqrt()
    result: Tensor = scaled * norm.weight[:, None] + norm.bias[:, None]
    return result.to(output.dtype)
