"""Hugging Face's and torchvision's detectors give the boxes that their own libraries do."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sorespot
from sorespot.tasks.detection.data import open_photos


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
