"""Hardening the voice encoder on the reference speakers, and attacking it afresh on the pool's."""

import csv
import time

import numpy as np

import sorespot
from benchmarks.support.common import WORK, card_of, kept, main, publish

IMPOSTORS, CLOSEST = 240, 40
ATTACKS = {
    "20-step PGD": ({"method": "pgd"}, "drawn"),
    "`auto`": ({}, "drawn"),
    "20-step PGD, closest": ({"method": "pgd"}, "closest"),
    "100-step PGD, closest": ({"method": "pgd", "steps": 100}, "closest"),
}


def trials_of(voices):
    """All of the list, and its trials without the speakers on whom the repair's constants were tuned."""
    rows = csv.DictReader((voices / "pool-labels.csv").read_text().splitlines())
    speaker = {row["path"].removeprefix("pool/"): int(row["label"]) for row in rows}
    tuned = set(sorted(set(speaker.values()))[::2])
    lines = (line.replace("pool/", "").split() for line in (voices / "trials.txt").read_text().splitlines())
    trials = [(int(answer), a, b) for answer, a, b in lines]
    return trials, [(answer, a, b) for answer, a, b in trials if tuned.isdisjoint((speaker[a], speaker[b]))]


def repaired(card, reference, folder):
    options = {"quiet": True, "overwrite": True}
    suite = sorespot.generate(card, reference, snr=40, limit=20, out=folder / "suite", **options)
    started = time.process_time()
    result = sorespot.repair(card, reference, from_=suite, out=folder / "model", **options)
    return {"seconds": time.process_time() - started, "status": result.summary["status"], "report": str(result)}


def let_in(model, pool, threshold, trials, options):
    """Impostors that are accepted as they are count too."""
    tests = sorespot.generate(model, pool, trials=trials, snr=40, card={"threshold": threshold}, quiet=True, **options)
    return tests.summary["false_accepts"] + tests.summary["misclassified_seeds"]


def closest(card, pool, impostors, folder):
    """Those that the original scores highest: there, further steps are likeliest to tell."""
    sorespot.evaluate(card, pool, trials=impostors, card={"threshold": 0.5}, out=folder, overwrite=True, quiet=True)
    scores = [float(row["score"]) for row in csv.DictReader((folder / "predictions.csv").open(encoding="utf-8-sig"))]
    return [impostors[row] for row in np.argsort(scores)[-CLOSEST:]]


def hardening(shared):
    voices, folder, original = shared / "data/voices", WORK / "voice-repair", card_of(shared, "voice-encoder")
    pool, (listed, untuned) = voices / "pool", trials_of(voices)
    run = kept("voice-repair", lambda: repaired(original, voices / "reference", folder))
    cards = {"before": original, "after": folder / "model/model.toml"}
    whole, part = (
        {side: sorespot.evaluate(card, pool, trials=trials, quiet=True).summary for side, card in cards.items()}
        for trials in (listed, untuned)
    )
    rows = [
        ["EER, whole list", f"{len(listed):,}", *(f"{100 * s['eer']:.2f}" for s in whole.values())],
        ["EER, untuned speakers", f"{len(untuned):,}", *(f"{100 * s['eer']:.2f}" for s in part.values())],
        ["minDCF, whole list", f"{len(listed):,}", *(f"{s['min_dcf']:.3f}" for s in whole.values())],
    ]
    impostors = [trial for trial in untuned if not trial[0]]
    drawn = [impostors[row] for row in np.random.default_rng(0).permutation(len(impostors))[:IMPOSTORS]]
    chosen = {"drawn": drawn, "closest": closest(original, pool, drawn, folder / "scores")}
    for number, (name, (options, which)) in enumerate(ATTACKS.items()):
        counts = [
            kept(
                f"voice-repair-{side}-{number}",
                lambda c=card, s=side, w=which, o=options: let_in(c, pool, whole[s]["threshold"], chosen[w], o),
            )
            for side, card in cards.items()
        ]
        rows.append([f"Impostors let in by {name}", len(chosen[which]), *counts])
    rows.append(["CPU seconds of the repair", "", "", round(run["seconds"])])
    publish("voice-repair", ["Measure", "Trials", "Before", "After"], rows)


if __name__ == "__main__":
    main(hardening)
