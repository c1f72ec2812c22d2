"""What a user might do in place of `repair`. Each gives its best accuracy in hindsight, over its settings or steps."""

import copy
import time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import nn

from benchmarks.repair.fields import normalised
from benchmarks.support.photo_zoo import train_last_stage

LABELS = 100
_BATCH = 32
_LOOKS = 3  # at the accuracy, during one run
_SHOT_LABEL_WEIGHT = 0.3


@torch.no_grad()
def _embedding(net, trunk):
    return torch.cat([net.layer4(part).mean((2, 3)) for part in trunk.split(_BATCH)])


def logistic(field, rows):
    """A new head on the model's embeddings."""
    aside = field.rows["aside"]
    known, unseen = (_embedding(field.net, field.trunk(part)) for part in (rows, aside))
    fitted = (
        LogisticRegression(C=strength, max_iter=300).fit(known / known.std(), field.photos.y[rows])
        for strength in (0.003, 0.03, 0.3, 3)
    )
    return max(head.score(unseen / known.std(), field.photos.y[aside]) for head in fitted)


def random_labels(field, seconds):
    """The better of a new head and a trained last stage, on DATA and a random sample of the pool."""
    rows = np.append(field.rows["data"], np.random.default_rng(0).choice(field.rows["pool"], LABELS, replace=False))
    net = copy.deepcopy(field.net)
    torch.manual_seed(0)
    train_last_stage(net, field.trunk(rows), torch.from_numpy(field.photos.y[rows]), 6, (1.5e-3, 1.5e-3))
    return max(logistic(field, rows), field.accuracy(net.eval()))


def _batches(rows):
    while True:
        yield from np.random.permutation(rows)[: len(rows) // _BATCH * _BATCH].reshape(-1, _BATCH)


def _norms(net):
    return [part for part in net.modules() if isinstance(part, nn.BatchNorm2d)]


@torch.no_grad()
def ada_bn(field, seconds):
    """Batch-norm statistics from the pool (Li and colleagues, 2016)."""
    net = copy.deepcopy(field.net).train()
    for norm in _norms(net):
        norm.reset_running_stats()
        norm.momentum = None
    batches = _batches(field.rows["pool"])
    for _ in range(len(field.rows["pool"]) // _BATCH):
        net(normalised(field.photos.x[next(batches)]))
    return field.accuracy(net.eval())


def _best_within(field, net, step, seconds):
    accuracies = []
    for _ in range(_LOOKS):
        started = time.process_time()
        while time.process_time() - started < seconds / _LOOKS:
            step()
        accuracies.append(field.accuracy(net.eval()))
    return max(accuracies)


def _entropy(probabilities):
    return -(probabilities * probabilities.clamp_min(1e-9).log()).sum(-1).mean()


def _descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def tent(field, seconds):
    """The batch norms learn to lower the entropy (Wang and colleagues, 2021)."""
    net = copy.deepcopy(field.net).requires_grad_(False)
    weights = [weight.requires_grad_() for norm in _norms(net) for weight in norm.parameters()]
    optimiser = torch.optim.Adam(weights, 1e-3)
    batches = _batches(field.rows["pool"])

    def step():
        _descend(optimiser, _entropy(net.train()(normalised(field.photos.x[next(batches)])).softmax(1)))

    return _best_within(field, net, step, seconds)


@torch.no_grad()
def _nearest_centres(net, trunk):
    embedding = _embedding(net.eval(), trunk)
    points = F.normalize(embedding, dim=1)
    members = net.fc(embedding).softmax(1)
    for _ in range(2):
        labels = (points @ F.normalize(members.T @ points, dim=1).T).argmax(1)
        members = F.one_hot(labels, members.shape[1]).float()
    return labels


def shot(field, seconds):
    """Sure and varied answers, and the nearest class centres, under a frozen head (Liang and colleagues, 2020).

    It trains the last stage on cached inputs, which gives it more steps in the time.
    """
    net = copy.deepcopy(field.net).requires_grad_(False)
    trunk = field.trunk(field.rows["pool"])
    optimiser = torch.optim.Adam(net.layer4.requires_grad_().parameters(), 1e-3)

    def epoch():
        labels = _nearest_centres(net, trunk)
        for rows in torch.randperm(len(trunk)).split(_BATCH):
            logits = net.fc(net.layer4.train()(trunk[rows]).mean((2, 3)))
            chances = logits.softmax(1)
            by_labels = _SHOT_LABEL_WEIGHT * F.cross_entropy(logits, labels[rows])
            _descend(optimiser, _entropy(chances) - _entropy(chances.mean(0)) + by_labels)

    return _best_within(field, net, epoch, seconds)


METHODS = {f"{LABELS} random labels": random_labels, "AdaBN": ada_bn, "TENT": tent, "SHOT": shot}
