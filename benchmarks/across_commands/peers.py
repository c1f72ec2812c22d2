"""Speed beside the peers: surprise beside dnn-tip, Shapley values beside captum, and starting up."""

import subprocess
import sys

import numpy as np
import torch
from captum.attr import ShapleyValueSampling
from dnn_tip.surprise import DSA
from scipy.stats import spearmanr

from benchmarks.support.common import kept, loaded, main, publish, seconds, subject_of
from sorespot.core import randomness
from sorespot.core.medium.mutations import mutate
from sorespot.core.model.layers import override
from sorespot.core.neural.shapley import MAX_EXACT_PLAYERS, Games
from sorespot.features.select.surprise import Dsa

GAMES = {"mnist-lenet1": 256, "mnist-lenet5": 256, "cifar10-resnet20": 32}
JUDGED, REFERENCE_ORDERS = 32, 512
TIE = 0.0005
"""Captum has matched a rank correlation once it is this close."""


def _dsa_speedup(shared):
    subject = subject_of(shared, "mnist-lenet5")
    (known, y), (pool, _) = (loaded(shared, subject, "mnist", part) for part in ("reference", "pool-mutated"))
    known, (logits, pool) = subject.embed(known)[1], subject.embed(pool[:2000])
    ours = seconds(lambda: Dsa(known, y, 10)(pool, logits.argmax(1)), 3)
    return seconds(lambda: DSA(known.numpy(), y.numpy())(pool.numpy(), logits.argmax(1).numpy())) / ours


def _captum(games, layer, orders, skip_head):
    """In full batches. Captum has no sampler for layers, so its function is the model with the layer overridden."""
    subject = games.subject

    def loss(values):
        copies = len(values) // len(games.y)
        if skip_head:
            logits = subject.logits_given(games.seeds, layer, values)
        else:
            logits = subject.trace(torch.cat([games.seeds] * copies), edits=[override(layer, values)]).logits
        return games.loss(logits, games.y.repeat(copies))

    before, after = (subject.trace(x, [layer]).values[0].contiguous() for x in (games.seeds, games.twins))
    players = torch.arange(layer.channels).view(1, -1, 1, 1)
    options = {"feature_mask": players, "n_samples": orders, "perturbations_per_eval": layer.channels}
    return ShapleyValueSampling(loss).attribute(after, before, **options)[:, :, 0, 0]


def _shapley_speedup(shared, name):
    torch.manual_seed(0)
    subject = subject_of(shared, name)
    x, y = (values[: GAMES[name]] for values in loaded(shared, subject, name.split("-")[0], "pool-clean"))
    layer = [layer for layer in subject.encoder.key_layers if layer.positions > 1][-1]
    twins = mutate(subject.medium, x, randomness.keys_of(map(str, range(len(y))), 0), "twin", strength=0.1)
    games, judged = Games(subject, x, twins, y), Games(subject, x[:JUDGED], twins[:JUDGED], y[:JUDGED])
    if layer.channels <= MAX_EXACT_PLAYERS:
        truth = judged.exact(layer)
    else:
        truth = _captum(judged, layer, REFERENCE_ORDERS, skip_head=True)
    moved = truth.abs().sum(1) > 1e-3  # a twin that equals its seed has no ranks

    def agreement(values):
        return np.mean([spearmanr(a, b)[0] for a, b in zip(values[moved], truth[moved])])

    def sampled_agreement(orders):
        return np.mean([agreement(_captum(judged, layer, orders, skip_head=True)) for _ in range(5)])

    goal, ours = agreement(judged.path(layer)), seconds(lambda: games.path(layer), 7)
    orders = next((n for n in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48) if sampled_agreement(n) >= goal - TIE), 64)
    repeats = 3 if layer.channels <= MAX_EXACT_PLAYERS else 1
    theirs = [seconds(lambda s=skip: _captum(games, layer, orders, s), repeats) for skip in (False, True)]
    return [layer.channels, f"{goal:.3f}", orders, *(f"{time / ours:.1f}" for time in theirs)]


def shapley(shared):
    rows = [[name, *kept(f"shapley-{name}", lambda name=name: _shapley_speedup(shared, name))] for name in GAMES]
    header = ["Subject", "Players", "Rank correlation", "Orders that captum needs", "Times faster"]
    publish("shapley-speed", [*header, "When captum also skips the earlier layers"], rows)


def others(shared):
    def process(*arguments):
        return seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True), 3)

    dsa = kept("speed-dsa", lambda: _dsa_speedup(shared))
    start = kept("speed-help", lambda: process("-m", "sorespot", "--help") / process("-c", "import torch"))
    rows = [
        ["`dsa` beside dnn-tip's, 2,000 inputs against 5,000", f"{dsa:.0f} times faster"],
        ["`sorespot --help` beside importing torch", f"{start:.2f} of the time"],
    ]
    publish("speed-peers", ["Measure", "Ratio"], rows)


if __name__ == "__main__":
    main(shapley, others)
