"""The shares of seeds that break within parts of the natural ranges: what they tell apart, miss and cost."""

from unittest.mock import patch

import numpy as np
import torch

import sorespot
from benchmarks.detection.subjects import labels_file, recipe
from benchmarks.generate.generation import state_among
from benchmarks.generate.photo_generation import MODEL, photos
from benchmarks.support import networks
from benchmarks.support.common import empty_cache, kept, loaded, main, publish, subject_of
from sorespot.core.model import Recipe
from sorespot.core.search import methods, natural
from sorespot.core.search.greedy import forward_selection
from sorespot.core.search.spaces import REACHES, Bound, Natural

DIGITS = 200
PHOTOS = 12
DETECTED = 24
_TRAINING_ROWS = 8000
_EPOCHS = 4


def broken_within(state):
    return [len({seed for (seed, _), find in state.finds.items() if find.strength <= reach}) for reach in REACHES[:-1]]


def shares_of(summary):
    return [
        f"{100 * one['share']:.0f} ({100 * one['share_low']:.0f} to {100 * one['share_high']:.0f})" for one in summary
    ]


def measured(subject, x, y):
    """With the seeds and the candidates of the search of the whole ranges alone."""
    landed = []
    milder_failures = methods.milder_failures

    def noted(state):
        landed.append([*broken_within(state), state.evaluations])
        milder_failures(state)

    with empty_cache(), patch.object(methods, "milder_failures", noted):
        summary = sorespot.generate(subject, (x, y), natural=True, quiet=True).summary
    return summary | {"landed": np.sum(landed, 0).tolist()}


def thorough(subject, x, y):
    """The seeds that a whole search of each milder part breaks."""
    counts = []
    for reach in REACHES[:-1]:
        with state_among(subject, x, y, Bound("natural")).within(reach) as state:
            forward_selection(state)
            if not subject.budget.is_large:
                natural.climb(state)
        counts.append(int(state.found.any(1).sum()))
    return counts


def lenet(shared, is_augmented):
    """Both take as many steps. One sees its digits under natural changes, fresh for each pass."""
    subject = subject_of(shared, "mnist-lenet5")
    x, y = (
        values[:_TRAINING_ROWS].repeat_interleave(_EPOCHS, 0) for values in loaded(shared, subject, "mnist", "train")
    )
    torch.manual_seed(0)
    if is_augmented:
        space = Natural(subject.medium, x, np.arange(len(x), dtype=np.uint64))
        x = space.inputs(torch.arange(len(x)), space.lower.lerp(space.upper, torch.rand(len(x), len(space.upper))))
    net = networks.lenet5()
    networks.train(net, x, y, 1, 128)
    return Recipe(net.eval(), {"image": {"channels": 1, "size": 28}}, "cpu").build()


def shares(shared):
    def digits(name):
        return [values[:DIGITS] for values in loaded(shared, subject_of(shared, f"{name}-lenet5"), name, "pool-clean")]

    cases = {
        "LeNet-5, trained on plain digits": lambda: (lenet(shared, False), *digits("mnist")),
        "the same, trained on changed ones": lambda: (lenet(shared, True), *digits("mnist")),
        "fashion-lenet5": lambda: (subject_of(shared, "fashion-lenet5"), *digits("fashion")),
        "grocery-resnet18": lambda: (subject_of(shared, MODEL), *photos(shared, PHOTOS)),
    }
    rows = []
    checks = []
    for number, (title, case) in enumerate(cases.items()):

        def both(case=case):
            given = case()
            return measured(*given) | {"thorough": thorough(*given)}

        found = kept(f"mildness-{number}", both)
        seeds = found["searched_seeds"]
        *landed, candidates = found["landed"]
        rows.append([title, seeds, *shares_of(found["broken_within"])])
        counts = landed, [one["seeds"] for one in found["broken_within"][:-1]], found["thorough"]
        cost = f"{candidates / seeds:.0f}, {found['evaluations'] / seeds:.0f}"
        checks.append([title, *("{}, {}".format(*pair) for pair in counts), cost])
    publish("mildness", ["Model", "Seeds", "Broken within a quarter, %", "A half", "All"], rows)
    header = [
        "Model",
        "The whole ranges only",
        "`generate`",
        "A whole search of each part",
        "Candidates: before, after",
    ]
    publish("mildness-search", header, checks)


def detector(shared):
    def row(steps):
        options = {"card": {"threshold": 0.587}, "limit": DETECTED, "steps": steps, "quiet": True}
        summary = sorespot.generate(
            recipe(shared, "fastestdet").model, labels_file(shared, "reference"), **options
        ).summary
        seeds = summary["searched_seeds"]
        return [steps, seeds, *shares_of(summary["broken_within"]), round(summary["evaluations"] / seeds)]

    rows = kept("mildness-detector", lambda: [row(20), row(80)])
    publish("mildness-detector", ["`--steps`", "Photos", "Within a quarter, %", "A half", "All", "Candidates"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(shares, detector)
