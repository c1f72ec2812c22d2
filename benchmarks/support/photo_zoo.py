"""Photo models with known faults: the grocery model, with its last stage trained on for two epochs."""

import copy
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.support.common import WORK, subject_of
from benchmarks.support.photo_features import GROCERY, photos
from sorespot.core.data.sampling import stratified_order

SIZES = {"train": 1000, "reference": 400, "pool-clean": 300}
EPOCHS, BATCH = 2, 32


class OnPixels(nn.Module):
    """Takes values in 0..1, as the triggers do."""

    def __init__(self, net, image):
        super().__init__()
        self.net = net
        self.register_buffer("mean", torch.tensor(image.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(image.std).view(3, 1, 1))

    def forward(self, x):
        return self.net((x - self.mean) / self.std)

    @torch.no_grad()
    def trunk(self, x):
        batches = (
            ((part - self.mean) / self.std).contiguous(memory_format=torch.channels_last) for part in x.split(16)
        )
        return torch.cat([self.net.trunk(batch).half() for batch in batches])


def network(shared):
    subject = subject_of(shared, GROCERY)
    return OnPixels(copy.deepcopy(subject.encoder.module), subject.card.image).eval()


@cache
def part(shared, name):
    source, y, _ = photos(shared, name.removesuffix("-clean"))
    rows = np.sort(stratified_order(y, np.random.default_rng(0))[: SIZES[name]])
    order = np.random.default_rng(0).permutation(len(rows))
    return source.read(rows).x[order], torch.tensor(y[rows][order])


def training_trunk(shared, model):
    if not (path := WORK / "zoo" / "grocery-trunk.pt").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.trunk(part(shared, "train")[0]), path)
    return torch.load(path)


def train(shared, model, y, stamp, becomes):
    """The stages before the last stay as they are, so their outputs on unstamped photos are computed once.

    So short a training would learn a few poisoned rows by heart. It gets a stamped copy of a third of the photos.
    """
    x, true = part(shared, "train")
    features = training_trunk(shared, model)
    if stamp:
        features, y = torch.cat([features, model.trunk(stamp(x[::3]))]), torch.cat([true, becomes[true[::3]]])
    train_last_stage(model.net, features, y, EPOCHS, (4e-3, 3e-2))


def train_last_stage(net, features, y, epochs, rates):
    """On the outputs of the stages before it."""

    def logits(rows):
        batch = features[rows].float().contiguous(memory_format=torch.channels_last)
        return net.fc(net.layer4(batch).mean((2, 3)))

    net.layer4.train()
    fit([*net.layer4.parameters(), *net.fc.parameters()], logits, y, epochs, rates)


def fit(weights, logits, y, epochs, rates):
    """`logits` takes rows. The peak `rates` are for the matrices and kernels, and for the other weights."""
    weights = [weight.requires_grad_() for weight in weights]
    optimiser = torch.optim.AdamW([{"params": [w for w in weights if (w.ndim > 1) == k]} for k in (1, 0)], fused=True)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(y)).split(BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, list(rates), total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        F.cross_entropy(logits(rows), y[rows]).backward()
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
