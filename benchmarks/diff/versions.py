"""`diff`: whether its interval holds, how many labels it needs, and whether it blames the right layer."""

import copy
from functools import cache, partial

import numpy as np
import torch

import sorespot
from benchmarks.support import networks
from benchmarks.support.common import SUBJECTS, WORK, kept, loaded, main, percent, publish, subject_of
from sorespot.core.model import Recipe
from sorespot.core.stats.clusters import Clusters, Z
from sorespot.core.stats.paired import tally_of

FIXED, REGRESSED, BOTH_WRONG, AGREED = range(4)
PAIRS, RANDOM_LABELS, DRAWS = 1000, 2000, 40


def tally(kinds, answered=None):
    """`kinds` are in random order, and `answered` picks among the disagreements."""
    order, known = np.flatnonzero(kinds != AGREED), np.ones(len(kinds), bool)
    if answered:
        known[order] = answered(kinds[order])
    gains = 1 * (kinds == FIXED) - (kinds == REGRESSED)
    return tally_of(
        np.where(known, gains, -1), np.where(known, gains, 1), order, known, Clusters.independent(len(kinds))
    )


def first(count):
    return lambda changed: np.arange(len(changed)) < count


def wald(kinds):
    gains = (kinds == FIXED).astype(float) - (kinds == REGRESSED)
    half = Z * gains.std() / len(gains) ** 0.5
    return gains.mean() - half, gains.mean() + half


def coverage(shared):
    random = np.random.default_rng(0)

    def likelier_if_fixed(changed):
        return random.random(len(changed)) < np.where(changed == FIXED, 0.95, 0.6)

    ways = {
        "all disagreements": lambda kinds: tally(kinds).interval,
        "the first 100": lambda kinds: tally(kinds, first(100)).interval,
        "the first 20": lambda kinds: tally(kinds, first(20)).interval,
        "95% of the fixed inputs, and 60% of the others": lambda kinds: tally(kinds, likelier_if_fixed).interval,
        "all, with the textbook (Wald) interval": wald,
    }
    covered = dict.fromkeys(ways, 0)
    for _ in range(PAIRS):
        size, disagreeing = np.exp(random.uniform(np.log([200, 0.002]), np.log([20_000, 0.4])))
        chances = disagreeing * random.dirichlet([2, 2, 1])
        kinds = random.choice(4, int(size), p=[*chances, 1 - disagreeing])
        for way, interval in ways.items():
            low, high = interval(kinds)
            covered[way] += low <= chances[FIXED] - chances[REGRESSED] <= high
    rows = [[way, f"{percent(hits / PAIRS)}%"] for way, hits in covered.items()]
    publish("diff-coverage", ["Labelled", "The interval holds the true change"], rows)


def layers_of(subject):
    return [
        name for name, part in subject.encoder.module.named_modules() if getattr(part, "weight", torch.ones(1)).ndim > 1
    ]


def rounded(shared, name, bits, **layers):
    """Each weight tensor on an even grid of its own. A layer given None keeps its weights."""
    subject = subject_of(shared, name)
    net = copy.deepcopy(subject.encoder.module)
    for layer in layers_of(subject):
        if own_bits := layers.get(layer, bits):
            weight = net.get_submodule(layer).weight.data
            step = weight.abs().max() / (2 ** (own_bits - 1) - 1)
            weight.div_(step).round_().mul_(step)
    return Recipe(net, subject.card.model_dump(exclude={"model", "weights"}, exclude_unset=True), "cpu").build()


@cache
def retrained(shared, name):
    """The same architecture from another seed, on the 20,000 training images that the folder has."""
    data, architecture = name.split("-")
    torch.manual_seed(1)
    net, weights = getattr(networks, architecture)(), WORK / "versions" / f"{name}.pt"
    if not weights.exists():
        networks.train(net, *loaded(shared, subject_of(shared, name), data, "train"), 5, 128)
        weights.parent.mkdir(parents=True, exist_ok=True)
        torch.save(net.state_dict(), weights)
    net.load_state_dict(torch.load(weights))
    return Recipe(net.eval(), {"image": {"channels": 1, "size": 28}}, "cpu").build()


def eight_bits(shared):
    def verdicts(name):
        speech = name == "speakers"
        x, y = loaded(shared, subject_of(shared, name), name.split("-")[0], "pool" if speech else "pool-clean")
        pair = subject_of(shared, name), rounded(shared, name, 8)
        results = [sorespot.diff(*pair, data, effort=0.01, quiet=True).summary for data in ((x, y), x)]
        return [f"{len(y):,}", results[0]["disagreements"], *(result["verdict"] for result in results)]

    rows = [[name, *kept(f"diff-8-bits-{name}", partial(verdicts, name))] for name in (*SUBJECTS, "speakers")]
    publish("diff-8-bits", ["Model", "Inputs", "Disagreements", "With labels", "With none"], rows)


def labels_for_the_same_width(kinds):
    random = np.random.default_rng(0)
    draws = [random.permutation(kinds) for _ in range(DRAWS)]

    def width(tallies):
        return np.mean([np.diff(one.interval) for one in tallies])

    wanted = width(tally(draw[:RANDOM_LABELS]) for draw in draws)
    too_few, enough = -1, int((kinds != AGREED).sum())
    while enough - too_few > 1:
        tried = (too_few + enough) // 2
        too_few, enough = (
            (too_few, tried) if width(tally(d, first(tried)) for d in draws) <= wanted else (tried, enough)
        )
    return enough


def labels(shared):
    def needed(name, change, pool):
        old = subject_of(shared, name)
        new = retrained(shared, name) if change == "retrained" else rounded(shared, name, int(change[0]))
        x, y = loaded(shared, old, name.split("-")[0], f"pool-{pool}")
        before, after = old.predict(x), new.predict(x)
        kinds = np.select([before == after, after == y, before == y], [AGREED, FIXED, REGRESSED], BOTH_WRONG)
        return float((kinds != AGREED).mean()), labels_for_the_same_width(kinds)

    rows = []
    for change in ("8 bits", "4 bits", "retrained"):
        for name in ("mnist-lenet5", "fashion-lenet1", "fashion-lenet5"):
            row = [change, name]
            for pool in ("clean", "damaged"):
                share, count = kept(f"diff-labels-{name}-{change}-{pool}", partial(needed, name, change, pool))
                row += [f"{percent(share)}%", f"{count} ({count / RANDOM_LABELS:.1%})"]
            rows.append(row)
    publish("diff-labels", ["New model", "Old model", "Clean: disagree", "Labels", "Damaged: disagree", "Labels"], rows)


def blamed(shared, name, new):
    """The first layer by `diff`, and by the relative change of its weights."""
    old = subject_of(shared, name)
    x, y = loaded(shared, old, name.split("-")[0], "reference")
    rows = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))[:1500]
    result = sorespot.diff(old, new, (x[rows], y[rows]), quiet=True)

    def moved(layer):
        before, after = (subject.encoder.module.get_submodule(layer).weight.data for subject in (old, new))
        return (after - before).norm() / before.norm()

    layer, share = next(iter(result.layers.items()))
    return [layer if share else None, max(layers_of(old), key=moved)]


def layers(shared):
    random, found = np.random.default_rng(0), []
    for name in ("mnist-lenet5", "fashion-lenet5", "cifar10-resnet20", "speakers", "mnist-lenet1", "fashion-lenet1"):
        names = layers_of(subject_of(shared, name))
        for layer in random.choice(names, 2 if "lenet1" in name else 4, replace=False).tolist():
            named = kept(
                f"diff-layer-{name}-{layer}", partial(blamed, shared, name, rounded(shared, name, 8, **{layer: 3}))
            )
            found.append([guess == layer for guess in named])
    rows = [
        [
            "one layer at 3 bits and the rest at 8: it is named first",
            *(f"{n} of {len(found)}" for n in np.sum(found, 0)),
        ]
    ]

    def gains(name, bits):
        """Of the accuracy on other data, when the named layer gets its old weights back; and the best layer's."""
        old, new = subject_of(shared, name), rounded(shared, name, bits)
        x, y = loaded(shared, old, name.split("-")[0], "pool" if name == "speakers" else "pool-clean")

        def accuracy(subject):
            return float((subject.predict(x[:4000]) == y[:4000]).float().mean())

        start = accuracy(new)
        gain = {layer: accuracy(rounded(shared, name, bits, **{layer: None})) - start for layer in layers_of(old)}
        return [*(gain.get(layer, 0) for layer in blamed(shared, name, new)), max(gain.values())]

    cases = [(name, bits) for name in (*SUBJECTS[:4], "speakers") for bits in (3, 4)]
    *named, best = np.mean([kept(f"diff-keep-{case[0]}-{case[1]}", partial(gains, *case)) for case in cases], 0)
    text = f"all at 3 or 4 bits, {len(cases)} cases: points won by keeping the first (at best {percent(best)})"
    publish("diff-layers", ["", "Shapley value", "Largest change of weights"], [*rows, [text, *map(percent, named)]])


if __name__ == "__main__":
    main(coverage, eight_bits, labels, layers)
