"""Each command works on a detector, or is refused by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from blocks import NAMES, Blocks, export, written
from helpers import rows_of
from PIL import Image

import sorespot
from sorespot.core.errors import UnsupportedError
from sorespot.core.model import Recipe
from sorespot.core.task import any_task_named
from sorespot.features import COMMANDS
from sorespot.tasks.detection.changes import Seed
from sorespot.tasks.detection.data import open_photos
from sorespot.tasks.detection.models.loading import load_detector
from tests.readers import Scripted

WORKING = {"init", "check", "evaluate", "diff", "select", "generate", "replay", "scan"}


def card(blocks, keys, name="model.toml"):
    return written(name, f"model = '{blocks.model}'\n{keys}")


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - WORKING - {"demo", "history"}))
def test_the_other_commands_are_refused_by_name(blocks, command):
    needed = {"drift": {"reference": "x"}, "coverage": {"reference": "x"}, "repair": {"from_": "x"}}
    assert command in any_task_named("detection").cannot
    with pytest.raises(UnsupportedError, match=f"^{command} is not available for a detector"):
        getattr(sorespot, command)(blocks.model, blocks.labels, **needed.get(command, {}))


def test_an_option_that_would_be_ignored_is_refused_by_name(blocks):
    for command, option in (("evaluate", "cost"), ("generate", "eps"), ("select", "method"), ("select", "audit")):
        with pytest.raises(UnsupportedError, match=f"^`{option}` "):
            getattr(sorespot, command)(blocks.model, blocks.labels, **{option: "1"})


def test_rules_groups_and_a_planted_slice(blocks):
    """Camera b's objects are missed, and one empty photo has a false box."""
    found = [box for box in blocks.results() if box["image_id"] % 2]
    model = f"predictions:{written('r.json', [*found, found[0] | {'image_id': 1}])}"
    rules = ["map50[camera=a]>=0.9", "recall[red,camera=b]>0", "low(map50)>0.2", "precision[green]>0.9", "map[*]>0.9"]
    result = sorespot.evaluate(model, blocks.labels, by="camera", require=rules, junit="j.xml", out="run")
    assert result.broken == (rules[1], rules[4]) and not result.passed and 'failures="2"' in Path("j.xml").read_text()
    assert result.summary["at_threshold"] == pytest.approx({"precision": 48 / 49, "recall": 48 / 108, "f1": 96 / 157})
    assert (
        list(result.slices) == ["missed objects: camera = b"] and len(result.slices["missed objects: camera = b"]) == 30
    )
    outcomes = [row["outcome"] for row in rows_of("run/boxes.csv")]
    assert [outcomes.count(kind) for kind in ("correct", "missed", "background")] == [48, 60, 1]
    assert [(row["value"], row["recall"]) for row in rows_of("run/groups.csv")] == [("a", "1"), ("b", "0")]


def test_a_phrase_finds_the_photos_whose_objects_are_missed(blocks):
    """Their corner is bright, and no column says so."""
    shutil.copytree(blocks.folder / "images", "images")
    content = blocks.coco()
    for image in content["images"]:
        image.pop("camera", None)
    foggy = [image for image in content["images"] if image["id"] % 2 == 0]
    for image in content["images"]:
        with Image.open(path := Path("images") / Path(image["file_name"]).name) as photo:
            photo.paste((40 * (image in foggy) + image["id"] % 5, 0, 0), (0, 0, 3, 3))
            photo.save(path)
    model = f"predictions:{written('r.json', [box for box in blocks.results() if box['image_id'] % 2])}"
    labels = written("labels.json", content)
    reader = Scripted(["fog"], lambda x: x[:, 0, 0, :1])
    result = sorespot.evaluate(model, labels, encoder=reader, out="run")
    (found,) = rows_of("run/slices.csv")
    assert (found["source"], found["description"]) == ("words", "in fog")
    members = set(result.slices[found["name"]])
    assert members <= {Path(image["file_name"]).name for image in foggy} and len(members) > 0.8 * len(foggy)
    assert "outside it" in Path("run/report.html").read_text()
    told = sorespot.diff(model, model, labels, encoder=reader).summary["not_checked"]
    assert "only `evaluate`" in told["--encoder scripted in `diff`"]


def test_planted_faults_of_the_labels_come_first(blocks):
    shutil.copytree(blocks.folder / "images", "images")
    boxes = (content := blocks.coco())["annotations"]
    boxes[2]["category_id"], boxes[4]["bbox"][0] = 2, boxes[4]["bbox"][0] + boxes[4]["bbox"][2] / 2
    del boxes[0]
    sorespot.evaluate(blocks.model, written("labels.json", content), out="run")
    found = {row["id"]: row["reason"] for row in rows_of("run/suspects.csv")}
    assert found == {"001.png": "missing", "002.png": "wrong_class", "003.png": "shifted"}


def test_darkness_loses_boxes_at_its_harshest(blocks):
    sorespot.evaluate(blocks.model, blocks.labels, conditions=True, effort=0.05, out="run")
    found = {(row["condition"], row["strength"]): float(row["map50"]) for row in rows_of("run/conditions.csv")}
    assert len(found) == 21 and found["none", "0"] == found["darkness", "30"] == 1 and found["darkness", "90"] < 0.5


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ("boxes = 'xywh'", "box_format"),
        ("classes = ['green', 'red']", "class_order"),
        ("image.channel_order = 'BGR'", "channel_order"),
        ("", None),
    ],
)
def test_check_names_what_is_wrong(blocks, keys, kind):
    result = sorespot.check(card(blocks, keys), blocks.labels, out="run")
    assert [problem["kind"] for problem in result.summary["problems"]] == [kind] * bool(kind)


def test_init_corrects_the_card(blocks):
    sorespot.init(blocks.model, blocks.labels, channel_order="bgr", out="model.toml")
    assert sorespot.evaluate("model.toml", blocks.labels).map == pytest.approx(1)


def test_evaluate_says_when_the_card_looks_wrong(blocks):
    corners = [
        box | {"bbox": np.cumsum(np.reshape(box["bbox"], (2, 2)), 0).ravel().tolist()} for box in blocks.results()
    ]
    model = f"predictions:{written('r.json', corners)}"
    with pytest.raises(sorespot.InputError, match='boxes = "xyxy"'):
        sorespot.evaluate(model, blocks.labels)
    assert 'boxes = "xyxy"' in str(sorespot.evaluate(model, blocks.labels, allow_chance=True))
    assert sorespot.evaluate(model, blocks.labels, card={"boxes": "xyxy"}).map == pytest.approx(1)


def test_diff(blocks):
    same, swapped = export("same.onnx", "nms"), card(blocks, "image.channel_order = 'bgr'")
    assert sorespot.diff(blocks.model, same, blocks.labels, tolerance=5).verdict == "equivalent"
    worse = sorespot.diff(blocks.model, swapped, blocks.labels, out="run")
    assert (worse.verdict, worse.summary["lost_classes"], worse.change) == ("worse", ["red"], pytest.approx(-0.5))
    assert [(row["outcome"], row["label"]) for row in rows_of("run/changes.csv")] == [("lost", "red")] * 54
    low, high = (card(blocks, f"threshold = {threshold}", f"{threshold}.toml") for threshold in (0.3, 0.7))
    assert sorespot.diff(low, high, blocks.labels, tolerance=5).summary["rates"]["f1"]["verdict"] == "worse"


def test_diff_without_labels(blocks):
    pool = blocks.folder / "images"
    assert sorespot.diff(blocks.model, export("same.onnx", "nms"), pool, tolerance=5).passed
    result = sorespot.diff(blocks.model, card(blocks, "image.channel_order = 'bgr'"), pool, budget=7, out="run")
    assert (result.verdict, result.summary["differing_boxes"], len(result.to_label)) == ("undecided", 0.5, 7)
    assert len(list(Path("run/label-studio/photos").iterdir())) == 7 and len(rows_of("run/changes.csv")) == 54


def test_select_learns_which_boxes_are_false_and_never_reads_the_pools_labels(blocks):
    """Small boxes are false, though their scores are as high as any."""
    pool, found = Blocks.drawn(Path("pool"), 40, seed=1), []
    content = pool.coco()
    for start, one in ((0, blocks), (100, pool)):
        specks = [
            {"image_id": row, "category_id": 1, "bbox": [10 * at, 58, 3, 3], "score": 0.95}
            for row in range(4, 41, 10)
            for at in range(4)
        ]
        found += [box | {"image_id": box["image_id"] + start} for box in (*one.results(), *specks)]
    for one in content["images"]:
        one["id"] += 100
    options = {"model": f"predictions:{written('r.json', found)}", "reference": blocks.labels, "budget": 4}
    result = sorespot.select(pool=written("pool/pool.json", content | {"annotations": []}), **options, out="run")
    assert sorted(result.ids) == ["003.png", "013.png", "023.png", "033.png"]
    assert result.summary["expected_faults"] == pytest.approx(16, rel=0.15)
    content["annotations"] = [box | {"image_id": 101} for box in content["annotations"]]
    assert sorespot.select(pool=written("pool/pool.json", content), **options).scores == result.scores

    prelabels, (task, *_) = (
        json.loads(Path("run", name).read_text()) for name in ("prelabels.json", "label-studio/selection-tasks.json")
    )
    assert len(prelabels["annotations"]) == 24 and task["predictions"][0]["result"][0]["value"]["y"] == 90.625
    for image in prelabels["images"]:
        image["file_name"] = "images/1a2b3c4d-" + image["file_name"]  # as Label Studio exports it
    later = sorespot.select(pool="pool/pool.json", **options, labels=written("export/result.json", prelabels))
    assert later.summary["answered"] == 4 and not set(later.ids) & set(result.ids)


def test_generated_tests_have_their_labels_moved_and_fail_again(blocks):
    model = card(blocks, "threshold = 0.5\n[natural]\nshift = [0.04, 0.05]\njpeg = false\nmotion = false")
    tests = sorespot.generate(model, blocks.labels, natural=True, limit=20, out="suite")
    assert len(tests.ids) > 3
    assert sorespot.evaluate(card(blocks, "", "plain.toml"), "suite").map50 == 1
    first = sorespot.replay(model, "suite", out="first")
    assert len(first.failed) == first.summary["tests"] == len(rows_of("suite/tests.csv"))
    lenient = sorespot.replay(card(blocks, "threshold = 0.1", "low.toml"), "suite", baseline=first, out="second")
    assert lenient.fixed == first.failed
    assert not sorespot.replay(model, "suite", baseline=lenient, max_failures=0, out="third").passed


@pytest.mark.parametrize("amounts", [{"shift": (0.03, -0.05)}, {"scale": (1.1,), "shift": (-0.02, 0.04)}])
def test_a_label_moves_with_its_pixels(blocks, amounts):
    photos = open_photos(blocks.labels)
    picture, truth = Seed.of(load_detector(Recipe(blocks.model)), photos, 1, photos.truth).changed(amounts, np.zeros(6))
    lead = np.array(picture, int)[..., 0] - np.array(picture, int)[..., 2]
    left, top, right, bottom = Image.fromarray(lead > lead.max() / 2).getbbox()
    assert truth.clipped(picture.size).xywh[0] == pytest.approx([left, top, right - left, bottom - top], abs=1)


def test_scan(blocks):
    pool = Blocks.drawn(Path("pool"), 12, seed=2).folder
    result = sorespot.scan(blocks.model, blocks.labels, pool=pool, effort=0.1, out="run")
    assert result.passed and list(result.steps) == ["check", "evaluate", "select", "generate"]
    assert "diagnose" in result.not_run and result.steps["evaluate"].recall.keys() == set(NAMES)


def test_a_round_whose_photos_are_all_empty_and_were_renamed_by_roboflow(blocks):
    export = blocks.coco() | {"annotations": []}
    export["images"] = [
        one | {"file_name": f"{one['file_name'][:3]}_png.rf.0a1b.jpg"} for one in export["images"][::10]
    ]
    result = sorespot.select(blocks.model, blocks.folder / "images", budget=60, labels=written("e/e.json", export))
    assert len(result.ids) == 54 and "010.png" not in result.ids


def test_the_export_of_a_diffs_photos_decides_it(blocks):
    swapped = card(blocks, "image.channel_order = 'bgr'")
    asked, content = sorespot.diff(blocks.model, swapped, blocks.folder / "images", out="run"), blocks.coco()
    content["images"] = [
        one | {"file_name": f"/data/local-files/?d=photos/{one['file_name']}"}
        for one in content["images"]
        if one["file_name"] in asked.to_label
    ]
    assert str(asked).endswith("export.json")
    assert sorespot.diff(blocks.model, swapped, written("run/label-studio/export.json", content)).verdict == "worse"
