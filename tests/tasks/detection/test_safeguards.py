"""A detector's gates mend nothing, its runs leak nothing, and it is run like any other model."""

import json
import pickle
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from blocks import NAMES, Blocks, ByColour, written
from helpers import rows_of
from PIL import Image

import sorespot
from sorespot.tasks.detection.models.networks import TorchDetector


def shelf(photos=400, seed=0):
    """Labels without pictures: three objects in each photo."""
    rng = np.random.default_rng(seed)
    images = [{"id": at, "file_name": f"p{at}.jpg", "width": 300, "height": 200} for at in range(1, photos + 1)]
    boxes = [
        {"image_id": at, "category_id": int(rng.integers(1, 3)), "bbox": [100 * slot + x, y, 30, 30]}
        for at in range(1, photos + 1)
        for slot, (x, y) in enumerate(rng.integers(0, (70, 170), (3, 2)).tolist())
    ]
    categories = [{"id": 1, "name": "tin"}, {"id": 2, "name": "jar"}]
    return {"images": images, "annotations": boxes, "categories": categories}


LABELS = shelf()
SCORES = np.random.default_rng(1).uniform(0.5, 1, len(LABELS["annotations"]))
FOUND = [box | {"score": score} for at, (box, score) in enumerate(zip(LABELS["annotations"], SCORES)) if at % 7]


def saved(name, boxes):
    return f"predictions:{written(f'{name}.json', boxes)}"


def diff(new, old=FOUND, **options):
    return sorespot.diff(saved("old", old), saved("new", new), written("labels.json", LABELS), **options)


def test_a_shift_of_every_class_id_is_not_mended():
    shifted = [box | {"category_id": box["category_id"] - 1} for box in FOUND]
    result = diff(shifted)
    assert result.verdict == "worse" and "like the earlier model's" in result.summary["warnings"][0]
    baseline = sorespot.replay(saved("old", FOUND), "labels.json", out="baseline")
    assert not sorespot.replay(saved("new", shifted), "labels.json", baseline=baseline, max_failures=0).passed


def test_boxes_of_an_unlisted_class_are_false_where_only_the_new_model_has_them():
    further = [{"image_id": at, "category_id": 9, "bbox": [5, 5, 20, 20], "score": 0.9} for at in range(1, 401)]
    result = diff(FOUND + further)
    hits = len(FOUND)
    assert result.summary["rates"]["f1"]["change"] == pytest.approx(2 * hits / (1600 + hits) - 2 * hits / (1200 + hits))
    assert result.verdict == "worse"
    assert diff(FOUND + further, FOUND + further).verdict == "equivalent"


def test_a_rare_class_that_gets_no_box_at_any_score_is_lost():
    labels = LABELS | {"categories": [*LABELS["categories"], {"id": 3, "name": "cup"}]}
    cup = {"image_id": 1, "category_id": 3, "bbox": [0, 0, 9, 9]}
    labels["annotations"] = [*LABELS["annotations"], cup]
    faint = [cup | {"image_id": at, "category_id": 1, "score": 0.01} for at in range(2, 30)]
    cups = [cup | {"score": 0.9}, *(box | {"category_id": 3} for box in faint)]
    old, new = saved("old", FOUND + faint + cups), saved("new", FOUND + faint)
    result = sorespot.diff(old, new, written("labels.json", labels), tolerance=50)
    assert (result.verdict, result.summary["lost_classes"]) == ("worse", ["cup"])


def test_photos_that_the_old_file_may_lack_do_not_count_for_the_new():
    short = [box for box in FOUND if box["image_id"] % 4]
    poorer = [box for at, box in enumerate(FOUND) if at % 8]
    with pytest.raises(sorespot.InputError, match="has no box on 100 photos"):
        diff(poorer, short)
    listed = LABELS | {"annotations": short}
    assert diff(poorer, listed).verdict == "better"
    assert diff(poorer, [box for box in FOUND if box["image_id"] <= 300]).verdict == "worse"


def test_a_file_that_was_cut_at_a_score_gives_a_threshold_just_below_it():
    faint = [box | {"bbox": [0, 0, 9, 9], "score": 0.3} for box in FOUND]
    result = diff(FOUND + faint)
    assert result.verdict == "equivalent" and 0.45 <= result.summary["new"]["threshold"] < 0.5


@pytest.mark.parametrize(
    ("misread", "cause"),
    [
        (lambda box: box | {"image_id": box["image_id"] % 400 + 1}, "off by one"),
        (lambda box: box | {"image_id": box["image_id"] * 7 % 401}, "another split"),
        (lambda box: box | {"bbox": [0.6 * side for side in box["bbox"]]}, "another scale, 0.6 times"),
        (lambda box: box | {"bbox": [*box["bbox"][:2], box["bbox"][0] + 30, box["bbox"][1] + 30]}, '"xyxy"'),
    ],
)
def test_two_files_that_misfit_alike_are_refused_with_the_cause(misread, cause):
    boxes = list(map(misread, FOUND))
    with pytest.raises(sorespot.InputError, match=cause):
        diff(boxes, boxes)


def test_a_weak_detector_of_parts_in_fixed_places_is_not_at_chance():
    places = [{"image_id": at, "category_id": 1, "bbox": [10, 10, 30, 30]} for at in range(1, 401)]
    found = [box | {"score": 0.9} for box in places[::3]]
    result = sorespot.evaluate(saved("found", found), written("labels.json", LABELS | {"annotations": places}))
    assert result.map50 == pytest.approx(1 / 3, abs=0.01)


def test_a_sample_of_labels_is_weighted_back_to_all_photos():
    new = [box for box in FOUND if box["image_id"] % 10 or box["bbox"][0] < 100]
    truth = diff(new).change
    pool = written("pool.json", LABELS | {"annotations": []})
    asked = sorespot.diff(saved("old", FOUND), saved("new", new), pool, budget=100, out="run")
    images = [image for image in LABELS["images"] if image["file_name"] in asked.to_label]
    boxes = [box for box in LABELS["annotations"] if f"p{box['image_id']}.jpg" in asked.to_label]
    export = written("run/label-studio/export.json", LABELS | {"images": images, "annotations": boxes})
    for data, options in ((pool, {"from_": asked}), (export, {})):
        result = sorespot.diff(saved("old", FOUND), saved("new", new), data, **options)
        assert result.low < truth < result.high and result.change == pytest.approx(truth, abs=0.015)
    alone = sorespot.diff(saved("old", FOUND), saved("new", new), shutil.copy(export, "alone.json"))
    assert alone.change < 2 * truth
    top = [box for box in boxes if f"p{box['image_id']}.jpg" in asked.to_label[:30]]
    written(export, LABELS | {"images": images, "annotations": top})
    unfinished = sorespot.diff(saved("old", FOUND), saved("new", new), export)
    assert "its last 70 photos" in str(unfinished) and unfinished.low < truth < unfinished.high


def test_the_order_of_the_photos_does_not_move_the_interval():
    reversed_labels = LABELS | {"images": LABELS["images"][::-1]}
    one, other = (
        sorespot.evaluate(saved("found", FOUND), written("labels.json", labels)) for labels in (LABELS, reversed_labels)
    )
    assert (one.low, one.high) == pytest.approx((other.low, other.high))


def test_results_are_matched_to_photos_by_one_rule():
    labels = shelf(4)
    for image, stem in zip(labels["images"], "abc1"):
        image["file_name"] = f"{stem}.png"
    found = [box | {"image_id": [0, "a", "b", "c", 1][box["image_id"]], "score": 0.9} for box in labels["annotations"]]
    assert sorespot.evaluate(saved("found", found), written("labels.json", labels)).map50 == 1


def test_results_of_another_part_with_the_same_names_are_refused(blocks):
    shutil.copytree(blocks.folder, "test")
    found = [box | {"file_name": f"data/train/{box['image_id'] - 1:03}.png"} for box in blocks.results()]
    with pytest.raises(sorespot.InputError, match="none of its photos"):
        sorespot.evaluate(saved("found", found), "test/labels.json")


def test_copies_for_labelling_are_upright_bare_and_from_inside_the_data(blocks):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "SecretCamera"
    for name in ("data/own.jpg", "private/a.jpg", "data/deep/b.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(blocks.folder / "images/001.png").save(name, exif=exif, comment=b"SecretWords")
    names = ["own.jpg", "../private/a.jpg", str(Path("data/deep/b.jpg").absolute())]
    pool = written("data/pool.json", {"images": [{"id": at, "file_name": name} for at, name in enumerate(names)]})
    result = sorespot.select(blocks.model, pool, budget=3, out="run")
    copies = list(Path("run/label-studio/photos").rglob("*.*"))
    assert sorted(path.name for path in copies) == ["b.jpg", "own.jpg"]
    assert all(Image.open(path).size == (64, 128) and b"Secret" not in path.read_bytes() for path in copies)
    assert "outside" in " ".join(result.summary["not_checked"])
    assert str(Path.cwd()) not in "".join(Path("run", name).read_text() for name in ("selection.csv", "prelabels.json"))


def test_a_control_character_in_a_class_name_leaves_the_config_readable(blocks):
    sorespot.select(blocks.model, blocks.folder / "images", classes=["r\x07ed", "green"], out="run")
    assert len(ElementTree.parse("run/label-studio/config.xml").findall(".//Label")) == 2


class InBatches(ByColour):
    def forward(self, x):
        return torch.cat([ByColour.forward(self, one[None]) for one in x])


@pytest.fixture
def batches(monkeypatch):
    """The size of each that a torch detector is given."""
    sizes, run = [], TorchDetector._outputs
    monkeypatch.setattr(TorchDetector, "_outputs", lambda self, x: sizes.append(len(x)) or run(self, x))
    return sizes


def test_a_torch_detector_is_batched_and_cached(blocks, batches):
    options = {"task": "detection", "classes": NAMES, "size": 64, "batch_size": 10}
    assert sorespot.evaluate(InBatches(), blocks.labels, **options).map == pytest.approx(1)
    assert batches[2:] == [10] * 6  # after one try, alone and in a batch
    batches.clear()
    assert sorespot.evaluate(InBatches(), blocks.labels, **options).map == pytest.approx(1) and not batches


def test_a_detector_that_answers_only_the_first_of_a_batch_runs_on_one_at_a_time(blocks, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result = sorespot.evaluate(ByColour("torchvision"), blocks.labels, task="detection", batch_size=4)
    assert result.map == pytest.approx(1) and "one at a time" in result.summary["warnings"][0]


def test_every_result_can_be_pickled_and_then_saved(blocks):
    model = shutil.copy(blocks.model, "model.onnx")
    pool = Blocks.drawn(Path("pool"), 6, seed=2).folder
    stored = pickle.dumps(sorespot.scan(model, blocks.labels, pool=pool, effort=0.1))
    shutil.rmtree(pool)
    scan = pickle.loads(stored)
    kinds = [sorespot.Check, sorespot.Evaluation, sorespot.Selection, sorespot.Generation]
    assert list(map(type, scan.steps.values())) == kinds
    assert len(list((scan.save("run") / "select/label-studio/photos").rglob("*.png"))) == 6
    tests = scan.steps["generate"]
    assert [picture.shape for picture in tests.x] == [(64, 128, 3)] * len(tests.ids) and len(tests.y) == len(tests.ids)


def test_copies_of_training_photos_are_left_out(blocks):
    Path("train").mkdir()
    for row in range(1, 6):
        shutil.copy(blocks.folder / f"images/{row:03}.png", "train")
    result = sorespot.evaluate(blocks.model, blocks.labels, train="train", out="run")
    assert result.summary["inputs"] == 55 and len(rows_of("run/leaks.csv")) == 5


def test_the_cap_on_boxes_is_told_once(caplog):
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [2 * at, 0, 2, 9]} for at in range(140)]
    labels = written("labels.json", shelf(1) | {"annotations": boxes})
    sorespot.evaluate(saved("found", [box | {"score": 0.9} for box in boxes]), labels)
    assert caplog.text.count("COCO's cap") == 1


def test_an_export_labels_part_of_the_photos(blocks):
    content = blocks.coco()
    content["images"] = content["images"][:20]
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] <= 20]
    result = sorespot.evaluate(blocks.model, blocks.folder / "images", labels=written("part.json", content))
    assert (result.map50, result.summary["inputs"]) == (1, 20) and "unlabelled rows" in result.summary["not_checked"]
    assert json.loads(json.dumps(result.summary))["task"] == "detection"
