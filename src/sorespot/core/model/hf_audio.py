"""A Hugging Face audio model's card keys, and making it answer a padded clip as it answers the clip alone.

Hooks do the latter, so that module paths and weights keep their names, and copies behave alike.
"""

from functools import partial
from operator import add
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sorespot.core import notices
from sorespot.core.medium import clip_lengths
from sorespot.core.model.hf_spectrograms import spectrogram_keys

_DEFAULT_SECONDS = 4.0


def audio_keys(transformers: Any, name: str, module: Any) -> dict[str, Any]:
    """The module is also given its hooks."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    if hasattr(module, "tdnn"):
        # The library's own count leaves out the dilation, and so pools frames that saw the padding.
        module._get_tdnn_output_lengths = partial(add, -_tdnn_context(module))
    audio = {"sample_rate": extractor.sampling_rate, "seconds": _DEFAULT_SECONDS}
    if hasattr(module.config, "conv_kernel") and extractor.feature_size == 1:
        _mask_padding(module, name)
        return {"audio": audio | {"normalize": extractor.do_normalize}}
    if hasattr(extractor, "stride"):
        module.register_forward_pre_hook(_mask_empty_frames, with_kwargs=True)
    return spectrogram_keys(extractor, audio, name)


def _mask_padding(module: Any, name: str) -> None:
    module.register_forward_pre_hook(_add_attention_mask, with_kwargs=True)
    first = module.base_model.feature_extractor.conv_layers[0]
    if isinstance(getattr(first, "layer_norm", None), nn.GroupNorm):
        first.register_forward_pre_hook(_count_frames)
        first.layer_norm.register_forward_hook(_normalise_without_padding)
    length = max(20 * _samples(module.config, 1), 2 * _shortest_clip(module))
    clip = torch.randn(1, length, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        alone, padded = (module(x.to(module.dtype)).logits for x in (clip, F.pad(clip, (0, clip.shape[1]))))
    if (alone - padded).abs().max() > max(1e-3, 10 * torch.finfo(module.dtype).eps) * alone.abs().max():
        notices.skip(
            "preprocessing",
            f"{name} cannot mask all of the padding, so its answers to clips shorter than the card's seconds may "
            "differ from those to the unpadded clips. Set seconds to the clips' length",
        )


def _tdnn_context(module: Any) -> int:
    """The frames that an x-vector head uses up."""
    config = module.config
    return sum((kernel - 1) * dilation for kernel, dilation in zip(config.tdnn_kernel, config.tdnn_dilation))


def _fewest_frames(module: Any) -> int:
    """An x-vector takes the spread of at least two."""
    return _tdnn_context(module) + 2 if hasattr(module, "tdnn") else 1


def _samples(config: Any, frames: int) -> int:
    for kernel, stride in zip(reversed(config.conv_kernel), reversed(config.conv_stride)):
        frames = (frames - 1) * stride + kernel
    return frames


def _shortest_clip(module: Any) -> int:
    return _samples(module.config, _fewest_frames(module))


def _mask_empty_frames(module: Any, args: tuple[Tensor], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A stack of frames is padding if its last one is."""
    (x,) = args or (kwargs["input_features"],)
    lengths = clip_lengths(x[..., -8:].abs().sum(2)).clamp_min(_fewest_frames(module))
    return args, {"attention_mask": (torch.arange(x.shape[1], device=x.device) < lengths).long()} | kwargs


def _add_attention_mask(module: Any, args: tuple[Tensor], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    (x,) = args or (kwargs["input_values"],)
    inside = torch.arange(x.shape[1], device=x.device) < clip_lengths(x).clamp_min(_shortest_clip(module))
    return args, {"attention_mask": inside.long()} | kwargs


def _count_frames(layer: Any, args: tuple[Tensor]) -> None:
    (kernel,) = layer.conv.kernel_size
    (stride,) = layer.conv.stride
    layer.layer_norm.frames = ((clip_lengths(args[0][:, 0]) - kernel) // stride + 1).clamp_min(1)[:, None]


def _normalise_without_padding(norm: Any, args: tuple[Tensor], output: Tensor) -> Tensor:
    """This norm takes each channel's statistics over the whole clip, and no attention mask reaches it."""
    x = args[0].float()
    weights = (torch.arange(x.shape[2], device=x.device) < norm.frames) / norm.frames
    centred = x - (x * weights).sum(2, keepdim=True)
    scaled = centred * ((centred.square() * weights).sum(2, keepdim=True) + norm.eps).rsqrt()
    result: Tensor = scaled * norm.weight[:, None] + norm.bias[:, None]
    return result.to(output.dtype)
