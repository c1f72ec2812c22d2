import os

import numpy as np
import pytest
import torch
import transformers
from helpers import predictions, subject_for
from networks import Around
from PIL import Image

import sorespot
from sorespot.core.model import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = (torch.zeros(1, 1, 28, 28),)


def program(net, fixed):
    shapes = None if fixed else [{0: torch.export.Dim.DYNAMIC}]
    torch.export.save(
        torch.export.export(net, EXAMPLE if fixed else (torch.zeros(2, 1, 28, 28),), dynamic_shapes=shapes), "m.pt2"
    )
    return "m.pt2", {}


def onnx(net, awkward):
    if awkward:  # a fixed batch of one, channels last, inputs in 0..255, and a softmax
        net = Around(net, lambda z: z.softmax(1), lambda x: x.permute(0, 3, 1, 2) / 255).eval()
        torch.onnx.export(net, (torch.zeros(1, 28, 28, 1),), "m.onnx", dynamo=False)
        return "m.onnx", {"scale": 255}
    torch.onnx.export(net, EXAMPLE, "m.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
    return "m.onnx", {}


def keras_file(net, name):
    import keras
    from keras import layers

    model = keras.Sequential([
        keras.Input((28, 28, 1)), layers.Conv2D(6, 5, activation="relu"), layers.MaxPool2D(),
        layers.Conv2D(10, 5, activation="relu"), layers.MaxPool2D(), layers.Permute((3, 1, 2)), layers.Flatten(),
        layers.Dense(48, "relu"), layers.Dense(10, "softmax"),
    ])  # fmt: skip
    weights = [weight.detach().numpy() for weight in net.parameters()]
    model.set_weights([w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in weights])
    model.save(name)
    return name, {}


@pytest.mark.parametrize(
    ("export", "option"),
    [(program, True), (program, False), (onnx, True), (onnx, False), (keras_file, "m.keras"), (keras_file, "m.h5")],
)
def test_the_same_lenet_in_every_format(digits, export, option):
    (path, flags), x, y = export(digits.net, option), digits.pool[0][:60], digits.pool[1][:60]
    selection = sorespot.select(path, x, budget=60, method="gini", **flags)
    assert selection.ids[:20] == sorespot.select(digits.net, x, budget=20, method="gini").ids
    assert list(selection.predicted) == [
        str(label) for label in predictions(digits.net, x)[list(map(int, selection.ids))]
    ]
    assert (
        sorespot.select(path, x, budget=9, method="nss", **flags).ids
        == sorespot.select(digits.net, x, budget=9, method="nss").ids
    )
    tests = sorespot.generate(path, (x, y), eps=0.3, limit=4, out="tests", **flags)
    assert tests.summary["search"] == ("swarm" if export is onnx else "race")
    assert len(tests.y) and (predictions(digits.net, tests.x) != tests.y).all()
    with pytest.raises(sorespot.InputError, match="repair needs training"):
        sorespot.repair(path, (x, y), from_="tests", **flags)


def test_torchscript_does_what_it_can(digits):
    torch.jit.trace(digits.net, EXAMPLE).save("m.pt")
    assert "TorchScript" in sorespot.check("m.pt", digits.reference).summary["lacks"]["neurons"]
    assert len(sorespot.select("m.pt", digits.pool[0][:50], budget=5).ids) == 5
    with pytest.raises(sorespot.InputError, match="TorchScript hides its layers"):
        sorespot.select("m.pt", digits.pool[0], method="nss")


def test_checkpoints(digits):
    spec, state = f"{digits.folder}/networks.py:LeNet", digits.net.state_dict()
    torch.save(
        {"epoch": 3, "best": np.float64(0.9), "state_dict": {f"module.{k}": v for k, v in state.items()}}, "w.pt"
    )
    assert sorespot.check(spec, digits.reference, weights="w.pt").accuracy > 0.9
    torch.save({key.replace("fc2", "head"): value for key, value in state.items()}, "w.pt")
    with pytest.raises(sorespot.InputError, match=r"missing: fc2.weight, fc2.bias; unexpected: head.weight"):
        sorespot.check(spec, digits.reference, weights="w.pt")


def test_a_pickle_is_never_run(digits, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"state_dict": Payload()}, "w.pt")
    with pytest.raises(sorespot.InputError, match="could run code"):
        sorespot.check(digits.card, weights="w.pt")
    assert not (tmp_path / "ran").exists()


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


def test_a_vision_transformer_folder(tmp_path):
    config = transformers.ViTConfig(
        image_size=16, patch_size=4, id2label={0: "a", 1: "b", 2: "b"}, initializer_range=0.3, **SMALL
    )
    net = transformers.ViTForImageClassification(config).eval()
    net.save_pretrained("vit")
    (tmp_path / "vit/preprocessor_config.json").write_text('{"size": 16, "image_mean": [0.5], "image_std": [0.25]}')
    subject, x = Recipe("vit").build(), torch.rand(2, 3, 16, 16)
    assert subject.classes.names == ("a", "b (1)", "b (2)")
    assert torch.allclose(subject.logits(x), net((x - 0.5) / 0.25).logits, atol=1e-4)
    assert subject.encoder.default_layer.name.endswith("1.layernorm_before:layer_norm:1")
    assert subject.encoder.default_layer.shape == (16, 17)
    Image.new("RGB", (40, 30), "teal").save("photo.jpg")
    assert sorespot.generate("vit", "photo.jpg", eps=0.3).summary["failures"]


def test_a_wav2vec2_folder(voices):
    sizes = {"conv_dim": (8, 8), "conv_stride": (5, 8), "conv_kernel": (10, 8), "num_conv_pos_embedding_groups": 2}
    net = transformers.Wav2Vec2ForSequenceClassification(transformers.Wav2Vec2Config(**sizes, **SMALL)).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=4000)
    for part in (net, extractor):
        part.save_pretrained("w2v")
    x = torch.rand(2, 2000) - 0.3
    expected = net(extractor(x.numpy(), sampling_rate=4000, return_tensors="pt").input_values).logits
    assert torch.allclose(Recipe("w2v", {"audio": {"seconds": 0.5}}).build().logits(x), expected, atol=1e-4)
    assert len(sorespot.select("w2v", voices.folder / "pool", budget=3, seconds=0.5).ids) == 3


def test_a_stored_fingerprint_never_changes():
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 2))
    net.load_state_dict({"1.weight": torch.tensor([[1.0], [2.0]]), "1.bias": torch.zeros(2)})
    assert subject_for(net, 1).fingerprint == "56a6b608f8bffce196c040f8d0e96e4f"
