"""Speed and memory, as ratios to a bare eager forward pass over the same inputs in the same run."""

import json
import os
import subprocess
import sys
import tempfile
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.support.common import WORK, card_of, data_of, kept, loaded, main, publish, seconds, subject_of
from sorespot.core import randomness
from sorespot.core.medium.mutations import augment

# The child reports its own peak: a figure taken from here would include the memory of this process.
_TIMED = """
import json, re, sys, time, sorespot
select, options, started = sorespot.select, json.loads(sys.argv[1]), time.perf_counter()
result = select(**options, quiet=True)
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.perf_counter() - started, int(peak) / 2**20]))
"""


def large_pool(shared, name, size):
    """Real images, each mutated or damaged afresh and lightly speckled, so that no two are equal."""
    path, subject = WORK / f"{name}-{size}.npy", subject_of(shared, name)
    if not path.exists():
        x, generator = loaded(shared, subject, name.split("-")[0], "pool-clean")[0], torch.Generator().manual_seed(0)
        pool = np.zeros((size, *subject.medium.export(x[:1]).shape[1:]), np.uint8)
        for rows in np.arange(size).reshape(-1, 1000):
            rough = augment(subject.medium, x[rows % len(x)], randomness.keys_of(map(str, rows), 1), "pool")
            pixels = torch.randint(x[0].numel(), (len(rows), 3), generator=generator)
            rough.view(len(rows), -1).scatter_(1, pixels, torch.rand(pixels.shape, generator=generator))
            pool[rows] = subject.medium.export(rough)
        assert len({hash(row.tobytes()) for row in pool}) == size
        path.parent.mkdir(exist_ok=True)
        np.save(path, pool)
    return path


def beside_bare(shared, name, path, action):
    """The action's result, and the seconds of the module alone over the pool, at its best batch size.

    The machine's speed drifts, so half of that pass comes before the action and half after. Reading is off its clock.
    """
    subject, pool = subject_of(shared, name), np.load(path, mmap_mode="r")
    module, piece = subject.encoder.module.eval(), subject.budget.passes(1.2) // 1024 * 1024

    def timed(start, batch, repeats=1):
        x = subject.medium.normalise(subject.medium.from_array(np.array(pool[start : start + piece])).x)
        return seconds(lambda: [module(part) for part in x.split(batch)], repeats)

    with torch.inference_mode():
        best = min((32, 64, 128, 256, 512, 1024), key=lambda batch: timed(0, batch, 2))
        before = sum(timed(start, best) for start in range(0, len(pool), 2 * piece))
        result = action()
        return result, before + sum(timed(start, best) for start in range(piece, len(pool), 2 * piece))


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
            (first, peak), bare = beside_bare(
                shared, name, path, lambda: timed_select(shared, name, path, cache, "first", **options)
            )
            record = {"seconds": first, "peak": peak, "bare": bare}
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


def tricks(shared):
    """Each beside the plain module, taking turns, since the machine's speed drifts."""

    def measured(name):
        subject = subject_of(shared, name)
        x = loaded(shared, subject, name.split("-")[0], "pool-clean")[0][: subject.budget.passes(0.5) // 256 * 256]
        plain = subject.medium.normalise(x).split(min(256, 2 ** int(np.log2(subject.encoder.batch_size))))
        last = [torch.empty_like(part, memory_format=torch.channels_last).copy_(part) for part in plain]
        module, compiled = subject.encoder.module.eval(), torch.compile(subject.encoder.module)

        def run(model, parts, mode=torch.no_grad):
            with mode():
                return [model(part) for part in parts]

        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache):
            compiling = seconds(lambda: run(compiled, last))
        ways = [
            lambda: run(module, plain),
            lambda: run(module, plain, torch.inference_mode),
            lambda: run(module, last),
            lambda: run(compiled, last),
        ]
        times = np.min([[seconds(way) for way in ways] for _ in range(7)], 0)
        return [*(f"{share:.2f}" for share in times[1:] / times[0]), f"{compiling:.0f}"]

    rows = [
        [name, *kept(f"tricks-{name}", lambda n=name: measured(n))] for name in ("mnist-lenet5", "cifar10-resnet20")
    ]
    header = [
        "Time over the plain module's",
        "`inference_mode`",
        "Channels last",
        "That, compiled",
        "Seconds to compile",
    ]
    publish("tricks", header, rows)


if __name__ == "__main__":
    main(selection, tricks)
