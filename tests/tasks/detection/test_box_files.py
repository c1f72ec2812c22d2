"""Labels and predictions in tables, in LabelMe's files, and in forms that are not read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from blocks import HEIGHT, NAMES, WIDTH, written

import sorespot
from sorespot import InputError
from sorespot.core.errors import UnsupportedError
from sorespot.core.notices import listening
from sorespot.tasks.detection.answers import read_labels
from sorespot.tasks.detection.data import open_photos
from sorespot.tasks.detection.models.predictions import holds_boxes, read_stored


@pytest.fixture
def photos(blocks):
    shutil.copytree(blocks.folder / "images", "d/images")


def fields(row, label, x, y, w, h):
    box = {"x": x, "y": y, "w": w, "h": h, "x2": x + w, "y2": y + h, "cx": x + w / 2, "cy": y + h / 2}
    shares = {
        name.upper(): value / (WIDTH if name in ("x", "x2", "cx", "w") else HEIGHT) for name, value in box.items()
    }
    return {"stem": f"{row:03}", "name": NAMES[label], "number": label, **box, **shares}


def table(blocks, header, line, bare=None, path="d/boxes.csv"):
    lines = [header] if header else []
    for row, boxes in enumerate(blocks.boxes):
        lines += [line.format(**fields(row, *box)) for box in boxes] or [
            (bare or "{stem}.png").format(stem=f"{row:03}")
        ]
    return written(path, "\n".join(lines))


def assert_the_blocks(photos, blocks):
    assert [photos.file(row).name for row in photos.readable] == [f"{row:03}.png" for row in range(60)]
    assert [(photos.names or NAMES)[label] for label in photos.truth.label] == NAMES * 54
    np.testing.assert_allclose(photos.truth.xywh, [box[1:] for boxes in blocks.boxes for box in boxes])


TABLES = {
    "tensorflow": ("filename,width,height,class,xmin,ymin,xmax,ymax", "{stem}.png,128,64,{name},{x},{y},{x2},{y2}"),
    "retinanet": (None, "images/{stem}.png,{x},{y},{x2},{y2},{name}", "images/{stem}.png,,,,,"),
    "corner": ("image;label;x;y;w;h", "{stem}.png;{name};{x},0;{y};{w};{h}"),
    "centre": ("image,label,x_center,y_center,width,height", "{stem}.png,{number},{CX},{CY},{W},{H}"),
    "wheat": ("image_id,width,height,bbox,class", '{stem},128,64,"[{x}, {y}, {w}, {h}]",{name}', "{stem},128,64,[]"),
    "corners in a cell": ("image_id,bbox,class", "{stem},{x} {y} {x2} {y2},{name}", "{stem}"),
    "open images": ("ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax", "{stem},{name},1,{X},{X2},{Y},{Y2}", "{stem}"),
    "makesense": (
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
        "{name},{x},{y},{w},{h},{stem}.png,128,64",
        ",,,,,{stem}.png,128,64",
    ),
    "with the box's size": ("file,class,x1,y1,x2,y2,width,height", "{stem}.png,{name},{x},{y},{x2},{y2},{w},{h}"),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_of_boxes_is_data_and_labels(blocks, photos, form):
    assert_the_blocks(open_photos(path := table(blocks, *TABLES[form])), blocks)
    pool = open_photos("d/images")
    read_labels(pool, shutil.move(path, written("far/away/boxes.csv", "")))
    assert_the_blocks(pool, blocks)


def test_x_and_y_are_a_corner_or_a_centre_for_the_whole_file(photos):
    def boxes(*lines):
        return open_photos(written("d/b.csv", "\n".join(["file,x,y,w,h", *lines]))).truth.xywh.tolist()

    inside = "001.png,50,25,20,20"
    assert boxes(inside, "002.png,0,0,20,20")[0] == [50, 25, 20, 20]
    assert boxes(inside, "002.png,118,54,20,20")[0] == [40, 15, 20, 20]
    with pytest.raises(InputError, match="left, top, width and height, or a centre and a size"):
        boxes(inside)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,xmin,ymin,xmax,ymax\n001.png,50,25,20,20", "row 2: its second corner"),
        ("file,xmin,ymin,xmax,ymax\n001.png,5,5,,20", "row 2: its box lacks a number"),
        ("file,xmin,ymin,xmax,ymax\n001.png,5,5,wide,20", 'row 2: "wide" is not a number'),
        ("file,xmin,ymin,xmax,ymax,score\n001.png,5,5,9,9,0.5", "predictions:"),
        ("file,xmin,ymin,xmax,ymax,split\n001.png,5,5,9,9,train\n002.png,5,5,9,9,val", "several parts"),
        ("file,left,top,width,height\n001.png,1.280,5,20,20", "thousands or decimals"),
        ("file,xmin,ymin,xmax\n001.png,5,5,9", "xmin,ymin,xmax,ymax"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(photos, text, cause):
    with pytest.raises(InputError, match=cause):
        open_photos(written("d/b.csv", text))
    with pytest.raises(InputError, match=cause):
        read_labels(open_photos("d/images"), "d/b.csv")


def test_a_table_in_a_folder_is_found_and_the_photos_that_it_lacks_are_told(photos):
    written("d/_annotations.csv", "filename,class,xmin,ymin,xmax,ymax,farm\n001.png,a,5,5,9,9,x\n002.png,a,5,5,9,9,y")
    with listening(True) as noticed:
        assert dict(open_photos("d").metadata()).keys() == {"farm"}
    assert noticed.not_checked["photos that the labels do not name"].startswith("58 ")
    assert len(open_photos("d", "pool")) == 60


def test_labelme(blocks, photos):
    for row, boxes in enumerate(blocks.boxes):
        shapes = [{"label": "red", "points": [[1, 1]], "shape_type": "point"}]
        for label, x, y, w, h in boxes:
            backwards = {"points": [[x + w, y + h], [x, y]], "shape_type": "rectangle"}
            parts = [{"points": [[x, y], [x + 2, y], corner], "group_id": 1} for corner in ([x, y + h], [x + w, y + 1])]
            shapes += [{"label": NAMES[label], **shape} for shape in (parts if label else [backwards])]
        written(f"d/images/{row:03}.json", {"shapes": shapes, "imagePath": "..\\old.png", "imageWidth": WIDTH})
    assert_the_blocks(open_photos("d"), blocks)
    result = sorespot.check(blocks.model, "d")
    assert result.summary["map50"] == pytest.approx(1) and "60 point" in str(result.summary["not_checked"])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("annotations.xml", "<annotations><image name='001.png'/></annotations>", "CVAT's own XML.*COCO 1.0"),
        ("val.tfrecord", "\0", "TFRecord"),
        ("a.json", [{"image": "001.png", "annotations": [{"label": "a", "coordinates": {"x": 1}}]}], "CreateML"),
        ("via.json", {"001.png9": {"regions": [{"shape_attributes": {"x": 1}}]}}, "VIA"),
        ("via.csv", "filename,region_shape_attributes\n001.png,{}", "VIA"),
        ("metadata.jsonl", {"file_name": "001.png", "objects": {"bbox": []}}, "metadata.jsonl"),
        ("label_2/001.txt", "Car 0.0 0 1.5 5 5 20 20 1.6 1.6 3.2 -0.6 1.7 46.7 -1.5", "KITTI"),
        ("own.json", {"001.png": [{"bbox": [1, 2, 3, 4]}]}, "seems to hold boxes"),
        ("texts/001.txt", "0 0.5 0.5 0.1 0.1", "not where YOLO's are"),
    ],
)
def test_labels_that_are_not_read_are_named(blocks, file, content, cause):
    shutil.copy(blocks.folder / "images/001.png", written("d/images/001.png", ""))
    written(f"d/{file}", content)
    with pytest.raises(InputError, match=cause):
        sorespot.check(blocks.model, "d")


def test_a_data_yaml_is_read_as_ultralytics_reads_it(photos, monkeypatch):
    written("settings/settings.json", {"datasets_dir": str(Path.cwd())})
    written("d/labels/001.txt", "0 .1 .1 .5 .1 .1 .5\n0 .5 .5 .5 .1 .1 .5")  # two polygons with one box
    config = written("a/b/c/data.yaml", "path: d\nvalid: gone\nvalidation: images\nnames: [a]").absolute()
    monkeypatch.setattr("platformdirs.user_config_path", lambda *_, **__: config.parents[3] / "settings")
    monkeypatch.chdir("a")
    assert len(open_photos(config).truth) == 2
    shutil.copytree("../d", "b/c/d")
    with pytest.raises(InputError, match="could be"):
        open_photos(config)


def strings(blocks, box, path="p.csv"):
    cells = [" ".join(box.format(**fields(row, *one)) for one in boxes) for row, boxes in enumerate(blocks.boxes)]
    return written(path, "\n".join(["image_id,PredictionString", *(f"{at:03},{c}" for at, c in enumerate(cells))]))


def pipeline(blocks):
    def found(label, x, y, w, h):
        return {"score": 0.9, "label": NAMES[label], "box": {"xmin": x, "ymin": y, "xmax": x + w, "ymax": y + h}}

    return {f"{row:03}.png": [found(*box) for box in boxes] for row, boxes in enumerate(blocks.boxes)}


def text_files(blocks, line):
    for row, boxes in enumerate(blocks.boxes):
        written(f"p/{row:03}.txt", "\n".join(line.format(**fields(row, *box), row=row) for box in boxes))
    return "p"


def as_lines(blocks):
    photos = ({"image": name, "predictions": found} for name, found in pipeline(blocks).items())
    return written("p.jsonl", "\n".join(map(json.dumps, photos)))


PREDICTIONS = {
    "table": lambda b: table(b, "file,class,conf,x1,y1,x2,y2", "{stem}.png,{name},.9,{x},{y},{x2},{y2}"),
    "centres": lambda b: table(b, "id,label,score,x,y,w,h", "{stem}.png,{name},90%,{cx},{cy},{w},{h}"),
    "chest x-rays": lambda b: strings(b, "{number} 0.9 {x} {y} {x2} {y2}"),
    "open images": lambda b: strings(b, "{name} 0.9 {X} {Y} {X2} {Y2}"),
    "score last": lambda b: strings(b, "{name} {x} {y} {w} {h} 0.9"),
    "pipeline": lambda b: written("p.json", pipeline(b)),
    "pipeline in lines": as_lines,
}


@pytest.mark.parametrize("form", PREDICTIONS)
def test_every_form_of_predictions_gives_the_same_boxes(blocks, form):
    assert sorespot.evaluate(f"predictions:{PREDICTIONS[form](blocks)}", blocks.labels).map == pytest.approx(1)


@pytest.mark.parametrize(
    ("line", "score"),
    [
        ("{CX} {CY} {W} {H} 0.8 1{row}", 0.8),
        ("{CX} {CY} {W} {H} 0.8 1", 0.8),
        ("{CX} {CY} {W} {H}", None),
        ("{X} {Y} {X2} {Y} {X2} {Y2} {X} {Y2} 0.8", 0.8),
        ("{X} {Y} {X2} {Y} {X2} {Y2} {X} {Y2} 0.8 1{row}", 0.8),
        ("{X} {Y} {X2} {Y} {X2} {Y2} {X} {Y2}", None),
        ("{CX} {CY} {W} {H} {CX} {Y} 0.99 {CX} {CY} 0.99 {X} {CY} 0.99 0.8", 0.8),
    ],
)
def test_yolo_predictions_with_polygons_keypoints_or_a_trackers_id(blocks, line, score):
    stored = read_stored(Path(text_files(blocks, "{number} " + line)))
    wanted = [[one[key] for key in ("CX", "CY", "W", "H")] for b in blocks.boxes for one in (fields(0, *x) for x in b)]
    np.testing.assert_allclose(stored.boxes.xywh, wanted)
    assert set(stored.boxes.score) == {score or 1} and stored.has_scores == bool(score)


def test_wheats_strings_have_no_class(blocks, photos):
    found = f"predictions:{strings(blocks, '0.9 {x} {y} {w} {h}')}"
    assert sorespot.evaluate(found, table(blocks, "image_id,bbox", "{stem},{x} {y} {w} {h}", "{stem}")).map > 0.999
    with pytest.raises(InputError, match="have no class"):
        sorespot.evaluate(found, blocks.labels)


def test_one_reading_holds_for_the_whole_file_and_both_models(blocks):
    old = f"predictions:{strings(blocks, '{name} 0.9 {x} {y} {w} {h}', 'old.csv')}"
    for box, cause in (("{name} 0.9 {x} {y} {x2} {y2}", "two corners"), ("0.9 {name} {x} {y} {w} {h}", "score class")):
        with pytest.raises(InputError, match=f"{cause}.*earlier model"):
            sorespot.diff(old, f"predictions:{strings(blocks, box)}", blocks.labels)
    for cells, cause in (("001,0.9 5 5 9 9\n002,5 5 9 9 0.9", "no one order"), ("001,.3 .3 .3 .3 .3", "could be")):
        with pytest.raises(InputError, match=cause):
            read_stored(written("p.csv", f"image_id,PredictionString\n{cells}"))
    with pytest.raises(InputError, match=r'or a centre.*boxes = "cxcywh"'):
        found = written("p.csv", "file,score,x,y,w,h\n001.png,0.9,50,25,20,20")
        sorespot.select(f"predictions:{found}", blocks.folder / "images")
    with pytest.raises(InputError, match="which photo"):
        read_stored(written("p.json", list(pipeline(blocks).values())))
    with pytest.raises(InputError, match="tracker's id, or a score in percent"):
        read_stored(Path(text_files(blocks, "{number} {CX} {CY} {W} {H} 87")))


def test_boxes_without_scores(blocks, photos):
    every = [{key: box[key] for key in ("image_id", "category_id", "bbox")} for box in blocks.results()]
    hard = f"predictions:{written('p.json', [box for box in every if box['image_id'] % 2])}"
    result = sorespot.evaluate(hard, blocks.labels, out="run")
    assert result.recall == pytest.approx(dict.fromkeys(NAMES, 24 / 54)) and result.map50 == pytest.approx(45 / 101)
    assert "precision times recall" in str(result) and result.threshold is None and "thresholds" not in result.tables
    assert "score" not in Path("run/predictions.json").read_text()
    with pytest.raises(UnsupportedError, match="needs a score"):
        sorespot.select(hard, blocks.labels)
    for pair in ((hard, blocks.model), (blocks.model, hard)):
        with pytest.raises(InputError, match="only one of the two models has scores"):
            sorespot.diff(*pair, blocks.labels)
    shutil.move(text_files(blocks, "{number} {CX} {CY} {W} {H}"), "d/labels")
    with pytest.raises(InputError, match="these are the labels"):
        sorespot.evaluate("predictions:d/labels", "d")


@pytest.mark.parametrize(
    "text",
    [
        "id,cat,dog\na,0.1,0.9",
        "id,left,top,right,bottom\na,0.1,0.2,0.3,0.4",
        "id,h,w,x,y,z\na,-3.1,2.5,7.9,0.2,1.1",
        "id,predicted,confidence,xmin,ymin,xmax,ymax\na,cat,0.9,5,5,90,90",
    ],
)
def test_a_classifiers_table_is_not_taken_for_boxes(text):
    assert not holds_boxes(str(written("p.csv", text)))


def test_a_cards_table_is_recognised_from_the_cards_folder(blocks):
    table(blocks, "file,class,conf,x1,y1,x2,y2", "{stem}.png,{name},.9,{x},{y},{x2},{y2}", path="cards/p.csv")
    card = written("cards/model.toml", 'model = "predictions:p.csv"')
    assert sorespot.evaluate(card, blocks.labels).map == pytest.approx(1)


def test_a_column_that_may_be_the_class_is_not_passed_over(blocks, photos):
    line = "{stem}.png,{name},{x},{y},{x2},{y2}"
    with pytest.raises(InputError, match=r'"cell_type" \(green, red\) may be the class'):
        open_photos(table(blocks, "file,cell_type,xmin,ymin,xmax,ymax", line))
    ids = table(blocks, "file,box_name,xmin,ymin,xmax,ymax", line.replace("{name}", "{name}{stem}"))
    assert len(open_photos(ids).truth) == 108


@pytest.mark.parametrize("as_labels", [False, True])
def test_labels_without_classes_are_refused_for_a_model_with_several(blocks, photos, as_labels):
    labels = table(blocks, "file,xmin,ymin,xmax,ymax", "{stem}.png,{x},{y},{x2},{y2}")
    data = {"data": "d/images", "labels": labels} if as_labels else {"data": labels}
    with pytest.raises(InputError, match=r"its boxes have no class, and .* has several"):
        sorespot.evaluate(blocks.model, **data)


def test_a_text_file_may_have_the_score_before_the_box():
    boxes = [[0.2, 0.5, 0.1, 0.2], [0.3, 0.6, 0.2, 0.2], [0.7, 0.4, 0.2, 0.3]]
    scores = [0.95, 0.9, 0.02]
    for form in ("0 {score} {box}\n", "0 {box} {score}\n"):
        lines = [form.format(score=score, box=" ".join(map(str, box))) for box, score in zip(boxes, scores)]
        found = read_stored(written("found/001.txt", "".join(lines)).parent).boxes
        assert (found.xywh.tolist(), found.score.tolist()) == (boxes, scores)


@pytest.mark.parametrize(
    ("label", "found"), [("0.25,0.25,0.5,0.5", "32,16,64,32"), ("32,16,64,32", "0.25,0.25,0.5,0.5")]
)
def test_shares_and_pixels_are_not_compared_without_any_photo(label, found):
    header = "file,class,xmin,ymin,xmax,ymax"
    labels = written("d/labels.csv", f"{header}\ngone.png,red,{label}")
    results = written("results.csv", f"{header},score\ngone.png,red,{found},0.9")
    with pytest.raises(InputError, match=r"none of its inputs can be used\. gone\.png"):
        sorespot.evaluate(f"predictions:{results}", labels)
