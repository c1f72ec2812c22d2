"""CLIP and SigLIP, which put pictures and texts in one space. With a text for each class, they are classifiers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sorespot.core import notices

_KINDS = ("clip", "siglip")
_TEXTS_AT_ONCE = 32


def has_text_tower(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") in _KINDS


def prompt_for(name: str) -> str:
    """From a class's name as people write it: "Granny-Smith", "sportsCar", or ImageNet's "tabby, tabby cat"."""
    first = re.sub(r" \(\d+\)$", "", name.partition(",")[0])
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-_/\s]+", " ", first).strip().lower()
    return f"a photo of {'an' if words.startswith(tuple('aeiou')) else 'a'} {words}."


def _unit(features: Any) -> Tensor:
    """transformers 4 gives a tensor, and 5 an object that holds it."""
    return F.normalize(getattr(features, "pooler_output", features).float(), dim=1)


class PictureTower(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return _unit(self.network.get_image_features(pixel_values=pixels))


def _tokenizer(transformers: Any, name: str) -> Any:
    try:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except ImportError:  # SigLIP's own needs SentencePiece, and its tokenizer.json does not
        return transformers.PreTrainedTokenizerFast.from_pretrained(name)


@torch.no_grad()
def embedded_texts(transformers: Any, name: str, network: Any, texts: Sequence[str]) -> Tensor:
    """(texts, width), each of unit length."""
    tokenizer = _tokenizer(transformers, name)
    length = network.config.text_config.max_position_embeddings
    # SigLIP reads its last token, and was trained on padded texts without a mask.
    is_padded = network.config.model_type == "siglip"
    parts = []
    for start in notices.track(range(0, len(texts), _TEXTS_AT_ONCE), "reading the names"):
        tokens = tokenizer(
            list(texts[start : start + _TEXTS_AT_ONCE]),
            padding="max_length" if is_padded else "longest",
            max_length=length,
            truncation=True,
            return_attention_mask=not is_padded,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        parts.append(_unit(network.get_text_features(**tokens.to(network.device))).cpu())
    return torch.cat(parts)


def logit_scale(network: Any) -> float:
    """What it multiplies a cosine by."""
    return float(network.logit_scale.detach().float().exp())


def zero_shot(transformers: Any, name: str, network: Any, classes: Sequence[str]) -> nn.Module:
    """Its picture tower, under a linear layer whose rows are the classes' texts."""
    texts = embedded_texts(transformers, name, network, list(map(prompt_for, classes)))
    head = nn.Linear(texts.shape[1], len(texts))
    head.weight.data = logit_scale(network) * texts
    head.bias.data.fill_(float(getattr(network, "logit_bias", torch.zeros(())).detach()))
    del network.text_model
    return nn.Sequential(PictureTower(network), head).eval()
