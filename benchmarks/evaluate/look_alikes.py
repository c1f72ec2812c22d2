"""Separate inputs that look alike: are they taken for repeats, or for leaks? And do real bursts still count as one?

python -m benchmarks.evaluate.look_alikes SHARED ELPV, where ELPV is a clone of github.com/zae-bayern/elpv-dataset.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import sorespot
from benchmarks.evaluate import leaks, truthfulness
from benchmarks.support import networks
from benchmarks.support.common import kept, percent, publish, subject_of
from benchmarks.support.look_alikes import frames, parts, solar_cells
from benchmarks.support.panel_features import backbone
from benchmarks.support.photo_features import GROCERY, photos
from sorespot.core.card import validated
from sorespot.core.data import open_data
from sorespot.core.matching import clusters_among
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe
from sorespot.core.passes import Runner
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import rate_of, wilson

_DRAWS = 3
_TESTED, _TRAINED_ON = 1000, 1000
_RUNS = 300
_SCENES_DRAWN = 0.25  # of the grocery pool's
logging.getLogger("sorespot").setLevel(logging.ERROR)


def _coco_photos(shared, count, side, mode, rng):
    files = rng.choice(sorted((shared / "data/coco/pool").iterdir()), count, replace=False)
    return np.stack([np.asarray(Image.open(file).convert(mode).resize((side, side))) for file in files])


def _taught(x, y):
    torch.manual_seed(0)
    net = networks.strided(2)
    networks.train(net, torch.tensor(x)[:, None] / 255, torch.tensor(y), 20, 32)
    return Recipe(net.eval(), {"image": {"channels": 1, "size": 28}}, "cpu").build()


def _recorded(y, folder, rng):
    """A file of predictions that is wrong on a tenth of the inputs, at random."""
    classes = int(y.max()) + 1
    said = (y + (rng.random(len(y)) < 0.1)) % classes
    np.savez(folder / "said.npz", id=np.arange(len(y)), scores=np.eye(classes)[said])
    return f"predictions:{folder / 'said.npz'}"


def _judged(model, x, y, train):
    """The clusters for each input, the width of accuracy's interval over Wilson's, and the share dropped as leaks."""
    result = sorespot.evaluate(model, (x, y), quiet=True, allow_chance=True)
    low, high = wilson(round(result.accuracy * len(y)), len(y))
    dropped = sorespot.evaluate(model, (x, y), train=train, quiet=True, allow_chance=True).summary["leaks"]
    return [result.summary["clusters"] / len(y), float((result.high - result.low) / (high - low)), dropped / len(y)]


def _small_parts(shared, types, rng):
    x, y, _ = parts(_coco_photos(shared, types, 28, "L", rng), _TESTED + _TRAINED_ON, rng)
    return _judged(_taught(x[_TESTED:], y[_TESTED:]), x[:_TESTED], y[:_TESTED], x[_TESTED:])


def _parts_by_type(shared, rng):
    x, _, kinds = parts(_coco_photos(shared, 5, 96, "RGB", rng), _TESTED + _TRAINED_ON, rng)
    with tempfile.TemporaryDirectory() as folder:
        return _judged(_recorded(kinds[:_TESTED], Path(folder), rng), x[:_TESTED], kinds[:_TESTED], x[_TESTED:])


def _cameras(shared, rng):
    pictures = _coco_photos(shared, 34, 96, "RGB", rng)
    x, things, _ = frames(pictures[:4], pictures[4:], 800, rng)
    y = things[:400] % 2
    with tempfile.TemporaryDirectory() as folder:
        return _judged(_recorded(y, Path(folder), rng), x[:400], y, x[400:])


def _split_cells(elpv):
    """At random: the tested cells, their labels, the others, and their labels."""
    files, y = solar_cells(elpv)
    x = np.stack([np.asarray(Image.open(file)) for file in files])
    tested, others = np.split(np.random.default_rng(1).permutation(len(y)), [_TESTED])
    return x[tested], y[tested], x[others], y[others]


def _cells(shared, elpv):
    """An ImageNet ResNet-18, with a logistic head that is fitted on 300 cells."""
    x, y, train, train_y = _split_cells(elpv)
    subject = backbone(shared)
    taught = Runner(subject).read(open_data(train[:300], subject.medium), np.arange(300), "embedding")
    fitted = LogisticRegression(C=0.1, max_iter=500).fit(taught.values, train_y[:300])
    net = subject.encoder.module
    net.fc = torch.nn.Linear(512, 1)
    net.fc.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    return _judged(Recipe(net, {"image": subject.card.image.model_dump()}, "cpu").build(), x, y, train)


def _copies_of_cells(elpv):
    x, _, train, _ = _split_cells(elpv)
    return leaks.measured(medium_of(validated({"image": {"channels": 1, "size": 224}}, "cells")), train, x[:500])[
        "found"
    ]


def separate(shared, elpv):
    made = {
        "1,000 parts of 5 types, and a small network that looks for scratches": partial(_small_parts, shared, 5),
        "the same, of 20 types": partial(_small_parts, shared, 20),
        "1,000 parts at 96 pixels, labelled by type, and a file of predictions": partial(_parts_by_type, shared),
        "400 frames of 4 fixed cameras, and a file of predictions": partial(_cameras, shared),
    }
    found = {
        name: [kept(f"alike-{at}-{n}", partial(make, np.random.default_rng([at, n]))) for n in range(_DRAWS)]
        for at, (name, make) in enumerate(made.items())
    }
    found["1,000 solar cells (ELPV), and a ResNet-18"] = [kept("alike-cells", partial(_cells, shared, elpv))]
    rows = []
    for name, draws in found.items():
        clusters, width, dropped = np.transpose(draws)
        rows.append([name, percent(clusters.min()), f"{width.max():.2f}", percent(dropped.max())])
    publish("look-alikes", ["Data", "Clusters for 100 inputs", "Width over Wilson's", "Dropped as leaks"], rows)
    copies = kept("alike-copies", partial(_copies_of_cells, elpv))
    publish("leaks-cells", [kind.capitalize() for kind in leaks.KINDS], [list(map(percent, copies))])


def _covers(runner, source, rows, y, truth, drawn_share=0.0):
    """Whether accuracy's interval holds the truth, with the clusters that are found and with none."""
    right = runner.read(source, rows).logits.argmax(1).numpy() == y[rows]
    # A large share of a population is nearer its mean than a sample of the field would be.
    as_far = right.mean() + (truth - right.mean()) / (1 - drawn_share) ** 0.5
    rates = (
        rate_of(right, clusters_among(runner, source, rows, None, y)),
        rate_of(right, Clusters.independent(len(rows))),
    )
    return [bool(rate.low <= as_far <= rate.high) for rate in rates]


def _grocery_bursts(shared):
    """The photos have no scenes named. Those that are found in the whole pool, without labels, stand in for them."""
    source, y, _ = photos(shared, "pool")
    runner = Runner(subject_of(shared, GROCERY), cached=True)
    everything = np.arange(len(y))
    scenes = clusters_among(runner, source, everything, None, np.full(len(y), -1))
    truth = (runner.read(source, everything).logits.argmax(1).numpy() == y).mean()
    rng = np.random.default_rng(0)
    drawn = (np.flatnonzero((rng.random(scenes.count) < _SCENES_DRAWN)[scenes.dense]) for _ in range(_RUNS))
    return [_covers(runner, source, rows, y, truth, _SCENES_DRAWN) for rows in drawn]


def _made_bursts(shared, scenes, shots):
    subject = subject_of(shared, truthfulness.FASHION)
    x, y = truthfulness.garments(shared)
    rng = np.random.default_rng([scenes, shots])
    truth = np.mean([truthfulness.answers(subject, truthfulness.shot(x, rng)) == y for _ in range(4)])
    drawn = (truthfulness.bursts(shared, scenes, shots, rng) for _ in range(_RUNS))
    rows = np.arange(scenes * shots)
    return [_covers(Runner(subject), open_data(data["x"], subject.medium), rows, data["y"], truth) for data in drawn]


def bursts(shared):
    cases = {"a quarter of the grocery pool's scenes": partial(_grocery_bursts, shared)}
    for scenes, shots in ((100, 5), (30, 20), (12, 50)):
        cases[f"{scenes} garments, {shots} shots of each"] = partial(_made_bursts, shared, scenes, shots)
    rows = [
        [name, *map(percent, np.mean(kept(f"bursts-{at}", runs), 0))] for at, (name, runs) in enumerate(cases.items())
    ]
    publish("bursts", ["Data", "Covered", "If every photo counted as a draw"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("shared", type=Path, help="the folder with subjects/ and data/")
    parser.add_argument("elpv", type=Path)
    arguments = parser.parse_args()
    separate(arguments.shared.resolve(), arguments.elpv)
    bursts(arguments.shared.resolve())
