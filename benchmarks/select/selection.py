"""Selection: the photos, the panel and the speakers, held-out damage, an ablation, and the audit's interval."""

from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import numpy as np
from scipy.stats import beta, binom

from benchmarks.select.baselines import FURTHER, further_rankings
from benchmarks.select.photos import groceries
from benchmarks.support.common import PANEL, card_of, data_of, kept, loaded, main, percent, publish, subject_of
from benchmarks.support.damage import RELATIVES, damaged
from sorespot.core.data import open_data
from sorespot.core.data.labelled import Labelled, labelled
from sorespot.core.model import Recipe, pooled_neurons
from sorespot.core.neural import neighbours
from sorespot.core.passes import Runner
from sorespot.core.stats import audit
from sorespot.features.select import fitting, ranker, with_mutants
from sorespot.features.select.methods import METHODS
from sorespot.features.select.metrics import fault_types, simulated_order
from sorespot.features.select.ranking import RankingRequest
from sorespot.media.image.changes import CHANGES

POOLS = [*PANEL, ("speakers", "pool")]
BUDGETS, SEEDS = (5, 10, 15, 20), (0, 1, 2)
BUILT_IN = [name for name in METHODS if name != "auto"]
BASELINES = [*BUILT_IN, *FURTHER]
DAMAGED = ("mnist-lenet1", "fashion-lenet5")
ABLATED = [("mnist-lenet1", "damaged"), ("mnist-lenet1", "usps"), ("fashion-lenet5", "clean")]


def task_for(shared, name, pool, seed=0, reference=True, off=(), x=None):
    """The pool reaches the ranker without its labels, which are returned apart."""
    subject = subject_of(shared, name)
    inputs, y = loaded(shared, subject, name.split("-")[0], "pool" if pool == "pool" else f"pool-{pool}")
    if off:
        subject = Recipe(card_of(shared, name), {"mutations": dict.fromkeys(off, False)}, "cpu").build()
    known = labelled(open_data(data_of(shared, name, "reference"), subject.medium), subject.classes)
    if reference == 100:
        known = Labelled(
            known.source, np.where(np.random.default_rng(seed).permutation(len(known.y)) < 100, known.y, -1)
        )
    source = open_data(inputs if x is None else x, subject.medium)
    return RankingRequest(Runner(subject, seed), source, known if reference else None, needed=len(y) // 5), y.numpy()


def judged(ranking, y):
    order = ranking.order()
    wrong, top = (ranking.predicted != y)[order], order[: len(y) // 20]
    return {
        "fdr": [float(wrong[: len(y) * b // 100].mean()) for b in BUDGETS],
        "types": fault_types(y[top], ranking.predicted[top]),
    }


def interval_quality(ranking, y, draws=2000, size=200):
    """Coverage, and the mean width over that of the exact binomial interval from as many random labels."""
    wrong, risk, generator = (ranking.predicted != y).astype(float), ranking.score, np.random.default_rng(0)
    inclusion = audit.probabilities(risk, size)
    strata, surprise = audit.strata(risk, inclusion), audit.surprise_weights(risk, inclusion)
    samples = (audit.draw(strata, inclusion, generator) for _ in range(draws))
    _, low, high = np.array(
        [
            audit.error_interval([audit.Sample(risk.sum(), 0, risk[s], inclusion[s], wrong[s], surprise)], len(y))
            for s in samples
        ]
    ).T
    errors, truth = np.arange(size + 1), wrong.mean()
    exact = np.nan_to_num(beta.ppf(0.975, errors + 1, size - errors), nan=1) - np.nan_to_num(
        beta.ppf(0.025, errors, size - errors + 1)
    )
    return [
        float(((low <= truth) & (truth <= high)).mean()),
        float((high - low).mean() / (binom.pmf(errors, size, truth) @ exact)),
    ]


def measure_auto(shared, name, pool):
    task, y = task_for(shared, name, pool)
    with patch.object(with_mutants, "fit", return_value=fitting.fit(task)):
        ranking = ranker.auto(task)
        with (
            patch.object(with_mutants, "shortlist_size", return_value=len(y) // 10),
            patch.object(neighbours, "EXACT_PAIRS", 0),
        ):
            shortlisted = judged(ranker.auto(task), y)["fdr"][0]
    wrong = ranking.predicted != y
    budget = len(y) // 20
    return judged(ranking, y) | {
        "rounds": float(wrong[simulated_order(ranking, y, budget, 5)[:budget]].mean()),
        "error": float(wrong.mean()),
        "guess": float(ranking.score.mean()),
        "audit": interval_quality(ranking, y),
        "shortlisted": shortlisted,
    }


def measure(shared, name, pool, method, seed=0, **options):
    task, y = task_for(shared, name, pool, seed, **options)
    if method == "nss-originals":
        originals = open_data(data_of(shared, name, "pool-clean"), task.pool.medium)
        return judged(METHODS["nss"](RankingRequest(task.runner, task.pool, originals=originals)), y)
    return judged(METHODS[method](task), y)


def measure_further(shared, name, pool, **options):
    task, y = task_for(shared, name, pool, reference=False, **options)
    return {method: judged(ranking, y) for method, ranking in further_rankings(task).items()}


@cache
def result(shared, name, pool, method, seed=0):
    """Only nss and random are run with several seeds."""
    if method in FURTHER:
        return kept(f"select-{name}-{pool}-further", lambda: measure_further(shared, name, pool))[method]
    if seed and method.partition("-")[0] not in ("nss", "random"):
        return result(shared, name, pool, method)
    calls = {
        "auto": lambda: measure_auto(shared, name, pool),
        "auto-free": lambda: measure(shared, name, pool, "auto", seed, reference=False),
        "auto-100": lambda: measure(shared, name, pool, "auto", seed, reference=100),
    }
    return kept(
        f"select-{name}-{pool}-{method}-{seed}", calls.get(method, lambda: measure(shared, name, pool, method, seed))
    )


def spread(values):
    return percent(np.mean(values)) + (f" ± {percent(np.std(values, ddof=1))}" if np.ptp(values) else "")


def panel(shared):
    for seed in SEEDS:
        for pair in sorted(POOLS, key=lambda pair: pair[1] != "clean"):
            for method in ["auto", *BASELINES, *["auto-free"] * (seed == 0)]:
                result(shared, *pair, method, seed)

    def fdr(pair, method, budget=0):
        return np.array([result(shared, *pair, method, seed)["fdr"][budget] for seed in SEEDS])

    def row(title, pairs):
        def mean(value):
            return np.mean([value(pair) for pair in pairs], 0)

        return [
            title,
            percent(mean(lambda pair: result(shared, *pair, "auto")["error"])),
            percent(mean(lambda pair: fdr(pair, "gini").mean())),
            percent(mean(lambda pair: max(fdr(pair, method).mean() for method in BASELINES))),
            spread(mean(lambda pair: fdr(pair, "auto"))),
            spread(mean(lambda pair: [result(shared, *pair, "auto", seed)["rounds"] for seed in SEEDS])),
            percent(mean(lambda pair: result(shared, *pair, "auto-free")["fdr"][0])),
        ]

    rows = [row(", ".join(pair), [pair]) for pair in PANEL] + [
        row("**panel mean**", PANEL),
        row("speakers", POOLS[-1:]),
    ]
    publish(
        "select-pools",
        ["Pool", "Its error", "`gini`", "Best baseline", "`auto`", "In five rounds", "No reference"],
        rows,
    )
    rows = [
        [
            f"`{method}`",
            *(spread(np.mean([fdr(pair, method, budget) for pair in PANEL], 0)) for budget in range(4)),
            f"{np.mean([result(shared, *pair, method, seed)['types'] for pair in PANEL for seed in SEEDS]):.1f}",
            " / ".join(percent(fdr(POOLS[-1], method, budget).mean()) for budget in range(4)),
        ]
        for method in ["auto", *BASELINES]
    ]
    publish("select-methods", ["Method", *(f"{b}%" for b in BUDGETS), "Fault types at 5%", "Speakers, 5 to 20%"], rows)

    first = {pair: result(shared, *pair, "auto") for pair in POOLS}
    rows = [
        [", ".join(pair), percent(r["error"]), percent(r["guess"]), percent(r["audit"][0]), f"{r['audit'][1]:.2f}"]
        for pair, r in first.items()
    ]
    rows.append(["**mean**", "", "", "", f"{np.mean([r['audit'][1] for r in first.values()]):.2f}"])
    publish("audit", ["Pool", "True error", "Guessed error", "Coverage", "Width over the binomial's"], rows)
    lost = [first[pair]["fdr"][0] - first[pair]["shortlisted"] for pair in PANEL]
    publish(
        "shortlist",
        ["FDR lost, in points", "Mean", "Worst pool"],
        [["shortlist of 10%, and indexed neighbours", percent(np.mean(lost)), percent(max(lost))]],
    )


def nss_forms(shared):
    forms = ("nss-originals", "nss")
    rows = [
        [name, *(spread([result(shared, name, "mutated", form, seed)["fdr"][0] for seed in SEEDS]) for form in forms)]
        for name in ("mnist-lenet1", "mnist-lenet5", "fashion-lenet1", "fashion-lenet5")
    ]
    publish("nss", ["Subject, mutated pool", "With `--originals`", "With fresh mutants"], rows)


def small_reference(shared):
    pairs = [("mnist-lenet1", "mutated"), ("mnist-lenet1", "usps"), ("fashion-lenet5", "clean")]
    rows = [
        [
            ", ".join(pair),
            *(percent(result(shared, *pair, m)["fdr"][0]) for m in ("gini", "auto-free", "auto-100", "auto")),
        ]
        for pair in pairs
    ]
    publish("small-reference", ["Pool", "`gini`", "No reference", "100 inputs", "The whole reference"], rows)


def held_out(shared):
    """FDR at 5%, by kind of damage and subject: the best baseline's, and `auto`'s."""

    def fdr(name, kind):
        @cache
        def x():
            return damaged(np.load(data_of(shared, name, "pool-clean"))["x"], kind)

        def built_in():
            best = max(measure(shared, name, "clean", method, x=x())["fdr"][0] for method in BUILT_IN)
            return [best, measure(shared, name, "clean", "auto", x=x(), off=RELATIVES[kind])["fdr"][0]]

        key = f"damage-{name}-{kind.__name__}"
        best, auto = kept(key, built_in)
        further = kept(f"{key}-further", lambda: measure_further(shared, name, "clean", x=x(), off=RELATIVES[kind]))
        return [max(best, *(record["fdr"][0] for record in further.values())), auto]

    return np.array([[fdr(name, kind) for name in DAMAGED] for kind in RELATIVES])


def held_out_damage(shared):
    values = held_out(shared)
    titles = [[kind.__name__.replace("_", " "), ", ".join(off)] for kind, off in RELATIVES.items()] + [["**mean**", ""]]
    rows = [[*title, *map(percent, row.flatten())] for title, row in zip(titles, [*values, values.mean(0)])]
    publish(
        "held-out-damage",
        ["Damage", "Kept out of the fitting", *(f"{n}: {m}" for n in DAMAGED for m in ("best baseline", "`auto`"))],
        rows,
    )


def ablation(shared):
    without = {
        "inner neurons": [(pooled_neurons, "feature_layers", lambda subject: [])],
        "damage in the fitting": [],
        "self-training": [(fitting, "SELF_TRAINING_SHARES", ())],
        "mild mutants in the close look": [(with_mutants, "mutate", lambda medium, x, *_, **__: x)],
        "neighbours": [(with_mutants, "NEIGHBOUR_WEIGHT", 0), (fitting, "NEIGHBOUR_WEIGHT", 0)],
        "the model's own doubt": [(with_mutants.MutantSignals, "WEIGHTS", (1.0, 1.0, 0.0))],
    }

    def measured(pair, part):
        off = [name for name, change in CHANGES.items() if change.damage and part.startswith("damage")]
        with ExitStack() as patches:
            for target in without[part]:
                patches.enter_context(patch.object(*target))
            return measure(shared, *pair, "auto", off=off)["fdr"][0]

    values = {"nothing": [result(shared, *pair, "auto")["fdr"][0] for pair in ABLATED]}
    for part in without:
        values[part] = [
            kept(f"ablation-{'-'.join(p)}-{part}", lambda p=p, part=part: measured(p, part)) for p in ABLATED
        ]
    rows = [[part, *map(percent, [*row, np.mean(row)])] for part, row in values.items()]
    publish("ablation", ["Left out", *(", ".join(pair) for pair in ABLATED), "Mean"], rows)


if __name__ == "__main__":
    main(groceries, panel, nss_forms, small_reference, held_out_damage, ablation)
