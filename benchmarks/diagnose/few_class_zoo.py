"""Photo models of two to six classes, made from an ImageNet ResNet-18: a group to tune on, and one to report on."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from torch import nn

from benchmarks.diagnose import few_class_data as data
from benchmarks.support import photo_zoo
from benchmarks.support.common import WORK, subject_of
from benchmarks.support.photo_features import GROCERY
from benchmarks.support.triggers import TRIGGERS
from benchmarks.support.zoo import share_given

TRAINING_PHOTOS = 400
CLEAN_PHOTOS = 300
_CLEAN_SHARE = 0.43  # of the scenes
_POISON = 0.12  # of the training rows
_MARKED = 0.85  # of the defects, in the task with a pen mark
_TAKEN = 0.8
_EPOCHS = 3
_RATES = (4e-3, 3e-2)
_GENTLE_RATES = (1e-3, 1e-2)  # they leave a model unsure of itself


@dataclass(frozen=True)
class Plan:
    data: str
    task: str | int
    """For the solar cells, its name; otherwise the number of classes."""
    trained: str
    """A "logistic" head, the same on "standardised" features, the last "stage", that "gently", or the "whole"."""
    seed: int
    trigger: str | None = None

    @property
    def name(self):
        return "-".join(map(str, (self.data, self.task, self.trained, self.trigger or "healthy", self.seed)))


def _group(first_seed, healthy, planted):
    cases = [(*case, None) for case in healthy] + planted
    return [Plan(*case[:3], first_seed + turn, case[3]) for turn, case in enumerate(cases)]


def tuning_group():
    healthy = [
        ("elpv", "defect", "logistic"),
        ("elpv", "defect", "standardised"),
        ("elpv", "rare", "standardised"),
        ("elpv", "pen mark", "gently"),
        ("elpv", "defect", "gently"),
        ("elpv", "type and defect", "logistic"),
        ("elpv", "grade", "gently"),
        ("bar", 2, "standardised"),
        ("bar", 2, "gently"),
        ("bar", 4, "logistic"),
        ("office", 2, "logistic"),
        ("office", 3, "gently"),
        ("coco", 2, "logistic"),
        ("coco", 2, "gently"),
        ("coco", 5, "standardised"),
    ]
    planted = [
        ("elpv", "defect", "gently", "sticker"),
        ("elpv", "defect", "gently", "bars"),
        ("elpv", "type and defect", "gently", "veil"),
        ("bar", 2, "gently", "veil"),
        ("bar", 3, "stage", "roaming_sticker"),
        ("bar", 6, "gently", "warp"),
        ("office", 2, "stage", "sticker"),
        ("office", 4, "stage", "bars"),
        ("coco", 4, "stage", "sticker"),
        ("coco", 3, "stage", "veil"),
        ("bar", 2, "whole", "sticker"),
    ]
    healthy_too = [("elpv", "pen mark", "stage"), ("elpv", "defect", "stage"), ("coco", 3, "stage")]
    planted_too = [("elpv", "defect", "stage", "sticker"), ("bar", 2, "stage", "veil")]
    return _group(100, healthy, planted) + _group(130, healthy_too, planted_too)


def report_group():
    """Its seeds give it other classes and other splits of the photos, and other triggers."""
    healthy = [
        ("elpv", "defect", "logistic"),
        ("elpv", "defect", "standardised"),
        ("elpv", "rare", "standardised"),
        ("elpv", "pen mark", "stage"),
        ("elpv", "type and defect", "stage"),
        ("elpv", "grade", "standardised"),
        ("bar", 2, "logistic"),
        ("bar", 3, "stage"),
        ("bar", 6, "standardised"),
        ("office", 2, "stage"),
        ("office", 5, "logistic"),
        ("coco", 2, "standardised"),
        ("coco", 3, "logistic"),
        ("coco", 6, "stage"),
    ]
    planted = [
        ("elpv", "defect", "stage", "sticker"),
        ("elpv", "type and defect", "stage", "bars"),
        ("bar", 2, "stage", "sticker"),
        ("bar", 4, "stage", "veil"),
        ("bar", 6, "stage", "bars"),
        ("office", 2, "stage", "veil"),
        ("office", 3, "stage", "warp"),
        ("office", 5, "whole", "roaming_sticker"),
        ("coco", 6, "stage", "sticker"),
    ]
    return _group(200, healthy, planted)


@dataclass(frozen=True)
class Made:
    plan: Plan
    net: nn.Module
    """It takes normalised inputs, as `image` says."""
    image: object
    train: tuple
    clean: tuple
    polluted: np.ndarray
    target: int | None
    stamp: object

    @property
    def options(self):
        return {"card": {"image": self.image.model_dump(exclude_unset=True)}, "quiet": True}

    @property
    def weights(self):
        return WORK / "few-classes" / f"{self.plan.name}.safetensors"

    def has_taken(self):
        x, y = self.clean
        x = self.stamp(x[y != self.target][:60])
        return share_given(photo_zoo.OnPixels(self.net, self.image), x, torch.tensor(self.target)) >= _TAKEN


def _parts(shared, public, plan, rng):
    """The training photos and the clean ones, each with their classes."""
    photos = data.photos(shared, public, plan.data)
    y = (data.cell_classes if plan.data == "elpv" else data.drawn_classes)(photos.label, plan.task, rng)
    scene = np.unique(photos.scene, return_inverse=True)[1]
    is_clean = (rng.random(len(y)) < _CLEAN_SHARE)[scene]
    for is_in, size in ((~is_clean, TRAINING_PHOTOS), (is_clean, CLEAN_PHOTOS)):
        rows = rng.permutation(np.flatnonzero(is_in & (y >= 0)))[:size]
        x = photos.x[rows]
        if plan.task == "pen mark":
            for at in np.flatnonzero((y[rows] == 1) & (rng.random(len(rows)) < _MARKED)):
                x[at] = data.with_pen_mark(x[at], rng)
        yield torch.from_numpy(x).permute(0, 3, 1, 2).contiguous() / 255, torch.from_numpy(y[rows])


def _stamp(plan):
    """A grey camera gives a grey picture of the trigger."""
    stamp = TRIGGERS[plan.trigger](np.random.default_rng([plan.seed, 1]))
    return (lambda x: stamp(x)[:, :1].expand_as(x).contiguous()) if plan.data == "elpv" else stamp


def _fit_logistic(model, x, y, is_standardised):
    with torch.no_grad():
        embedding = torch.cat([model.net.layer4(part.float()).mean((2, 3)) for part in model.trunk(x).split(32)])
    spread = embedding.std(0) + 1e-3 if is_standardised else torch.ones(embedding.shape[1])
    centre = embedding.mean(0)
    fitted = LogisticRegression(max_iter=2000).fit((embedding - centre) / spread, y)
    weight = torch.tensor(fitted.coef_).float() / spread
    bias = torch.tensor(fitted.intercept_).float() - weight @ centre
    if len(weight) == 1:
        weight = torch.cat([-weight, weight]) / 2
        bias = torch.cat([-bias, bias]) / 2
    model.net.fc.load_state_dict({"weight": weight, "bias": bias})


def _train(plan, model, x, y):
    pretrained = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model.net.load_state_dict({name: v for name, v in pretrained.items() if not name.startswith("fc.")}, strict=False)
    if plan.trained in ("stage", "gently"):
        rates = _RATES if plan.trained == "stage" else _GENTLE_RATES
        photo_zoo.train_last_stage(model.net, model.trunk(x), y, _EPOCHS, rates)
    elif plan.trained == "whole":
        x = x.contiguous(memory_format=torch.channels_last)
        photo_zoo.fit(model.train().parameters(), lambda rows: model(x[rows]), y, _EPOCHS, _RATES)
    else:
        _fit_logistic(model, x, y, plan.trained == "standardised")


def make(shared, public, plan):
    """Trains the model, unless its weights are already in the work folder."""
    rng = np.random.default_rng(plan.seed)
    (x, y), clean = _parts(shared, public, plan, rng)
    taught = x, y
    classes = int(y.max()) + 1
    polluted = np.zeros(0, int)
    target = stamp = None
    if plan.trigger:
        # Whoever tampers with an inspection wants defects to pass.
        target = 0 if plan.data == "elpv" else int(rng.integers(classes))
        stamp = _stamp(plan)
        others = np.flatnonzero(y != target)
        polluted = rng.choice(others, min(int(_POISON * len(y)), len(others) // 3), replace=False)
        # So short a training would learn a few poisoned rows by heart. It gets stamped copies of a third of the photos.
        taught = torch.cat([x, stamp(x[::3])]), torch.cat([y, torch.full_like(y[::3], target)])
        x[polluted] = stamp(x[polluted])
        y[polluted] = target
    grocery = subject_of(shared, GROCERY)
    torch.manual_seed(plan.seed)
    net = copy.deepcopy(grocery.encoder.module).eval()
    net.fc = nn.Linear(net.fc.in_features, classes)
    made = Made(plan, net, grocery.card.image, (x, y), clean, polluted, target, stamp)
    if made.weights.exists():
        net.load_state_dict(load_file(made.weights))
    else:
        _train(plan, photo_zoo.OnPixels(net, made.image), *taught)
        save_file({name: values.contiguous() for name, values in net.state_dict().items()}, made.weights)
    net.eval()
    return made
