"""What networks and encoders make of the panel's photos. Each pass is kept on disk."""

from functools import cache
from runpy import run_path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from benchmarks.support.common import WORK, subject_of
from benchmarks.support.panel_photos import SIDE, photos
from benchmarks.support.photo_features import GROCERY
from sorespot.core.card import Card, ImageCard
from sorespot.core.encoders import encoders_of
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe
from sorespot.core.passes.precision import has_bf16

HUB = {"ResNet-50": "microsoft/resnet-50", "ViT-B": "google/vit-base-patch16-224", "DINOv2": "facebook/dinov2-small"}
ENCODERS = {"SigLIP": "hf:google/siglip-base-patch16-224", "DINOv2": "hf:facebook/dinov2-small"}
MEDIUM = medium_of(Card(image=ImageCard(size=(SIDE, SIDE))))
_BATCH = 16


@cache
def backbone(shared, name):
    """In half precision where that is quicker. It is then another model than the published one, but as good."""
    if name == GROCERY:
        return subject_of(shared, GROCERY)
    image = {"channels": 3, "size": SIDE, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    if name == "ViT-B":
        image |= {"mean": [0.5], "std": [0.5]}
    if name == "ResNet-18":
        net = run_path(shared / "subjects/pretrained.py")["ResNet18"]()
        net.fc = torch.nn.Linear(512, 1000)
        net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    else:
        import transformers

        net = transformers.AutoModelForImageClassification.from_pretrained(HUB[name])
    if has_bf16(torch.device("cpu")):
        net.bfloat16()
    return Recipe(net, {"image": image, "output": "logits"}, "cpu").build()


@cache
def encoder(name):
    return encoders_of([ENCODERS[name]], MEDIUM, "cpu")[0]


def _batches(data, rows):
    for start in range(0, len(rows), _BATCH):
        yield torch.from_numpy(data.x[rows[start : start + _BATCH]]).permute(0, 3, 1, 2).contiguous() / 255


def _kept(name, data, rows, compute):
    """Tables with a row for every photo, which is zero outside `rows`."""
    path = WORK / "panel" / f"{name}.pt"
    if not path.exists():
        columns = map(torch.cat, zip(*map(compute, _batches(data, rows))))
        places = torch.from_numpy(rows)
        torch.save([torch.zeros(len(data.y), c.shape[1]).index_copy(0, places, c) for c in columns], path)
    return torch.load(path)


@cache
def outputs(folders, network, data, view=None):
    """Logits and embeddings. Views are of the photos that a pool may have."""
    own = photos(folders, data)
    rows = np.flatnonzero(~np.isin(own.part, ["train", "reference"] if view else []))

    def compute(x):
        return backbone(folders.shared, network).embed(MEDIUM.views[view](x) if view else x)

    return _kept(f"{data}-{network}-{view}", own, rows, compute)


@cache
def embeddings(folders, name, data):
    own = photos(folders, data)
    rows = np.flatnonzero(own.part != "train")
    return _kept(f"{data}-by-{name}", own, rows, lambda x: [encoder(name).embed(MEDIUM, x)])[0]


@cache
def class_texts(folders, data):
    """SigLIP's, for the classes' names."""
    path = WORK / "panel" / f"{data}-texts.pt"
    if not path.exists():
        torch.save(encoder("SigLIP").read_classes(photos(folders, data).names.tolist()), path)
    return torch.load(path)
