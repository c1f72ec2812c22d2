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
from sorespot.core.encoders import Embedded, Pretrained, Reader, encoders_of
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe
from sorespot.core.passes.precision import has_bf16

HUB = {"ResNet-50": "microsoft/resnet-50", "ViT-B": "google/vit-base-patch16-224", "DINOv2": "facebook/dinov2-small"}
ENCODERS = {"SigLIP": "hf:google/siglip-base-patch16-224", "DINOv2": "hf:facebook/dinov2-small"}
MEDIUM = medium_of(Card(image=ImageCard(size=(SIDE, SIDE))))
_BATCH = 16


@cache
def backbone(shared, name="ResNet-18", is_quick=False):
    """A quick one has its weights in half precision, where the processor has that."""
    if name == GROCERY:
        return subject_of(shared, GROCERY)
    image = {"channels": 3, "size": SIDE, "resize": SIDE, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    if name == "ViT-B":
        image |= {"mean": [0.5], "std": [0.5]}
    if name == "ResNet-18":
        net = run_path(shared / "subjects/pretrained.py")["ResNet18"]()
        net.fc = torch.nn.Linear(512, 1000)
        net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    else:
        import transformers

        net = transformers.AutoModelForImageClassification.from_pretrained(HUB[name])
    if is_quick and has_bf16(torch.device("cpu")):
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
        return backbone(folders.shared, network, is_quick=True).embed(MEDIUM.views[view](x) if view else x)

    return _kept(f"{data}-{network}-{view}", own, rows, compute)


@cache
def embeddings(folders, name, data, of_training=False):
    own = photos(folders, data)
    rows = np.flatnonzero((own.part == "train") == of_training)
    return _kept(f"{data}{'-training' * of_training}-by-{name}", own, rows, lambda x: [encoder(name).embed(MEDIUM, x)])[
        0
    ]


@cache
def class_texts(folders, data, as_numbers=False):
    """SigLIP's, for the classes' names."""
    path = WORK / "panel" / f"{data}-{'numbers' if as_numbers else 'texts'}.pt"
    names = photos(folders, data).names.tolist()
    if not path.exists():
        torch.save(encoder("SigLIP").read_classes(list(map(str, range(len(names)))) if as_numbers else names), path)
    return torch.load(path)


class Stored(Pretrained):
    """An encoder whose embeddings of some rows of the panel are read from disk."""

    key = None

    def __init__(self, folders, name, data, rows):
        super().__init__(name)
        self.table = embeddings(folders, name, data)[rows]
        self.texts = class_texts(folders, data)

    def _embed(self, medium, x, lengths):
        raise NotImplementedError

    def embedded(self, source, rows, task=""):
        return Embedded(np.unique(rows), self.table[np.unique(rows)])


class StoredReader(Stored, Reader):
    def _read(self, texts):
        return encoder(self.name).read(texts)

    def read_classes(self, names):
        return self.texts


def stored_encoders(folders, data, rows):
    return [StoredReader(folders, "SigLIP", data, rows), Stored(folders, "DINOv2", data, rows)]
