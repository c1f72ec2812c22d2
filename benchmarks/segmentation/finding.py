"""Whether `select` finds a segmenter's wrong pixels, and `evaluate` the faults that were planted in masks."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from cleanlab.segmentation.rank import get_label_quality_scores
from PIL import Image
from scipy import ndimage
from sklearn.metrics import average_precision_score

import sorespot
from benchmarks.segmentation.subjects import TITLES, VOID, card_of, frames, main, table_of
from benchmarks.support.common import kept, percent, publish
from sorespot.core.model import Recipe
from sorespot.tasks.segmentation.models import load_segmenter

_PICKED = 0.1
_FAULTY = 0.3  # the share of the masks that get a fault
_FAULTS = ("dropped", "swapped", "shifted")
_LEAST_REGION = 0.005  # of a picture, for a class to be dropped or swapped
_SHIFT = 12  # pixels
_TEMPERATURES = (0.01, 0.1, 1)


@cache
def pool(public):
    return frames(public, "val") + frames(public, "test")


@cache
def _masks(public):
    return [np.asarray(Image.open(mask)) for _, mask in pool(public)]


def _planted(mask, kind, generator):
    """As annotators err: a class is left to its surroundings, gets another's name, or the mask is out of place."""
    if kind == "shifted":
        return ndimage.shift(mask, generator.choice([-_SHIFT, _SHIFT], 2), order=0, mode="nearest")
    shares = np.bincount(mask.ravel(), minlength=VOID)[:VOID] / mask.size
    label = generator.choice(np.flatnonzero(shares >= _LEAST_REGION))
    if kind == "swapped":
        return np.where(mask == label, generator.choice(np.delete(np.arange(VOID), label)), mask).astype(np.uint8)
    nearest = ndimage.distance_transform_edt((mask == label) | (mask == VOID), False, False, True)
    return np.where(mask == label, mask[tuple(nearest)], mask)


@cache
def faulty(public):
    """Each mask's kind of fault, and the masks."""
    generator = np.random.default_rng(0)
    kinds = generator.choice(["none", *_FAULTS], len(pool(public)), p=[1 - _FAULTY, *[_FAULTY / len(_FAULTS)] * 3])
    return kinds, [
        one if kind == "none" else _planted(one, kind, generator) for one, kind in zip(_masks(public), kinds)
    ]


def _of_the_peers(segmenter, path, truth, spoilt):
    answer = segmenter.segment(Image.open(path).convert("RGB"))
    chances = answer.probabilities
    best = chances.topk(2, 0).values
    is_judged = spoilt != VOID
    labels = spoilt[is_judged][None, None].astype(int)
    scores = chances.numpy()[:, is_judged][None, :, None]
    return {
        "wrong": np.bincount(truth[truth != answer.mask], minlength=VOID + 1)[:VOID].tolist(),
        "mean entropy": float(torch.special.entr(chances).sum(0).mean()),
        "mean margin": float((best[1] - best[0]).mean()),
        "cleanlab": [
            -float(get_label_quality_scores(labels, scores, temperature=one, n_jobs=1, verbose=False)[0][0])
            for one in _TEMPERATURES
        ],
    }


def peers(public, name):
    def measure():
        segmenter = load_segmenter(Recipe(card_of(public, name)))
        each = zip(pool(public), _masks(public), faulty(public)[1])
        return [_of_the_peers(segmenter, path, truth, spoilt) for (path, _), truth, spoilt in each]

    found = kept(f"masks-peers-{name}", measure)
    return {key: np.array([one[key] for one in found]) for key in found[0]}


def _places(public, ids):
    names = [path.name for path, _ in pool(public)]
    return [names.index(sample) for sample in ids]


def selecting(public):
    """The share of each class's wrong pixels that lie in the picks, averaged over the classes."""
    size = round(_PICKED * len(pool(public)))
    rows = []
    for name, title in TITLES.items():
        theirs = peers(public, name)
        shares = (theirs["wrong"] / theirs["wrong"].sum(0)).mean(1)
        picks = sorespot.select(card_of(public, name), table_of(pool(public), "pool"), budget=size, quiet=True)
        ours = shares[_places(public, picks.ids)].sum()
        rankings = theirs["mean entropy"], theirs["mean margin"], shares
        entropy, margin, best = (shares[np.argsort(-scores)[:size]].sum() for scores in rankings)
        rows.append([title, *map(percent, (ours, entropy, margin, _PICKED, best)), f"{ours / entropy - 1:+.0%}"])
    header = ["Wrong pixels found, by class", "`select`", "Mean entropy", "Mean margin", "At random", "At best"]
    publish("masks-select", [*header, "Over entropy"], rows)


def _precisions(kinds, scores):
    """For all faults, and then for each kind against the sound masks."""
    among = [np.ones(len(kinds), bool), *(np.isin(kinds, ["none", kind]) for kind in _FAULTS)]
    return [average_precision_score(kinds[some] != "none", scores[some]) for some in among]


def faults(public):
    kinds, masks = faulty(public)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        pairs = [(path, Path(folder, path.name)) for path, _ in pool(public)]
        for (_, file), mask in zip(pairs, masks):
            Image.fromarray(mask).save(file)
        for name, title in TITLES.items():
            suspects = sorespot.evaluate(card_of(public, name), table_of(pairs, "faulty"), quiet=True).table("suspects")
            ours = np.zeros(len(kinds))
            ours[_places(public, suspects.id)] = suspects.score
            theirs = max(_precisions(kinds, scores) for scores in peers(public, name)["cleanlab"].T)
            rows.append([title, *(f"{a:.2f} / {b:.2f}" for a, b in zip(_precisions(kinds, ours), theirs))])
    publish("masks-faults", ["Average precision: ours / cleanlab", "All", *map(str.capitalize, _FAULTS)], rows)


if __name__ == "__main__":
    main(selecting, faults)
