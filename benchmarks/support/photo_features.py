"""Three backbones' outputs on the grocery photos, as they are and under two heavy shifts. Each pass is kept on disk."""

import csv
import io
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.select.baselines import mutants
from benchmarks.support.common import WORK, card_of, data_of, subject_of
from sorespot.core.data import open_data
from sorespot.core.model import Recipe

GROCERY = "grocery-resnet18"
HUB = {"resnet50": "microsoft/resnet-50", "vit": "facebook/dinov2-small"}
TRAINING_PHOTOS = 810
WITH_MUTANTS = {(GROCERY, None, 1), (GROCERY, "webcam", 1), ("resnet50", None, 1), ("vit", None, 1)}
"""The backbones, shifts and halves on which baselines also get mutants. Each costs three more passes."""


def night(photo):
    """A dim, soft, nearly colourless camera."""
    soft = ImageEnhance.Color(photo).enhance(0.3).filter(ImageFilter.GaussianBlur(1.5))
    return ImageEnhance.Brightness(soft).enhance(0.6)


def webcam(photo):
    """Few pixels, a green cast, and harsh compression."""
    small = np.asarray(photo.resize((96, 96), Image.Resampling.BILINEAR)) * [0.8, 1, 0.75]
    Image.fromarray(small.astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", quality=20)
    return Image.open(buffer).resize(photo.size, Image.Resampling.BILINEAR)


SHIFTS = {"night": night, "webcam": webcam}


@cache
def backbone(shared, name):
    if name == GROCERY:
        return subject_of(shared, GROCERY)
    import transformers

    net = transformers.AutoModelForImageClassification.from_pretrained(HUB[name])
    return Recipe(net, {"image": backbone(shared, GROCERY).card.image.model_dump()}, "cpu").build()


def available(shared):
    return card_of(shared, GROCERY).exists() and (shared / "data/grocery").is_dir()


@cache
def photos(shared, part):
    """The source, each photo's product, and each product's coarse kind."""
    subject = backbone(shared, GROCERY)
    source = open_data(data_of(shared, GROCERY, part), subject.medium)
    answers = list(csv.DictReader((shared / "data/grocery/pool-labels.csv").read_text().splitlines()))
    label_of, kind_of = {row["path"]: row["label"] for row in answers}, {row["label"]: row["kind"] for row in answers}
    kinds = np.unique([kind_of[name] for name in subject.classes.names], return_inverse=True)[1]
    if part == "pool":
        return source, np.array([subject.classes.find(label_of[f"pool/{photo}"]) for photo in source.ids]), kinds
    return source, source.labels(subject.classes), kinds


def half(size, side):
    """0 is the half of the pool's photos whose labels were tuned on, and 1 the half that is reported."""
    return np.flatnonzero(np.random.default_rng(0).permutation(size) % 2 == side)


def has_mutants(name, shift, side):
    return (name, shift, side) in WITH_MUTANTS


def features(shared, name, part, shift=None, side=None, mutant=None):
    """Rows, logits and embeddings: of one `side` of the part or of all, or of their `mutant`s."""
    path = WORK / "photos" / f"{name}-{part}-{shift}-{side}-{mutant}.npz"
    if not path.exists():
        subject, (source, y, _), columns = backbone(shared, name), photos(shared, part), []
        rows = np.arange(len(y)) if side is None else half(len(y), side)
        if part == "train":
            rows = np.sort(np.random.default_rng(0).permutation(rows)[:TRAINING_PHOTOS])
        for batch in source.batches(rows, 32):
            x = batch.x
            if shift:
                shifted = [SHIFTS[shift](Image.fromarray(photo)) for photo in subject.medium.export(x)]
                x = subject.medium.from_array(np.stack(shifted)).x
            if mutant is not None:
                x = mutants(subject.medium, x, source.keys(batch.rows, 0))[mutant]
            columns.append(subject.embed(x))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, row=rows, **dict(zip(("logits", "embedding"), map(torch.cat, zip(*columns)))))
    return dict(np.load(path))
