"""The time and memory of `evaluate` on the grocery photos: whole processes, from a cold cache and a warm one."""

import tempfile
from pathlib import Path

from common import card_of, data_of, kept, main, publish
from photo_features import GROCERY, available
from photo_speed import PLAIN_LOOP, process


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


if __name__ == "__main__":
    main(speed)
