"""A model that gives no box below some score is told from one that is worse."""

import numpy as np
import pytest
from blocks import written

import sorespot

PHOTOS = 200
RANDOM = np.random.default_rng(0)
OBJECTS = [
    {"image_id": at, "category_id": 1, "bbox": [*RANDOM.integers(0, 170, 2).tolist(), 30, 30]} for at in range(PHOTOS)
]
LABELS = {
    "images": [{"id": at, "file_name": f"{at}.jpg", "width": 300, "height": 200} for at in range(PHOTOS)],
    "annotations": OBJECTS,
    "categories": [{"id": 1, "name": "tin"}],
}
RAW = [box | {"score": (at + 1) / PHOTOS} for at, box in enumerate(OBJECTS)]
CUT = [box for box in RAW if box["score"] > 0.25]


def model(name, boxes):
    predictions = written(f"{name}.json", LABELS | {"annotations": boxes})
    return written(f"{name}.toml", f'model = "predictions:{predictions}"\nthreshold = 0.4')


def diff(old, new):
    return sorespot.diff(model("old", old), model("new", new), written("labels.json", LABELS))


def test_evaluate_names_a_floor_that_cuts_ap_short():
    labels = written("labels.json", LABELS)
    assert "none below 0.26" in str(sorespot.evaluate(model("cut", CUT), labels))
    assert "floor" not in str(sorespot.evaluate(model("raw", RAW[:150]), labels))
    full = [box | {"score": 0.1 + at / 1000} for box in OBJECTS[:150] for at in range(100)]
    assert "floor" not in str(sorespot.evaluate(model("full", full), labels))
    sure = [box | {"score": 0.5 + box["score"] / 2} for box in RAW]
    assert "floor" not in str(sorespot.evaluate(model("sure", sure), labels))


def test_the_new_models_floor_is_named_as_the_cause():
    result = diff(RAW, CUT)
    assert result.verdict == "worse"
    assert f"would cost OLD {-100 * result.change:.1f} points of mAP50" in " ".join(str(result).split())
    assert "the change is +0.0" in " ".join(str(result).split())


def test_a_floor_does_not_excuse_a_model_that_is_worse_above_it():
    assert "the change is -37.6" in " ".join(str(diff(RAW, CUT[::2])).split())


def test_the_old_models_floor_earns_the_new_one_nothing():
    assert diff(CUT, RAW).change == pytest.approx(0)


def test_a_new_model_whose_scores_run_lower_keeps_as_many_boxes_as_the_old():
    lower = [box | {"score": box["score"] ** 2} for box in RAW]
    assert diff(CUT, lower).summary["rates"]["map50"]["change"] == pytest.approx(0)
