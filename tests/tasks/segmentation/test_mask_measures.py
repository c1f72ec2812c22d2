"""Against torchmetrics, scikit-learn, the definition of boundary IoU, and cases worked out on paper."""

import numpy as np
import pytest
import torch
from scenes import HEIGHT, WIDTH, Scene, save_each
from scipy import ndimage
from sklearn.metrics import accuracy_score, f1_score, jaccard_score
from torchmetrics.functional.classification import multiclass_jaccard_index

import sorespot
from sorespot.core.stats.resampling import resampled_rate
from sorespot.tasks.segmentation.counts import KINDS, kinds_of
from sorespot.tasks.segmentation.videos import stretches


def blotches(generator, values, count):
    return generator.choice(np.array(values, np.uint8), (count, 5, 7)).repeat(8, 1).repeat(8, 2)


def evaluated(truth, answers, classes, **options):
    data = Scene.drawn(len(truth)).saved("data", truth)
    names = [f"class{at}" for at in range(classes)]
    return sorespot.evaluate(f"predictions:{save_each(answers, 'said')}", data, classes=names, **options)


@pytest.mark.parametrize("seed", range(6))
def test_measures_equal_the_libraries_with_ignored_pixels_and_absent_classes(seed):
    """Class 4 is only labelled, 5 is only said, and 6 is nowhere."""
    generator = np.random.default_rng(seed)
    ignore = (255, 7, 0)[seed % 3]
    truth = blotches(generator, [0, 1, 2, 3, 4, ignore], 6)
    guesses = np.roll(blotches(generator, [0, 1, 2, 3, 5], 6), 3, 2)
    answers = np.where((generator.random(truth.shape) < 0.5) & (truth < 4), truth, guesses)
    summary = evaluated(truth, answers, 7, ignore=ignore).summary
    y, said = truth[truth != ignore], answers[truth != ignore]
    labels = sorted({*y, *said} - {ignore})
    assert summary["miou"] == pytest.approx(jaccard_score(y, said, labels=labels, average="macro"))
    assert summary["dice"] == pytest.approx(f1_score(y, said, labels=labels, average="macro"))
    assert summary["pixel_accuracy"] == pytest.approx(accuracy_score(y, said))
    by_class = jaccard_score(y, said, labels=labels, average=None)
    assert summary["iou"] == pytest.approx({f"class{label}": iou for label, iou in zip(labels, by_class)})
    theirs = multiclass_jaccard_index(torch.tensor(answers).long(), torch.tensor(truth).long(), 7, ignore_index=ignore)
    assert summary["miou"] == pytest.approx(float(theirs), abs=1e-6)
    assert summary["ignored_share"] == pytest.approx((truth == ignore).mean())


def test_boundary_iou_is_that_of_each_classes_eroded_masks():
    truth = blotches(np.random.default_rng(0), [0, 1, 2], 3)
    answers = np.roll(truth, (1, 2), (1, 2))
    square = np.ones((1, 3, 3), bool)
    reach = round(0.02 * np.hypot(HEIGHT, WIDTH))
    bands = [
        [(masks == label) & ~ndimage.binary_erosion(masks == label, square, reach) for masks in (truth, answers)]
        for label in range(3)
    ]
    expected = np.mean([(first & second).sum() / (first | second).sum() for first, second in bands])
    assert evaluated(truth, answers, 3).summary["boundary_iou"] == pytest.approx(expected)


def test_each_kind_of_error_is_told_apart():
    truth, answer = np.zeros((2, 20, 40), np.uint8)
    truth[2:8, 2:8], answer[2:8, 2:9] = 1, 1
    truth[12:16, 2:6] = 1
    answer[12:15, 12:15] = 2
    truth[2:7, 30:35], answer[2:7, 30:35] = 1, 2
    truth[18:], answer[19] = 255, 1
    kinds = kinds_of(truth, answer)
    found = {kind: (kinds == at).sum() for at, kind in enumerate(KINDS)}
    assert found == {"boundary": 6, "missed_region": 16, "false_region": 9, "wrong_class": 25}


def test_pictures_that_all_agree_still_leave_room_for_others():
    few, many = (resampled_rate(np.ones(201), pictures) for pictures in (5, 500))
    assert few.low < 0.8 and 0.99 < many.low < 1


def test_footage_is_cut_at_its_scenes_and_other_pictures_are_not():
    generator = np.random.default_rng(0)
    frames = generator.normal(size=(6, 147)).repeat(10, 0) + generator.normal(0, 0.5, (60, 147))
    assert (stretches(frames) == np.arange(60) // 10 * 10).all()
    assert stretches(generator.permutation(frames)) is None
