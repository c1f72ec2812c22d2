"""Shapley values against simpler ways to choose neurons, in the four places where the choice could matter.

In each use, every method gets the same number of passes, so a cheaper one sees more inputs or takes more steps.
"""

import numpy as np
import torch
from scipy.stats import t

from benchmarks.diagnose.diagnosis import DIGITS, named_backdoors, run_of, spread
from benchmarks.generate.generation import state_among, state_for
from benchmarks.support.common import kept, main, publish
from benchmarks.support.zoo import make, report_group
from sorespot.core.model.layers import Edit, channel_means, channel_sums
from sorespot.core.neural import excitable
from sorespot.core.neural.shapley import Games
from sorespot.core.search import swarm
from sorespot.core.search.methods import SEARCHES
from sorespot.core.search.spaces import Bound
from sorespot.core.search.trigger_files import read_triggers

SHAPLEY, MOVEMENT, SALIENCY, RANDOM = METHODS = ("Shapley values", "Movement", "Gradient × activation", "Random")
PASSES = {SHAPLEY: 5, MOVEMENT: 2, SALIENCY: 3, RANDOM: 1}
"""For one pair of inputs. A backward pass counts as two."""
BUDGET, SHARE = 120, 0.05
FAILING = {
    "mnist-lenet5": (400, Bound("linf", 25 / 255)),
    "fashion-lenet5": (400, Bound("linf", 8 / 255)),
    "cifar10-resnet20": (60, Bound("linf", 1 / 255)),
    "speakers": (200, Bound("snr", 40)),
}


def scores(method, games, layers):
    """The twins' logits, and (inputs, channels) for each layer."""
    subject = games.subject
    if method == SHAPLEY:
        return games.midpoint(layers)
    if method == RANDOM:
        return subject.logits(games.twins), [torch.rand(len(games.y), layer.channels) for layer in layers]
    if method == MOVEMENT:
        before, after = subject.trace(games.seeds, layers), subject.trace(games.twins, layers)
        return after.logits, [channel_means((a - b).abs()) for a, b in zip(after.values, before.values)]
    with torch.enable_grad():
        nudges = [torch.zeros(len(games.y), *layer.shape, requires_grad=True) for layer in layers]
        trace = subject.trace(games.twins, layers, edits=list(map(Edit, layers, nudges)), grad=True)
        slopes = torch.autograd.grad(games.loss(trace.logits, games.y).sum(), nudges)
    return trace.logits.detach(), [channel_sums(a.detach() * slope) for a, slope in zip(trace.values, slopes)]


def undone(subject, layers, chooser, judged):
    """For each method and layer: the share of held-out failures that end when its neurons are put back."""

    def shares(method):
        games = Games(subject, *(part[: BUDGET // PASSES[method]] for part in chooser))
        seeds, twins, y = judged
        for layer, values in zip(layers, scores(method, games, layers)[1]):
            top = values.mean(0).topk(max(1, round(SHARE * layer.channels))).indices
            calm, moved = subject.trace(torch.cat([seeds, twins]), [layer]).values[0].chunk(2)
            logits = subject.logits_given(twins, layer, moved.index_copy(1, top, calm[:, top]))
            yield float((logits.argmax(1) == y).float().mean())

    torch.manual_seed(0)
    return [float(np.mean(list(shares(method)))) for method in METHODS]


def _backdoored(shared):
    """Neurons are chosen under the recovered trigger, and judged under the true one."""
    found = [plan for plan in named_backdoors(shared) if plan.data != "grocery"]
    return spread([plan for plan in found if (run_of(plan, True) / "trigger-1.safetensors").exists()], 16)


def _stamped(made, subject, count):
    x, y = made.moved(made.clean, count)
    trigger = read_triggers(run_of(made.plan, True) / "trigger-1.safetensors", subject)[0].trigger
    return x, trigger.on(subject.medium, x), y


@torch.no_grad()
def _located(made):
    subject, (x, y) = made.subject(), made.moved(most=300)
    fails = (subject.predict(x) == y) & (subject.predict(twins := made.stamp(x)) != y)
    layers = subject.encoder.key_layers[-4:]
    return undone(subject, layers, _stamped(made, subject, BUDGET), (x[fails], twins[fails], y[fails]))


@torch.no_grad()
def _explained(shared, name):
    """A group is the failures with one wrong class, so that no method has shaped it."""
    SEARCHES["race"](state := state_for(shared, name, *FAILING[name]))
    groups = []
    for wrong in range(state.found.shape[1]):
        finds = [(seed, find.x) for (seed, way), find in state.finds.items() if way == wrong]
        if len(finds) >= 16:
            seeds, twins = torch.tensor([seed for seed, _ in finds]), torch.stack([x for _, x in finds])
            tests = state.seeds[seeds], twins, state.y[seeds]
            halves = ([part[side::2] for part in tests] for side in (0, 1))
            groups.append(undone(state.subject, state.subject.encoder.key_layers[-1:], *halves))
    return groups


def _guide(method):
    def fitness_for(state):
        limits = []

        def fitness(owner, x):
            games = Games(state.subject, state.seeds[owner], x, state.y[owner])
            logits, values = scores(method, games, state.subject.encoder.key_layers)
            values = [layer.unflatten(0, (len(state.y), -1)) for layer in values]
            limits[:] = limits or excitable.thresholds(values)
            return logits, excitable.excited(values, limits).sum(2).flatten().float()

        return fitness

    return fitness_for


@torch.no_grad()
def _guided(made):
    """A swarm's particles share their seed's pass. The last figure is for the plain loss."""
    subject, broken = made.subject(), []
    guides = zip([*map(_guide, METHODS), swarm.loss], (4, 1, 3, 1, 1))
    for guide, passes in guides:
        torch.manual_seed(0)
        state = state_among(subject, made.test[0][:24], made.test[1][:24], Bound("natural"))
        swarm.swarm(guide, state, 12 // passes)
        broken.append(float(state.found.any(1).float().mean()))
    return broken


def _interval(values, sign=""):
    half = t.isf(0.025, len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5
    return f"{100 * values.mean():{sign}z.0f} ± {100 * half:.0f}"


def four_uses(shared):
    def over(use, plans):
        return [kept(f"shapley{use.__name__}-{p.name}", lambda p=p: use(make(shared, p))) for p in plans]

    healthy = spread([p for p in report_group() if p.kind == "healthy" and p.data in DIGITS], 10)
    backdoored = _backdoored(shared)
    groups = [kept(f"shapley_explained-{name}", lambda name=name: _explained(shared, name)) for name in FAILING]
    uses = {
        "Locating a backdoor: triggered inputs put right": over(_located, backdoored),
        "Explaining a group of failures: failures undone": [group for found in groups for group in found],
        "Guiding a swarm: seeds broken": over(_guided, healthy),
    }
    rows = []
    for title, values in uses.items():
        own, *others = np.array(values).T
        cells = [f"{100 * other.mean():.0f} ({_interval(own - other, '+')})" for other in others]
        rows.append([title, len(own), _interval(own), *cells, *[""] * (4 - len(cells))])
    publish("shapley-uses", ["Use, in percent", "Cases", *METHODS, "The plain loss"], rows)


if __name__ == "__main__":
    main(four_uses)
