"""Model formats that cannot be read, and the way round each."""

from pathlib import Path
from typing import NamedTuple

from sorespot.core.errors import InputError

_FROM_ITS_SOURCE = "Give the ONNX or PyTorch model that it was made from"


class _Format(NamedTuple):
    name: str
    endings: tuple[str, ...]
    """Of its file, or of a file in its folder."""
    cure: str


_FORMATS = (
    _Format("a TFLite model", (".tflite",), "Convert it: python -m tf2onnx.convert --tflite MODEL --output model.onnx"),
    _Format("a TensorRT engine", (".engine", ".plan", ".trt"), _FROM_ITS_SOURCE),
    _Format("a Core ML model", (".mlmodel", ".mlpackage", ".mlmodelc"), _FROM_ITS_SOURCE),
    _Format("an OpenVINO model", (".xml",), _FROM_ITS_SOURCE),
    _Format("an ncnn model", (".param",), _FROM_ITS_SOURCE),
    _Format("a Darknet model", (".weights", ".cfg"), "Convert its .cfg and .weights files to ONNX"),
    _Format("a Caffe model", (".caffemodel", ".prototxt"), "Convert it to ONNX"),
    _Format("a Paddle model", (".pdmodel", ".pdiparams", ".pdparams"), "Convert it to ONNX with paddle2onnx"),
    _Format(
        "a TensorFlow SavedModel",
        ("saved_model.pb",),
        "Convert it: python -m tf2onnx.convert --saved-model FOLDER --output model.onnx",
    ),
    _Format("a TensorFlow graph", (".pb",), "Convert it to ONNX with tf2onnx, as --graphdef"),
)


def refuse_other_format(spec: str) -> None:
    """Raise an error that names the format of a file or a folder, if it is one of those."""
    path = Path(spec)
    names = [path.name, *(file.name for file in path.glob("*"))]
    found = [one for one in _FORMATS if any(name.lower().endswith(one.endings) for name in names)]
    if found:
        raise InputError(
            f"{spec}: is {found[0].name}, which cannot be run here. {found[0].cure}. "
            "Or run it yourself, and give its answers as predictions:FILE."
        )
