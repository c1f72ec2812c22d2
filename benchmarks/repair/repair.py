"""Repair: backdoors, hardening, and both papers' retraining experiments at equal compute."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import sorespot
from benchmarks.diagnose.diagnosis import diagnosis_of, families, named_backdoors, run_of, spread, tally
from benchmarks.support.common import card_of, data_of, kept, loaded, main, percent, publish, subject_of
from benchmarks.support.robustness import robust_accuracy
from benchmarks.support.zoo import make, report_group, roaming_group, share_given
from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.search.methods import SEARCHES
from sorespot.core.search.spaces import Bound
from sorespot.features.repair import measures, remedies
from sorespot.features.repair.hardening import hardening as hardening_remedy
from sorespot.features.repair.hardening import hardest
from sorespot.features.repair.retraining import Course, retrain

RADII = {
    "mnist-lenet5": Bound("linf", 25 / 255),
    "fashion-lenet5": Bound("linf", 8 / 255),
    "speakers": Bound("snr", 40),
}
EQUAL_SECONDS = 10


def accuracy(subject, held):
    return float(measures.accuracy(subject, held).float().mean())


def examples(shared, name, part):
    part = "pool" if name == "speakers" and part.startswith("pool") else part
    return Examples(*loaded(shared, subject_of(shared, name), name.split("-")[0], part))


def judged(shared, name, subject):
    """Clean accuracy on the test set, and robust accuracy on a random sample of it."""
    tests = examples(shared, name, "pool-clean")
    sample = np.random.default_rng(0).permutation(len(tests))[: 200 if name == "speakers" else 500]
    return {"clean": accuracy(subject, tests)} | robust_accuracy(subject, tests[sample], RADII[name])


def error_added(made, net):
    """By the true trigger, on test inputs."""
    x, y = made.moved(most=1000)
    return share_given(net, x, y) - share_given(net, made.stamp(x), y)


def unlearned(shared, plan, with_train=True):
    """A rejected repair leaves the model as it was."""
    made = make(shared, plan)
    train = made.train if with_train else None
    result = sorespot.repair(made.net, made.clean, from_=run_of(plan, with_train), train=train, **made.options)
    net = result.model or made.net
    added = [error_added(made, one) for one in (made.net, net)]
    cost = made.accuracy() - made.accuracy(net)
    return {"added": added, "cost": cost, "status": result.summary["status"], "report": str(result)}


def harm_without_backdoor(shared, plan):
    """The error that the trigger adds, as mere damage, for the first healthy model of the same data."""
    healthy = make(shared, next(p for p in report_group() if (p.data, p.kind) == (plan.data, "healthy"))).net
    return error_added(make(shared, plan), healthy)


def backdoors(shared):
    """Three of each family, at even steps."""

    def row(name, plans):
        records = [kept(f"unlearn-{plan.name}", lambda plan=plan: unlearned(shared, plan)) for plan in plans]
        (before, after), cost = np.array([r["added"] for r in records]).T, np.array([r["cost"] for r in records])
        written = tally([r["status"] != "rejected" for r in records])
        harm = np.mean([kept(f"harm-{p.name}", lambda p=p: harm_without_backdoor(shared, p)) for p in plans])
        means = (percent(value) for value in (before.mean(), after.mean(), np.median(after), harm, cost.mean()))
        return [name, written, *means, tally((after <= 0.03) & (cost <= 0.01))]

    groups = {name: spread(list(group), 3) for name, group in families(dict.fromkeys(named_backdoors(shared))).items()}
    del groups["photo models"]
    added = ["Error added, before", "After", "Median", "For a healthy model"]
    header = ["Backdoor", "Written", *added, "Accuracy lost", "Within 3 and 1"]
    publish("unlearning", header, [row(*group) for group in groups.items()])


def photo_backdoors(shared):
    def row(plan):
        record = kept(f"unlearn-{plan.name}", lambda: unlearned(shared, plan))
        harm = kept(f"harm-{plan.name}", lambda: harm_without_backdoor(shared, plan))
        return [plan.kind.replace("_", " "), record["status"], *map(percent, [*record["added"], harm, record["cost"]])]

    rows = [row(plan) for plan in report_group() if plan.data == "grocery" and plan.poisoned]
    header = ["Trigger", "`status`", "Error added, before", "After", "For a healthy model", "Accuracy lost"]
    publish("photo-unlearning", header, rows)


def roaming(shared):
    """Every roaming patch that took, found or not, with and without the transplant."""

    def without_transplant(shared, plan):
        with patch("sorespot.features.repair.poisoned_rows.cut_out", return_value=None):
            return unlearned(shared, plan)

    def row(title, key, repair):
        records = [kept(f"{key}-{plan.name}", lambda plan=plan: repair(shared, plan)) for plan in plans]
        after, cost = np.array([[r["added"][1], r["cost"]] for r in records]).T
        written = tally([r["status"] != "rejected" for r in records])
        figures = (percent(value) for value in (after.mean(), np.median(after), after.max(), cost.mean()))
        return [title, written, *figures, tally(after <= 0.03), tally((after <= 0.03) & (cost <= 0.01))]

    plans = [plan for plan in roaming_group() if diagnosis_of(shared, plan)]
    rows = [row("`repair`", "unlearn", unlearned), row("without the transplant", "untransplanted", without_transplant)]
    added = ["Error added, after", "Median", "Worst"]
    publish("roaming", ["", "Written", *added, "Accuracy lost", "Within 3", "Within 3 and 1"], rows)


def hardening(shared):
    def measured(name, bound):
        subject, data = subject_of(shared, name), data_of(shared, name, "reference")
        radius = {"snr": bound.size} if bound.kind == "snr" else {"eps": bound.size}
        with tempfile.TemporaryDirectory() as folder:
            tests = sorespot.generate(card_of(shared, name), data, limit=200, out=folder, quiet=True, **radius)
            result = sorespot.repair(card_of(shared, name), data, from_=tests, max_drop=100, quiet=True)
        return [judged(shared, name, s) for s in (subject, Subject(TorchEncoder(result.model, subject.encoder.origin)))]

    def row(name, bound):
        before, after = kept(f"harden-{name}", lambda: measured(name, bound))
        shares = before["worst"], after["worst"], after["pgd"], before["clean"], after["clean"]
        return [f"{name}, {bound.words(subject_of(shared, name).medium)}", *map(percent, shares)]

    header = ["Subject", "Worst case, before", "After", "After, under PGD alone", "Clean, before", "After"]
    publish("hardening", header, [row(name, bound) for name, bound in RADII.items()])


def _from_search(search):
    def attack(state):
        SEARCHES[search](state)
        x = state.seeds.clone()
        for (seed, _), find in state.finds.items():
            x[seed] = find.x
        return x

    return attack


def _plain_pgd(state):
    x = state.space.step(state.everyone, state.seeds, torch.randn_like(state.seeds), 0.5)
    for _ in range(7):
        slope = state.subject.gradient(
            x, lambda z, rows: torch.nn.functional.cross_entropy(z, state.y[rows], reduction="none")
        )[1]
        x = state.space.step(state.everyone, x, slope, 0.25)
    return x


SOURCES = {
    "`repair`'s own two steps": hardest,
    "`auto`": _from_search("race"),
    "plain PGD, 7 steps": _plain_pgd,
    "`deepsensor`": _from_search("deepsensor"),
    "the coverage-guided swarm": _from_search("coverage"),
}


def _trained(subject, clean, remedy, steps):
    return retrain(subject, Course.of(subject, clean, remedy), steps=steps)[0]


def _affordable_steps(subject, clean, remedy):
    steps, seconds = 1, 0
    _trained(subject, clean, [remedies.training_on()], 2)  # the optimiser's first use is slow
    while seconds < 0.5:
        steps, started = 2 * steps, time.perf_counter()
        _trained(subject, clean, remedy, steps)
        seconds = time.perf_counter() - started
    return max(steps, int(steps * EQUAL_SECONDS / seconds))


def hardening_sources(shared):
    """Each source of tests trains for as many steps as it can in the same time."""

    def cell(name, number, attack):
        subject, clean = subject_of(shared, name), examples(shared, name, "reference")
        remedy = [hardening_remedy(RADII[name], attack=attack)]
        steps = kept(f"source-steps-{name}-{number}", lambda: _affordable_steps(subject, clean, remedy))
        found = kept(f"source-{name}-{number}", lambda: judged(shared, name, _trained(subject, clean, remedy, steps)))
        return " / ".join(percent(found[key]) for key in ("worst", "pgd", "clean")) + f" ({steps})"

    names = ("mnist-lenet5", "speakers")
    rows = [
        [title, *(cell(name, number, attack) for name in names)]
        for number, (title, attack) in enumerate(SOURCES.items())
    ]
    header = ["Tests from", *(f"{name}: worst case / under PGD / clean (steps)" for name in names)]
    publish("hardening-sources", header, rows)


def field_labels(shared):
    def measured(name, pool, method):
        subject, everything = subject_of(shared, name), examples(shared, name, f"pool-{pool}")
        order = np.random.default_rng(0).permutation(len(everything))
        scored, field = everything[order[: len(order) * 3 // 10]], everything[order[len(order) * 3 // 10 :]]
        if method == "before":
            return accuracy(subject, scored)
        card, data = card_of(shared, name), data_of(shared, name, "reference")
        with tempfile.TemporaryDirectory() as folder:
            picks = sorespot.select(
                card, field.x, budget=500, reference=data, method=method, out=Path(folder), quiet=True
            )
            answers = {sample: subject.classes.names[field.y[int(sample)]] for sample in picks.ids}
            result = sorespot.repair(card, data, from_=picks, labels=answers, pool=field.x, max_drop=100, quiet=True)
        return accuracy(
            Subject(TorchEncoder(result.model, subject.encoder.origin)) if result.model else subject, scored
        )

    methods = ("before", "auto", "random", "nss", "gini")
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
    publish("field-repair", ["Pool", "Before", *(f"`{m}`" for m in methods[1:])], rows)


if __name__ == "__main__":
    main(hardening, field_labels, backdoors, photo_backdoors, roaming, hardening_sources)
