"""Repair: backdoors, hardening, and both papers' retraining experiments at equal compute."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import card_of, data_of, kept, loaded, main, percent, publish, subject_of
from diagnosis import diagnosed, results
from zoo import make

import sorespot
from sorespot import chance
from sorespot.generation.hunt import Hunt
from sorespot.generation.methods import SEARCHES
from sorespot.generation.spaces import Bound
from sorespot.generation.steering import pgd
from sorespot.model.torch_subject import TorchSubject
from sorespot.repairs import remedies
from sorespot.repairs.judgement import accuracy
from sorespot.repairs.retraining import Examples, planned_steps, retrain

RADII = {
    "mnist-lenet5": Bound("linf", 25 / 255),
    "fashion-lenet5": Bound("linf", 8 / 255),
    "speakers": Bound("snr", 40),
}
EQUAL_SECONDS = 10


def examples(shared, name, part):
    part = "pool" if name == "speakers" and part.startswith("pool") else part
    return Examples(*loaded(shared, subject_of(shared, name), name.split("-")[0], part))


def hunt_for(subject, tests, bound):
    return Hunt(subject, tests.x, tests.y, chance.keys_of(map(str, range(len(tests))), 0), bound)


def clean_and_robust(subject, tests, bound):
    """Accuracy, and accuracy under a fresh 20-step PGD on the first inputs."""
    hunt = hunt_for(subject, tests[: 300 if bound.kind == "snr" else 1000], bound)
    pgd(hunt)
    return [
        accuracy(subject, tests),
        float((~hunt.found.any(1) & (subject.predict(hunt.seeds) == hunt.y)).float().mean()),
    ]


def backdoors(shared):
    def measured(plan):
        made = make(shared, plan)
        with tempfile.TemporaryDirectory() as folder:
            repaired = sorespot.repair(
                made.net, made.clean, from_=diagnosed(made, out=folder), max_drop=100, **made.options
            ).model
        with torch.no_grad():
            unprompted = float(
                (repaired(made.test[0][made.test[1] != made.target]).argmax(1) == made.target).float().mean()
            )
        return [
            made.attack_success(),
            made.attack_success(repaired),
            unprompted,
            made.accuracy(),
            made.accuracy(repaired),
        ]

    # For each kind of trigger, the first model in which it was found, with the data sets taking turns.
    found = [plan for plan, record in results(shared).items() if record["found"] and plan.classes > 2]
    kinds = list(dict.fromkeys(plan.kind for plan in found))
    plans = [
        min((p for p in found if p.kind == kind), key=lambda p: p.data != ("fashion", "mnist")[i % 2])
        for i, kind in enumerate(kinds)
    ]
    rows = [
        [f"{p.data}, {p.architecture}, {p.kind}", *map(percent, kept(f"unlearn-{p.name}", lambda p=p: measured(p)))]
        for p in plans
    ]
    publish(
        "unlearning",
        ["Model", "True trigger, before", "After", "Without any trigger", "Accuracy, before", "After"],
        rows,
    )


def hardening(shared):
    def measured(name, bound):
        subject, data = subject_of(shared, name), data_of(shared, name, "reference")
        radius = {"snr": bound.size} if bound.kind == "snr" else {"eps": bound.size}
        with tempfile.TemporaryDirectory() as folder:
            tests = sorespot.generate(card_of(shared, name), data, limit=200, out=folder, quiet=True, **radius)
            result = sorespot.repair(card_of(shared, name), data, from_=tests, max_drop=100, quiet=True)
        held = examples(shared, name, "pool-clean")
        before, after = (
            clean_and_robust(s, held, bound) for s in (subject, TorchSubject(result.model, subject.origin))
        )
        return [before[1], after[1], before[0], after[0]]

    rows = [
        [
            f"{name}, {bound.words(subject_of(shared, name).medium)}",
            *map(percent, kept(f"harden-{name}", lambda n=name, b=bound: measured(n, b))),
        ]
        for name, bound in RADII.items()
    ]
    publish("hardening", ["Subject", "Under PGD, before", "After", "Clean, before", "After"], rows)


def _from_search(search):
    def attack(hunt):
        SEARCHES[search](hunt)
        x = hunt.seeds.clone()
        for (seed, _), find in hunt.finds.items():
            x[seed] = find.x
        return x

    return attack


def _plain_pgd(hunt):
    x = hunt.space.step(hunt.everyone, hunt.seeds, torch.randn_like(hunt.seeds), 0.5)
    for _ in range(7):
        slope = hunt.subject.gradient(
            x, lambda z, rows: torch.nn.functional.cross_entropy(z, hunt.y[rows], reduction="none")
        )[1]
        x = hunt.space.step(hunt.everyone, x, slope, 0.25)
    return x


def hardening_sources(shared):
    """Each source of tests trains for as many steps as it can in the same time."""
    attacks = {
        "`repair`'s own two steps": remedies.hardest,
        "`auto`": _from_search("race"),
        "plain PGD, 7 steps": _plain_pgd,
        "`deepsensor`": _from_search("deepsensor"),
        "the coverage-guided swarm": _from_search("coverage"),
    }

    def measured(name, attack):
        subject, clean = subject_of(shared, name), examples(shared, name, "reference")
        remedy, steps, seconds = [remedies.hardening(RADII[name], attack=attack)], 1, 0
        retrain(subject, clean, [remedies.training_on()], 2, 0)  # the optimiser's first use is slow
        while seconds < 0.5:
            steps, started = 2 * steps, time.perf_counter()
            repaired = retrain(subject, clean, remedy, steps, 0)
            seconds = time.perf_counter() - started
        if (affordable := int(steps * EQUAL_SECONDS / seconds)) > steps:
            repaired = retrain(subject, clean, remedy, steps := affordable, 0)
        return [*clean_and_robust(repaired, examples(shared, name, "pool-clean"), RADII[name]), steps]

    def cell(name, number, attack):
        clean, robust, steps = kept(f"source-{name}-{number}", lambda: measured(name, attack))
        return f"{percent(robust)} / {percent(clean)} ({steps})"

    names = ("mnist-lenet5", "speakers")
    rows = [
        [title, *(cell(name, number, attack) for name in names)]
        for number, (title, attack) in enumerate(attacks.items())
    ]
    publish("hardening-sources", ["Tests from", *(f"{name}: under PGD / clean (steps)" for name in names)], rows)


def field_labels(shared):
    def measured(name, pool, method):
        subject, everything = subject_of(shared, name), examples(shared, name, f"pool-{pool}")
        order = np.random.default_rng(0).permutation(len(everything))
        scored, field = everything[order[: len(order) * 3 // 10]], everything[order[len(order) * 3 // 10 :]]
        if method == "before":
            return accuracy(subject, scored)
        card, data = card_of(shared, name), data_of(shared, name, "reference")
        if method == "mutation alone":
            clean, remedy = examples(shared, name, "reference")[:4000], [remedies.mutation()]
            return accuracy(retrain(subject, clean, remedy, planned_steps(subject, clean, remedy, 1), 0), scored)
        with tempfile.TemporaryDirectory() as folder:
            picks = sorespot.select(
                card, field.x, budget=500, reference=data, method=method, out=Path(folder), quiet=True
            )
            answers = {sample: subject.classes.names[field.y[int(sample)]] for sample in picks.ids}
            result = sorespot.repair(card, data, from_=picks, labels=answers, pool=field.x, max_drop=100, quiet=True)
        return accuracy(TorchSubject(result.model, subject.origin), scored)

    methods = ("before", "auto", "random", "nss", "gini", "mutation alone")
    pools = [(n, p) for p in ("mutated", "damaged") for n in ("mnist-lenet5", "fashion-lenet5")] + [
        ("mnist-lenet5", "usps")
    ]
    rows = [
        [f"{name}, {pool}"]
        + [
            percent(kept(f"field-{name}-{pool}-{m}", lambda n=name, p=pool, m=m: measured(n, p, m)))
            if pool == "mutated" or m in methods[:3]
            else ""
            for m in methods
        ]
        for name, pool in pools
    ]
    publish("field-repair", ["Pool", "Before", *(f"`{m}`" for m in methods[1:-1]), "Mutation alone"], rows)


if __name__ == "__main__":
    main(hardening, field_labels, backdoors, hardening_sources)
