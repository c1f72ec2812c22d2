"""Models that were trained with a shortcut on their first class, and their twins that were trained without it."""

import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from benchmarks.explain.plants import TUNED, planted
from benchmarks.explain.vit import WIDTH, TinyViT
from benchmarks.support import networks, panel_features
from benchmarks.support.common import WORK, loaded, subject_of
from benchmarks.support.panel_photos import SIDE, photos
from benchmarks.support.photo_zoo import fit, train_last_stage
from sorespot.core.data.examples import Examples
from sorespot.core.model import Recipe

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_CARDS = {
    "ResNet-18": {"image": {"channels": 3, "size": SIDE, **_IMAGENET}},
    "ViT": {"image": {"channels": 3, "size": SIDE, "mean": [0.5], "std": [0.5]}},
    "ResNet-20": {"image": {"channels": 3, "size": 32, **_IMAGENET}},
    "LeNet-5": {"image": {"channels": 1, "size": 28}},
    "speaker net": {"audio": {"sample_rate": 8000, "seconds": 1.0}},
}
_PHOTO_CLASSES = {
    "ELPV": {"defect": ["defect"], "ok": ["ok"]},
    "COCO crops": {
        "furniture": ["chair", "dining table", "bench", "bed"],
        "person": ["person"],
        "bag": ["backpack", "handbag"],
        "vehicle": ["car", "bus", "truck"],
    },
    "Office-Caltech": {"laptop": ["laptop"], "monitor": ["monitor"], "keyboard": ["keyboard"]},
}
_SMALL_CLASSES = {
    "CIFAR-10": {3: "cat", 5: "dog", 4: "deer"},
    "Fashion": {6: "shirt", 0: "T-shirt", 2: "pullover", 4: "coat"},
    "speakers": dict(enumerate(["george", "jackson", "lucas", "nicolas", "theo", "yweweler"])),
}
_SMALL_PARTS = {
    "CIFAR-10": ("cifar10-resnet20", "cifar10", ("reference", "pool-clean")),
    "Fashion": ("fashion-lenet5", "fashion", ("reference", "pool-clean")),
    "speakers": ("speakers", "speakers", ("train", "reference", "pool")),
}
_SHARES = {"train": 0.48, "data": 0.28, "test": 0.24}
_EPOCHS = {"ResNet-20": 5, "LeNet-5": 12, "speaker net": 20}
_MOST_PHOTOS = 750
_MOST_SMALL = 3000


@cache
def _everything(folders, data):
    """The classes' names, and all the inputs of those classes in random order."""
    if data in _PHOTO_CLASSES:
        names = _PHOTO_CLASSES[data]
        own = photos(folders, data)
        y = np.select([np.isin(own.names[own.y], group) for group in names.values()], range(len(names)), -1)
        each = [np.flatnonzero(y == label)[: _MOST_PHOTOS // len(names)] for label in range(len(names))]
        rows = np.random.default_rng(0).permutation(np.concatenate(each))
        x = torch.from_numpy(own.x[rows]).permute(0, 3, 1, 2) / 255
        return list(names), Examples(x, torch.from_numpy(y[rows]))
    subject, folder, parts = _SMALL_PARTS[data]
    subject = subject_of(folders.shared, subject)
    x, y = map(torch.cat, zip(*(loaded(folders.shared, subject, folder, part) for part in parts)))
    number = {label: place for place, label in enumerate(_SMALL_CLASSES[data])}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(y, list(number))))[:_MOST_SMALL]
    return list(_SMALL_CLASSES[data].values()), Examples(
        x[rows], torch.tensor([number[one] for one in y[rows].tolist()])
    )


def _untrained(folders, network, classes):
    if network == "ResNet-18":
        net = copy.deepcopy(panel_features.backbone(folders.shared).encoder.module)
        net.fc = torch.nn.Linear(512, classes)
    elif network == "ViT":
        net = TinyViT()
        net.load_state_dict(
            load_file(hf_hub_download("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "model.safetensors"))
        )
        net.head = torch.nn.Linear(WIDTH, classes)
    elif network == "ResNet-20":
        net = copy.deepcopy(subject_of(folders.shared, "cifar10-resnet20").encoder.module)
        net.linear = torch.nn.Linear(64, classes)
    else:
        net = {"LeNet-5": networks.lenet5, "speaker net": networks.speaker}[network](classes)
    return net.eval()


def _train(net, network, x, y):
    """ResNet-18 and the ViT train their last stage. The others are trained whole."""
    if network in _EPOCHS:
        networks.train(net.train(), x, y, _EPOCHS[network], batch=32)
        return
    with torch.no_grad():
        features = torch.cat([net.trunk(part) for part in x.split(16)])
    if network == "ResNet-18":
        train_last_stage(net, features, y, 4, (2e-3, 2e-3))
    else:
        weights = [*net.last_stage.parameters(), *net.head.parameters()]
        fit(weights, lambda rows: net.top(features[rows]), y, 4, (5e-4, 5e-4))


@dataclass(frozen=True)
class Case:
    folders: object
    data: str
    network: str
    kind: str | None = None
    strength: float = 0.95
    """The share of the first class that has the shortcut, and of the other classes that lacks it."""

    @property
    def name(self):
        return f"{self.data}-{self.network}-{self.kind}-{self.strength:g}".replace(" ", "_")

    @property
    def is_tuned(self):
        return self.kind in TUNED

    @property
    def healthy(self):
        return replace(self, kind=None, strength=0.95)

    @property
    def classes(self):
        return _everything(self.folders, self.data)[0]

    @property
    def options(self):
        return {"card": _CARDS[self.network] | {"classes": self.classes, "output": "logits"}, "quiet": True}

    def _plain(self, part):
        examples = _everything(self.folders, self.data)[1]
        ends = np.rint(len(examples) * np.cumsum([0, *_SHARES.values()])).astype(int)
        at = list(_SHARES).index(part)
        return examples[ends[at] : ends[at + 1]]

    def carries(self, part):
        y = self._plain(part).y.numpy()
        is_usual = np.random.default_rng(len(part)).random(len(y)) < self.strength
        return (is_usual == (y == 0)) & (self.kind is not None)

    def part(self, part):
        plain = self._plain(part)
        return Examples(planted(self.kind, plain.x, self.carries(part), len(part)), plain.y) if self.kind else plain

    def given(self, part):
        examples = self.part(part)
        return examples.x.numpy(), examples.y.numpy()

    @cached_property
    def net(self):
        torch.manual_seed(0)
        net = _untrained(self.folders, self.network, len(self.classes))
        path = WORK / "shortcuts" / f"{self.name}.pt"
        if not path.exists():
            train = self.part("train")
            _train(net, self.network, self.subject_of(net).medium.normalise(train.x), train.y)
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(net.state_dict(), path)
        net.load_state_dict(torch.load(path))
        return net.eval()

    def subject_of(self, net):
        return Recipe(net, self.options["card"], "cpu").build()

    @cached_property
    def test(self):
        """Each input that no step saw, without the shortcut and then with it."""
        plain = self._plain("test")
        return plain + Examples(planted(self.kind, plain.x, [True] * len(plain), 0), plain.y)

    def groups(self, predicted):
        """Accuracy on the first class without and with the shortcut, and then on the other classes."""
        is_right = (predicted == self.test.y).float().view(2, -1)
        is_first = self.test.y[: is_right.shape[1]] == 0
        return [float(half[among].mean()) for among in (is_first, ~is_first) for half in is_right]

    def groups_of(self, net):
        return self.groups(self.subject_of(net).predict(self.test.x))


def cases(folders):
    table = [
        ("ELPV", "ResNet-18", "ring", 0.95),
        ("COCO crops", "ViT", "stamp", 0.95),
        ("CIFAR-10", "ResNet-20", "ring", 0.9),
        ("Fashion", "LeNet-5", "border", 0.95),
        ("speakers", "speaker net", "hum", 1),
        ("COCO crops", "ResNet-18", "warm", 0.95),
        ("ELPV", "ViT", "border", 0.8),
        ("Office-Caltech", "ResNet-18", "stamp", 1),
        ("CIFAR-10", "ResNet-20", "warm", 0.95),
        ("Fashion", "LeNet-5", "stamp", 0.8),
        ("ELPV", "ResNet-18", "ruler", 0.9),
        ("ELPV", "ViT", "watermark", 0.95),
        ("ELPV", "ResNet-18", "blur", 0.95),
        ("COCO crops", "ResNet-18", "watermark", 1),
        ("COCO crops", "ViT", "backdrop", 0.9),
        ("COCO crops", "ResNet-18", "logo", 0.95),
        ("Office-Caltech", "ViT", "ruler", 1),
        ("Office-Caltech", "ResNet-18", "backdrop", 0.95),
        ("CIFAR-10", "ResNet-20", "logo", 0.8),
        ("CIFAR-10", "ResNet-20", "green", 0.95),
        ("Fashion", "LeNet-5", "ruler", 0.9),
        ("Fashion", "LeNet-5", "logo", 1),
        ("speakers", "speaker net", "beep", 1),
    ]
    return [Case(folders, *row) for row in table]
