"""Whether intervals cover and gates hold, by simulation. Every run goes through the public functions."""

import csv
import logging
import tempfile
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import torch

import sorespot
from benchmarks.diff.versions import rounded
from benchmarks.support.common import FLICKR, card_of, data_of, kept, main, percent, publish, subject_of
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.stats.thresholds import Sweep

FASHION, GROCERY = "fashion-lenet5", "grocery-resnet18"
RUNS, PHOTO_RUNS = 200, 100
SCENES = {1: 600, 3: 200, 10: 80, 30: 40}
"""For each number of shots of a scene."""
AUDIT, TOLERANCE = 200, 0.01
QUIET = {"quiet": True}
logging.getLogger("sorespot").setLevel(logging.ERROR)


@cache
def garments(shared):
    parts = [np.load(data_of(shared, FASHION, name)) for name in ("pool-clean", "reference")]
    return tuple(np.concatenate([part[key] for part in parts]) for key in "xy")


def shot(x, rng):
    """Slight noise, and 7% more or less light."""
    return (x * rng.uniform(0.93, 1.07, (len(x), 1, 1)) + rng.normal(0, 6, x.shape)).clip(0, 255).astype(np.uint8)


def answers(subject, x):
    return subject.predict(torch.from_numpy(x)[:, None] / 255).numpy()


def bursts(shared, scenes, shots, rng):
    x, y = garments(shared)
    rows = rng.choice(len(y), scenes, replace=False).repeat(shots)
    return {"x": shot(x[rows], rng), "y": y[rows], "scene": rows}


def _intervals(models, data, run):
    """Of each command, without --cluster and with it."""
    old, new = models
    # The quicker ranker makes `estimate`'s guess, which has no part in its interval.
    with tempfile.TemporaryDirectory() as folder, patch("sorespot.core.model.budget.LARGE_PASS_VALUES", 0):
        picks = sorespot.select(old, data, budget=1, audit=AUDIT, method="margin", seed=run, out=folder, **QUIET)
        labels = {row: old.classes.names[data["y"][int(row)]] for row in picks.audit_ids}
        commands = (
            partial(sorespot.evaluate, old, data),
            partial(sorespot.diff, old, new, data, effort=0.001),
            partial(sorespot.estimate, old, data, from_=picks, labels=labels),
        )
        results = [[command(cluster=cluster, **QUIET) for cluster in (None, "scene")] for command in commands]
    return [[[result.low, result.high] for result in pair] for pair in results]


def coverage(shared):
    """The truth is over all 15,000 garments. NEW is the same network with weights of four bits."""
    models, (x, y), rng = (
        (subject_of(shared, FASHION), rounded(shared, FASHION, 4)),
        garments(shared),
        np.random.default_rng(0),
    )
    before, after = np.mean(
        [[(answers(m, shots) == y).mean() for m in models] for shots in (shot(x, rng) for _ in range(8))], 0
    )
    truth, rows = np.array([before, after - before, before])[:, None], []

    def drawn(shots, run):
        return bursts(shared, SCENES[shots], shots, np.random.default_rng([shots, run]))

    def shares(covered):
        return " / ".join(map(percent, covered.mean(0)))

    for shots, scenes in SCENES.items():
        found, own = [], []
        for run in range(RUNS):
            data = drawn(shots, run)
            found.append(kept(f"truth/coverage-{shots}-{run}", partial(_intervals, models, data, run)))
            own.append([(answers(models[0], data["x"]) == data["y"]).mean()])
        low, high = np.moveaxis(found, -1, 0)
        covered, of_pool = (low <= truth) & (truth <= high), (low[:, 2] <= own) & (own <= high[:, 2])
        cells = covered[:, 0], covered[:, 1], of_pool, covered[:, 2]
        rows.append([f"{scenes} scenes, {shots} of each", *map(shares, cells)])
        if shots == 1:
            widths = [f"{a / b:.3f}" for a, b in (high - low).mean(0)]
    rows.append(["width on independent rows, against not seeking clusters", *widths, ""])
    header = ["Shots", "`evaluate`", "`diff`", "`estimate`, of the pool", "`estimate`, of all scenes"]
    publish("truth-coverage", header, rows)


class Reading(torch.nn.Module):
    """Its outputs are written in the input, a clip."""

    def __init__(self, start, width):
        super().__init__()
        self.part = slice(start, start + width)

    def forward(self, x):
        return 10 * x[:, self.part]


def reading(data, start, width, **keys):
    card = {"audio": {"sample_rate": 1000, "seconds": data.shape[1] / 1000}, "output": "logits"} | keys
    return Recipe(Reading(start, width), card, "cpu").build()


def written(rng, *outputs):
    """With noise after them, so that no two inputs are copies."""
    return np.concatenate(
        [*(part / 10 for part in outputs), rng.uniform(-0.9, 0.9, (len(outputs[0]), 128))], 1, dtype=np.float32
    )


def equal_errors(shared):
    """The truth is over all pairs of the pool's 137 speakers. Each run gives DATA some of them, and no list."""
    if not card_of(shared, "voice-encoder").exists():
        return
    single, folder = subject_of(shared, "voice-encoder").embedder, shared / "data/voices"
    names = {row["path"]: row["label"] for row in csv.DictReader((folder / "pool-labels.csv").read_text().splitlines())}
    source = open_data(folder / "pool", single.medium)
    speaker = np.array([names[f"pool/{clip}"] for clip in source.ids])
    points = np.concatenate([single.logits(batch.x) for batch in source.batches(np.arange(len(source)), 32)])
    a, b = np.triu_indices(len(points), 1)
    truth, x = (
        Sweep.of((points @ points.T)[a, b], speaker[a] == speaker[b]).eer,
        written(np.random.default_rng(0), points),
    )

    def interval(count, run):
        rows = np.isin(speaker, np.random.default_rng([count, run]).choice(np.unique(speaker), count, replace=False))
        model = reading(x, 0, points.shape[1], task="verification")
        summary = sorespot.evaluate(model, (x[rows], speaker[rows]), **QUIET).summary
        return summary["eer_low"], summary["eer_high"]

    rows = []
    for count in (6, 10, 20):
        low, high = np.transpose(kept(f"truth/eer-{count}", lambda n=count: [interval(n, run) for run in range(RUNS)]))
        rows.append([count, percent(((low <= truth) & (truth <= high)).mean()), percent(np.median(high - low))])
    publish("truth-eer", ["Speakers", f"Covers the true {percent(truth)}%", "Typical width, in points"], rows)


def _classifiers(harm, rng):
    """30 classes, of which the rarest has about 20 of the 6,000 inputs. Each model fixes 1% of the other's errors."""
    y = rng.choice(30, 6000, p=(weights := 0.9 ** np.arange(30)) / weights.sum())
    kind = rng.choice(4, len(y), p=[0.01, 0.01 + harm, 0.1, 0.88 - harm])
    x = written(rng, *(np.eye(30)[np.where((kind == own) | (kind == 2), (y + 1) % 30, y)] for own in (0, 1)))
    return reading(x, 0, 30), reading(x, 30, 30), (x, y)


def _taggers(harm, rng):
    """20 labels, two for an input. The new model misses more, so that that share fewer inputs are wholly right."""
    y = rng.random((6000, 20)) < 0.1
    shared, own = rng.random((2, *y.shape))
    rate = np.where(y, 0.004, 0.0004)
    wrong = [(shared < 15 * rate) | marks for marks in (own < rate, own > 1 - rate - harm / 1.49 * y)]
    x = written(rng, *(2.0 * (y ^ marks) - 1 for marks in wrong))
    return reading(x, 0, 20, task="multi-label"), reading(x, 20, 20, task="multi-label"), (x, 1 * y)


def _voices(speakers, rng):
    """Two noisy views of four clips of each speaker. Some speakers vary more than others."""
    y = np.arange(4 * speakers) // 4
    clips = rng.normal(size=(speakers, 32))[y] + rng.uniform(0.5, 0.9, speakers)[y, None] * rng.normal(
        size=(len(y), 32)
    )
    return [clips + 0.04 * rng.normal(size=clips.shape) for _ in range(2)], y


@cache
def _threshold(false_rejects):
    (points, _), _ = _voices(200_000, np.random.default_rng(0))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return float(np.quantile((points[::2] * points[1::2]).sum(1), false_rejects))


def _verifiers(harm, rng):
    """600 speakers. The new threshold rejects that share more of the true pairs."""
    views, y = _voices(600, rng)
    x = written(rng, *views)
    models = (reading(x, 32 * at, 32, task="verification", threshold=_threshold(0.02 + at * harm)) for at in (0, 1))
    return *models, (x, y)


def gates(shared):
    def passed(make, harm):
        return [sorespot.diff(*make(harm, np.random.default_rng(run)), **QUIET).passed for run in range(RUNS)]

    rows = []
    for task, make in {"classification": _classifiers, "multi-label": _taggers, "verification": _verifiers}.items():
        worse, equal = (kept(f"truth/gate-{task}-{harm}", partial(passed, make, harm)) for harm in (TOLERANCE, 0))
        rows.append([task, percent(np.mean(worse)), percent(1 - np.mean(equal))])
    publish(
        "truth-gates", ["RankingRequest", "Passes a model that is worse by the tolerance", "Fails an equal one"], rows
    )


def spoilt(said, share, rng, scenes=None):
    """Labels under which the model errs at random, on all shots of a scene together, and alike in every class."""
    scenes = np.arange(len(said)) if scenes is None else np.unique(scenes, return_inverse=True)[1]
    count = scenes.max() + 1
    return np.where((rng.random(count) < share)[scenes], rng.choice(said, count)[scenes], said)


def _garment_run(shared, scenes, shots, share, rng):
    subject, data = subject_of(shared, FASHION), bursts(shared, scenes, shots, rng)
    data["y"] = spoilt(answers(subject, garments(shared)[0][data["scene"]]), share, rng, data.pop("scene"))
    return sorespot.evaluate(subject, data, **QUIET)


@cache
def _photo_answers(shared, name):
    subject, folder = subject_of(shared, name), shared / "data" / name.split("-")[0] / "pool"
    picks = sorespot.select(subject, folder, budget="100%", method="margin", **QUIET)
    return subject, folder, picks.ids, np.array(picks.predicted)


def _photo_run(shared, name, share, rng):
    subject, folder, ids, said = _photo_answers(shared, name)
    return sorespot.evaluate(subject, folder, labels=dict(zip(ids, spoilt(said, share, rng))), **QUIET)


def false_findings(shared):
    cases = {
        "400 garments, 5 shots of each": (RUNS, partial(_garment_run, shared, 400, 5, 0.15)),
        "100 garments, 20 shots of each": (RUNS, partial(_garment_run, shared, 100, 20, 0.15)),
        "3,000 garments, 5% random labels": (RUNS, partial(_garment_run, shared, 3000, 1, 0.05)),
    }
    if card_of(shared, GROCERY).exists():
        cases["grocery, 81 equal classes"] = PHOTO_RUNS, partial(_photo_run, shared, GROCERY, 0.2)
        cases["Flickr, 5% random labels"] = PHOTO_RUNS, partial(_photo_run, shared, FLICKR, 0.05)

    def alarms(runs, one_run):
        summaries = (one_run(np.random.default_rng(run)).summary for run in range(runs))
        return [[bool(summary["slices"]), bool(summary["weak_classes"])] for summary in summaries]

    rows = []
    for number, (name, (runs, one_run)) in enumerate(cases.items()):
        found = kept(f"truth/findings-{number}", partial(alarms, runs, one_run))
        rows.append([name, runs, *map(percent, np.mean(found, 0))])
    publish("truth-findings", ["Data", "Runs", "With a slice", "With a weak class"], rows)


if __name__ == "__main__":
    main(coverage, equal_errors, gates, false_findings)
