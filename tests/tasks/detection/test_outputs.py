"""Each tool's export gives the same two boxes, or is refused with its cause."""

import shutil

import numpy as np
import onnx
import pytest
from blocks import NAMES, SIDE, export, written
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy.special import logit

import sorespot
from sorespot import InputError
from sorespot.core.model import Recipe
from sorespot.tasks.detection.models.formats import is_detector
from sorespot.tasks.detection.models.loading import load_detector

CLASSES = ["cat", "dog", "hen"]
CORNERS = np.array([[8.0, 20, 24, 44], [36, 18, 60, 30]])
CENTRED = np.array([[16.0, 32, 16, 24], [48, 24, 24, 12]])
SCORES = np.array([0.9, 0.6])
LABELS = np.array([2, 0])
BY_CLASS = SCORES[:, None] * np.eye(3)[LABELS]
MASKS = np.full((2, 32), 3.0)
PROTOTYPES = np.zeros((1, 32, 16, 16))


def table(*columns, rows=2):
    values = np.column_stack(columns)
    return np.pad(values, ((0, rows - len(values)), (0, 0)))[None]


def saved(outputs, metadata=None, inputs=(), nodes=()):
    """An ONNX file whose outputs are constants, but for those of `nodes`."""
    constants = {name: np.asarray(values, np.float32) for name, values in outputs.items()}
    made = [helper.make_node("Constant", [], [name], value=numpy_helper.from_array(v)) for name, v in constants.items()]
    shapes = {name: values.shape for name, values in constants.items() if not name.startswith("_")}
    shapes |= {node.output[0]: None for node in nodes if not node.output[0].startswith("_")}
    graph = helper.make_graph(
        [*made, *nodes],
        "detector",
        [*inputs, helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, "model.onnx")
    return "model.onnx"


def detected(model, classes=CLASSES, size=(SIDE, SIDE)):
    return load_detector(Recipe(model, {"classes": classes} if classes else {})).detect(Image.new("RGB", size))


def assert_both_boxes(found, labels=LABELS, stretch=1):
    corners = np.hstack([found.xywh[:, :2], found.xywh[:, :2] + found.xywh[:, 2:]])
    np.testing.assert_allclose(corners, CORNERS * [stretch, 1, stretch, 1], atol=1e-3)
    np.testing.assert_allclose(found.score, SCORES, atol=1e-3)
    assert found.label.tolist() == list(labels)


def yolox():
    """Grids of 8x8, 4x4 and 2x2. The first box is in row 4, column 2 of the first; the second in 1, 2 of the second."""
    rows = np.zeros((84, 8))
    rows[34] = [0, 0, np.log(2), np.log(3), 0.9, 0, 0, 1]
    rows[70] = [1, 0.5, np.log(1.5), np.log(0.75), 0.6, 1, 0, 0]
    return rows[None]


TENSORFLOW = {
    "detection_anchor_indices": [[7, 9, 0]],
    "detection_multiclass_scores": np.full((1, 3, 4), 0.5),
    "raw_detection_boxes": np.full((1, 50, 4), 0.5),
    "raw_detection_scores": np.full((1, 50, 4), 0.5),
    "detection_boxes": [[*CORNERS[:, [1, 0, 3, 2]] / SIDE, [0, 0, 1, 1]]],
    "detection_classes": [[*LABELS + 1, 1]],
    "detection_scores": [[*SCORES, 0.5]],
    "num_detections": [2],
}
DETR_LOGITS = np.log(np.column_stack([BY_CLASS + 1e-9, 1 - SCORES]))[None]
WITHOUT_CLASSES = {
    "mmdeploy": {"dets": table(CORNERS, SCORES, rows=30), "labels": table(LABELS, rows=30)[..., 0]},
    "yolov5 with masks": {"output0": table(CENTRED, SCORES, np.eye(3)[LABELS], MASKS, rows=252), "output1": PROTOTYPES},
    "yolov8 with masks": {"output0": table(CENTRED, BY_CLASS, MASKS, rows=84).swapaxes(1, 2), "output1": PROTOTYPES},
    "yolox": {"output": yolox()},
    "yolov7": {"output": table([0, 0], CORNERS, LABELS, SCORES)[0]},
    "yolo-nas, flat": {"graph2_flat_predictions": table([0, 0], CORNERS, SCORES, LABELS)[0]},
    "yolo-nas, unnamed": {"913": table(CORNERS, rows=84), "904": table(BY_CLASS, rows=84)},
    "ssd": {"scores": table(1 - SCORES, BY_CLASS), "boxes": table(CORNERS / SIDE)},
    "paddle": {"multiclass_nms3_0.tmp_0": table(LABELS, SCORES, CORNERS)[0], "multiclass_nms3_0.tmp_2": [2]},
    "nms, as many rows as a raw table is wide": {"output0": table(CORNERS, SCORES, LABELS, rows=7)},
}
EXPORTS = WITHOUT_CLASSES | {
    "tensorflow": TENSORFLOW,
    "detr": {"logits": DETR_LOGITS, "pred_boxes": table(CENTRED / SIDE)},
    "deformable detr": {"pred_logits": logit(BY_CLASS + 1e-9)[None], "pred_boxes": table(CENTRED / SIDE)},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_same_boxes(name):
    assert_both_boxes(detected(saved(EXPORTS[name])))


@pytest.mark.parametrize("name", WITHOUT_CLASSES)
def test_most_need_no_classes(name):
    assert_both_boxes(detected(saved(EXPORTS[name]), None))


def test_tensorflows_classes_may_start_with_the_background():
    assert_both_boxes(detected(saved(TENSORFLOW), ["background", *CLASSES]), LABELS + 1)


@pytest.mark.parametrize(
    ("columns", "metadata"),
    [
        ((SCORES, LABELS), {"head": "RTDETRDecoder"}),
        ((BY_CLASS,), {"description": "Ultralytics rtdetr-l model trained on coco.yaml"}),
    ],
)
def test_ultralytics_rt_detr_is_stretched(columns, metadata):
    model = saved({"output0": table(CENTRED / SIDE, *columns, rows=300)}, metadata)
    assert_both_boxes(detected(model, size=(2 * SIDE, SIDE)), stretch=2)


def test_a_model_that_takes_the_photos_size_too():
    nodes = [
        helper.make_node("Cast", ["orig_target_sizes"], ["_sides"], to=TensorProto.FLOAT),
        helper.make_node("Concat", ["_sides", "_sides"], ["_scale"], axis=1),
        helper.make_node("Mul", ["_shares", "_scale"], ["boxes"]),
    ]
    outputs = {"labels": [LABELS], "scores": [SCORES], "_shares": table(CORNERS / SIDE)}
    sizes = helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, [1, 2])
    assert_both_boxes(detected(saved(outputs, None, [sizes], nodes), size=(2 * SIDE, SIDE)), stretch=2)
    unknown = helper.make_tensor_value_info("prompt", TensorProto.INT64, [1, 2])
    with pytest.raises(InputError, match="takes prompt, images"):
        detected(saved(EXPORTS["yolov7"], None, [unknown]))


RANDOM = np.random.default_rng(0)
NANODET_PLUS = {"output": table(RANDOM.random((85, 3)), RANDOM.normal(size=(85, 32)), rows=85)}
NANODET = {
    f"{kind}_pred_stride_{stride}": RANDOM.random((1, (SIDE // stride) ** 2, width))
    for kind, width in (("cls", 3), ("dis", 32))
    for stride in (8, 16, 32)
}


@pytest.mark.parametrize("classes", [CLASSES, None])
@pytest.mark.parametrize("outputs", [NANODET_PLUS, NANODET, {"output": np.zeros((1, 24, 8, 8))}])
def test_values_on_a_grid_are_refused_as_such(outputs, classes):
    with pytest.raises(InputError, match="still need decoding"):
        detected(saved(outputs), classes)


@pytest.mark.parametrize(
    ("outputs", "classes", "cause"),
    [
        (EXPORTS["detr"], None, r"logits \(1, 2, 4\); pred_boxes \(1, 2, 4\), may be DETR's.*; or.*--classes"),
        ({"output0": table(CENTRED / SIDE, BY_CLASS, rows=300)}, None, "may be .*; or .*objectness"),
        ({"output0": table(CENTRED, BY_CLASS, rows=30)}, ["cat"], r"output0 \(1, 30, 7\), fit no .* 1 class"),
        ({"a": table(CENTRED), "b": table(BY_CLASS)}, CLASSES, "fit no layout"),
        ({"dets": table(CENTRED, [0.3, 0.4], SCORES, rows=9), "labels": np.zeros((1, 9))}, None, "fit no layout"),
    ],
)
def test_outputs_that_fit_no_layout_or_two_are_refused_with_their_shapes(outputs, classes, cause):
    with pytest.raises(InputError, match=cause):
        detected(saved(outputs), classes)


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (EXPORTS["mmdeploy"], True),
        (EXPORTS["yolox"], True),
        ({"output": np.zeros((1, 24, 8, 8))}, True),
        ({"output": np.zeros((1, 7))}, False),
        ({"output": np.zeros((1, 1, 1000))}, False),
        ({"output": np.zeros((1, 1000, 1, 1))}, False),
        ({"tokens": np.zeros((1, 17, 64)), "logits": np.zeros((1, 10))}, False),
    ],
)
def test_a_detector_is_told_from_a_classifier_without_metadata(outputs, expected):
    assert is_detector(None, {"model": saved(outputs)}) == expected


def test_a_detector_without_metadata_is_scored_on_a_data_yaml(blocks):
    model = onnx.load(export("model.onnx"))
    del model.metadata_props[:]
    onnx.save(model, "model.onnx")
    shutil.copytree(blocks.folder / "images", "d/images/val")
    for row in range(60):
        written(f"d/labels/val/{row:03}.txt", blocks.yolo_lines(row))
    data = written("d/data.yaml", f"val: images/val\nnames: {NAMES}")
    assert sorespot.evaluate("model.onnx", data).map == pytest.approx(1)


def test_yolox_is_padded_at_the_right_and_bottom():
    assert_both_boxes(detected(saved(EXPORTS["yolox"]), size=(SIDE, SIDE - 16)))


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("yolox", {}, (255, "bgr")),
        ("yolox", {"channel_order": "rgb"}, (255, "rgb")),
        ("yolox", {"mean": 0.45, "std": 0.22}, (1, "rgb")),
        ("nms, as many rows as a raw table is wide", {}, (1, "rgb")),
    ],
)
def test_yolox_gets_its_own_pixels_unless_the_card_says_otherwise(name, stated, expected):
    image = load_detector(Recipe(saved(EXPORTS[name]), {"image": stated})).card.image
    assert (image.scale, image.channel_order) == expected
