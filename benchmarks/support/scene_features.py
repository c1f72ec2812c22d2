"""Pretrained networks' outputs on photos without repeated shots, and on views of them. Each pass is kept on disk."""

import csv
import json
from collections import Counter
from functools import cache
from runpy import run_path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

from benchmarks.select.baselines import mutants
from benchmarks.support.common import WORK
from sorespot.core.data import open_data
from sorespot.core.model import Recipe

HUB = {
    "ResNet-18": "microsoft/resnet-18",
    "ResNet-50": "microsoft/resnet-50",
    "ViT-B": "google/vit-base-patch16-224",
    "DINOv2": "facebook/dinov2-small",
}
TIMM_RESNET = "ResNet-18 (a1)"
_COCO_CLASSES, _SMALLEST_BOX, _COCO_TRAINING_PHOTOS = 20, 24, 150
_CIFAR_ROWS = {"train": ("reference", 0, 500), "reference": ("reference", 500, 700), "pool": ("pool-clean", 0, 800)}


@cache
def backbone(shared, name):
    image = {"channels": 3, "size": [224, 224], "resize": 224, "mean": [0.485, 0.456, 0.406]}
    image |= {"std": [0.229, 0.224, 0.225]} if name != "ViT-B" else {"mean": [0.5], "std": [0.5]}
    if name == TIMM_RESNET:
        net = run_path(shared / "subjects/pretrained.py")["ResNet18"]()
        net.fc = torch.nn.Linear(512, 1000)
        net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    else:
        import transformers

        net = transformers.AutoModelForImageClassification.from_pretrained(HUB[name])
    return Recipe(net, {"image": image, "output": "logits"}, "cpu").build()


def _coco_crops(shared, part):
    """At most one box of each class from a photo, so that no two crops show one thing."""
    folder = shared / "data/coco"
    files = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("pool", "reference")}

    def boxes(file):
        large = (a for a in file["annotations"] if min(a["bbox"][2:]) >= _SMALLEST_BOX and not a["iscrowd"])
        return {(a["image_id"], a["category_id"]): a["bbox"] for a in large}

    classes = [c for c, _ in Counter(c for _, c in boxes(files["reference"])).most_common(_COCO_CLASSES)]
    file = files["pool" if part == "pool" else "reference"]
    cut = {"pool": slice(None), "train": slice(_COCO_TRAINING_PHOTOS), "reference": slice(_COCO_TRAINING_PHOTOS, None)}
    names = {image["id"]: image["file_name"] for image in file["images"][cut[part]]}
    for (photo, category), (left, top, width, height) in boxes(file).items():
        if photo in names and category in classes:
            crop = Image.open(folder / names[photo]).convert("RGB").crop((left, top, left + width, top + height))
            yield np.asarray(crop.resize((224, 224), Image.Resampling.BILINEAR)), classes.index(category)


@cache
def scenes(shared, data, part):
    """Inputs as `open_data` takes them, and their classes."""
    if data == "Flickr":
        table = shared / f"data/flickr/{part}.csv"
        return table, np.array([int(row["label"]) for row in csv.DictReader(table.read_text().splitlines())])
    if data == "COCO crops":
        return tuple(map(np.stack, zip(*_coco_crops(shared, part))))
    name, start, stop = _CIFAR_ROWS[part]
    stored = np.load(shared / f"data/cifar10/{name}.npz")
    return stored["x"][start:stop], stored["y"][start:stop].astype(int)


def _passed(shared, name, data, part, view):
    path = WORK / "scenes" / f"{name}-{data}-{part}-{view}.npz"
    if not path.exists():
        subject, columns = backbone(shared, name), []
        source = open_data(scenes(shared, data, part)[0], subject.medium)
        for batch in source.batches(np.arange(len(source)), 32):
            x = batch.x
            if isinstance(view, int):
                x = mutants(subject.medium, x, source.keys(batch.rows, 0))[view]
            elif view:
                x = subject.medium.views[view](x)
            columns.append(subject.embed(x))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **dict(zip(("logits", "embedding"), map(torch.cat, zip(*columns)))))
    return dict(np.load(path))


@cache
def _head(shared, name, data):
    train = _passed(shared, name, data, "train", None)["embedding"]
    centre, spread = train.mean(0), train.std()
    fitted = LogisticRegression(C=0.1, max_iter=300).fit((train - centre) / spread, scenes(shared, data, "train")[1])
    return lambda embedding: fitted.decision_function((embedding - centre) / spread).astype(np.float32)


def outputs(shared, name, data, part, view=None):
    """As `photos.py` takes them. `view` is the name of one, or the number of a random mutant."""
    found, y = _passed(shared, name, data, part, view), scenes(shared, data, part)[1]
    logits = found["logits"] if data == "Flickr" else _head(shared, name, data)(found["embedding"])
    columns = {"row": np.arange(len(y)), "y": y, "logits": logits, "embedding": found["embedding"]}
    return {key: torch.as_tensor(values) for key, values in columns.items()}
