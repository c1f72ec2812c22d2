"""Which photos and boxes a YOLO or VOC data set stands for. The training photos never stand in for held-out ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from blocks import written
from PIL import Image

import sorespot
from sorespot import InputError
from sorespot.core import notices
from sorespot.tasks.detection.data import open_photos

BOX = "0 0.5 0.25 0.2 0.1"
IN_PIXELS = [40, 20, 20, 10]
CONFIG = "train: images/train\nval: images/val\nnames: [tin]\n"
HELD_OUT = ["val0.png", "val1.png"]


def photo(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (100, 100), "grey").save(path)


def yolo(config=CONFIG, line=BOX, layout="d/{kind}/{part}", file="d/data.yaml"):
    for part in ("train", "val"):
        for number in range(2):
            photo(f"{layout.format(kind='images', part=part)}/{part}{number}.png")
            written(f"{layout.format(kind='labels', part=part)}/{part}{number}.txt", line)
    return written(file, config)


def opened(data):
    """The names of its photos, the photos, and what was not checked."""
    with notices.listening(quiet=True) as noticed:
        photos = open_photos(data)
    return [photos.file(row).name for row in range(len(photos))], photos, noticed.not_checked


@pytest.mark.parametrize(
    ("val", "cause"),
    [
        ("val: ../valid/images", "does not exist"),
        ("val: images/valid/", "does not exist"),
        ("val: /home/ann/d/holdout/images", "does not exist"),
        ("val: /home/ann/holdout/images/train", "does not exist"),
        ("val: [images/val, images/more]", "does not exist"),
        ("val: images/empty", "has no photos"),
        ("val: empty.txt", "has no photos"),
        ("val: others.txt", "does not exist"),
        ("val:", "no held-out photos"),
        ("val: ''\ntest: images/train", "no held-out photos"),
        ("", "no held-out photos"),
    ],
)
def test_a_val_that_is_missing_or_empty_is_refused(val, cause):
    data = yolo(f"train: images/train\n{val}\nnames: [tin]")
    Path("d/images/empty").mkdir()
    written("d/empty.txt", "\n")
    photo("d/images/namesake.png")
    written("d/others.txt", "/home/ann/valid/images/namesake.png")
    for given in (data, data.parent):
        with pytest.raises(InputError, match=cause):
            open_photos(given)


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("set.yaml", "path: /home/ann/project/d\n" + CONFIG),
        ("set.yaml", "path: C:\\Users\\ann\\d\n" + CONFIG),
        ("configs/set.yaml", "path: /home/ann/project/d\n" + CONFIG),
        ("configs/more/set.yaml", "path: d\n" + CONFIG),
        ("d/data.yaml", "path: ../datasets/renamed\n" + CONFIG),
        ("d/data.yaml", CONFIG.replace("images/", "/content/d/images/")),
        ("d/data.yaml", CONFIG.replace("images/", "datasets/d/images/")),
        ("d/data.yaml", CONFIG.replace("val:", "validation:")),
        ("d/data.yaml", CONFIG.replace("val:", "test:")),
    ],
)
def test_paths_from_another_machine_or_from_the_current_folder(file, config):
    names, photos, not_checked = opened(yolo(config, file=file))
    assert names == HELD_OUT and photos.names == ["tin"] and not not_checked


def test_a_path_that_is_nowhere_or_in_two_places_is_named():
    data = yolo("path: /home/ann/cars\n" + CONFIG, file="set.yaml")
    with pytest.raises(InputError, match='under its path, "/home/ann/cars"'):
        open_photos(data)
    shutil.copytree("d", "cars")
    shutil.copytree("d/images", "images")
    with pytest.raises(InputError, match="could be"):
        open_photos(data)


@pytest.mark.parametrize("file", ["top/d/data.yaml", "top/d/tins.yml"])
@pytest.mark.parametrize("given", ["top", "top/d", "top/d/images/val"])
def test_a_folder_is_read_by_its_yaml_file_of_any_name(file, given):
    yolo(layout="top/d/{kind}/{part}", file=file)
    written("top/d/hyp.yaml", "lr0: 0.01")
    names, photos, _ = opened(given)
    assert names == HELD_OUT and photos.names == ["tin"]


@pytest.mark.parametrize("layout", ["d/{kind}/{part}", "d/{part}/{kind}", "d/unpacked/{part}/{kind}"])
def test_a_folder_of_several_parts_without_a_yaml_file_is_refused(layout):
    yolo(layout=layout).unlink()
    with pytest.raises(InputError, match="several parts"):
        open_photos("d")


def test_darknets_lists_give_the_held_out_part():
    yolo("tin", layout="d/obj", file="d/obj.names")
    written("d/train.txt", "data/obj/train0.png\ndata/obj/train1.png")
    written("d/test.txt", "data/obj/val0.png\ndata/obj/val1.png")
    assert opened("d")[0] == HELD_OUT


def test_a_val_that_is_the_training_part_is_told():
    assert "held-out photos" in opened(yolo(CONFIG.replace("images/val", "images/train")))[2]


def test_a_listed_photo_that_is_gone_stays_in_the_data_as_unreadable():
    data = yolo(CONFIG.replace("images/val", "val.txt"))
    written("d/val.txt", "./images/val/val0.png\n/home/ann/d/images/val/val1.png\n./images/val/train0.png\n")
    names, photos, _ = opened(data)
    assert names == [*HELD_OUT, "train0.png"] and photos.readable.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("shape", "points"), [([2, 2], "0.45 0.22 0.55 0.28"), ([2, 3], "0.45 0.22 2 0 0 0"), ([1, 3], "0.5 0.25 1")]
)
def test_keypoints_are_no_polygon(shape, points):
    data = yolo(f"{CONFIG}kpt_shape: {shape}", f"{BOX} {points}")
    for given in (data, "d/images/val"):
        np.testing.assert_allclose(open_photos(given).truth.xywh, [IN_PIXELS] * 2)
    with pytest.raises(InputError, match=rf"kpt_shape: \[{shape[0]}, {shape[1]}\]"):
        open_photos(written(data, CONFIG))
    with pytest.raises(InputError, match="kpt_shape asks for 56"):
        open_photos(written(data, f"{CONFIG}kpt_shape: [17, 3]"))


@pytest.mark.parametrize("corners", [3, 4, 5, 8])
def test_polygons_of_one_length_are_not_taken_for_keypoints(corners):
    generator = np.random.default_rng(corners)
    angles = generator.uniform(0, 7, (50, 1)) + np.arange(corners) * 2 * np.pi / corners
    around = np.stack([np.cos(angles), np.sin(angles)], 2) * generator.uniform(0.01, 0.2, (50, 1, 2))
    polygons = generator.uniform(0.2, 0.8, (50, 1, 2)) + around
    photos = open_photos(yolo(line="\n".join(f"0 {' '.join(map(str, one.ravel()))}" for one in polygons)))
    np.testing.assert_allclose(photos.truth.xywh[:50], 100 * np.hstack([polygons.min(1), np.ptp(polygons, axis=1)]))


def test_a_repeated_line_is_dropped_and_counted():
    _, photos, not_checked = opened(yolo(CONFIG.replace("tin", "tin, jar"), f"{BOX}\n1{BOX[1:]}\n{BOX}0\n"))
    assert photos.truth.label.tolist() == [0, 1, 0, 1] and not_checked["repeated labels"].startswith("2 boxes")


@pytest.mark.parametrize(("file", "text"), [("classes.names", "tin\n"), ("tins.yaml", "names: [tin]"), (None, "")])
def test_the_names_are_found_or_said_to_be_missing(file, text):
    photo("d/images/a.png")
    written("d/labels/a.txt", BOX)
    written("found/a.txt", f"{BOX} 0.9")
    written("another-data-sets.names", "jar\n")
    if file:
        written(f"d/{file}", text)
    result = sorespot.evaluate("predictions:found", "d", classes=["jar", "tin"])
    assert result.map50 == (0 if file else 1)
    assert ("names of the labels' classes" in result.summary["not_checked"]) == (not file)


def test_two_files_that_name_other_classes_are_refused():
    yolo("tin", file="d/a.names")
    written("d/b.names", "jar")
    with pytest.raises(InputError, match="different classes"):
        open_photos("d/images/val")


@pytest.mark.parametrize("empty", [b"", b"\xef\xbb\xbf", b"\r\n"])
def test_an_empty_file_of_labels_is_a_photo_without_objects(empty, caplog):
    data = yolo("val: images/val\nnames: [tin]")
    Path("d/labels/val/val0.txt").write_bytes(empty)
    assert open_photos(data).truth.photo.tolist() == [1] and not caplog.text


@pytest.mark.parametrize(
    ("keys", "line", "cause"),
    [
        ("names: {0: a, 100000: x}", BOX, "from 0 to 1,"),
        ("names: {-1: a, 0: x}", BOX, "from 0 to 1,"),
        ("nc: 1", f"99999{BOX[1:]}", "has the class 99999"),
        ("names: [tin jar]\nnc: 2", BOX, "nc is 2"),
        ("names: tins.txt", BOX, "List them"),
        ("names: [[tin]]", BOX, "must be text"),
        pytest.param("names: " + "[" * 5000 + "]" * 5000, BOX, "nested too deeply", id="deep"),
    ],
)
def test_names_that_make_no_list_of_classes_are_refused(keys, line, cause):
    with pytest.raises(InputError, match=cause):
        open_photos(yolo(f"val: images/val\n{keys}", line))


def voc(root, **lists):
    corners = "<xmin>4</xmin><ymin>4</ymin><xmax>40</xmax><ymax>40</ymax>"
    for stem in "abcd":
        photo(f"{root}/JPEGImages/{stem}.png")
        text = f"<annotation><object><name>tin</name><bndbox>{corners}</bndbox></object></annotation>"
        written(f"{root}/Annotations/{stem}.xml", text)
    for name, stems in lists.items():
        written(f"{root}/ImageSets/Main/{name}.txt", "\n".join(stems))


@pytest.mark.parametrize("root", ["d", "d/VOC2007", "d/VOCdevkit/VOC2007"])
@pytest.mark.parametrize(
    ("lists", "held_out"),
    [
        ({"trainval": "abc", "test": "d"}, "d"),
        ({"train": "ab", "val": "c", "trainval": "abc", "test": "d"}, "d"),
        ({"train": "ab", "val": "c", "test": "d"}, "c"),
        ({"train": "ab", "val": "cd", "trainval": "abcd", "test": "xy"}, "cd"),
        ({"train": "ab", "val": "", "test": "cd"}, "cd"),
        ({"train": "abc", "val": "cd"}, "d"),
        ({"val": ["JPEGImages/c.png"]}, "c"),
    ],
)
def test_voc_gives_its_held_out_part(root, lists, held_out):
    voc(root, **lists)
    assert opened("d")[0] == [f"{stem}.png" for stem in held_out]


def test_voc_without_a_held_out_part_is_refused_unless_a_list_is_given():
    voc("d/VOC2007", trainval="abc", test="")
    with pytest.raises(InputError, match="held out"):
        open_photos("d")
    assert opened("d/VOC2007/ImageSets/Main/trainval.txt")[0] == ["a.png", "b.png", "c.png"]
    voc("d/VOC2012", train="ab", val="cd")
    with pytest.raises(InputError, match="several data sets"):
        open_photos("d")


@pytest.mark.parametrize("data", ["d/data.yaml", "d/images/val"])
def test_nc_bounds_the_classes_where_none_is_named(data):
    counted = "val: images/val\nnc: 2\n"
    yolo(counted, "1 0.5 0.25 0.2 0.1")
    assert opened(data)[1].truth.label.tolist() == [1, 1]
    yolo(counted, "2 0.5 0.25 0.2 0.1")
    with pytest.raises(InputError, match=r"has the class 2, but data\.yaml counts 2 classes"):
        open_photos(data)


def test_a_parts_folder_has_the_names_of_the_data_yaml_that_lists_it():
    layout = "d/datasets/tins/{part}/{kind}"
    yolo("train: datasets/tins/train/images\nval: datasets/tins/val/images\nnames: [tin]", layout=layout)
    assert opened("d/datasets/tins/train")[1].names == ["tin"]
    shutil.copytree("d/datasets/tins", "d/datasets/jars")
    assert opened("d/datasets/jars/train")[1].names is None


def test_darknets_data_file_gives_the_held_out_list_and_the_names():
    yolo("tin\n", layout="data/img", file="data/tins.names")
    written("data/first.txt", "data/img/train0.png\ndata/img/train1.png")
    written("data/second.txt", "data/img/val0.png\ndata/img/val1.png")
    keys = "classes= 1\ntrain  = data/first.txt\nvalid  = data/second.txt\nnames = data/tins.names\nbackup = backup/"
    files, photos, _ = opened(written("data/obj.data", keys))
    assert (files, photos.names) == (HELD_OUT, ["tin"])
    np.testing.assert_allclose(photos.truth.xywh, [IN_PIXELS] * 2)


@pytest.mark.parametrize("layout", ["d/{kind}/{part}", "d/{part}/{kind}"])
def test_results_of_another_part_are_refused_with_its_folder(layout):
    val, train = (Path(layout.format(kind="images", part=part)).absolute() for part in ("val", "train"))
    data = yolo(f"val: {val}\nnames: [tin]", layout=layout)

    def refusal(stem):
        results = written("results.json", [{"image_id": stem, "category_id": 0, "bbox": IN_PIXELS, "score": 0.9}])
        with pytest.raises(InputError) as caught:
            sorespot.evaluate(f"predictions:{results}", data)
        return str(caught.value)

    assert f"lie in {train}," in refusal("train0")
    assert "Use the same image ids" in refusal("elsewhere")
