"""Hardening two photo models, judged by fresh searches from photos that no repair saw."""

import time
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F

import sorespot
from benchmarks.select.photo_speed import imagenet_card
from benchmarks.support import panel_features
from benchmarks.support.common import WORK, card_of, data_of, kept, main, percent, publish
from benchmarks.support.photo_features import GROCERY, photos
from sorespot.core import randomness
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.passes.allocator import keep_freed_memory
from sorespot.core.search.greedy import forward_selection
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.core.search.steering import pgd
from sorespot.features.repair import hardening, plan

_SUITE_SEEDS, _FRESH_SEEDS, _CLEAN_PHOTOS = 20, 100, 800
_NATURAL = Bound("natural")
_TEACHER_SCALE = 30  # from cosines to logits
_MILDNESS_SEEDS = 40
_MAX_DROP = 10
"""A few hundred photos in bursts cannot show a smaller cost, and a rejected repair gives no model to measure."""


@dataclass(frozen=True)
class Case:
    data: str
    bound: Bound = _NATURAL

    @property
    def name(self):
        return f"hardening-{self.data}-{self.bound.kind}"

    def model_and_reference(self, shared):
        if self.data == "grocery":
            return card_of(shared, GROCERY), data_of(shared, GROCERY, "reference")
        return imagenet_card(shared, WORK / "imagenet"), shared / "data/flickr/reference.csv"

    def pool(self, shared, subject):
        if self.data == "grocery":
            return photos(shared, "pool")[:2]
        source = open_data(shared / "data/flickr/pool.csv", subject.medium)
        return source, source.labels(subject.classes)


def _augmentation(bound, needed, saved):
    """The same number of steps and the same kinds of combination, taught by their labels."""

    def loss(step):
        state = SearchState(step.student, step.clean.x, step.clean.y, step.keys(len(step.clean)), bound)
        unchanged = round(hardening.UNCHANGED * len(state.y))
        return step.loss(torch.cat([state.seeds[:unchanged], hardening.combined(state, {})[unchanged:]]), state.y)

    return replace(hardening.consistency(bound, needed), loss=loss, rate=0.025)


def _taught_by_encoder(bound, needed, saved):
    """A changed photo's target is what DINOv2 makes of it, by its likeness to each class's clean photos."""
    encoder = panel_features.encoder("DINOv2")
    centres = []

    def points(step, x):
        return F.normalize(encoder.embed(step.student.medium, x), dim=1)

    def loss(step):
        if not centres:
            clean = step.views.clean
            centres.append(F.normalize(step.student.head.certainty(clean.y).T @ points(step, clean.x), dim=1))
        state = SearchState(step.student, step.clean.x, step.clean.y, step.keys(len(step.clean)), bound)
        unchanged = round(hardening.UNCHANGED * len(state.y))
        x = torch.cat([state.seeds[:unchanged], hardening.combined(state, needed)[unchanged:]])
        taught = (_TEACHER_SCALE * points(step, x) @ centres[0].T).softmax(1)
        return step.loss(x, taught.lerp(step.soft, 0.5))

    return replace(hardening.consistency(bound, needed), loss=loss, rate=0.025)


WAYS = {"repaired": hardening.consistency, "augmented": _augmentation, "taught": _taught_by_encoder}


def _repaired(shared, case, way):
    """The folder of its card, its status and its seconds."""
    (card, reference), suite, out = case.model_and_reference(shared), WORK / case.name, WORK / f"{case.name}-{way}"
    search = {"natural": True} if case.bound.kind == "natural" else {"eps": case.bound.size}
    if not suite.exists():
        sorespot.generate(card, reference, sample=_SUITE_SEEDS, quiet=True, out=suite, **search)
    options = {"max_drop": _MAX_DROP, "allow_absent": case.data == "flickr", "out": out, "overwrite": True}
    started = time.process_time()
    with patch.object(plan, "consistency", WAYS[way]):
        result = sorespot.repair(card, reference, from_=suite, quiet=True, **options)
    print(result, result.summary["stages"], flush=True)
    return [str(out / "model.toml" if result.model else card), result.summary["status"], time.process_time() - started]


def _judged(shared, case, card):
    """Accuracy; and for each seed the fewest changes that broke it, which is 1 within a radius, or 0 if none did."""
    subject = Recipe(card, device="cpu").build()
    source, y = case.pool(shared, subject)
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_CLEAN_PHOTOS])
    x, y = source.read(rows).x, torch.as_tensor(y[rows])
    right, tried, fewest = subject.predict(x) == y, torch.arange(0, len(y), len(y) // _FRESH_SEEDS), []
    is_natural = case.bound.kind == "natural"
    for seeds in tried[right[tried]].split(4):
        state = SearchState(subject, x[seeds], y[seeds], randomness.keys_of(map(str, seeds.tolist()), 0), case.bound)
        forward_selection(state) if is_natural else pgd(state, 10)
        sizes = [(seed, int(f.position.count_nonzero()) if is_natural else 1) for (seed, _), f in state.finds.items()]
        fewest += [min((size for owner, size in sizes if owner == seed), default=0) for seed in range(len(seeds))]
    return [float(right.float().mean()), fewest]


def _row(shared, case, title, way=None):
    card, status, seconds = case.model_and_reference(shared)[0], "", 0
    if way:
        card, status, seconds = kept(f"{case.name}-{way}", partial(_repaired, shared, case, way))
    accuracy, fewest = kept(f"{case.name}-{way}-judged", partial(_judged, shared, case, card))
    few = [sum(0 < size <= most for size in fewest) if case.bound.kind == "natural" else "" for most in (1, 2)]
    broken = f"{np.count_nonzero(fewest)} of {len(fewest)}"
    return [title, status, f"{seconds / 60:.0f}" * bool(way), percent(accuracy), broken, *few]


def table(shared):
    grocery, flickr, radius = Case("grocery"), Case("flickr"), Case("grocery", Bound("linf", 1 / 255))
    rows = [
        _row(shared, grocery, "grocery, natural changes"),
        _row(shared, grocery, "after `repair`", "repaired"),
        _row(shared, grocery, "after plain augmentation", "augmented"),
        _row(shared, flickr, "Flickr, natural changes"),
        _row(shared, flickr, "after `repair`", "repaired"),
        _row(shared, radius, "grocery, within 1/255"),
        _row(shared, radius, "after `repair`", "repaired"),
    ]
    header = ["Model", "`status`", "CPU minutes", "Accuracy on the pool", "Fresh seeds broken"]
    publish("photo-hardening", [*header, "By one change", "By one or two"], rows)


def _shares(shared, card):
    """Accuracy, and the shares of the seeds that `generate` breaks within each part of the ranges."""
    subject = Recipe(card, device="cpu").build()
    source, y = Case("grocery").pool(shared, subject)
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_CLEAN_PHOTOS])
    x, y = source.read(rows).x, torch.as_tensor(y[rows])
    seeds = slice(None, None, len(y) // _MILDNESS_SEEDS)
    found = sorespot.generate(card, (x[seeds], y[seeds]), natural=True, cluster="none", quiet=True).summary
    shares = [one["share"] for one in found["broken_within"]]
    return [float((subject.predict(x) == y).float().mean()), found["searched_seeds"], shares]


def strengths(shared):
    case = Case("grocery")
    rows = []
    for title, way in {"as it is": None, "after `repair`": "repaired", "taught by DINOv2": "taught"}.items():
        card = kept(f"{case.name}-{way}", partial(_repaired, shared, case, way))[0] if way else card_of(shared, GROCERY)
        accuracy, seeds, shares = kept(f"{case.name}-{way}-shares", partial(_shares, shared, card))
        rows.append([title, percent(accuracy), seeds, *(f"{100 * share:.0f}" for share in shares)])
    publish("hardening-strengths", ["Grocery", "Accuracy", "Seeds", "Broken within a quarter", "A half", "All"], rows)


if __name__ == "__main__":
    keep_freed_memory()
    main(table, strengths)
