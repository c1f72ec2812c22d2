"""The photo panel: pairs of model and pool, whose every pass is read from disk.

Settings are chosen on the pairs of three data sets, and reported on those of the other four.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.support import panel_features as features
from benchmarks.support.panel_photos import photos
from benchmarks.support.photo_features import GROCERY

_OFFICE_TRAINING_SHARE = 0.7


@dataclass(frozen=True)
class Pair:
    data: str
    network: str = "ResNet-18"
    field: str = ""
    """Of Office-Caltech: the domain of the pool, or "tied", where each class was learnt in one domain only."""
    shots: int | None = None
    """How many photos of each class its head was trained on, if not all."""

    @property
    def title(self):
        details = [self.data, self.field, self.network.removeprefix("grocery-"), self.shots and f"{self.shots} shots"]
        return ", ".join(filter(None, details))


TUNING_PAIRS = [
    Pair("COCO crops"),
    Pair("COCO crops", "ResNet-50"),
    Pair("Office-Caltech", field="caltech10"),
    Pair("Office-Caltech", field="webcam"),
    Pair("Office-Caltech", field="tied"),
    Pair("Office-Caltech", field="caltech10", shots=2),
    Pair("grocery", GROCERY),
]
REPORTED_PAIRS = [
    Pair("Flickr"),
    Pair("Flickr", "ResNet-50"),
    Pair("Flickr", "ViT-B"),
    Pair("BAR"),
    Pair("BAR", "ResNet-50"),
    Pair("CIFAR-10"),
    Pair("CIFAR-10", "DINOv2"),
]
NAMELESS_PAIR = Pair("ELPV")


@dataclass(frozen=True)
class Rows:
    train: np.ndarray
    reference: np.ndarray
    pool: np.ndarray


def _office_rows(data, field):
    """The model learns from the shop's photos, or from those of five classes there and five in Caltech's."""
    is_shops = data.part == "amazon"
    is_home = is_shops
    pool = data.rows(field)
    if field == "tied":
        is_home = (is_shops == (data.y % 2 == 0)) & (data.part != "webcam")
        pool = np.flatnonzero(~is_home & (data.part != "webcam"))
    home = np.random.default_rng(0).permutation(np.flatnonzero(is_home))
    train, reference = np.split(home, [int(_OFFICE_TRAINING_SHARE * len(home))])
    return Rows(train, np.sort(reference), pool)


def rows_of(folders, pair):
    data = photos(folders, pair.data)
    rows = _office_rows(data, pair.field) if pair.field else Rows(*map(data.rows, ("train", "reference", "pool")))
    if not pair.shots:
        return rows
    few = [rows.train[data.y[rows.train] == label][: pair.shots] for label in range(len(data.names))]
    return Rows(np.concatenate(few), rows.reference, rows.pool)


@cache
def _head(folders, pair):
    """None where the network has the data's classes already."""
    train = rows_of(folders, pair).train
    if not len(train):
        return None
    embedding = features.outputs(folders, pair.network, pair.data)[1][train]
    centre = embedding.mean(0)
    spread = embedding.std()
    fitted = LogisticRegression(C=0.1, max_iter=300).fit(
        (embedding - centre) / spread, photos(folders, pair.data).y[train]
    )
    return lambda points: torch.tensor(fitted.decision_function((points - centre) / spread)).float()


def outputs(folders, pair, rows, view=None):
    """The model's logits and embeddings."""
    logits, embedding = (table[rows] for table in features.outputs(folders, pair.network, pair.data, view))
    if head := _head(folders, pair):
        logits = head(embedding)
    return (logits if logits.ndim == 2 else torch.stack([0 * logits, logits], 1)), embedding
