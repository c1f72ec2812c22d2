"""Speaker verification on the voice encoder: selection, misfiled clips, a million trials, and attacks."""

import csv
import re
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import sorespot
from benchmarks.select.photo_speed import process
from benchmarks.support.common import card_of, empty_cache, kept, main, percent, publish, subject_of
from sorespot.core.data import open_data
from sorespot.core.encoders import Pretrained
from sorespot.core.neural.logistic import logistic_near
from sorespot.features.select.ranking import RankingRequest
from sorespot.tasks.verification import ranker
from sorespot.tasks.verification.runner import TrialRunner
from sorespot.tasks.verification.trial_lists import read_trials
from sorespot.tasks.verification.trials import speakers_of

VOICES = "voice-encoder"
EMBEDDING_ALONE = """
import sys
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.tasks.verification.runner import TrialRunner

subject = Recipe(sys.argv[1]).build()
TrialRunner(subject, cached=True).embeddings(open_data(sys.argv[2], subject.embedder.medium))
"""


def available(shared):
    if not (found := card_of(shared, VOICES).exists()):
        print("no voice encoder in the folder: skipped", file=sys.stderr)
    return found


@cache
def clips(shared, name, snr=None):
    """As a dict that any command takes, with each clip's speaker as `y`."""
    medium = subject_of(shared, VOICES).embedder.medium
    source = open_data(shared / "data/voices" / name, medium)
    x = source.read(rows := np.arange(len(source))).x
    if snr is not None:
        x = medium.conditions()[0].applied(medium, x, source.keys(rows, 0), snr)
    return {"x": x.numpy(), "y": speakers_of(source)[0], "id": np.array(source.ids), **source.metadata()}


def listed(shared):
    return [line.split() for line in (shared / "data/voices/trials.txt").read_text().splitlines()]


def same_sex(pool, rows):
    """Every pair of one speaker among those rows, and as many pairs of two speakers of one sex."""
    a, b = (rows[side] for side in np.triu_indices(len(rows), 1))
    same, sex = pool["y"][a] == pool["y"][b], np.array(pool["sex"])
    impostors = np.random.default_rng(0).choice(np.flatnonzero(~same & (sex[a] == sex[b])), same.sum(), replace=False)
    return [(int(same[at]), pool["id"][a[at]], pool["id"][b[at]]) for at in [*np.flatnonzero(same), *impostors]]


def selection(shared):
    if not available(shared):
        return
    card, reference = card_of(shared, VOICES), clips(shared, "reference")
    clean, noisy = clips(shared, "pool-labels.csv"), clips(shared, "pool-labels.csv", 10)
    rows, speaker = np.arange(len(clean["y"])), dict(zip(clean["id"], clean["y"]))
    untuned = [trial for trial in listed(shared) if speaker[trial[1]] % 2 and speaker[trial[2]] % 2]
    turn = np.array([(clean["y"][:row] == clean["y"][row]).sum() for row in rows])
    lists = {
        "`trials.txt`": (clean, listed(shared)),
        "same-sex impostors": (clean, same_sex(clean, rows)),
        "`trials.txt`, noise at 10 dB": (noisy, listed(shared)),
        "untuned speakers: `trials.txt`": (clean, untuned),
        "untuned speakers: same-sex impostors": (clean, same_sex(clean, rows[clean["y"] % 2 == 1])),
        "untuned speakers: noise at 10 dB": (noisy, untuned),
        "same-sex impostors, three clips a speaker": (clean, same_sex(clean, rows[turn < 3])),
    }

    def measured(pool, trials):
        """At the list's own threshold of equal errors, where nearness to it does best."""
        scored = sorespot.evaluate(card, pool, trials=trials, quiet=True).summary
        options = {"trials": trials, "card": {"threshold": scored["threshold"]}, "quiet": True}
        wrong = set(sorespot.replay(card, pool, **options).failed)
        unlabelled, found = {"x": pool["x"], "id": pool["id"]}, [len(trials), len(wrong)]
        options |= {"trials": [trial[1:] for trial in trials], "budget": "2%"}
        for way in ({"reference": reference}, {}, {"method": "margin"}):
            hits = [pick in wrong for pick in sorespot.select(card, unlabelled, **options, **way).ids]
            found.append(f"{100 * np.mean(hits[: len(trials) // 100]):.0f}, {100 * np.mean(hits):.0f}")
        return found

    found = kept("trial-selection", lambda: [[name, *measured(*given)] for name, given in lists.items()])
    publish("trial-selection", ["List", "Trials", "Errors", "`auto`", "Without a reference", "Nearness"], found)


class Noise(Pretrained):
    key = None

    def _embed(self, medium, x, lengths):
        return torch.randn(len(x), 256)


def of_speakers(data, speakers):
    return {name: np.asarray(values)[np.isin(data["y"], speakers)] for name, values in data.items()}


def encoders(shared):
    """On 36 of the reference's speakers, and 50 of the pool's that nothing was tuned on."""
    if not available(shared):
        return
    card = card_of(shared, VOICES)
    reference = of_speakers(clips(shared, "reference"), np.arange(36))
    pool = of_speakers(clips(shared, "pool-labels.csv"), np.arange(1, 100, 2))
    rows = np.arange(len(pool["y"]))
    turn = np.array([(pool["y"][:row] == pool["y"][row]).sum() for row in rows])
    unlabelled = {"x": pool["x"], "id": pool["id"]}

    def measured(trials):
        threshold = sorespot.evaluate(card, pool, trials=trials, quiet=True).summary["threshold"]
        options = {"trials": trials, "card": {"threshold": threshold}, "quiet": True}
        wrong = set(sorespot.replay(card, pool, **options).failed)
        options |= {"trials": [trial[1:] for trial in trials], "budget": len(wrong), "reference": reference}
        ways = (None, "hf:facebook/wav2vec2-base-960h", Noise("noise"))
        picks = [sorespot.select(card, unlabelled, encoder=encoder, **options).ids for encoder in ways]
        return [len(trials), len(wrong), *(len(wrong.intersection(ids)) for ids in picks)]

    lists = {"same-sex impostors": rows, "the same, three clips a speaker": rows[turn < 3]}
    found = kept("trial-encoders", lambda: [[name, *measured(same_sex(pool, some))] for name, some in lists.items()])
    publish("trial-encoders", ["List", "Trials", "Errors", "No encoder", "wav2vec 2.0", "An encoder of noise"], found)


def tuning(shared):
    """Prints the weights for the ranker of trials: a logistic regression on the speakers with even numbers."""
    if not available(shared):
        return
    subject, pool = subject_of(shared, VOICES), clips(shared, "pool-labels.csv")
    speaker, source = dict(zip(pool["id"], pool["y"])), open_data(pool, subject.embedder.medium)
    even = [trial for trial in listed(shared) if not (speaker[trial[1]] % 2 or speaker[trial[2]] % 2)]
    signals, answers = [], []
    for trials in (read_trials(rows, source)[0] for rows in (even, same_sex(pool, np.flatnonzero(pool["y"] % 2 == 0)))):
        rows, x = ranker.signals_of(
            RankingRequest(TrialRunner(subject, cached=True), trials), trials, np.arange(len(trials))
        )
        signals.append(x)
        answers.append(trials.labels()[rows])
    y = np.concatenate(answers)
    print(logistic_near(np.zeros(3), np.concatenate(signals), y, 0.02, np.log(y.mean() / (1 - y.mean()))).round(1))


def misfiled(shared):
    if not available(shared):
        return

    def measured(data):
        def diagnosed(y):
            return sorespot.diagnose(card_of(shared, VOICES), (data["x"], y), quiet=True)

        precisions, speakers = [], data["y"].max() + 1
        for generator in map(np.random.default_rng, range(10, 15)):
            y, moved = data["y"].copy(), generator.choice(len(data["y"]), len(data["y"]) // 20, replace=False)
            y[moved] = (y[moved] + generator.integers(1, speakers, len(moved))) % speakers
            precisions.append(np.isin(list(map(int, diagnosed(y).suspects[: len(moved)])), moved).mean())
        return [
            percent(np.mean(precisions)),
            percent(min(precisions)),
            "yes" if diagnosed(data["y"]).findings else "no",
        ]

    sets = {"pool": ("pool-labels.csv",), "pool, noise at 10 dB": ("pool-labels.csv", 10)}
    found = kept("misfiled", lambda: [[name, *measured(clips(shared, *given))] for name, given in sets.items()])
    publish("misfiled", ["Clips", "Precision, %", "Worst of five draws", "A finding with no clip moved"], found)


def million(shared):
    if not available(shared):
        return

    def measured():
        folder, card = shared / "data/voices", card_of(shared, VOICES)
        rows = [(folder / row["path"], row["label"]) for row in csv.DictReader((folder / "pool-labels.csv").open())]
        rows += [(path, path.parent.name) for path in sorted(folder.glob("reference/*/*.ogg"))]
        with tempfile.TemporaryDirectory() as scratch:
            table, trials = Path(scratch, "clips.csv"), Path(scratch, "trials.txt")
            names = [path.relative_to(folder) for path, _ in rows]
            table.write_text("id,path,label\n" + "".join(f"{n},{path},{y}\n" for n, (path, y) in zip(names, rows)))
            pairs = zip(*(side.tolist() for side in np.triu_indices(len(rows), 1)))
            trials.write_text("".join(f"{int(rows[a][1] == rows[b][1])} {names[a]} {names[b]}\n" for a, b in pairs))
            found = [
                ["embedding the 1,450 clips", *process("-c", EMBEDDING_ALONE, card, table, cache=f"{scratch}/0")[:2]]
            ]
            settled = Path(scratch, "voice.toml")
            settled.write_text(
                "threshold = 0.64\n" + re.sub(r'(?m)^(model|weights) = "', rf"\g<0>{card.parent}/", card.read_text())
            )
            for command, more in (("evaluate", []), ("select", ["--budget", 100])):
                words = [command, settled, table, "--trials", trials, "--quiet", "--out", Path(scratch, command), *more]
                found.append([f"`{command}`", *process("-m", "sorespot", *words, cache=f"{scratch}/c-{command}")[:2]])
        return found

    found = kept("million-trials", measured)
    rows = [[name, f"{seconds:.0f}", f"{seconds / found[0][1]:.1f}", f"{peak:.2f}"] for name, seconds, peak in found]
    publish("million-trials", ["", "Seconds", "Times the embedding", "Peak GB"], rows)


def attacks(shared):
    if not available(shared):
        return
    pool, trials = clips(shared, "pool-labels.csv"), listed(shared)
    pool = {name: pool[name] for name in ("x", "id")}

    def measured(kind, seeds, **options):
        chosen = [trial for trial in trials if trial[0] == kind][-seeds:]
        options |= {"trials": chosen, "card": {"threshold": 0.64}, "quiet": True}
        with empty_cache():
            summary = sorespot.generate(card_of(shared, VOICES), pool, **options).summary
        return [summary["broken_seeds"], summary["seeds"], summary["search_seconds"]]

    def row(title, name, seeds, **options):
        found = [kept(f"attack-{name}-{kind}", partial(measured, kind, seeds, **options)) for kind in "01"]
        return [title, *(cell for broken, of, seconds in found for cell in (f"{broken} of {of}", f"{seconds:.1f}"))]

    header = ["Search", "Impostors let in", "Seconds", "Others shut out", "Seconds"]
    publish("trial-attacks", header, [row(f"`{m}`", f"{m}-40", 100, snr=40, method=m) for m in ("auto", "pgd")])
    methods = ("deepsensor", "coverage", "random", "auto")
    rows = [row(f"`{m}`", f"{m}-natural", 12, natural=True, method=m) for m in methods]
    publish("trial-swarms", ["Search", *header[1::2]], [[cells[0], *cells[1::2]] for cells in rows])


if __name__ == "__main__":
    main(selection, encoders, tuning, misfiled, million, attacks)
