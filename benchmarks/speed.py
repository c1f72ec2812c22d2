"""Speed and memory, as ratios to a bare eager forward pass over the same inputs in the same run."""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from common import WORK, card_of, data_of, kept, loaded, main, publish, subject_of
from scipy.stats import spearmanr

from sorespot import chance
from sorespot.media.mutations import mutate, roughen
from sorespot.model.layers import override
from sorespot.neural.losses import log_odds
from sorespot.neural.shapley import Games
from sorespot.selection.surprise import Dsa

# The child reports its own peak: a figure taken from here would include the memory of this process.
_TIMED = """
import json, re, sys, time, sorespot
select, options, started = sorespot.select, json.loads(sys.argv[1]), time.perf_counter()
result = select(**options, quiet=True)
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.perf_counter() - started, int(peak) / 2**20]))
"""


def seconds(action, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def large_pool(shared, name, size):
    """Real images, each mutated or damaged afresh and lightly speckled, so that no two are equal."""
    path, subject = WORK / f"{name}-{size}.npy", subject_of(shared, name)
    if not path.exists():
        x, _ = loaded(shared, subject, name.split("-")[0], "pool-clean")
        pool = np.lib.format.open_memmap(path, "w+", np.uint8, (size, *subject.medium.export(x[:1]).shape[1:]))
        for start in range(0, size, 1000):
            rows = np.arange(start, start + 1000)
            rough = roughen(subject.medium, x[rows % len(x)], chance.keys_of(map(str, rows), 1), "pool")
            rough.view(1000, -1)[torch.arange(1000)[:, None], torch.randint(x[0].numel(), (1000, 3))] = torch.rand(
                1000, 3
            )
            pool[rows] = subject.medium.export(rough)
    return path


def bare_seconds(shared, name, path):
    """The module alone, at its best batch size, on inputs that are already tensors in memory."""
    subject, pool = subject_of(shared, name), np.load(path, mmap_mode="r")
    module, count = subject.module.eval(), min(len(pool), subject.passes_in(1.2) // 1024 * 1024)
    x = subject.medium.normalise(subject.medium.from_array(np.array(pool[:count])).x).contiguous()
    with torch.inference_mode():
        best = min(
            seconds(lambda size=size: [module(part) for part in x.split(size)], 2) for size in (64, 128, 256, 512, 1024)
        )
    return best * len(pool) / count


def timed_select(shared, name, path, cache, out, **options):
    options |= {"model": str(card_of(shared, name)), "pool": str(path), "budget": 1000, "out": f"{cache}/{out}"}
    child = subprocess.run(
        [sys.executable, "-c", _TIMED, json.dumps(options)],
        env=os.environ | {"XDG_CACHE_HOME": cache},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(child.stdout)


def selection(shared):
    def measured(name, size, method):
        path = large_pool(shared, name, size)
        options = {"method": method} | (
            {"reference": str(data_of(shared, name, "reference"))} if method == "auto" else {}
        )
        with tempfile.TemporaryDirectory() as cache:
            first, peak = timed_select(shared, name, path, cache, "first", **options)
            record = {"seconds": first, "peak": peak, "bare": bare_seconds(shared, name, path)}
            if method == "auto" and size == 100_000:
                y = loaded(shared, subject_of(shared, name), name.split("-")[0], "pool-clean")[1].tolist()
                rows = np.loadtxt(f"{cache}/first/selection.csv", int, delimiter=",", skiprows=1, usecols=1).tolist()
                labels = {str(row): subject_of(shared, name).classes.names[y[row % len(y)]] for row in rows}
                record["later"] = timed_select(shared, name, path, cache, "later", labels=labels, **options)[0]
        return record

    cases = [("mnist-lenet5", 200_000, "gini"), ("mnist-lenet5", 200_000, "nss"), ("mnist-lenet5", 100_000, "auto")]
    cases += [("mnist-lenet5", 1_000_000, "auto"), ("cifar10-resnet20", 100_000, "auto")]
    rows = []
    for name, size, method in cases:
        r = kept(f"speed-{name}-{size}-{method}", lambda n=name, s=size, m=method: measured(n, s, m))
        later = f"{r['later'] / r['seconds']:.2f}" if "later" in r else ""
        rows.append(
            [
                f"`{method}`",
                name,
                f"{size:,}",
                f"{r['seconds']:.1f}",
                f"{r['seconds'] / r['bare']:.2f}",
                f"{r['peak']:.2f}",
                later,
            ]
        )
    publish(
        "speed",
        ["Method", "Subject", "Inputs", "Seconds", "Times a bare pass", "Peak GB", "A later round, over the first"],
        rows,
    )


def _dsa_speedup(shared):
    from dnn_tip.surprise import DSA

    subject = subject_of(shared, "mnist-lenet5")
    (known, y), (pool, _) = (loaded(shared, subject, "mnist", part) for part in ("reference", "pool-mutated"))
    known, (logits, pool) = subject.embed(known)[1], subject.embed(pool[:2000])
    ours = seconds(lambda: Dsa(known, y, 10)(pool, logits.argmax(1)), 3)
    return seconds(lambda: DSA(known.numpy(), y.numpy())(pool.numpy(), logits.argmax(1).numpy())) / ours


def _shapley_speedup(shared):
    """Captum runs in full batches, with the fewest samples that match the path estimate's rank correlation."""
    from captum.attr import ShapleyValueSampling

    subject = subject_of(shared, "mnist-lenet1")
    x, y = (values[:64] for values in loaded(shared, subject, "mnist", "pool-clean"))
    layer, tail = subject.key_layers[-1], subject.module[5:]
    games = Games(
        subject, x, mutate(subject.medium, x, chance.keys_of(map(str, range(64)), 0), "twin", strength=0.1), y
    )
    before, after = (subject.trace(inputs, [layer]).values[0].contiguous() for inputs in (games.seeds, games.twins))
    exact = Games(subject, x[:32], games.twins[:32], y[:32]).exact(layer)

    def agreement(values):
        return np.nanmean([spearmanr(a, b)[0] for a, b in zip(values, exact)])

    def through_model(values):
        seeds, labels = x.repeat(len(values) // len(y), 1, 1, 1), y.repeat(len(values) // len(y))
        return log_odds(subject.trace(seeds, edits=[override(layer, values)]).logits, labels)

    def through_tail(values):
        return log_odds(tail(values), y.repeat(len(values) // len(y)))

    def captum(forward, samples):
        players = torch.arange(layer.channels).view(1, -1, 1, 1)
        sampler = ShapleyValueSampling(forward)
        return sampler.attribute(after, before, feature_mask=players, n_samples=samples, perturbations_per_eval=12)[
            :, :, 0, 0
        ]

    goal, ours = agreement(games.path(layer)), seconds(lambda: games.path(layer), 3)
    samples = next(
        (count for count in (1, 2, 4, 8, 16, 32, 64, 128) if agreement(captum(through_tail, count)) >= goal), 256
    )
    return [*(seconds(lambda f=f: captum(f, samples), 2) / ours for f in (through_model, through_tail)), goal, samples]


def peers(shared):
    def process(*arguments):
        return seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True), 3)

    speedup, by_hand, goal, samples = kept("speed-shapley", lambda: _shapley_speedup(shared))
    rows = [
        [
            "`dsa` beside dnn-tip's, 2,000 inputs against 5,000",
            f"{kept('speed-dsa', lambda: _dsa_speedup(shared)):.0f} times faster",
        ],
        [
            f"the path estimate beside captum's sampling, at rank correlation {goal:.3f} ({samples} samples)",
            f"{speedup:.1f} times faster",
        ],
        [
            "the same, where captum gets only the layers after the players, split off by hand",
            f"{by_hand:.1f} times faster",
        ],
        [
            "`sorespot --help` beside importing torch",
            f"{process('-m', 'sorespot', '--help') / process('-c', 'import torch'):.2f} of the time",
        ],
    ]
    publish("speed-peers", ["Measure", "Ratio"], rows)


if __name__ == "__main__":
    main(selection, peers)
