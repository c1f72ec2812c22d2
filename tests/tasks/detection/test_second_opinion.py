"""An encoder's opinion on the crops of a detector's boxes, and how mild a change loses an object."""

from pathlib import Path

import numpy as np
import pytest
import torch
from blocks import NAMES, Blocks, written
from helpers import rows_of
from PIL import Image
from readers import Scripted

import sorespot
from sorespot.tasks.whole_photos.changes import NATURAL

SWAPPED = range(1, 40, 10)
"""The pool's photos in which both boxes have the other's class."""


def redness_and_greenness(x):
    centre = x[:, :, 100:124, 100:124].mean((2, 3))
    return centre[:, :2] - centre[:, 2:]


@pytest.fixture
def select(blocks):
    """A third of the reference's photos have false boxes, which only their crops give away."""
    pool = Blocks.drawn(Path("pool"), 40, seed=1)
    found = []
    for start, one, swapped in ((0, blocks, range(0, 60, 3)), (100, pool, SWAPPED)):
        for box in one.results():
            category = 3 - box["category_id"] if box["image_id"] - 1 in swapped else box["category_id"]
            found.append(box | {"image_id": box["image_id"] + start, "category_id": category})
    content = pool.coco() | {"annotations": []}
    for one in content["images"]:
        one["id"] += 100
    model = f"predictions:{written('r.json', found)}"
    photos = written("pool/pool.json", content)
    return lambda **options: sorespot.select(model, photos, **{"reference": blocks.labels, "budget": 20} | options)


def test_the_crops_show_which_boxes_are_false_and_are_seen_once(select):
    reader = Scripted(NAMES, redness_and_greenness)
    reader.key = "colours"
    wanted = {f"{row:03}.png" for row in SWAPPED}
    assert set(select(encoder=reader).ids[:4]) == wanted != set(select().ids[:4])
    shown = reader.shown
    assert 0 < select(encoder=reader, budget=3).summary["judged_boxes"] <= 12 and reader.shown == shown


def test_a_useless_opinion_changes_nothing_and_is_not_spent_on_the_pool(select):
    guessing = Scripted(NAMES, lambda x: torch.rand(len(x), 2))
    result = select(encoder=guessing)
    assert result.scores == select().scores and "no clear help" in result.summary["not_checked"]["--encoder"]
    assert guessing.shown <= 108
    assert "--reference" in select(encoder=guessing, reference=None).summary["not_checked"]["--encoder"]


def test_the_shares_of_photos_that_lose_an_object_and_the_marks(blocks):
    """A block's score is its colour's lead, which darkness lowers in proportion."""
    others = "".join(f"{name} = false\n" for name in NATURAL if name != "brightness")
    model = written("m.toml", f"model = '{blocks.model}'\nthreshold = 0.5\n[natural]\nbrightness = [0.2, 1]\n{others}")
    reader = Scripted(NAMES, lambda x: torch.eye(2)[(redness_and_greenness(x)[:, 1] > 0.45).long()])
    tests = sorespot.generate(model, blocks.labels, natural=True, limit=20, encoder=reader, out="suite")
    photos = sorted((blocks.folder / "images").iterdir())[:20]
    pixels = np.stack([Image.open(photo) for row, photo in enumerate(photos) if row % 10]).astype(int)
    scores = (pixels[..., :2] - pixels[..., 2:]).max((1, 2)) / 255
    for reach, share in tests.broken_within.items():
        is_lost = (scores >= 0.5) & (scores * (1 - 0.8 * reach) < np.minimum(0.5, scores - 0.1))
        assert share.value == pytest.approx(is_lost.any(1).sum() / (scores >= 0.5).any(1).sum(), abs=0.06)
    rows = rows_of("suite/tests.csv")
    assert {row["strength"] for row in rows} >= {"0.25", "0.5"}
    for row in rows:
        assert float(row["score"]) == pytest.approx(
            float(row["score_before"]) * (1 - 0.8 * float(row["strength"])), abs=0.02
        )
        assert row["unrecognised"] == str(row["label"] == "green" and float(row["score"]) < 0.45).lower()
    assert "true" in {row["unrecognised"] for row in rows}
