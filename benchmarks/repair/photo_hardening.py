"""Hardening the grocery model against natural changes, judged by fresh searches from photos that no repair saw."""

import time
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

import sorespot
from benchmarks.support.common import WORK, card_of, data_of, kept, main, percent, publish
from benchmarks.support.photo_features import GROCERY, photos
from sorespot.features.repair import remedies

_SUITE_SEEDS, _FRESH_SEEDS, _CLEAN_PHOTOS = 20, 100, 800
_MAX_DROP = 10
"""A few hundred photos in bursts cannot show a smaller cost, and a rejected repair gives no model to measure."""


def _at_random(state):
    return state.space.inputs(state.everyone, state.space.corners(len(state.y)))


def _repaired(shared, name, effort):
    """The folder of its card, its status and its seconds."""
    card, reference, suite = card_of(shared, GROCERY), data_of(shared, GROCERY, "reference"), WORK / "photo-suite"
    if not suite.exists():
        sorespot.generate(card, reference, natural=True, sample=_SUITE_SEEDS, quiet=True, out=suite)
    remedy = partial(remedies.hardening, attack=_at_random) if name == "augmented" else remedies.hardening
    started, out = time.process_time(), WORK / f"photo-{name}"
    with patch.object(remedies, "hardening", remedy):
        result = sorespot.repair(
            card, reference, from_=suite, max_drop=_MAX_DROP, effort=effort, quiet=True, out=out, overwrite=True
        )
    print(result, flush=True)
    return [str(out if result.model else card), result.summary["status"], time.process_time() - started]


def _judged(shared, card):
    source, y, _ = photos(shared, "pool")
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_CLEAN_PHOTOS])
    x, y = source.read(rows).x, torch.as_tensor(y[rows])
    step = _CLEAN_PHOTOS // _FRESH_SEEDS
    found = sorespot.generate(card, (x[::step], y[::step]), natural=True, quiet=True).summary
    accuracy = 1 - len(sorespot.replay(card, (x, y), quiet=True).failed) / len(y)
    return [accuracy, found["searched_seeds"], found["broken_seeds"]]


def _row(shared, title, name, effort=1):
    card, status, seconds = (
        kept(f"photo-{name}", lambda: _repaired(shared, name, effort)) if effort else (card_of(shared, GROCERY), "", 0)
    )
    accuracy, searched, broken = kept(f"photo-{name}-judged", lambda: _judged(shared, card))
    return [title, status, f"{seconds / 60:.0f}", percent(accuracy), f"{broken} of {searched}"]


def hardened(shared):
    return _row(shared, "`repair`", "hardened")


def others(shared):
    return [_row(shared, "the original", "original", 0), _row(shared, "plain augmentation", "augmented", 2)]


def table(shared):
    original, augmented = others(shared)
    header = ["Model", "`status`", "CPU minutes", "Accuracy on the pool", "Fresh seeds broken"]
    publish("photo-hardening", header, [original, hardened(shared), augmented])


if __name__ == "__main__":
    main(hardened, others, table)
