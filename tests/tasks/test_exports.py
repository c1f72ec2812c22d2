"""What Label Studio and CVAT need of our files, and what they give back. test_labelling_tools.py asks them."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from blocks import NAMES, Blocks, written
from labelling_jobs import CLASSES, classifiers_suspects, save_turned, turned_blocks, two_shades, with_a_fault
from PIL import Image

import sorespot
from sorespot import InputError
from sorespot.core.data.entries import entries
from sorespot.core.notices import listening
from sorespot.tasks.detection.answers import read_labels
from sorespot.tasks.detection.data import open_photos


def loaded(path):
    return json.loads(Path(path).read_text())


def assert_upright_and_bare(folder, size):
    copies = list(Path(folder).iterdir())
    assert copies and all(Image.open(copy).size == size for copy in copies)
    assert not any(b"Secret" in copy.read_bytes() for copy in copies)


def test_prelabels_are_as_cvat_needs_them():
    content, model = turned_blocks(6)
    sorespot.select(model, written("data/pool.json", content), budget=6, out="run")
    prelabels = loaded("run/prelabels.json")
    assert [one["id"] for one in prelabels["categories"]] == [1, 2]
    assert [box["segmentation"] for box in prelabels["annotations"]] == [[]] * 10
    assert all(isinstance(one["id"], int) for one in prelabels["images"])
    files = [one["file_name"] for one in prelabels["images"]]
    assert sorted(files) == sorted(path.name for path in Path("run/label-studio/photos").iterdir())
    assert len({Path(file).stem for file in files}) == 6
    assert_upright_and_bare("run/label-studio/photos", (128, 64))
    pool = open_photos("data/pool.json").without_labels()
    read_labels(pool, written("elsewhere/export.json", prelabels))
    np.testing.assert_allclose(pool.truth.xywh, [box["bbox"] for box in content["annotations"]])


def test_a_detectors_suspected_label_is_mended_and_handed_back():
    content, model = turned_blocks()
    data = with_a_fault(content)
    assert sorespot.evaluate(model, data, out="run").map50 < 0.99
    (task,) = loaded("run/label-studio/suspects-tasks.json")
    regions = task["predictions"][0]["result"]
    assert [one["value"]["rectanglelabels"][0] for one in regions] == ["green", "green", "_suspect: may be red"]
    regions[0]["value"]["rectanglelabels"] = ["red"]
    written("run/label-studio/export.json", [task | {"annotations": [{"result": regions}]}])
    mended = sorespot.evaluate(model, data, labels="run")
    assert mended.map == pytest.approx(1) and list(mended.recall) == NAMES
    assert mended.summary["objects"] == len(content["annotations"]) - 1  # the crowd is still one


def rectangle(x, rotation=0):
    value = {"x": x, "y": 25, "width": 12.5, "height": 50, "rotation": rotation, "rectanglelabels": ["red"]}
    return {"original_width": 128, "original_height": 64, "value": value}


def test_of_two_annotations_of_a_photo_the_newest_is_used():
    save_turned(Image.new("RGB", (128, 64)), "d/a b.jpg")
    save_turned(Image.new("RGB", (128, 64)), "d/c.jpg")
    notes = [{"created_at": "2025", "result": [rectangle(0)]}, {"created_at": "2026", "result": [rectangle(50, 90)]}]
    tasks = [
        {"data": {"image": "/data/upload/1/0a1b2c3d-a%20b.jpg"}, "annotations": notes},
        {"data": {"image": "/data/upload/1/0a1b2c3d-c.jpg"}, "annotations": []},
    ]
    # Its COCO states the stored size, though the boxes are of the upright photo.
    coco = {
        "info": {"contributor": "Label Studio"},
        "images": [{"id": at, "file_name": "images/0a1b2c3d__a b.jpg", "width": 64, "height": 128} for at in (0, 1)],
        "categories": [{"id": 0, "name": "red"}],
        "annotations": [
            {"image_id": at, "category_id": 0, "bbox": box}
            for at, box in enumerate([[32, 16, 32, 16], [0, 16, 16, 32]])
        ],
    }
    for export in (tasks, coco):
        with listening(True) as noticed:
            read_labels(photos := open_photos("d"), written("e/export.json", export))
        np.testing.assert_allclose(photos.truth.xywh, [[32, 16, 32, 16]])
        assert photos.is_labelled.tolist() == [True, False] and "earlier annotations" in noticed.not_checked


def test_a_yolo_export_without_its_photos():
    drawn = Blocks.drawn(Path("d"), 3)
    written("e/labels/0a1b2c3d__001.txt", drawn.yolo_lines(1))
    written("e/labels/0a1b2c3d__002.txt", "")
    written("e/classes.txt", "red\ngreen")
    read_labels(photos := open_photos("d"), "e")
    assert photos.is_labelled.tolist() == [False, True, True]
    np.testing.assert_allclose(photos.truth.xywh, [box[1:] for box in drawn.boxes[1]])


def test_a_classifiers_suspected_label_is_mended_and_handed_back():
    model = two_shades()
    assert classifiers_suspects(model).accuracy == pytest.approx(29 / 30)
    (task,) = loaded("run/label-studio/suspects-tasks.json")
    assert task["predictions"][0]["result"][0]["value"] == {"choices": ["pale one"]} and "dark" in task["data"]["doubt"]
    assert_upright_and_bare("run/cvat/pictures", (72, 96))
    assert [(one.id, one.label) for one in entries("run/cvat/tags.zip")] == [("pale one/0.jpg", "pale one")]
    with zipfile.ZipFile("run/cvat/tags.zip") as archive:
        archive.extractall("export")
    written("export/synsets.txt", Path("export/synsets.txt").read_text().replace("pale one", "dark"))
    assert sorespot.evaluate(data="shades", labels="export/default.txt", **model).accuracy == 1


def test_a_classifiers_table_with_two_annotations_of_one_photo():
    model = two_shades()
    said = [("dark/1", "dark"), ("dark/1", "dark"), ("dark/2", "dark"), ("dark/2", "pale one"), ("dark/3", "pale one")]
    lines = [f"{name[-1]},/data/local-files/?d={name}.jpg,{label},1,{at}" for at, (name, label) in enumerate(said)]
    export = written("shades/export.csv", "\n".join(["id,image,choice,annotator,annotation_id", *lines]))
    result = sorespot.evaluate(data=export, allow_chance=True, **model)
    assert (result.summary["inputs"], result.accuracy) == (2, 0.5)
    assert "dark/2.jpg" in result.summary["not_checked"]["annotations that disagree"]
    assert [one.id for one in entries(export)] == [f"{name}.jpg" for name, _ in said]


def test_class_folders_that_match_no_class_are_named():
    with pytest.raises(InputError, match=rf"subfolders \({', '.join(CLASSES)}\).*classes \(cat, dog\).*`classes`"):
        sorespot.evaluate(data="shades", **two_shades() | {"classes": ["cat", "dog"]})
