"""Both papers' claims on LeNet-1s that were trained for longer and longer: how much depends on the model's accuracy?"""

import copy

import numpy as np
import torch

import sorespot
from benchmarks.support import networks
from benchmarks.support.common import kept, loaded, main, percent, publish, subject_of

EPOCHS, SEEDS = (0.45, 0.8, 1.5, 4, 20), (0, 1)
SELECTORS = {"`nss` with originals": "nss", "`nss`": "nss", "`gini`": "gini", "`random`": "random", "`auto`": "auto"}
SEARCHES = ("deepsensor", "coverage", "random")
_TRAINING_ROWS, _RETRAINING_STEPS, _SEARCHED = 5000, 300, 100


def _accuracy(net, x, y):
    with torch.no_grad():
        return float((net(x).argmax(1) == y).float().mean())


def _retrained(net, train, x, y):
    """A fifth of the rows are the new ones, so every method gets the same steps and the same mix."""
    net, repeats = copy.deepcopy(net), torch.arange(_TRAINING_ROWS // 4) % max(1, len(y))
    mixed = [torch.cat([old[:_TRAINING_ROWS], new[repeats] if len(y) else old[:0]]) for old, new in zip(train, (x, y))]
    networks.train(net, *mixed, _RETRAINING_STEPS * 64 / len(mixed[1]), 64)
    return net


def measured(shared, epochs, seed):
    """One half of the mutated pool is picked from, and the other judges the retraining."""
    names = ("train", "reference", "pool-clean", "pool-mutated")
    train, reference, clean, (x, y) = (
        loaded(shared, subject_of(shared, "mnist-lenet1"), "mnist", name) for name in names
    )
    torch.manual_seed(seed)
    networks.train(net := networks.lenet1(), *train, epochs, 128)
    half, options = len(y) // 2, {"seed": seed, "quiet": True}
    found = {"accuracy": _accuracy(net, *clean), "before": _accuracy(net, x[half:], y[half:])}
    for title, method in SELECTORS.items():
        extra = (
            {"originals": clean[0][:half]}
            if "originals" in title
            else {"reference": reference}
            if method == "auto"
            else {}
        )
        picks = list(map(int, sorespot.select(net, x[:half], method=method, budget="5%", **extra, **options).ids))
        after = _accuracy(_retrained(net, train, x[picks], y[picks]), x[half:], y[half:])
        found[title] = [1 - _accuracy(net, x[picks], y[picks]), after]
    for method in SEARCHES:
        tests = sorespot.generate(net, reference, natural=True, method=method, limit=_SEARCHED, steps=5, **options)
        new = torch.from_numpy(np.asarray(tests.x)).reshape(-1, 1, 28, 28) / 255, torch.as_tensor(tests.y)
        after = _accuracy(_retrained(net, train, *new), x[half:], y[half:])
        found[method] = [tests.summary["failures"] / tests.summary["seeds"], after]
    return found


def lenets(shared):
    rows = {"selection": [], "retraining": [], "search": []}
    for epochs in EPOCHS:
        runs = [kept(f"lenets-{epochs}-{seed}", lambda e=epochs, s=seed: measured(shared, e, s)) for seed in SEEDS]
        mean = {key: np.mean([run[key] for run in runs], 0) for key in runs[0]}
        accuracy, before = percent(mean["accuracy"]), percent(mean["before"])
        rows["selection"].append([accuracy, percent(1 - mean["before"]), *(percent(mean[t][0]) for t in SELECTORS)])
        rows["retraining"].append([accuracy, before, *(percent(mean[title][1]) for title in SELECTORS)])
        rows["search"].append(
            [accuracy, *(f"{mean[m][0]:.2f}" for m in SEARCHES), *(percent(mean[m][1]) for m in SEARCHES)]
        )
    publish("lenets-selection", ["Clean accuracy", "The pool's error", *SELECTORS], rows["selection"])
    publish("lenets-retraining", ["Clean accuracy", "Before", *SELECTORS], rows["retraining"])
    titles = [f"{what}: `{method}`" for what in ("Failures", "Retrained") for method in SEARCHES]
    publish("lenets-search", ["Clean accuracy", *titles], rows["search"])


if __name__ == "__main__":
    main(lenets)
