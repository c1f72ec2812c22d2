"""Repairing a pretrained network from 250 answers, scored on photos that were set aside before anything was picked."""

import csv
import time
from functools import cache, partial
from itertools import product

import numpy as np
import torch

import sorespot
from benchmarks.support.common import WORK, card_of, data_of, kept, main, percent, publish, subject_of
from sorespot.core.data import open_data
from sorespot.core.model import Subject
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.passes import Runner

NAME, SPLITS, ANSWERS, SET_ASIDE = "grocery-resnet18", 3, 250, 0.3
MAX_DROPS = (2, 10)
"""The default, and one that a few hundred labelled photos can show."""


@cache
def pool_labels(shared):
    rows = csv.DictReader((shared / "data/grocery/pool-labels.csv").read_text().splitlines())
    return dict(sorted((row["path"].removeprefix("pool/"), row["label"]) for row in rows))


def split_pool(shared, split):
    """A folder of links to the photos that sorespot may see, and the rows of the whole pool that it may not."""
    names = list(pool_labels(shared))
    order, cut = np.random.default_rng(split).permutation(len(names)), int(SET_ASIDE * len(names))
    if not (folder := WORK / "photo-repair" / f"pool-{split}").exists():
        folder.mkdir(parents=True)
        for row in order[cut:]:
            (folder / names[row]).symlink_to(data_of(shared, NAME, "pool") / names[row])
    return folder, np.sort(order[:cut])


def accuracy(shared, module, rows):
    """A module that differs only in its head is scored on the original's embeddings, which saves a pass."""
    subject = subject_of(shared, NAME)
    pool, original = open_data(data_of(shared, NAME, "pool"), subject.medium), subject.encoder.module.state_dict()
    if all(torch.equal(value, original[key]) for key, value in module.state_dict().items() if key[:3] != "fc."):
        logits = module.fc(Runner(subject, cached=True).read(pool, rows, "embedding").values)
    else:
        logits = Runner(Subject(TorchEncoder(module, subject.encoder.origin))).read(pool, rows).logits
    predicted = (subject.classes.names[index] for index in logits.argmax(1))
    return float(np.mean([pool_labels(shared)[pool.ids[row]] == name for row, name in zip(rows, predicted)]))


def repaired(shared, split, method, max_drop):
    card, reference = card_of(shared, NAME), data_of(shared, NAME, "reference")
    pool, aside = split_pool(shared, split)
    options = {"seed": split, "quiet": True}
    out = pool.with_name(f"{method}-{split}")
    picks = sorespot.select(
        card, pool, budget=ANSWERS, reference=reference, method=method, out=out, overwrite=True, **options
    )
    answers, started = {sample: pool_labels(shared)[sample] for sample in picks.ids}, time.process_time()
    result = sorespot.repair(card, reference, from_=picks, labels=answers, max_drop=max_drop, **options)
    seconds, original = time.process_time() - started, subject_of(shared, NAME).encoder.module
    return {
        "before": accuracy(shared, original, aside),
        "after": accuracy(shared, result.model or original, aside),
        "clean": [result.before["accuracy"], result.after["accuracy"]],
        "status": result.summary["status"],
        "seconds": seconds,
        "report": str(result),
    }


def answers(shared):
    rows = []
    for method, max_drop in product(("auto", "random"), MAX_DROPS):
        runs = [
            kept(f"photo-repair-{method}-{max_drop}-{split}", partial(repaired, shared, split, method, max_drop))
            for split in range(SPLITS)
        ]
        gains = [run["after"] - run["before"] for run in runs]
        rows.append(
            [
                f"`{method}`",
                max_drop,
                *(percent(np.mean([run[side] for run in runs])) for side in ("before", "after")),
                f"{percent(np.mean(gains))} ({', '.join(map(percent, gains))})",
                " to ".join(map(percent, np.mean([run["clean"] for run in runs], 0))),
                ", ".join(run["status"] for run in runs),
                round(max(run["seconds"] for run in runs)),
            ]
        )
    header = [
        "Picks",
        "`--max-drop`",
        "Set aside, before",
        "After",
        "Gain (each split)",
        "Held-out DATA",
        "`status`",
        "CPU seconds",
    ]
    publish("photo-repair", header, rows)


if __name__ == "__main__":
    main(answers)
