"""Every form of the same masks gives the same result, or a message that names the cause."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from scenes import CLASSES, HEIGHT, OPTIONS, WIDTH, ByColour, Scene, save_each

import sorespot

SCENE = Scene.drawn(6)
COLOURS = np.array([[9, 9, 9], [200, 0, 0], [0, 200, 50]], np.uint8)


def miou(data, **options):
    return sorespot.evaluate(ByColour(), data, **OPTIONS | options).summary["miou"]


def with_palette(mask):
    image = Image.fromarray(mask).convert("P")
    image.putpalette(COLOURS.tobytes())
    return image


def in_colours(name, text):
    folder = SCENE.saved("data", COLOURS[SCENE.masks])
    (folder / name).write_text(text)
    return folder


def table():
    SCENE.saved("data")
    Path("data/list.csv").write_text(
        "Mask;Path\n\n" + "".join(f"masks\\{at:02}.png;images/{at:02}.png\n" for at in range(6))
    )
    return "data/list.csv"


def voc():
    save_each([*SCENE.pictures, SCENE.pictures[0]], "voc/JPEGImages")
    save_each(map(with_palette, [*SCENE.masks, SCENE.masks[1]]), "voc/SegmentationClass")
    Path("voc/ImageSets/Segmentation").mkdir(parents=True)
    Path("voc/ImageSets/Segmentation/train.txt").write_text("06\n")
    Path("voc/ImageSets/Segmentation/val.txt").write_text("".join(f"{at:02}\r\n" for at in range(6)))
    return "voc/ImageSets/Segmentation/val.txt"


def coco():
    """Red as polygons and green as run lengths, under ids in another order than the model's."""
    save_each(SCENE.pictures, "coco/images")
    annotations = []
    for at, label, x, y, width, height in SCENE.boxes:
        encoded = run_lengths.encode(np.asfortranarray(SCENE.masks[at] == label))
        shapes = {1: [[x, y, x + width, y, x + width, y + height, x, y + height]]}
        shapes[2] = encoded | {"counts": encoded["counts"].decode()}
        annotations.append({"image_id": at, "category_id": 9 - label, "segmentation": shapes[label]})
    images = [{"id": at, "file_name": f"{at:02}.png", "width": WIDTH, "height": HEIGHT} for at in range(6)]
    categories = [{"id": 7, "name": "Green"}, {"id": 8, "name": "Red"}]
    Path("coco/val.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return "coco/val.json"


def beside(pictures, masks, pattern="{:02}.png"):
    save_each(SCENE.masks, masks, pattern)
    return save_each(SCENE.pictures, pictures)


FORMS = {
    "indices": lambda: SCENE.saved("data"),
    "a palette": lambda: SCENE.saved("data", map(with_palette, SCENE.masks)),
    "grey as RGB": lambda: SCENE.saved("data", SCENE.masks[..., None].repeat(3, 3)),
    "16 bits": lambda: SCENE.saved("data", SCENE.masks.astype(np.uint16)),
    "twice the size": lambda: SCENE.saved("data", SCENE.masks.repeat(2, 1).repeat(2, 2)),
    "labelmap.txt": lambda: in_colours("labelmap.txt", "# label:rgb\ngreen:0,200,50::\nGround:9,9,9::\nred:200,0,0::"),
    "class_dict.csv": lambda: in_colours("class_dict.csv", "name,r,g,b\nground,9,9,9\nred,200,0,0\ngreen,0,200,50"),
    "a table": table,
    "VOC": voc,
    "COCO": coco,
    "the folder of pictures": lambda: beside("data/Images", "data/Masks", "{:02}_mask.PNG"),
    "one part": lambda: beside("data/images/val", "data/annotations/val"),
    "CamVid's": lambda: beside("val", "valannot"),
    "one folder": lambda: beside("data", "data", "{:02}_mask.png"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_read_exactly(form):
    result = sorespot.evaluate(ByColour(), FORMS[form](), **OPTIONS)
    assert (result.summary["miou"], result.summary["inputs"], list(result.summary["iou"])) == (1, 6, CLASSES)


def test_masks_that_count_from_1():
    data = SCENE.saved("data", SCENE.masks + 1)
    assert miou(data, card={"reduce_labels": True}) == 1
    with pytest.raises(sorespot.InputError, match=r"value 3.*`ignore` 3.*reduce_labels"):
        miou(data)


@pytest.mark.parametrize("kind", [np.uint8, bool])
def test_white_on_black_is_the_second_class(kind):
    masks = (255 * (SCENE.masks > 0)).astype(kind)
    said = save_each(np.roll(SCENE.masks > 0, 1, 2).astype(np.uint8) * 255, "said")
    hits, union = (join(masks > 0, np.roll(masks > 0, 1, 2)).sum() for join in (np.logical_and, np.logical_or))
    result = sorespot.evaluate(f"predictions:{said}", SCENE.saved("data", masks))
    assert result.summary["iou"]["foreground"] == pytest.approx(hits / union)


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (SCENE.masks[:, :, :30], "56x40, and its mask 30x40"),
        (COLOURS[SCENE.masks], "labelmap.txt"),
        (np.uint8(255) * (SCENE.masks > 0), "only 0 and 255.*3 classes"),
        (SCENE.pictures[..., 0], "smoothed"),
    ],
)
def test_masks_that_cannot_be_read_for_sure_are_refused_with_the_cause(masks, cause):
    with pytest.raises(sorespot.InputError, match=cause):
        miou(SCENE.saved("data", masks))


def test_other_faults_of_a_folder_are_named():
    beside("jpeg/images", "jpeg/masks", "{:02}.jpg")
    beside("names/images", "names/masks", "other{}.png")
    voc()
    for data, cause in {"jpeg": "is a JPEG", "names": "none of its masks", "voc": "several parts"}.items():
        with pytest.raises(sorespot.InputError, match=cause):
            miou(data)


def test_an_edited_mask_is_read_again_and_a_missing_one_is_told():
    data = SCENE.saved("data")
    assert miou(data) == 1
    save_each([SCENE.masks[1]], "data/masks")
    assert miou(data) < 0.95
    Path("data/masks/00.png").unlink()
    summary = sorespot.evaluate(ByColour(), data, **OPTIONS).summary
    assert summary["miou"] == 1 and "1 of 6" in summary["not_checked"]["unlabelled rows"]


def of_two_classes(masks, said=None, **options):
    said = save_each(np.zeros_like(SCENE.masks) + (SCENE.masks == 1) if said is None else said, "said")
    return sorespot.evaluate(f"predictions:{said}", SCENE.saved("data", masks), classes=["ok", "crack"], **options)


def test_white_is_never_ignored_unasked_where_it_could_be_the_second_class():
    ones = (SCENE.masks == 1).astype(np.uint8)
    mixed = [*(255 * ones[:5]), ones[5]]
    for masks, said in ((mixed, ones), (ones, mixed)):
        with pytest.raises(sorespot.InputError, match="as 255 in every mask"):
            of_two_classes(masks, said)
    banded = np.where(SCENE.masks == 2, 128, 255 * ones).astype(np.uint8)
    for masks, options in ((banded, {"ignore": 128}), (65535 * ones.astype(np.uint16), {})):
        assert of_two_classes(masks, **options).summary["iou"] == {"ok": 1, "crack": 1}


def test_masks_or_answers_of_one_class_are_no_perfect_score():
    ones = (SCENE.masks == 1).astype(np.uint8)
    with pytest.raises(sorespot.InputError, match='every judged pixel is "ok"'):
        of_two_classes(7 * ones, ignore=7)
    with pytest.raises(sorespot.InputError, match='answers "crack" to every pixel'):
        of_two_classes(ones, np.ones_like(ones))
