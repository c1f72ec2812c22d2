"""For each task: small labelled files, and models of every kind whose answers a test writes down.

A task that is registered needs a `World` here, and then gets every case of test_gates.py.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

ROWS, SIDE = 192, 28
KINDS = ("module", "onnx", "predictions")
NET = """from pathlib import Path

import numpy as np
import torch
from lookup import answers_to


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("outputs", torch.tensor(np.load(Path(__file__).with_name("outputs.npy"))))

    def forward(self, x):
        rows = (x[:, 0, 0, :2] * 255).round().long() @ torch.tensor([256, 1])
        return self.outputs[answers_to(rows.clamp(0, len(self.outputs) - 1))]
"""
LOOKUP = "def answers_to(rows):\n    return rows\n"


def numbered(pictures):
    """Each picture carries its row's number in two pixels, and that is all that a model reads."""
    pictures = pictures.copy()
    pictures[:, 0, 0], pictures[:, 0, 1] = divmod(np.arange(len(pictures)), 256)
    return pictures


def lookup_graph(outputs, channels):
    constants = {"outputs": outputs, "place": np.float32([256 * 255, 255]), "last": np.float32(len(outputs) - 1)}
    constants |= {"zero": np.float32(0), "starts": np.int64([0, 0, 0]), "ends": np.int64([1, 1, 2])}
    constants |= {"axes": np.int64([1, 2, 3]), "flat": np.int64([-1, 2])}
    nodes = [
        helper.make_node("Slice", ["x", "starts", "ends", "axes"], ["corner"]),
        helper.make_node("Reshape", ["corner", "flat"], ["pixels"]),
        helper.make_node("MatMul", ["pixels", "place"], ["number"]),
        helper.make_node("Round", ["number"], ["whole"]),
        helper.make_node("Clip", ["whole", "zero", "last"], ["within"]),
        helper.make_node("Cast", ["within"], ["rows"], to=TensorProto.INT64),
        helper.make_node("Gather", ["outputs", "rows"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", channels, SIDE, SIDE])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", *outputs.shape[1:]])
    graph = helper.make_graph(nodes, "lookup", [x], [y], [numpy_helper.from_array(v, k) for k, v in constants.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


@dataclass(frozen=True)
class Script:
    """What a model says of each row."""

    said: np.ndarray
    """The row whose label it gives."""
    lacks: np.ndarray = field(default_factory=lambda: np.zeros(ROWS, bool))
    shift: int = 0
    """Added to the number of each class."""
    scale: float = 1

    def wrong_on(self, rows):
        return replace(self, said=np.where(rows, np.roll(self.said, -1), self.said))


RIGHT = Script(np.arange(ROWS))


class World:
    """No two rows in a row have the same class."""

    task: str
    classes: tuple
    rule: str
    """It holds for a model that is right."""
    absent_class = "ant"
    has_threshold = True
    """Whether the size of a score decides an answer."""
    channels = 1
    keys = ""
    threshold = ""
    """For the card of a model that must state one."""

    def class_of(self, rows):
        return rows % len(self.classes)

    def said(self, script):
        return (self.class_of(script.said) + script.shift) % len(self.classes)

    def outputs(self, script):
        """(rows, ...), as its network gives them."""
        raise NotImplementedError

    def write_labels(self, folder, names, labelled_as):
        lines = [f"{name},{self.classes[label]}" for name, label in zip(names, self.class_of(labelled_as))]
        (path := folder / "labels.csv").write_text("\n".join(["path,label", *lines]))
        return path

    def write_predictions(self, folder, script):
        outputs = self.outputs(script)
        lines = [",".join([f"{row:03}.png", *map(str, outputs[row])]) for row in np.flatnonzero(~script.lacks)]
        header = ",".join(["id", *self.classes[-outputs.shape[1] :]])
        (folder / "scores.csv").write_text("\n".join([header, *lines]))
        return "predictions:scores.csv"

    def without_a_class(self):
        return np.flatnonzero(self.class_of(np.arange(ROWS)) != 0)

    def data(self, folder, pictures, rows=None, labelled_as=None):
        """`rows` are those to list, and `labelled_as` the rows whose labels they get."""
        rows = np.arange(ROWS) if rows is None else rows
        folder.mkdir(parents=True)
        names = [f"{row:03}.png" for row in rows]
        for name, row in zip(names, rows):
            Image.fromarray(pictures[row]).save(folder / name, compress_level=0)
        return self.write_labels(folder, names, rows if labelled_as is None else labelled_as)

    def model(self, folder, kind, script=RIGHT):
        folder.mkdir(parents=True)
        outputs = self.outputs(script).astype(np.float32)
        usual = outputs[:1].copy()  # for a picture that is none of the rows
        outputs[script.lacks] = np.nan
        outputs = np.concatenate([outputs, usual])
        if kind == "module":
            np.save(folder / "outputs.npy", outputs)
            (folder / "net.py").write_text(NET)
            (folder / "lookup.py").write_text(LOOKUP)
            spec = "net.py:Net"
        elif kind == "onnx":
            onnx.save(lookup_graph(outputs, self.channels), folder / (spec := "net.onnx"))
        else:
            spec = self.write_predictions(folder, script)
        keys = [f'model = "{spec}"', f'task = "{self.task}"', self.keys, self.threshold if script.scale == 1 else ""]
        image = f"image = {{channels = {self.channels}, size = {SIDE}}}"
        (path := folder / "model.toml").write_text("\n".join([*keys, image]))
        return path


class ManyClasses(World):
    task = "classification"
    classes = ("ant", "bee", "cat", "doe")
    rule = "accuracy>=0.95"
    has_threshold = False
    keys = f"classes = {list(classes)}"

    def outputs(self, script):
        return (8 * np.eye(4)[self.said(script)] - 2) * script.scale


class TwoClasses(World):
    task = "classification"
    classes = ("ant", "bee")
    rule = "accuracy>=0.95"
    keys = f'classes = {list(classes)}\noutput = "probabilities"'

    def outputs(self, script):
        return (0.1 + 0.8 * self.said(script)[:, None]) * script.scale


class SeveralLabels(World):
    task = "multi-label"
    classes = ("ant", "bee", "cat", "doe")
    rule = "accuracy>=0.95"
    keys = f'classes = {list(classes)}\noutput = "probabilities"'

    def outputs(self, script):
        return (0.1 + 0.8 * np.eye(4)[self.said(script)]) * script.scale


class Speakers(World):
    task = "verification"
    classes = tuple(f"speaker{number}" for number in range(48))
    rule = "false_rejects<=0.05"
    absent_class = "same"
    threshold = "threshold = 0.5"

    def outputs(self, script):
        """New names for all speakers would change nothing, so a shift moves only some of each one's clips."""
        said = (self.class_of(script.said) + script.shift * (np.arange(ROWS) // 48)) % 48
        shared = np.eye(48)[said] + 0.02 * np.random.default_rng(0).normal(size=(ROWS, 48))
        return np.hstack([shared * script.scale**0.5, np.eye(ROWS) * (1 - script.scale) ** 0.5])

    def without_a_class(self):
        return np.arange(48)


class Objects(World):
    task = "detection"
    classes = ("ant", "bee", "cat", "doe")
    rule = "recall>=0.95"
    channels = 3
    keys = f"classes = {list(classes)}"
    _corners = np.random.default_rng(0).integers(0, 20, (ROWS, 2))

    def outputs(self, script):
        corners = self._corners[script.said]
        return np.column_stack([corners, corners + 8, np.full(ROWS, 0.9 * script.scale), self.said(script)])[:, None]

    def write_labels(self, folder, names, labelled_as):
        images = [{"id": int(name[:3]), "file_name": name, "width": SIDE, "height": SIDE} for name in names]
        boxes = [
            {
                "image_id": image["id"],
                "category_id": int(self.class_of(row)),
                "bbox": [*self._corners[row].tolist(), 8, 8],
            }
            for image, row in zip(images, labelled_as)
        ]
        categories = [{"id": at, "name": name} for at, name in enumerate(self.classes)]
        (path := folder / "labels.json").write_text(
            json.dumps({"images": images, "annotations": boxes, "categories": categories})
        )
        return path

    def write_predictions(self, folder, script):
        boxes = [
            {"image_id": row, "category_id": int(box[5]), "bbox": [*box[:2], 8, 8], "score": box[4]}
            for row, (box,) in enumerate(self.outputs(script).tolist())
            if not script.lacks[row]
        ]
        Path(folder, "boxes.json").write_text(json.dumps(boxes))
        return "predictions:boxes.json"


class Regions(World):
    """Each picture has one square on a ground, which is the last class."""

    task = "segmentation"
    classes = ("ant", "bee", "cat", "doe")
    rule = "miou>=0.95"
    has_threshold = False
    keys = f"classes = {[*classes, 'ground']}"
    _corners = np.random.default_rng(0).integers(0, SIDE - 10, (ROWS, 2))

    def _masks(self, rows, labels):
        masks = np.full((len(rows), SIDE, SIDE), len(self.classes), np.uint8)
        for mask, (top, left), label in zip(masks, self._corners[rows], labels):
            mask[top : top + 10, left : left + 10] = label
        return masks

    def outputs(self, script):
        masks = self._masks(script.said, self.said(script))
        return (8 * np.eye(len(self.classes) + 1)[masks].transpose(0, 3, 1, 2) - 2) * script.scale

    def write_labels(self, folder, names, labelled_as):
        (folder / "masks").mkdir()
        for name, mask in zip(names, self._masks(labelled_as, self.class_of(labelled_as))):
            Image.fromarray(mask).save(folder / "masks" / name, compress_level=0)
        (path := folder / "labels.csv").write_text("path,mask\n" + "".join(f"{name},masks/{name}\n" for name in names))
        return path

    def write_predictions(self, folder, script):
        (folder / "masks").mkdir()
        for row, mask in enumerate(self._masks(script.said, self.said(script))):
            if not script.lacks[row]:
                Image.fromarray(mask).save(folder / f"masks/{row:03}.png", compress_level=0)
        return "predictions:masks"


WORLDS = [ManyClasses(), TwoClasses(), SeveralLabels(), Speakers(), Objects(), Regions()]
