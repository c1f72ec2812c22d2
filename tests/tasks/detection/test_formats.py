"""Labels and models as their tools write them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from blocks import HEIGHT, NAMES, SIDE, WIDTH, Blocks, ByColour, export, written
from helpers import rows_of
from PIL import Image

import sorespot
from sorespot import InputError
from sorespot.tasks.detection.data import open_photos

ROWS = range(60)


def yolo(blocks, images, labels):
    shutil.copytree(blocks.folder / "images", images)
    for row in ROWS:
        if blocks.boxes[row]:
            written(f"{labels}/{row:03}.txt", blocks.yolo_lines(row))


def roboflow_coco(blocks):
    shutil.copytree(blocks.folder / "images", "d")
    content = blocks.coco()
    content["categories"] = [
        {"id": 0, "name": "red", "supercategory": "none"},
        *(one | {"supercategory": "red"} for one in content["categories"]),
    ]
    return written("d/_annotations.coco.json", content).parent


def cvat_coco(blocks):
    shutil.copytree(blocks.folder / "images", "d/images/default")
    return written("d/annotations/instances_default.json", blocks.coco())


def label_studio_coco(blocks):
    shutil.copytree(blocks.folder / "images", "d/images")
    content = blocks.coco()
    for image in content["images"]:
        image["file_name"] = "C:\\Users\\ann\\media\\upload\\1\\" + image["file_name"]
    return written("d/result.json", content)


def roboflow_yolo(blocks):
    yolo(blocks, "d/valid/images", "d/valid/labels")
    return written("d/data.yaml", f"train: ../train/images\nval: ../valid/images\nnc: 2\nnames: {NAMES}")


def ultralytics_yolo(blocks):
    yolo(blocks, "d/images/val", "d/labels/val")
    return written("d/data.yaml", "path: /home/ann/d\nval: images/val\nnames:\n  0: red\n  1: green").parent


def cvat_yolo(blocks):
    yolo(blocks, "d/obj_train_data", "d/obj_train_data")
    return written("d/obj.names", "red\r\ngreen\r\n").parent


def bare_yolo(blocks):
    yolo(blocks, "d/images", "d/labels")
    return Path("d")


def voc(blocks, images="d/JPEGImages", labels="d/Annotations"):
    shutil.copytree(blocks.folder / "images", images)
    for row in ROWS:
        written(f"{labels}/{row:03}.xml", blocks.voc_text(row))
    return Path("d")


def roboflow_voc(blocks):
    return voc(blocks, "d", "d")


@pytest.mark.parametrize(
    "form",
    [
        roboflow_coco,
        cvat_coco,
        label_studio_coco,
        roboflow_yolo,
        ultralytics_yolo,
        cvat_yolo,
        bare_yolo,
        voc,
        roboflow_voc,
    ],
)
def test_every_export_gives_the_same_boxes(blocks, form):
    photos = open_photos(data := form(blocks))
    names, truth = photos.names or NAMES, photos.truth
    assert len(photos.readable) == 60 and [names[label] for label in truth.label] == NAMES * 54
    np.testing.assert_allclose(truth.xywh, [box[1:] for boxes in blocks.boxes for box in boxes])
    sorespot.evaluate(blocks.model, data, out="run")
    assert sorespot.evaluate("predictions:run/predictions.json", data).map == pytest.approx(1)


@pytest.mark.parametrize("form", ["raw", "v5", "nms", "module", "torchvision"])
def test_every_form_of_output_is_letterboxed_back_to_the_same_boxes(blocks, form):
    keys = {"module": {"task": "detection", "size": SIDE, "classes": NAMES}, "torchvision": {"task": "detection"}}
    model = ByColour(form.replace("module", "raw")) if form in keys else export("model.onnx", form)
    sorespot.evaluate(model, blocks.labels, out="run", **keys.get(form, {}))
    found = sorted(
        [int(row["id"][:3]), NAMES.index(row["predicted"]), *(float(row[k]) for k in ("x", "y", "width", "height"))]
        for row in rows_of("run/boxes.csv")
    )
    assert found == [[row, *box] for row in ROWS for box in blocks.boxes[row]]


def test_yolo_predictions(blocks):
    for row in ROWS:
        written(f"found/{row:03}.txt", blocks.yolo_lines(row, " 0.8") * (row < 30))
    assert sorespot.evaluate("predictions:found", blocks.labels).recall == {"red": 0.5, "green": 0.5}


@pytest.mark.parametrize("turn", range(2, 9))
@pytest.mark.parametrize("labelled", ["upright", "stored"])
def test_a_photo_that_exif_turns(blocks, turn, labelled, caplog):
    one = Blocks.drawn(Path("d"), 2)
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}[turn]  # Pillow's numbers for its transposes
    stored, exif, content = Image.open("d/images/001.png").transpose(undo), Image.Exif(), one.coco()
    exif[0x0112] = turn
    stored.save("d/images/001.png", exif=exif)
    if labelled == "stored" and turn > 4:
        content["images"][1] |= {"width": HEIGHT, "height": WIDTH}
        for label, box in enumerate(content["annotations"]):
            down, across = np.nonzero(np.array(stored, int)[..., label] > np.array(stored, int)[..., 2] + 50)
            box["bbox"] = np.array([across.min(), down.min(), np.ptp(across) + 1, np.ptp(down) + 1]).tolist()
    assert sorespot.evaluate(blocks.model, written("d/labels.json", content)).map == pytest.approx(1)
    assert ("turned by EXIF" in caplog.text) == (turn < 5)
    results = [box | {"score": 0.9} for box in content["annotations"]]
    assert sorespot.evaluate(f"predictions:{written('r.json', results)}", "d/labels.json").map == pytest.approx(1)


def with_boxes(change):
    return lambda content: [box.update(change(box)) for box in content["annotations"]]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (with_boxes(lambda box: {"category_id": box["category_id"] - 1}), "start at 0"),
        (with_boxes(lambda box: {"bbox": [side / 200 for side in box["bbox"]]}), "shares of a photo"),
        (
            with_boxes(lambda box: {"bbox": [*box["bbox"][:2], *np.add(box["bbox"][:2], box["bbox"][2:]).tolist()]}),
            "corners",
        ),
        (with_boxes(lambda box: {"bbox": box["bbox"][:3]}), "four numbers"),
        (lambda content: content["images"][0].update(width=640, height=320), "resized"),
        (lambda content: content.pop("images"), "'images' is missing"),
        (lambda content: content["annotations"].clear(), "no labelled boxes"),
        (
            lambda content: [one.update(name=one["name"] * 2) for one in content["categories"]],
            "none of the data's classes",
        ),
    ],
)
def test_faulty_labels_are_refused_with_their_cause(blocks, fault, cause):
    shutil.copytree(blocks.folder / "images", "images")
    fault(content := blocks.coco())
    with pytest.raises(InputError, match=cause):
        sorespot.evaluate(blocks.model, written("labels.json", content))


def test_what_is_left_out_is_told_and_an_unreadable_photo_counts_against_the_model(blocks):
    shutil.copytree(blocks.folder / "images", "images")
    Path("images/001.png").write_bytes(b"")
    content = blocks.coco()
    content["annotations"] += [{"image_id": 1, "category_id": 1, "bbox": box} for box in ([5, 5, 0, 9], [900, 5, 9, 9])]
    result = sorespot.evaluate(blocks.model, written("labels.json", content), out="run")
    assert result.recall["red"] == pytest.approx(53 / 54)
    assert {"labels of no area", "labels outside their photo", "inputs"} <= result.summary["not_checked"].keys()


def test_results_that_are_numbered_from_the_other_start(blocks):
    def evaluated(key, **options):
        shifted = [box | {key: box[key] - 1} for box in blocks.results()]
        shifted += [shifted[0] | {"image_id": 0}] * (key == "image_id")
        return sorespot.evaluate(f"predictions:{written('r.json', shifted)}", blocks.labels, **options)

    result = evaluated("category_id")
    assert result.map == pytest.approx(1) and "positions from 0" in result.summary["warnings"][0]
    with pytest.raises(InputError, match="off by one"):
        evaluated("image_id")


def test_a_yolo_class_past_the_names(blocks):
    data = ultralytics_yolo(blocks)
    written("d/labels/val/001.txt", "2 0.5 0.5 0.1 0.1")
    with pytest.raises(InputError, match=r"001.txt, line 1.*start at 0"):
        open_photos(data)


def test_a_yolo_polygon_is_the_box_around_it(blocks):
    data = bare_yolo(blocks)
    written("d/labels/000.txt", "1 0.25 0.5 0.5 0.25 0.75 1")
    assert open_photos(data).truth.xywh[0].tolist() == [32, 16, 64, 48]


def test_ids_that_are_written_as_floats(blocks):
    results = [box | {key: float(box[key]) for key in ("image_id", "category_id")} for box in blocks.results()]
    assert sorespot.evaluate(f"predictions:{written('r.json', results)}", blocks.labels).map == pytest.approx(1)


def test_voc_lists_no_classes_so_a_box_of_any_other_is_false(blocks):
    named = [
        box | {"file_name": f"{box['image_id'] - 1:03}.png", "category_name": NAMES[box["category_id"] - 1]}
        for box in blocks.results()
    ]
    planes = [box | {"category_id": 9, "category_name": "plane"} for box in named]
    old, new, data = (
        f"predictions:{written('a.json', named)}",
        f"predictions:{written('b.json', named + planes)}",
        voc(blocks),
    )
    assert sorespot.evaluate(new, data).summary["at_threshold"]["precision"] == 0.5
    assert sorespot.diff(old, new, data).verdict == "worse"


def test_vocs_training_part_is_left_out(blocks):
    for part, rows in (("train", ROWS[10:]), ("val", ROWS[:10])):
        written(f"d/ImageSets/Main/{part}.txt", "\n".join(f"{row:03}" for row in rows))
    assert len(open_photos(voc(blocks))) == 10


def test_cocos_own_ids_against_yolo_labels_whose_names_look_like_switches(blocks):
    data, names = roboflow_yolo(blocks), ", ".join([*map(str, range(78)), "no", "on"])
    written(data, f"val: valid/images\nnames: [{names}]")
    for row in ROWS:
        written(
            f"d/valid/labels/{row:03}.txt",
            "".join(f"{78 + int(line[0])}{line[1:]}\n" for line in blocks.yolo_lines(row).splitlines()),
        )
    results = [
        box | {"image_id": f"{box['image_id'] - 1:03}", "category_id": 88 + box["category_id"]}
        for box in blocks.results()
    ]
    assert sorespot.evaluate(f"predictions:{written('r.json', results)}", data).recall == {"no": 1, "on": 1}
