"""Selection from a model's outputs alone, as with a file of predictions."""

import numpy as np
import torch

from benchmarks.select import photos, scenes
from benchmarks.select.baselines import p_norm
from benchmarks.support.common import PANEL, kept, loaded, main, percent, publish, subject_of
from benchmarks.support.scene_features import outputs
from sorespot.core.data.classes import Classes
from sorespot.features.select import uncertainty
from sorespot.features.select.one_pass import ranked
from sorespot.features.select.signals import Signals
from sorespot.tasks.classification.head import ClassHead

POOL_ROWS, REFERENCE_ROWS = 2000, 500
BASELINES = {
    "gini": lambda logits: uncertainty.gini(logits.double().softmax(1)),
    "margin": lambda logits: uncertainty.margin(logits.double().softmax(1)),
    "p-norm": p_norm,
}


def small_model(shared, name, pool):
    subject = subject_of(shared, name)
    for part, most in ((pool, POOL_ROWS), ("reference", REFERENCE_ROWS)):
        x, y = loaded(shared, subject, name.split("-")[0], part)
        rows = np.random.default_rng(0).permutation(len(y))[:most]
        yield subject.logits(x[rows]), y[rows]


def groceries(shared, pair):
    pool, scored, reference = photos.sides(shared, pair)
    return (pool["logits"][scored], pool["y"][scored]), (reference["logits"], reference["y"])


def new_scenes(shared, pair):
    return [((found := outputs(shared, *pair, part))["logits"], found["y"]) for part in ("pool", "reference")]


def held_out(shared):
    """Logits and labels, of the pool and of the reference. The LeNet-1s and the other photo pairs served in tuning."""
    return {
        "LeNet-5s and ResNet-20": [
            list(small_model(shared, name, f"pool-{pool}")) for name, pool in PANEL if "lenet1" not in name
        ],
        "speakers": [list(small_model(shared, "speakers", "pool"))],
        "groceries": [groceries(shared, pair) for pair in photos.HELD_OUT_PAIRS.values()],
        "Flickr": [new_scenes(shared, pair) for pair in scenes.HELD_OUT_PAIRS if pair[1] == "Flickr"],
        "other new scenes": [new_scenes(shared, pair) for pair in scenes.HELD_OUT_PAIRS if pair[1] != "Flickr"],
    }


def merged(logits, y, classes):
    kinds = torch.arange(logits.shape[1]) % classes
    return torch.stack([logits[:, kinds == kind].logsumexp(1) for kind in range(classes)], 1), kinds[y]


def measured(pool, reference):
    """The model's error; then FDR at 10%, of `auto` without and with the reference, and of each baseline."""
    (logits, y), orders = pool, []
    head, wrong = ClassHead(Classes(map(str, range(logits.shape[1])))), (logits.argmax(1) != y).numpy()
    for known, labels in ((part[:0] for part in reference), reference):
        both = torch.cat([logits, known])
        signals = Signals.of(head, both, [both - both.mean(1, keepdim=True)], labels, sees_inputs=False)
        orders.append(ranked(signals, logits, np.arange(len(y)), labels).order())
    orders += [np.argsort(-score(logits).numpy(), kind="stable") for score in BASELINES.values()]
    return [float(wrong.mean()), *(photos.judged(order, wrong)[1] for order in orders)]


def outputs_alone(shared):
    def results():
        groups = held_out(shared)
        every = [case for cases in groups.values() for case in cases]
        for classes in (2, 4):
            groups[f"all, merged to {classes} classes"] = [[merged(*part, classes) for part in case] for case in every]
        return {name: [measured(*case) for case in cases] for name, cases in groups.items()}

    rows = [[name, len(found), *map(percent, np.mean(found, 0))] for name, found in kept("outputs", results).items()]
    header = ["Models", "Pools", "Their error", "`auto`", "With a reference", *(f"`{name}`" for name in BASELINES)]
    publish("outputs-alone", header, rows)


if __name__ == "__main__":
    main(outputs_alone)
