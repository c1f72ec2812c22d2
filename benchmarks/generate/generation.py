"""Generation: beside the attack libraries, on natural changes, and what excitable neurons add."""

import time
import warnings

import numpy as np
import torch
from scipy.stats import spearmanr

import sorespot
from benchmarks.support.common import card_of, data_of, kept, loaded, main, percent, publish, subject_of
from benchmarks.support.robustness import Wrapped, offer
from benchmarks.support.zoo import make, plain_models
from sorespot.core import randomness
from sorespot.core.model.layers import channel_means, channel_sums
from sorespot.core.neural import coverage, excitable
from sorespot.core.neural.shapley import Games
from sorespot.core.search import steering
from sorespot.core.search.methods import SEARCHES
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.features.generate.excitement import excitement_thresholds

ROWS = {
    "mnist-lenet5": (200, Bound("linf", 25 / 255)),
    "fashion-lenet5": (200, Bound("linf", 8 / 255)),
    "cifar10-resnet20": (100, Bound("linf", 1 / 255)),
    "speakers": (60, Bound("snr", 50)),
}


def state_among(subject, x, y, bound):
    right = subject.predict(x) == y
    return SearchState(subject, x[right], y[right], randomness.keys_of(map(str, range(int(right.sum()))), 0), bound)


def state_for(shared, name, count=None, bound=None):
    subject = subject_of(shared, name)
    x, y = loaded(shared, subject, name.split("-")[0], "pool" if name == "speakers" else "pool-clean")
    return state_among(subject, x[: count or ROWS[name][0]], y[: count or ROWS[name][0]], bound or ROWS[name][1])


def outcome(search, state):
    started = time.perf_counter()
    search(state)
    return [
        int(state.found.any(1).sum()),
        len(state.finds),
        time.perf_counter() - started,
        state.evaluations / len(state.y),
    ]


def foolbox_pgd(state):
    import foolbox

    torch.manual_seed(0)  # its start is random
    with warnings.catch_warnings(action="ignore"):
        model = foolbox.PyTorchModel(Wrapped(state.subject).eval(), (0, 1))
    offer(state, state.everyone, foolbox.attacks.LinfPGD()(model, state.seeds, state.y, epsilons=state.space.radius)[1])


def apgd_t(state):
    import torchattacks

    attack = torchattacks.APGDT(Wrapped(state.subject).eval(), eps=state.space.radius, steps=50)
    offer(state, state.everyone, attack(state.seeds, state.y))


def pgd_to_each_class(state):
    classes = state.found.shape[1]
    owner = state.everyone.repeat_interleave(classes - 1)
    target, x = ((state.y[:, None] + torch.arange(1, classes)) % classes).flatten(), state.seeds[owner]
    for _ in range(20):
        _, slope = steering.target_slope(state, owner, target, x)
        x = state.space.step(owner, x, slope, 0.25)
    offer(state, owner, x)


ATTACKS = {
    "`auto`": steering.race,
    "PGD to each class": pgd_to_each_class,
    "foolbox PGD": foolbox_pgd,
    "torchattacks APGD-T": apgd_t,
    "`deepsensor`, the plain swarm": SEARCHES["deepsensor"],
    "the coverage-guided swarm": SEARCHES["coverage"],
    "`random`": SEARCHES["random"],
}


def attacks(shared):
    def cell(name, number, search):
        if name == "speakers" and search in (foolbox_pgd, apgd_t):
            return "takes no SNR"
        steering.race(state_for(shared, name, 4))  # warm up
        broken, failures, seconds, _ = kept(f"attack-{name}-{number}", lambda: outcome(search, state_for(shared, name)))
        return f"{broken} / {failures} / {seconds:.1f}"

    header = [f"{name}, {len(state_for(shared, name).y)} seeds" for name in ROWS]
    rows = [
        [title, *(cell(name, number, search) for name in ROWS)]
        for number, (title, search) in enumerate(ATTACKS.items())
    ]
    publish("attacks", ["Broken seeds / failures / seconds", *header], rows)


def natural(shared):
    def run(name, search):
        return kept(
            f"natural-{name}", lambda: outcome(search, state_for(shared, "mnist-lenet5", 100, Bound("natural")))
        )

    found = {
        f"`{'auto' if name == 'climb' else name}`": run(name, SEARCHES[name])
        for name in ("climb", "deepsensor", "swarm", "coverage", "random")
    }
    steps = int(np.ceil(found["`auto`"][3] / 20))
    found["`random`, with as many as `auto`"] = run("longer", lambda state: SEARCHES["random"](state, steps))
    found["the greedy search, as for a large model"] = run("greedy", SEARCHES["greedy"])
    rows = [[title, broken, failures, round(each)] for title, (broken, failures, _, each) in found.items()]
    publish("natural", ["Method", "Broken seeds", "Failures", "Candidates for each seed"], rows)


def causes(shared):
    def measured(name, **search):
        data = data_of(shared, name, "reference")
        result = sorespot.generate(card_of(shared, name), data, quiet=True, **search)
        checks = [cause["undone"] for cause in result.summary["causes"] if cause["undone"]]
        weights = [check["tests"] for check in checks]
        return [
            sum(weights),
            *(
                percent(np.average([c[key] for c in checks], weights=weights))
                for key in ("excitable", "moved_most", "random")
            ),
        ]

    cases = {
        "mnist-lenet5, 25/255": ("mnist-lenet5", {"eps": "25/255", "limit": 500}),
        "fashion-lenet5, natural": ("fashion-lenet5", {"natural": True, "limit": 200}),
        "cifar10-resnet20, 1/255": ("cifar10-resnet20", {"eps": "1/255", "limit": 50}),
        "speakers, 40 dB": ("speakers", {"snr": 40, "limit": 100}),
    }
    rows = [
        [title, *kept(f"causes-{name}", lambda n=name, s=search: measured(n, **s))]
        for title, (name, search) in cases.items()
    ]
    publish(
        "causes",
        ["Failures undone, %", "Held-out tests", "The group's neurons", "Those that moved most", "Random ones"],
        rows,
    )


def _excited_slope(weight):
    """The race's gradient, plus one that pushes the excitable neurons further the way that they have moved."""

    def slope_of(state, owner, target, x):
        logits, slope = steering.target_slope(state, owner, target, x)
        subject, layers = state.subject, state.subject.encoder.key_layers
        values = Games(subject, state.seeds[owner], x, state.y[owner]).midpoint(layers)[1]
        calm, point = subject.trace(state.seeds[owner], layers).values, x.clone().requires_grad_()
        total = 0
        for now, before, share in zip(subject.trace(point, layers, grad=True).values, calm, values):
            moved = channel_sums((now - before).square())
            excited = share * (share > share.abs().quantile(0.9, dim=1, keepdim=True))
            total = total + (excited * moved / moved.detach().clamp_min(1e-9)).sum()
        (push,) = torch.autograd.grad(total, point)
        scale = slope.flatten(1).norm(dim=1) / push.flatten(1).norm(dim=1).clamp_min(1e-12)
        return logits, slope + weight * scale.view(-1, 1, 1, 1) * push

    return slope_of


def _excitement(state):
    """For each seed, its Shapley values under one random candidate of its space."""
    twins = state.space.inputs(state.everyone, state.scatter(state.generators("probe"), 1)[:, 0])
    return Games(state.subject, state.seeds, twins, state.y).midpoint(state.subject.encoder.key_layers)[1]


def shapley_in_the_race(shared):
    def measured(name):
        steered = [
            outcome(lambda h, w=w: steering.race(h, slope_of=_excited_slope(w)), state_for(shared, name))
            for w in (0.1, 0.5)
        ]
        plain = outcome(steering.race, state := state_for(shared, name))
        values = _excitement(state)
        orders = [
            -state.head.margin(state.subject.logits(state.seeds), state.y),
            sum((v > v.abs().quantile(0.9)).sum(1) for v in values),
        ]
        first = [int(state.found.any(1)[order.argsort(descending=True)[: len(order) // 4]].sum()) for order in orders]
        return [name, *(f"{b} / {f} / {s:.1f}" for b, f, s, _ in (plain, *steered)), *first]

    rows = [kept(f"race-{name}", lambda name=name: measured(name)) for name in ("mnist-lenet5", "fashion-lenet5")]
    header = [
        "Subject",
        "The race",
        "Shapley term, weight 0.1",
        "Weight 0.5",
        "Broken in the first quarter: by margin",
        "By excitable neurons",
    ]
    publish("shapley-race", header, rows)


def paper_claims(shared):
    def measured(plan):
        made = make(shared, plan)
        subject, x, y = made.subject(), made.test[0][:200], made.test[1][:200]
        errors = [
            outcome(SEARCHES[name], state_among(subject, x[:30], y[:30], Bound("natural")))[1]
            for name in ("deepsensor", "coverage")
        ]
        state = state_among(subject, x, y, Bound("linf", 16 / 255))
        values = _excitement(state)
        relative = (
            excitable.excited([v[:, None] for v in values], excitement_thresholds(state, state.everyone)).float().mean()
        )
        absolute = (torch.cat(values, 1) > 0.01).float().mean()
        active = coverage.switched_on(subject.trace(x, subject.encoder.activations, reduce=channel_means).values)
        steering.pgd(state)
        robust = int((~state.found.any(1)).sum()) / len(y)
        return [
            *errors,
            robust,
            float(absolute),
            float(relative),
            float(active.any(0).float().mean()),
            float(active.float().mean()),
        ]

    plans = plain_models()
    values = np.array([kept(f"claims-{plan.name}", lambda plan=plan: measured(plan)) for plan in plans])
    kinds = np.array(["backdoored" if plan.kind in ("patch", "blend", "stripe") else plan.kind for plan in plans])
    rows = [
        [kind, (kinds == kind).sum(), *values[kinds == kind, :2].sum(0).astype(int)] for kind in dict.fromkeys(kinds)
    ]
    publish("claim-errors", ["Models", "How many", "Failures: by excitable neurons", "By neuron coverage"], rows)
    measures = (
        "share of excitable neurons, threshold 0.01",
        "the same, at each seed's own threshold",
        "neuron coverage",
        "mean share of neurons on",
    )
    sets = [np.array([plan.data == data for plan in plans]) for data in ("mnist", "fashion")]
    rows = [
        [name, *(f"{spearmanr(values[s, 2], values[s, 3 + i])[0]:+.2f}" for s in sets)]
        for i, name in enumerate(measures)
    ]
    publish(
        "claim-robustness", ["Rank correlation with accuracy under PGD", "12 MNIST models", "12 Fashion models"], rows
    )


if __name__ == "__main__":
    main(natural, attacks, causes, shapley_in_the_race, paper_claims)
