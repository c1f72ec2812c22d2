"""The time and memory of `evaluate` on the grocery photos: whole processes, from a cold cache and a warm one."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.select.photo_speed import PLAIN_LOOP, process
from benchmarks.support.common import card_of, data_of, kept, loaded, main, publish, seconds, subject_of
from benchmarks.support.photo_features import GROCERY, available
from sorespot.core import randomness
from sorespot.core.data import open_data
from sorespot.core.matching import answers, clusters_among
from sorespot.core.medium.mutations import mutate
from sorespot.core.passes import Runner


def measured(shared):
    card, pool = card_of(shared, GROCERY), data_of(shared, GROCERY, "pool")
    found = {"a plain PyTorch loop over the 2,485 grocery photos": process("-c", PLAIN_LOOP, card, pool)[:2]}
    with tempfile.TemporaryDirectory() as scratch:
        command = ["evaluate", card, pool.with_name("pool-labels.csv"), "--by", "aisle", "--quiet", "--overwrite"]
        for title in ("`evaluate`", "again, from the cache"):
            found[title] = process("-m", "sorespot", *command, "--out", Path(scratch, "run"), cache=scratch)[:2]
    return [[title, *figures] for title, figures in found.items()]


def speed(shared):
    if available(shared):
        found = kept("evaluate-speed", lambda: measured(shared))
        rows = [[title, f"{time:.1f}", f"{time / found[0][1]:.2f}", f"{peak:.2f}"] for title, time, peak in found]
        publish("evaluate-speed", ["", "Seconds", "Times the loop", "Peak GB"], rows)


def clusters(shared):
    """Among a million different digits: each of 10,000 under a hundred random changes."""

    def timed():
        subject = subject_of(shared, "mnist-lenet5")
        x = loaded(shared, subject, "mnist", "pool-clean")[0]
        keys = randomness.keys_of(map(str, range(len(x))), 0)
        source = open_data(
            np.concatenate([subject.medium.export(mutate(subject.medium, x, keys, str(n))) for n in range(100)]),
            subject.medium,
        )
        runner, rows = Runner(subject), np.arange(len(source))
        plain = seconds(lambda: runner.measure(source, answers, ""))
        return plain, seconds(lambda: clusters_among(runner, source, rows, None, np.full(len(rows), -1)))

    plain, whole = kept("clusters-speed", timed)
    rows = [
        ["a LeNet's pass", f"{plain:.0f}", "1.0"],
        ["the pass with its profiles, and finding clusters", f"{whole:.0f}", f"{whole / plain:.1f}"],
    ]
    publish("clusters-speed", ["A million digits", "Seconds", "Times the pass"], rows)


if __name__ == "__main__":
    main(speed, clusters)
