"""Hugging Face's and torchvision's detectors give the boxes that their own libraries do."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import sorespot
from sorespot.core.model import Recipe
from sorespot.tasks.detection import inspection
from sorespot.tasks.detection.data import open_photos
from sorespot.tasks.detection.models import huggingface
from sorespot.tasks.detection.models.loading import load_detector


def one_photo(blocks, names):
    content = blocks.coco()
    content |= {"images": [content["images"][1] | {"file_name": str(blocks.folder / "images/001.png")}]}
    content |= {"annotations": content["annotations"][:2]}
    content["categories"] = [{"id": at + 1, "name": name} for at, name in enumerate(names)]
    Path("one.json").write_text(json.dumps(content))
    return Image.open(open_photos("one.json").file(0))


def assert_same(found, size):
    ours = json.loads(Path("run/predictions.json").read_text())
    best = int(found["scores"].argmax())
    corners = found["boxes"][best].numpy().clip(0, np.tile(size, 2))
    assert ours[0]["score"] == pytest.approx(float(found["scores"][best]), abs=1e-5)
    assert ours[0]["bbox"] == pytest.approx([*corners[:2], *(corners[2:] - corners[:2])], abs=0.01)
    return ours[0]["category_id"], int(found["labels"][best])


@torch.no_grad()
def test_hugging_face(blocks):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.YolosConfig(
        **sizes, image_size=[32, 64], num_detection_tokens=5, id2label={0: "green", 1: "red"}
    )
    model = transformers.YolosForObjectDetection(config).eval()
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    model.save_pretrained("hub"), processor.save_pretrained("hub")
    photo = one_photo(blocks, ["red", "green"])
    sorespot.evaluate("hub", "one.json", out="run")
    (found,) = processor.post_process_object_detection(
        model(**processor(photo, return_tensors="pt")), 0, [photo.size[::-1]]
    )
    category, label = assert_same(found, photo.size)
    assert category == 2 - label


@torch.no_grad()
def test_torchvision_with_a_file_of_weights(blocks):
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    arguments = {"num_classes": 3, "min_size": 64, "max_size": 128, "box_score_thresh": 0.0, "rpn_score_thresh": 0.0}
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, **arguments).eval()
    torch.save(model.state_dict(), "weights.pth")
    photo, spec = (
        one_photo(blocks, ["red", "green"]),
        "torchvision.models.detection:fasterrcnn_mobilenet_v3_large_320_fpn",
    )
    sorespot.evaluate(spec, "one.json", weights="weights.pth", arguments=arguments, out="run")
    (found,) = model([torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255])
    category, label = assert_same(found, photo.size)
    assert category == label and sorespot.evaluate(model, "one.json").summary["task"] == "detection"


class FindsRed(torch.nn.Module):
    """Stands for a network that was trained with that padding, and is lost without the mask that it knows."""

    config = SimpleNamespace(model_type="detr")

    def __init__(self, padding):
        super().__init__()
        self.padding = padding

    def forward(self, pixel_values, pixel_mask=None):
        rows, columns = torch.nonzero(pixel_values[0, 0] - pixel_values[0, 2] > 1, as_tuple=True)
        if not len(rows) or (pixel_mask is None) != (self.padding == "seen"):
            rows = columns = torch.zeros(1)
        low, high = (torch.stack([end(columns), end(rows)]) for end in (torch.min, torch.max))
        sides = torch.tensor(pixel_values.shape[:1:-1])
        if self.padding == "ignored" and pixel_mask is not None:
            sides = torch.stack([pixel_mask[0, 0].sum(), pixel_mask[0, :, 0].sum()])
        box = torch.cat([(low + high + 1) / 2, high + 1 - low]) / sides.repeat(2)
        return SimpleNamespace(logits=torch.tensor([[[5.0, -5.0, -5.0]]]), pred_boxes=box[None, None])


def padded(monkeypatch, padding, bounds=("max_height", "max_width")):
    transformers = pytest.importorskip("transformers")
    processor = transformers.DetrImageProcessor(size=dict.fromkeys(bounds, 128), pad_size={"height": 128, "width": 128})
    monkeypatch.setattr(huggingface, "load", lambda _: (FindsRed(padding), processor, {"classes": ["red", "green"]}))
    return "hf:padded"


@pytest.mark.parametrize("size", [None, 256])
@pytest.mark.parametrize("bounds", [("max_height", "max_width"), ("shortest_edge", "longest_edge")])
def test_boxes_in_a_padded_frame_go_back_to_the_photo(blocks, monkeypatch, bounds, size):
    detector = load_detector(Recipe(padded(monkeypatch, "seen", bounds), {"image": {"size": size}} if size else {}))
    found = detector.detect(Image.open(blocks.folder / "images/001.png"))
    assert found.xywh[0] == pytest.approx(blocks.boxes[1][0][1:], abs=1)


@pytest.mark.parametrize("padding", ["masked", "ignored"])
def test_init_finds_the_padding_that_a_model_was_trained_with(blocks, monkeypatch, padding):
    monkeypatch.setattr(inspection, "_PHOTOS", 10)
    sorespot.init(padded(monkeypatch, padding), blocks.labels, task="detection", out="model.toml")
    detector = load_detector(Recipe("model.toml"))
    assert detector.card.arguments == {"padding": padding}
    found = detector.detect(Image.open(blocks.folder / "images/001.png"))
    assert found.xywh[0] == pytest.approx(blocks.boxes[1][0][1:], abs=1)


def as_we_build(name, model):
    torch.save(model.state_dict(), "weights.pth")
    return load_detector(Recipe(f"torchvision.models.detection:{name}", {"weights": "weights.pth"}))._module


def assert_same_features(ours, theirs):
    x = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(ours.backbone(x), theirs.eval().backbone(x), rtol=1e-3, atol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("start", ["COCO_V1", None])
def test_torchvision_with_the_batch_norms_that_it_was_tuned_with(monkeypatch, start):
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    with monkeypatch.context() as offline:
        offline.setattr(type(detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1), "get_state_dict", lambda *_, **__: {})
        offline.setattr(detection.FasterRCNN, "load_state_dict", lambda *_: None)
        model = detection.fasterrcnn_resnet50_fpn(weights=start, weights_backbone=None)
    model.roi_heads.box_predictor = detection.faster_rcnn.FastRCNNPredictor(1024, 3)
    model.backbone.body.bn1.running_var.fill_(1e-5)
    model.backbone.body.bn1.weight.fill_(1e-6)
    assert_same_features(as_we_build("fasterrcnn_resnet50_fpn", model), model)


@torch.no_grad()
@pytest.mark.parametrize("backbone", ["IMAGENET1K_V1", None])
def test_ssdlite_with_either_tail(monkeypatch, backbone):
    models = pytest.importorskip("torchvision.models")
    torch.manual_seed(0)
    with monkeypatch.context() as offline:
        state = models.mobilenet_v3_large().state_dict()
        offline.setattr(models.MobileNet_V3_Large_Weights, "get_state_dict", lambda *_, **__: state)
        model = models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=backbone, num_classes=3)
    ours = as_we_build("ssdlite320_mobilenet_v3_large", model)
    torch.testing.assert_close(ours.state_dict(), model.state_dict())
    assert_same_features(ours, model)
