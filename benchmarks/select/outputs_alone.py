"""Selection from a model's outputs alone, as with a file of predictions."""

import numpy as np
import torch

from benchmarks.select import panel
from benchmarks.select.baselines import p_norm
from benchmarks.select.panel_cases import Case, at_a_tenth
from benchmarks.support.common import PANEL, kept, loaded, percent, publish, subject_of
from benchmarks.support.panel_photos import main
from sorespot.core.data.classes import Classes
from sorespot.features.select import uncertainty
from sorespot.features.select.one_pass import Pass
from sorespot.features.select.ranker import Stack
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


def photo_model(folders, pair):
    case = Case(folders, pair)
    for rows in (case.pool, case.reference):
        yield panel.outputs(folders, pair, rows)[0], torch.from_numpy(case.data.y[rows])


def held_out(folders):
    """Logits and labels, of the pool and of the reference. The LeNet-1s served in tuning."""
    shared = folders.shared
    lenets = [list(small_model(shared, name, f"pool-{pool}")) for name, pool in PANEL if "lenet1" not in name]
    groups = {"LeNet-5s and ResNet-20": lenets, "speakers": [list(small_model(shared, "speakers", "pool"))]}
    for pair in panel.REPORTED_PAIRS:
        groups.setdefault(pair.data, []).append(list(photo_model(folders, pair)))
    return groups


def merged(logits, y, classes):
    kinds = torch.arange(logits.shape[1]) % classes
    return torch.stack([logits[:, kinds == kind].logsumexp(1) for kind in range(classes)], 1), kinds[y]


def measured(pool, reference):
    """The model's error; then FDR at 10%, of `auto` without and with the reference, and of each baseline."""
    (logits, y), orders = pool, []
    head, wrong = ClassHead(Classes(map(str, range(logits.shape[1])))), (logits.argmax(1) != y).numpy()
    for known, labels in ((part[:0] for part in reference), reference):
        both = torch.cat([logits, known])
        centred = both - both.mean(1, keepdim=True)
        seen = Pass(np.arange(len(y)), np.arange(len(labels)), both, [centred], labels.numpy(), sees_inputs=False)
        orders.append(Stack(seen.evidence(head, torch.device("cpu"))).ranking().order())
    orders += [np.argsort(-score(logits).numpy(), kind="stable") for score in BASELINES.values()]
    return [float(wrong.mean()), *(at_a_tenth(order, wrong) for order in orders)]


def outputs_alone(folders):
    def results():
        groups = held_out(folders)
        every = [case for cases in groups.values() for case in cases]
        for classes in (2, 4):
            groups[f"all, merged to {classes} classes"] = [[merged(*part, classes) for part in case] for case in every]
        return {name: [measured(*case) for case in cases] for name, cases in groups.items()}

    rows = [[name, len(found), *map(percent, np.mean(found, 0))] for name, found in kept("outputs", results).items()]
    header = ["Models", "Pools", "Their error", "`auto`", "With a reference", *(f"`{name}`" for name in BASELINES)]
    publish("outputs-alone", header, rows)


if __name__ == "__main__":
    main(outputs_alone)
