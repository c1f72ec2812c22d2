"""Generation on photos, where a pass is costly. Times are of the processor, on one thread."""

import time
from functools import cache

import numpy as np
import torch

import sorespot
from benchmarks.generate.generation import state_among
from benchmarks.support.common import card_of, data_of, empty_cache, kept, main, publish, subject_of
from benchmarks.support.robustness import offer
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.search import natural, steering
from sorespot.core.search.spaces import Bound
from sorespot.media.image.camera import camera_changes

MODEL = "grocery-resnet18"
RADIUS_PHOTOS, PGD_PHOTOS, NATURAL_PHOTOS = 50, 10, 24
"""The first of a fixed shuffle. The searches and ranges were tuned on photos from the 100th on."""


@cache
def photos(shared, count):
    """Photos that the model gets right."""
    subject = subject_of(shared, MODEL)
    source = open_data(data_of(shared, MODEL, "reference"), subject.medium)
    rows = np.random.default_rng(0).permutation(len(source))[: count + 2 + count // 10]
    x, y = torch.cat([source.read(row[None]).x for row in rows]), torch.tensor(source.labels(subject.classes)[rows])
    right = subject.predict(x) == y
    return x[right][:count], y[right][:count]


def without_camera(shared, **keys):
    off = dict.fromkeys(camera_changes(subject_of(shared, MODEL).medium.shape), False)
    return Recipe(card_of(shared, MODEL), {"natural": off, **keys}, "cpu").build()


def whole_command(subject, x, y, **search):
    """With verification, causes, files and the report, for a model that is already loaded."""
    with empty_cache() as folder:
        started = time.process_time()
        summary = sorespot.generate(subject, (x, y), out=f"{folder}/run", quiet=True, **search).summary
        seconds = time.process_time() - started
    started = time.process_time()
    subject.logits(x)
    return summary | {"seconds": seconds, "pass": (time.process_time() - started) / len(x)}


def pgd_to_rivals(state):
    target = state.head.rivals(state.subject.logits(state.seeds), state.y).topk(9).indices.flatten()
    owner = state.everyone.repeat_interleave(9)
    x = state.seeds[owner]
    for _ in range(20):
        x = state.space.step(owner, x, steering.target_slope(state, owner, target, x)[1], 0.25)
    offer(state, owner, x)


def radius(shared):
    subject, (x, y) = subject_of(shared, MODEL), photos(shared, RADIUS_PHOTOS)

    def pgd():
        broken = failures = 0
        started = time.process_time()
        for seeds, classes in zip(x[:PGD_PHOTOS].split(4), y[:PGD_PHOTOS].split(4)):
            pgd_to_rivals(state := state_among(subject, seeds, classes, Bound("linf", 1 / 255)))
            broken, failures = broken + int(state.found.any(1).sum()), failures + len(state.finds)
        return [broken, failures, time.process_time() - started]

    ours = kept("photo-relay", lambda: whole_command(subject, x, y, eps="1/255"))
    *found, seconds = kept("photo-pgd", pgd)
    rows = [
        ["`generate --eps 1/255`", len(y), ours["broken_seeds"], ours["failures"], f"{ours['seconds'] / len(y):.1f}"],
        ["20 steps of PGD to each of the nine likeliest rivals", PGD_PHOTOS, *found, f"{seconds / PGD_PHOTOS:.1f}"],
    ]
    publish("photo-radius", ["", "Photos", "Broken seeds", "Failures", "Seconds for each"], rows)


def natural_changes(shared):
    x, y = photos(shared, NATURAL_PHOTOS)

    def row(title, name, subject):
        found = kept(name, lambda: whole_command(subject, x, y, natural=True))
        each = found["seconds"] / len(y)
        cost = [round(found["evaluations"] / len(y)), f"{each:.1f}", round(each / found["pass"])]
        return [title, found["broken_seeds"], found["failures"], f"{found['median_changes']:g}", *cost]

    def climbed():
        natural.climb(state := state_among(plain, x, y, Bound("natural")))
        return [int(state.found.any(1).sum()), len(state.finds), "", round(state.evaluations / len(y)), "", ""]

    plain = without_camera(shared)
    rows = [
        row("`generate --natural`", "photo-greedy", subject_of(shared, MODEL)),
        row("the same, with the camera's changes off", "photo-greedy-plain", plain),
        ["the climb, with them off, before shrinking", *kept("photo-climb", climbed)],
    ]
    header = ["Broken seeds", "Failures", "Changes in the median one", "Candidates for each", "Seconds for each"]
    publish("photo-natural", [f"{len(y)} photos", *header, "As forward passes"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(radius, natural_changes)
