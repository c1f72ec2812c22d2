"""Our exports, through the real code of Label Studio and of CVAT's Datumaro, and back into --labels.

LABELLING_TOOLS is a Python that has label-studio-sdk and datumaro.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from blocks import NAMES, written
from labelling_jobs import classifiers_suspects, turned_blocks, two_shades, with_a_fault

import sorespot
from sorespot.core.data.entries import entries
from sorespot.tasks.detection.answers import read_labels
from sorespot.tasks.detection.data import open_photos

PYTHON = os.environ.get("LABELLING_TOOLS")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LABELLING_TOOLS is not set")
OWN = ["JSON/result.json", "JSON_MIN/result.json", "CSV/result.csv"]
OF_BOXES = [*OWN, "COCO/result.json", "COCO_WITH_IMAGES", "YOLO", "YOLO_WITH_IMAGES", "CVAT"]


def through_the_tools(*change):
    # With an address in the environment, Label Studio's converter would ask that server for the photos.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LABEL_STUDIO")}
    script = Path(__file__).parents[1] / "labelling_tools.py"
    subprocess.run([PYTHON, "-P", script, "run", "out", *change], check=True, env=environment)


def test_a_detectors_picks():
    content, model = turned_blocks(6)
    sorespot.select(model, pool := written("data/pool.json", content), budget=6, out="run")
    through_the_tools()
    for export in OF_BOXES:
        read_labels(photos := open_photos(pool).without_labels(), f"out/{export}")
        assert photos.is_labelled.all() and [photos.names[label] for label in photos.truth.label] == NAMES * 5, export
        np.testing.assert_allclose(photos.truth.xywh, [box["bbox"] for box in content["annotations"]], atol=0.01)


def test_the_photos_that_a_detectors_diff_asks_for():
    content, model = turned_blocks(6)
    other = written("other.json", [box | {"score": 0.9} for box in content["annotations"][::2]])
    pool = written("data/pool.json", content | {"annotations": []})
    asked = sorespot.diff(model, f"predictions:{other}", pool, out="run").to_label
    through_the_tools()
    for export in OF_BOXES:
        read_labels(photos := open_photos(pool), f"out/{export}")
        assert asked and {photos.ids[row] for row in np.flatnonzero(photos.is_labelled)} == set(asked), export


def test_a_detectors_suspects():
    content, model = turned_blocks()
    data = with_a_fault(content)
    assert sorespot.evaluate(model, data, out="run").map < 0.99
    through_the_tools("green", "red")
    for export in OF_BOXES:
        mended = sorespot.evaluate(model, data, labels=f"out/{export}")
        assert mended.map == pytest.approx(1) and mended.summary["objects"] == len(content["annotations"]) - 1, export


def test_a_classifiers_picks():
    model = two_shades()
    picks = sorespot.select(pool="shades", budget=3, method="gini", out="run", **model)
    through_the_tools()
    for export in [*OWN, "CVAT.zip"]:
        assert {entry.id for entry in entries(f"out/{export}")} == set(picks.ids), export
        later = sorespot.select(pool="shades", budget=30, method="gini", labels=f"out/{export}", **model)
        assert len(later.ids) == 27 and not set(later.ids) & set(picks.ids), export


def test_the_inputs_that_a_classifiers_diff_asks_for():
    model = two_shades()
    ids = sorted(path.relative_to("shades").as_posix() for path in Path("shades").rglob("*.jpg"))
    pool = written("shades/pool.csv", "\n".join(["path", *ids]))
    for name, dark in (("old", 15), ("new", 19)):
        lines = [f"{sample},{0.9 if at < dark else 0.1},{0.1 if at < dark else 0.9}" for at, sample in enumerate(ids)]
        written(f"{name}.csv", "\n".join([",".join(["id", *model["classes"]]), *lines]))
    asked = sorespot.diff("predictions:old.csv", "predictions:new.csv", pool, out="run").to_label
    through_the_tools()
    for export in [*OWN, "CVAT.zip"]:
        assert asked and {one.id for one in entries(f"out/{export}") if not one.audit} == set(asked), export


def test_a_classifiers_suspects():
    model = two_shades()
    assert classifiers_suspects(model).accuracy < 1
    through_the_tools("pale one", "dark")
    for export in [*OWN, "CVAT.zip"]:
        assert sorespot.evaluate(data="shades", labels=f"out/{export}", **model).accuracy == 1, export
