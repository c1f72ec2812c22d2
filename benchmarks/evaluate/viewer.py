"""What the viewer costs, how fast it is on a large run, and whether its heat maps point at a planted patch."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from captum.attr import LayerGradCam
from playwright.sync_api import sync_playwright

import sorespot
from benchmarks.support.common import (
    card_of,
    data_of,
    empty_cache,
    kept,
    loaded,
    main,
    percent,
    publish,
    seconds,
    subject_of,
)
from benchmarks.support.panel_features import backbone
from benchmarks.support.photo_features import GROCERY, photos
from sorespot.core.data import open_data
from sorespot.core.neural.excitable import heat_maps

_PATCH, _PLANTED = 128, 200
_FILTER = """(address) => { const started = performance.now(); history.pushState(null, "", address); follow();
    document.body.offsetHeight; return (performance.now() - started) / 1000; }"""


def _megabytes(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 1e6


def _added_cost(shared):
    with empty_cache() as folder:
        started = time.perf_counter()
        table = data_of(shared, GROCERY, "pool").with_name("pool-labels.csv")
        result = sorespot.evaluate(card_of(shared, GROCERY), table, quiet=True, out=f"{folder}/run")
        whole = time.perf_counter() - started
        viewer = seconds(lambda: list(result._output.report.gallery().files()))
        return [viewer / (whole - viewer), _megabytes(f"{folder}/run")]


def _large_run(shared):
    """100,000 digits, each a training digit at one of five shifts."""
    x, y = loaded(shared, subject := subject_of(shared, "mnist-lenet1"), "mnist", "train")
    data = {
        "x": torch.cat([x.roll(shift, 3) for shift in range(-2, 3)]),
        "y": y.repeat(5),
        "shift": np.arange(100_000) // 20_000,
    }
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        sorespot.evaluate(subject, data, quiet=True, out=f"{folder}/run")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context(offline=True).new_page()
        opening = seconds(
            lambda: (page.goto(Path(folder, "run/viewer.html").as_uri()), page.wait_for_selector(".tile img"))
        )
        views = ("#label=3&outcome=wrong", "#confidence=0.5..0.9&shift:=2", "#_search=77", "#_sort=-confidence")
        return [opening, max(page.evaluate(_FILTER, view) for view in views), _megabytes(f"{folder}/run")]


def speed(shared):
    (share, size), (opening, filtering, large) = (
        kept("viewer-cost", lambda: _added_cost(shared)),
        kept("viewer-large", lambda: _large_run(shared)),
    )
    rows = [
        ["2,485 grocery photos", f"adds {share:.0%} to `evaluate`'s time", f"{size:.0f}"],
        [
            "100,000 digits",
            f"opens in {opening:.1f} s; the slowest of four filters takes {filtering:.2f} s",
            f"{large:.0f}",
        ],
    ]
    publish("viewer-speed", ["Run", "The viewer", "The run folder, MB"], rows)


def _pointing(subject, patches, y, grounds):
    """Of the pictures that the model names for their patch: how many, and how often each map's peak is on it."""
    generator, x, masks = np.random.default_rng(0), grounds.clone(), torch.zeros(len(grounds), 224, 224)
    for picture, mask, patch in zip(x, masks, F.interpolate(patches, _PATCH, mode="bilinear", antialias=True)):
        top, left = generator.integers(0, 224 - _PATCH, 2)
        picture[:, top : top + _PATCH, left : left + _PATCH], mask[top : top + _PATCH, left : left + _PATCH] = patch, 1
    named = subject.predict(x) == y
    x, y, masks, net = x[named], y[named], masks[named], subject.encoder.module
    camera = LayerGradCam(net, net.layer4)
    theirs = torch.cat(
        [
            camera.attribute(subject.medium.normalise(a), b, relu_attributions=True)
            for a, b in zip(x.split(8), y.split(8))
        ]
    )

    def hits(maps):
        peaks = F.interpolate(maps.detach(), 224, mode="bilinear").flatten(1).argmax(1, keepdim=True)
        return float(masks.flatten(1).gather(1, peaks).mean())

    return [len(y), float(masks.mean()), hits(heat_maps(subject, x)[:, None]), hits(theirs)]


def heat(shared):
    def measured(name):
        subject = subject_of(shared, GROCERY) if name == "grocery" else backbone(shared)
        scenes, (shelves, _, _) = (
            open_data(shared / "data/flickr/reference.csv", subject.medium),
            photos(shared, "pool"),
        )
        sides = [one.read(np.arange(_PLANTED) * (len(one) // _PLANTED)).x for one in (shelves, scenes)]
        patches, grounds = sides if name == "grocery" else sides[::-1]
        return _pointing(subject, patches, subject.predict(patches), grounds)

    titles = {
        "grocery": "the grocery model: a product on a Flickr photo",
        "ImageNet": "an ImageNet ResNet-18: a Flickr photo on a shelf",
    }
    found = {title: kept(f"heat-{name}", lambda name=name: measured(name)) for name, title in titles.items()}
    rows = [[title, size, *map(percent, rates)] for title, (size, *rates) in found.items()]
    publish("heat-maps", ["Model and patch", "Pictures", "Chance", "Excitable neurons", "Grad-CAM"], rows)


if __name__ == "__main__":
    main(speed, heat)
