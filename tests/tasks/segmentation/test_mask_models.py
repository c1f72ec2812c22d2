"""Every kind of segmenter and of output, and wrong cards."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scenes import CLASSES, OPTIONS, ByColour, Scene, model_file, save_each
from torch import nn

import sorespot
from sorespot.tasks.segmentation.models import scores

SCENE = Scene.drawn()


class Wrapped(nn.Module):
    def __init__(self, after, before=lambda x: x):
        super().__init__()
        self.net = ByColour()
        self.steps = before, after

    def forward(self, x):
        return self.steps[1](self.net(self.steps[0](x)))


def only_multiples_of_32(x):
    assert x.shape[2] % 32 == x.shape[3] % 32 == 0
    return x


def miou(model, masks=None, **options):
    return sorespot.evaluate(model, SCENE.saved("data", masks), **OPTIONS | options).summary["miou"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Wrapped(lambda y: {"aux": -y, "out": y}), {}),
        (Wrapped(lambda y: (y, -y)), {}),
        (Wrapped(lambda y: y.softmax(1)), {}),
        (Wrapped(lambda y: y.argmax(1)), {}),
        (Wrapped(lambda y: y, only_multiples_of_32), {}),
        (Wrapped(lambda y: y.movedim(1, 3), lambda x: x.movedim(3, 1)), {"layout": "channels_last"}),
        (ByColour(), {"card": {"image": {"size": [56, 56], "fitting": "letterbox"}}}),
    ],
)
def test_a_form_of_output(model, options):
    assert miou(model, **options) == 1


@pytest.mark.parametrize("ending", [lambda y: y, torch.sigmoid])
def test_one_channel_has_a_threshold(ending):
    """On a red block the logit is 20 × (100 / 255 − 0.3), a probability of 0.863."""
    model = Wrapped(lambda y: ending(y[:, 1:2]))
    options = {"masks": (SCENE.masks == 1).astype(np.uint8), "classes": ["red"], "allow_chance": True}
    assert [miou(model, card={"threshold": cut}, **options) > 0.99 for cut in (0.5, 0.85, 0.88)] == [True, True, False]


def test_coarse_scores_are_enlarged_before_they_are_compared(monkeypatch):
    monkeypatch.setattr(scores, "_MOST_VALUES", 1)
    model = Wrapped(lambda y: F.avg_pool2d(y, 4))
    with torch.no_grad():
        logits = F.interpolate(model(torch.tensor(SCENE.pictures).movedim(3, 1) / 255), (40, 56), mode="bilinear")
    assert miou(model) < 0.95 and miou(model, logits.argmax(1).byte().numpy()) == 1


def test_an_onnx_file_is_known_for_a_segmenter():
    torch.onnx.export(ByColour(), (torch.zeros(1, 3, 40, 56),), "net.onnx", dynamo=False)
    assert sorespot.evaluate("net.onnx", SCENE.saved("data")).summary["iou"] == {"0": 1, "1": 1, "2": 1}


def test_a_hugging_face_model_gives_its_own_masks():
    transformers = pytest.importorskip("transformers")
    sizes = {"depths": [1], "hidden_sizes": [8], "num_attention_heads": [1], "decoder_hidden_size": 8}
    config = transformers.SegformerConfig(num_encoder_blocks=1, id2label=dict(enumerate(CLASSES)), **sizes)
    torch.manual_seed(0)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 40, "width": 56}, do_reduce_labels=True)
    model.save_pretrained("hub")
    processor.save_pretrained("hub")
    with torch.no_grad():
        outputs = model(**processor(list(SCENE.pictures), return_tensors="pt"))
    masks = torch.stack(processor.post_process_semantic_segmentation(outputs, [(40, 56)] * 24)).byte().numpy()
    assert len(np.unique(masks)) > 1
    assert sorespot.evaluate("hub", SCENE.saved("data", masks + 1)).summary["pixel_accuracy"] > 0.999


def test_check_names_a_wrong_card_and_init_mends_it():
    masks = SCENE.masks.copy()
    masks[:, :2] = 7
    data = SCENE.saved("data", masks)
    assert sorespot.check(ByColour(), data, ignore=7, **OPTIONS).passed
    (problem,) = sorespot.check(ByColour(), data, ignore=7, channel_order="bgr", **OPTIONS).problems
    assert 'channel_order = "rgb"' in problem
    made = sorespot.init(model_file(Path.cwd()), data, scale=0.1, out="model.toml", **OPTIONS)
    assert tomllib.loads(made.card)["ignore"] == 7 and sorespot.evaluate("model.toml", data).value == 1


def test_a_segmenter_without_its_task_is_told_what_to_add():
    with pytest.raises(sorespot.InputError, match="`task`"):
        sorespot.evaluate(ByColour(), SCENE.saved("data"))


def test_predicted_masks_of_another_size():
    said = save_each(SCENE.masks.repeat(2, 1).repeat(3, 2), "said")
    assert miou(f"predictions:{said}") == 1
    with pytest.raises(sorespot.InputError, match="on its side"):
        miou(f"predictions:{save_each(SCENE.masks.swapaxes(1, 2), 'turned')}")


def test_a_grey_network_needs_no_flag():
    result = sorespot.check(nn.Sequential(nn.Conv2d(1, 1, 1)), save_each(SCENE.pictures, "pool"), task="segmentation")
    assert result.passed and result.summary["classes"] == ["background", "foreground"]
