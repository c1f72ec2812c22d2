"""Repairs of photo models for a pool, scored on photos of the field that no step saw."""

import tempfile
import time
from pathlib import Path

import numpy as np

import sorespot
from benchmarks.repair import adaptation
from benchmarks.repair.fields import SPLITS, Field
from benchmarks.support.common import kept, percent, publish
from benchmarks.support.panel_photos import main

PICKS = 100
GROCERY_PICKS = 210  # and 40 more labels prove it
CASES = [("BAR", 0), ("Office-Caltech", 0), ("grocery", 0), ("grocery", GROCERY_PICKS)]
WITH_TRAIN = {"ELPV": SPLITS, "BAR": 1, "Office-Caltech": 1}
"""How many splits of each."""


def repaired(field, picks=0, with_train=False, encoders=None, answer=None, pool=None):
    """With `picks` answers from `select`. Where it asks for proof, it gets the labels, and `diff` decides.

    `answer` stands in for the true answers, and `pool` for the pool's rows. A rejected repair changes nothing.
    """
    net, data = field.net, field.labelled("data")
    unlabelled = field.unlabelled(field.rows["pool"] if pool is None else pool)
    encoders = field.encoders(with_train) if encoders is None else encoders
    answer = answer or field.answers
    given = {"pool": unlabelled, "encoder": encoders, "train": field.labelled("train") if with_train else None}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        picked = ()
        if picks:
            asked = {"budget": picks, "reference": data, "encoder": encoders, "out": folder / "round"}
            picked = sorespot.select(net, unlabelled, **asked, **field.options).ids
            given |= {"from_": folder / "round", "labels": answer(picked)}
        started = time.process_time()
        result = sorespot.repair(net, data, out=folder / "new", **given, **field.options)
        seconds = time.process_time() - started
        passed, verdict = result.passed, ""
        if result.to_label:
            proof = {"from_": result, "labels": answer(result.to_label), "effort": 0.01}
            decided = sorespot.diff(net, result.model, unlabelled, **proof, **field.options)
            passed, verdict = decided.passed, str(decided)
    return {
        "before": field.accuracy(net),
        "after": field.accuracy(result.model or net),
        "status": result.summary["status"],
        "passed": passed,
        "proof": len(result.to_label),
        "seconds": seconds,
        "picked": list(picked),
        "report": f"{result}\n{verdict}",
    }


def run_of(field, picks=0, with_train=False):
    return kept(f"pool-{field.name}-{field.split}-{picks}-{with_train}", lambda: repaired(field, picks, with_train))


def _each(runs, value):
    return ", ".join(str(value(run)) for run in runs)


def _outcome(run):
    return "passed" if run["passed"] else "rejected" if run["status"] == "rejected" else "unproven"


def _mean(runs, key):
    return percent(np.mean([run[key] for run in runs]))


def gains(folders):
    rows = []
    for name, picks in CASES:
        runs = [run_of(Field(folders, name, split), picks) for split in range(SPLITS)]
        after = f"{_mean(runs, 'after')} ({_each(runs, lambda run: percent(run['after']))})"
        proof = _each(runs, lambda run: run["proof"])
        seconds = round(max(run["seconds"] for run in runs))
        rows.append([name, picks, _mean(runs, "before"), after, proof, _each(runs, _outcome), seconds])
    header = ["Field", "Answers", "Before", "After (each split)", "Labels for the proof", "Result", "CPU seconds"]
    publish("pool-repair", header, rows)


def beside_scikit_learn(folders):
    rows = []
    for name, splits in WITH_TRAIN.items():
        fields = [Field(folders, name, split) for split in range(splits)]
        runs = [run_of(field, PICKS, with_train=True) for field in fields]
        peers = [
            adaptation.logistic(field, np.append(field.rows["train"], np.array(run["picked"], int)))
            for field, run in zip(fields, runs)
        ]
        rows.append(
            [name, splits, _mean(runs, "before"), _mean(runs, "after"), percent(np.mean(peers)), _each(runs, _outcome)]
        )
    publish("pool-repair-train", ["Field", "Splits", "Before", "`repair`", "scikit-learn", "Result"], rows)


def beside_adaptation(folders):
    field = Field(folders, "BAR", 0)
    run = run_of(field)
    rows = [["as it is", percent(run["before"])], ["`repair`, with no label", percent(run["after"])]]
    for name, adapt in adaptation.METHODS.items():
        rows.append([name, percent(kept(f"adapted-{name}", lambda adapt=adapt: adapt(field, run["seconds"])))])
    publish("pool-adaptation", ["BAR, first split", "Accuracy"], rows)


if __name__ == "__main__":
    main(gains, beside_scikit_learn, beside_adaptation)
