"""Matching, AP and kinds of error, against pycocotools and against values worked out on paper."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import written
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sorespot
from benchmarks.support.boxes import scorecard_of
from sorespot.core.stats.clusters import Clusters
from sorespot.tasks.detection.boxes import CROWD, Boxes, overlaps, pairs_of
from sorespot.tasks.detection.measures.errors import OUTCOMES, Outcomes
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import average_precisions, map50_of


def random_boxes(seed, photos=12, classes=3, objects=60):
    """On a coarse grid and with coarse scores, so that there are ties."""
    rng = np.random.default_rng(seed)
    xywh = rng.integers((0, 0, 3, 3), (12, 12, 10, 10), (objects, 4))
    truth = Boxes.of(
        rng.integers(photos, size=objects), rng.integers(classes, size=objects), xywh, kind=rng.random(objects) < 0.1
    )
    near = truth[rng.integers(objects, size=3 * objects)]
    labels = np.where(rng.random(len(near)) < 0.8, near.label, rng.integers(classes, size=len(near)))
    found = Boxes.of(
        near.photo, labels, near.xywh + rng.integers(-1, 2, near.xywh.shape), rng.integers(1, 30, len(near)) / 30
    )
    return truth.ordered(), found.ordered()


def by_pycocotools(truth, found, photos, classes):
    def records(boxes):
        columns = (column.tolist() for column in (boxes.photo, boxes.label, boxes.xywh, boxes.score, boxes.kind))
        return [
            {
                "id": at + 1,
                "image_id": photo,
                "category_id": label,
                "bbox": box,
                "score": score,
                "iscrowd": kind,
                "area": 1,
            }
            for at, (photo, label, box, score, kind) in enumerate(zip(*columns))
        ]

    labels = COCO()
    labels.dataset = {"info": {}, "images": [{"id": at} for at in range(photos)], "annotations": records(truth)}
    labels.dataset["categories"] = [{"id": at} for at in range(classes)]
    labels.createIndex()
    run = COCOeval(labels, labels.loadRes(records(found)), "bbox")
    run.evaluate(), run.accumulate()
    areas = run.eval["precision"][:, :, :, 0, 2].mean(1).T
    return np.where(areas < 0, np.nan, areas)


@pytest.mark.parametrize(("seed", "photos", "classes"), [*((seed, 12, 3) for seed in range(20)), (0, 1, 1), (1, 4, 40)])
def test_every_class_and_iou_is_as_pycocotools_has_it(seed, photos, classes):
    truth, found = random_boxes(seed, photos, classes)
    ours = average_precisions(Matched.of(truth, found, classes))[0]
    np.testing.assert_allclose(ours, by_pycocotools(truth, found, photos, classes), atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_a_draw_is_its_photos_copied(seed):
    truth, found = random_boxes(seed)
    found = replace(found, score=np.random.default_rng(seed).random(len(found))).ordered()
    draw = np.random.default_rng(seed).integers(3, size=12).astype(np.uint8)

    def copied(boxes):
        parts = [
            replace(own := boxes.on(row), photo=0 * own.photo + at) for at, row in enumerate(np.arange(12).repeat(draw))
        ]
        return Boxes.joined(parts)

    drawn = average_precisions(Matched.of(truth, found, 3), draws=draw[None])
    np.testing.assert_allclose(drawn, average_precisions(Matched.of(copied(truth), copied(found), 3)))


def test_each_kind_of_error():
    truth = Boxes.of(0, [0, 0, 1, 1], [[100 * at, 0, 10, 10] for at in range(4)])
    lefts, labels = [500, 106, 200, 0, 1, 206], [0] * 6
    found = Boxes.of(0, labels, [[left, 0, 10, 10] for left in lefts], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    outcomes = Outcomes.of(Matched.of(truth, found, 2))
    assert [OUTCOMES[kind] for kind in outcomes.kind] == [
        "background",
        "misplaced",
        "wrong_class",
        "correct",
        "duplicate",
        "both",
    ]
    half = 51 / 101  # of the points of recall
    expected = {
        "background": half * (1 / 3 - 1 / 4),
        "misplaced": 1 / 2 - half / 4,
        "duplicate": 0,
        "both": 0,
        "missed": 0,
    }
    expected["wrong_class"] = half * (1 / 3 - 1 / 4) + half
    assert outcomes.lost_to() == pytest.approx({kind: gain / 2 for kind, gain in expected.items()})


def test_a_shelf_of_over_a_hundred_objects_is_not_capped():
    shelf = Boxes.of(0, 0, [[20 * at, 0, 10, 10] for at in range(150)])
    assert map50_of(Matched.of(shelf, shelf, 1)) == 1


def scorecard(truth, found, photos, classes, clusters=None):
    return scorecard_of(Matched.of(truth, found, classes), photos, clusters)


def test_the_interval_covers_where_classes_are_rare():
    whole = scorecard(*random_boxes(0, 1500, 25, 4500), 1500, 25)
    truth, rng = map50_of(whole.matched), np.random.default_rng(0)
    rates = [whole[np.sort(rng.choice(1500, 100, False))].interval("map50") for _ in range(25)]
    assert (
        sum(low <= truth <= high for _, low, high in rates) >= 23 and max(high - low for _, low, high in rates) < 0.35
    )


def test_copies_of_a_photo_do_not_narrow_the_interval():
    once = random_boxes(0, 40, 2, 120)
    fourfold = [
        Boxes.joined([replace(boxes, photo=4 * boxes.photo + at) for at in range(4)]).ordered() for boxes in once
    ]
    cards = scorecard(*once, 40, 2), scorecard(*fourfold, 160, 2, Clusters(np.arange(160) // 4))
    single, copied = (np.ptp(card.interval("map50")) for card in cards)
    assert copied == pytest.approx(single, rel=0.15)  # as independent photos, they would halve it


def as_coco(boxes):
    columns = (boxes.photo.tolist(), boxes.label.tolist(), boxes.xywh.tolist(), boxes.score.tolist())
    return [
        {"image_id": at, "category_id": label, "bbox": box, "score": score} for at, label, box, score in zip(*columns)
    ]


def test_the_gate():
    truth, found = random_boxes(0, 400, 60, 3000)

    def gate(boxes, photos=400, tolerance=5):
        labels = {
            "images": [{"id": at, "file_name": f"{at}.jpg", "width": 24, "height": 24} for at in range(photos)],
            "categories": [{"id": at, "name": f"c{at}"} for at in range(60)],
            "annotations": as_coco(truth[truth.photo < photos]),
        }
        files = [written(name, as_coco(some)) for name, some in (("old.json", found), ("new.json", boxes))]
        old, new = (f"predictions:{file}" for file in files)
        result = sorespot.diff(old, new, written("labels.json", labels), tolerance=tolerance, card={"threshold": 0.5})
        return result, {name: rate["verdict"] for name, rate in result.summary["rates"].items()}

    assert gate(found)[0].verdict == "equivalent"
    without, verdicts = gate(found[found.label != 7])
    assert (verdicts["map50"], without.summary["lost_classes"], without.verdict) == ("equivalent", ["c7"], "worse")
    timid = replace(found, score=found.score * 0.6)
    assert gate(timid)[1] == {"map50": "equivalent", "map": "equivalent", "f1": "worse"}
    assert gate(found, photos=5, tolerance=50)[0].verdict == "undecided"


@pytest.mark.parametrize("least", [0.01, 0.5])
def test_a_crowded_photo_has_the_pairs_that_trying_all_gives(least):
    rng = np.random.default_rng(0)
    photo = np.repeat([0, 1, 2], [30, 400, 300])
    ones, others = (
        Boxes.of(photo, 0, np.hstack([rng.uniform(0, 150, (730, 2)), rng.lognormal(2.5, 1, (730, 2))]), kind=kind)
        for kind in (0, rng.random(730) < 0.02)
    )
    iou = overlaps(ones.xywh[:, None], others.xywh[None], others.kind == CROWD) * (photo[:, None] == photo)
    assert np.array_equal(pairs_of(ones, others, least)[:2], np.nonzero(iou >= least))
