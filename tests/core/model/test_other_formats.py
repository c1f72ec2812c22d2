"""A model in a format that cannot be run is refused by that format's name."""

from pathlib import Path

import pytest

import sorespot


@pytest.mark.parametrize("task", ["detection", "verification", None])
@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("best.TFLITE", "TFLite.*tf2onnx"),
        ("best.engine", "TensorRT"),
        ("best.mlpackage/Manifest.json", "Core ML"),
        ("best_openvino_model/best.xml", "OpenVINO"),
        ("yolov4.weights", "Darknet"),
        ("exported/saved_model.pb", "SavedModel.*--saved-model"),
        ("frozen.pb", "TensorFlow graph"),
        ("inference/model.pdmodel", "paddle2onnx"),
    ],
)
def test_the_format_and_the_way_round_are_named(file, words, task):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(b"\0")
    Path("data.yaml").write_text("val: images")
    with pytest.raises(sorespot.InputError, match=f"{words}.*predictions:FILE"):
        sorespot.evaluate(Path(file).parts[0], "data.yaml", task=task)
