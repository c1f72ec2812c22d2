"""The card keys that reproduce a Hugging Face feature extractor, which is run on a made-up clip to confirm them."""

from typing import Any

import torch
import torch.nn.functional as F

from sorespot.core import notices
from sorespot.core.card import merged, validated
from sorespot.core.errors import InputError
from sorespot.core.medium import medium_of

_SAME = 0.02
"""The largest gap, in standard deviations of the features."""


def _ast(extractor: Any) -> dict[str, Any]:
    features = {
        "kind": "kaldi-fbank",
        "scale": 1,
        "window": "hann",
        "bands": extractor.num_mel_bins,
        "remove_mean": False,
        "padding": "zeros",
        "frames": extractor.max_length,
    }
    features |= {"mean": extractor.mean, "std": 2 * extractor.std} if extractor.do_normalize else {}
    return {"audio": {"seconds": (10 * extractor.max_length + 15) / 1000}, "features": features}


def _whisper(extractor: Any) -> dict[str, Any]:
    features = {
        "window_ms": 1000 * extractor.n_fft / extractor.sampling_rate,
        "hop_ms": 1000 * extractor.hop_length / extractor.sampling_rate,
        "edges": "reflect",
        "bands": extractor.feature_size,
        "log": "log10",
        "top_db": 80,
        "frames": extractor.nb_max_frames,
        "mean": -4,
        "std": 4,
        "layout": "bands-first",
    }
    return {"audio": {"seconds": extractor.chunk_length}, "features": features}


def _w2v_bert(extractor: Any) -> dict[str, Any]:
    features = {"kind": "kaldi-fbank", "window": "povey", "unit_variance": True, "padding": "zeros"}
    return {"features": features | {"bands": extractor.num_mel_bins, "stack": extractor.stride}}


_EXTRACTORS = {
    "ASTFeatureExtractor": _ast,
    "WhisperFeatureExtractor": _whisper,
    "SeamlessM4TFeatureExtractor": _w2v_bert,
}


def spectrogram_keys(extractor: Any, audio: dict[str, Any], name: str) -> dict[str, Any]:
    if (kind := type(extractor).__name__) not in _EXTRACTORS:
        raise InputError(f"{name}: no card reproduces its {kind}. Give a factory, and describe it under [features].")
    keys = merged({"audio": audio}, _EXTRACTORS[kind](extractor))
    medium = medium_of(validated(keys, name))
    clip = 0.3 * medium.probes(1)[0, : min(medium.shape[0], 16240)]
    theirs = extractor(clip.numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt")
    wanted = theirs[extractor.model_input_names[0]].float()
    ours = medium.normalise(F.pad(clip, (0, medium.shape[0] - len(clip)))[None])[:, : wanted.shape[1]]
    if ours.shape != wanted.shape or not torch.allclose(ours, wanted, 0, _SAME * float(wanted.std())):
        notices.skip(
            "preprocessing",
            f"the card's [features] do not reproduce the {kind} of {name}, so answers may differ from yours",
        )
    return keys
