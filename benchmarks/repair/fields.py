"""Photo models that meet a field: each has DATA, training photos, a pool, and photos of the field that no step sees.

The models are ImageNet ResNet-18s with their last stage trained, and the grocery model. Photos are in memory, and
their ids are their rows in the panel, by which the encoders' stored opinions are found.
"""

import copy
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch

from benchmarks.select.panel import Pair, rows_of
from benchmarks.support import panel_features as features
from benchmarks.support.common import WORK
from benchmarks.support.panel_photos import SIDE, photos
from benchmarks.support.photo_features import GROCERY
from benchmarks.support.photo_zoo import train_last_stage
from sorespot.core.encoders import Embedded, Pretrained, Reader

SPLITS = 3
IMAGE = {"channels": 3, "size": SIDE, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_EPOCHS = 3
_RATE = 2e-3
_BATCH = 16

PAIRS = {
    "Office-Caltech, tied": Pair("Office-Caltech", field="tied"),
    "COCO crops": Pair("COCO crops"),
    "BAR": Pair("BAR"),
    "Office-Caltech": Pair("Office-Caltech", field="caltech10"),
    "ELPV": Pair("ELPV"),
    "grocery": Pair("whole grocery", GROCERY),
}
POOL_SIZES = {"BAR": 400, "Office-Caltech": 450, "grocery": 1740}
_USUAL_POOL = 450
_MOST_ASIDE = 750


class Opinions(Pretrained):
    """An encoder whose embeddings are read from a table, by the photos' ids."""

    key = None

    def __init__(self, name, table):
        super().__init__(name)
        self.table = table

    def _embed(self, medium, x, lengths):
        raise NotImplementedError

    def embedded(self, source, rows, task=""):
        rows = np.unique(rows)
        return Embedded(rows, self.table[[int(source.ids[row]) for row in rows]])


class ReadingOpinions(Opinions, Reader):
    def __init__(self, name, table, texts):
        super().__init__(name, table)
        self.texts = texts

    def _read(self, texts):
        return features.encoder(self.name).read(texts)

    def read_classes(self, names):
        return self.texts


def normalised(x):
    """From the panel's bytes to what the networks take."""
    mean, std = torch.tensor([IMAGE["mean"], IMAGE["std"]])[..., None, None]
    return (torch.from_numpy(x).permute(0, 3, 1, 2) / 255 - mean) / std


@torch.no_grad()
def through(part, x):
    return torch.cat([part(normalised(x[start : start + _BATCH])) for start in range(0, len(x), _BATCH)])


@cache
def _network(folders, name):
    pair = PAIRS[name]
    net = copy.deepcopy(features.backbone(folders.shared, pair.network).encoder.module).eval()
    if pair.network == GROCERY:
        return net
    data = photos(folders, pair.data)
    torch.manual_seed(0)
    net.fc = torch.nn.Linear(512, len(data.names))
    path = WORK / "fields" / f"{name}.pt"
    if not path.exists():
        rows = np.sort(rows_of(folders, pair).train)
        train_last_stage(net, through(net.trunk, data.x[rows]), torch.from_numpy(data.y[rows]), _EPOCHS, (_RATE, _RATE))
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(net.state_dict(), path)
    net.load_state_dict(torch.load(path))
    return net.eval()


@dataclass(frozen=True)
class Field:
    folders: object
    name: str
    split: int

    @property
    def net(self):
        return _network(self.folders, self.name)

    @property
    def photos(self):
        return photos(self.folders, PAIRS[self.name].data)

    @property
    def options(self):
        return {"card": {"image": IMAGE, "classes": self.photos.names.tolist()}, "seed": self.split, "quiet": True}

    @cached_property
    def rows(self):
        known = rows_of(self.folders, PAIRS[self.name])
        field = np.random.default_rng(self.split).permutation(known.pool)
        size = POOL_SIZES.get(self.name, _USUAL_POOL)
        parts = {"train": known.train, "data": known.reference, "pool": field[:size]}
        return {part: np.sort(rows) for part, rows in (parts | {"aside": field[size:][:_MOST_ASIDE]}).items()}

    def unlabelled(self, rows):
        return {"x": self.photos.x[rows], "id": rows}

    def labelled(self, part):
        return self.unlabelled(self.rows[part]) | {"y": self.photos.y[self.rows[part]]}

    def answers(self, ids):
        return {sample: str(self.photos.names[self.photos.y[int(sample)]]) for sample in ids}

    def encoders(self, with_train=False):
        data = PAIRS[self.name].data
        parts = [False, True] if with_train and "train" in self.photos.part else [False]

        def table(name):
            return sum(features.embeddings(self.folders, name, data, of_training) for of_training in parts)

        texts = features.class_texts(self.folders, data)
        return [ReadingOpinions("SigLIP", table("SigLIP"), texts), Opinions("DINOv2", table("DINOv2"))]

    def trunk(self, rows):
        """The input of the last stage, for the original model. It is kept on disk."""
        path = WORK / "fields" / f"{PAIRS[self.name].data}-trunk.npy"
        if not path.exists():
            np.save(path, through(lambda x: self.net.trunk(x).half(), np.array(self.photos.x)).numpy())
        return torch.from_numpy(np.load(path, mmap_mode="r")[rows]).float()

    @torch.no_grad()
    def logits(self, net, rows):
        """A network that differs only in its last stage is spared the stages before it."""
        own = self.net.state_dict()
        changed = [key for key, value in net.state_dict().items() if not torch.equal(value, own[key])]
        if not all(key.startswith(("layer4.", "fc.")) for key in changed):
            return through(net.eval(), self.photos.x[rows])
        return torch.cat([net.fc(net.eval().layer4(part).mean((2, 3))) for part in self.trunk(rows).split(64)])

    def accuracy(self, net, rows=None):
        """On the photos that were set aside."""
        rows = self.rows["aside"] if rows is None else rows
        return float(np.mean(self.logits(net, rows).argmax(1).numpy() == self.photos.y[rows]))
