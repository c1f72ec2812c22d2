"""The coverage of a segmenter's intervals, and the time and memory of judging large masks."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.segmentation.subjects import CLASSES, TITLES, VOID, card_of, frames, main, table_of
from benchmarks.select.photo_speed import process
from benchmarks.support.common import kept, percent, publish
from sorespot.core.model import Recipe
from sorespot.core.passes import ChunkRunner
from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.segmentation.data import open_pictures
from sorespot.tasks.segmentation.models import load_segmenter
from sorespot.tasks.segmentation.scorecard import MaskScorecard
from sorespot.tasks.segmentation.segmented import Segmented

_SAMPLES = 400
_SIZES = (20, 50)
_LARGE = (2048, 1024)
_MASKS = 1000
_DISTINCT = 20
_OURS = f"""
import sys, sorespot
sorespot.evaluate(f"predictions:{{sys.argv[1]}}/predicted", sys.argv[1], classes={CLASSES}, ignore={VOID}, quiet=True)
"""
_TORCHMETRICS = f"""
import sys
from pathlib import Path
import numpy as np, torch
from PIL import Image
from torchmetrics.classification import MulticlassJaccardIndex

metric = MulticlassJaccardIndex({VOID}, ignore_index={VOID}, validate_args=False)
for path in Path(sys.argv[1], "masks").iterdir():
    files = path.parents[1] / "predicted" / path.name, path
    metric.update(*(torch.from_numpy(np.array(Image.open(file)))[None] for file in files))
metric.compute()
"""


def _coverages(whole, size):
    """The frames are the population. Drawn with replacement, they are independent."""
    generator = np.random.default_rng(0)
    truths = np.array([whole.measure("miou"), *whole.by_class("iou")[:VOID]])
    covered = []
    widths = []
    for _ in range(_SAMPLES):
        drawn = whole.seen[generator.integers(len(whole), size=size)]
        card = MaskScorecard(
            replace(drawn, records=drawn.records | {"row": np.arange(size)}), Clusters.independent(size)
        )
        _, low, high = np.transpose([card.main_rate, *(rate for rate, _ in card.class_rates("iou")[:VOID])])
        covered.append((low <= truths) & (truths <= high))
        widths.append(high[0] - low[0])
    shares = np.mean(covered, 0)
    return [percent(share) for share in (shares[0], np.mean(widths), shares[1:].mean(), shares[1:].min())]


def coverage(public):
    rows = []
    for name, title in TITLES.items():
        segmenter = load_segmenter(Recipe(card_of(public, name)))
        pictures = open_pictures(table_of(frames(public, "val") + frames(public, "test"), "pool"), segmenter.coding)
        seen = Segmented.of(ChunkRunner(segmenter), pictures, pictures.labelled_rows)
        whole = MaskScorecard(seen, Clusters.independent(len(pictures)))
        rows += [[title, percent(whole.measure("miou")), size, *_coverages(whole, size)] for size in _SIZES]
    header = [
        "",
        "mIoU",
        "Pictures",
        "Coverage of mIoU",
        "Width, in points",
        "Of a class's IoU",
        "Of the worst class's",
    ]
    publish("masks-coverage", header, rows)


def _large_files(public, folder):
    """A few frames, enlarged and linked to many times."""
    segmenter = load_segmenter(Recipe(card_of(public, "unet")))
    for part in ("images", "masks", "predicted"):
        (folder / part).mkdir()
    for at, (path, mask) in enumerate(frames(public, "test")[::10][:_DISTINCT]):
        picture = Image.open(path).resize(_LARGE)
        made = {
            "images/{}.jpg": picture,
            "masks/{}.png": Image.open(mask).resize(_LARGE, Image.NEAREST),
            "predicted/{}.png": Image.fromarray(segmenter.segment(picture).mask),
        }
        for pattern, image in made.items():
            image.save(folder / pattern.format(at))
            for copy in range(at + _DISTINCT, _MASKS, _DISTINCT):
                (folder / pattern.format(copy)).hardlink_to(folder / pattern.format(at))


def _times(public):
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, OMP_NUM_THREADS="1"):
        _large_files(public, Path(folder))
        found = {}
        for title, program in (("torchmetrics, mIoU alone", _TORCHMETRICS), ("`evaluate`", _OURS)):
            before = os.times()
            peak = process("-c", program, folder, cache=f"{folder}/.cache")[1]
            found[title] = [sum(os.times()[2:4]) - sum(before[2:4]), peak]
        return found


def speed(public):
    found = kept("masks-speed", lambda: _times(public))
    theirs = next(iter(found.values()))[0]
    rows = [[title, f"{spent:.0f}", f"{spent / theirs:.2f}", f"{peak:.2f}"] for title, (spent, peak) in found.items()]
    publish("masks-speed", ["1,000 masks of 1024×2048", "CPU seconds", "Ratio", "Peak GB"], rows)


if __name__ == "__main__":
    main(coverage, speed)
