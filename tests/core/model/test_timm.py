"""timm's and torchvision's models, each against its own library. `make test-timm` runs these."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from transformer_checks import check_transformer

import sorespot
from sorespot.core.model import Recipe, timm_models

timm = pytest.importorskip("timm")
models = pytest.importorskip("torchvision.models")
TINY = {"patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2, "img_size": 32, "num_classes": 5}


@pytest.fixture
def photo():
    spots = Image.fromarray(np.random.default_rng(1).integers(0, 256, (60, 90, 3), np.uint8))
    spots.resize((301, 200)).save("photo.png")
    return Path("photo.png")


def published(labels=("ant", "bee", "cow"), **config):
    """A model, and its spec, as the hub would hold it."""
    net = timm.create_model("test_resnet", num_classes=len(labels)).eval()
    for weight in net.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    (folder := Path("published").absolute()).mkdir()
    save_file(net.state_dict(), folder / "model.safetensors")
    net.pretrained_cfg |= {"input_size": (3, 64, 64), "mean": (0.4, 0.5, 0.6), "num_classes": len(labels)} | config
    keys = {"architecture": "test_resnet", "label_names": labels, "pretrained_cfg": net.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(keys))
    return net, f"timm:local-dir:{folder}"


def assert_same(subject, net, transform, photo):
    x, theirs = subject.medium.decode(photo).x, transform(Image.open(photo))[None]
    assert (subject.medium.normalise(x) - theirs).abs().mean() < 0.002
    assert torch.allclose(subject.logits(x), net.eval()(theirs), atol=0.01, rtol=0.01)


def transform_of(net, **config):
    return timm.data.create_transform(**timm.data.resolve_data_config(config, model=net))


@pytest.mark.parametrize(
    "config", [{}, {"crop_pct": 0.875, "interpolation": "bilinear"}, {"crop_mode": "squash"}, {"crop_pct": 1.0}]
)
def test_pixels_and_classes_are_timms(photo, config):
    net, spec = published(**config)
    subject = Recipe(spec).build()
    assert_same(subject, net, transform_of(net), photo)
    assert subject.classes.names == ("ant", "bee", "cow")
    assert "preprocessing" not in sorespot.check(spec).summary["not_checked"]


def test_another_size_keeps_the_share_that_is_cropped(photo):
    net, spec = published()
    assert_same(Recipe(spec, {"image": {"size": "96"}}).build(), net, transform_of(net, img_size=96), photo)


def test_a_transform_that_no_card_reproduces_is_named():
    assert (
        "timm's transform" in sorespot.check(published(crop_mode="border")[1]).summary["not_checked"]["preprocessing"]
    )


def test_headless_gives_the_pooled_embedding():
    net, spec = published()
    module, keys = timm_models.load(timm_models.name_in(spec), headless=True)
    x = torch.rand(2, 3, 64, 64)
    assert torch.allclose(module(x), net.forward_features(x).mean((2, 3)), atol=1e-5) and "classes" not in keys


def test_the_hubs_name_goes_to_timm(monkeypatch):
    _, spec = published()
    asked, create = [], timm.create_model
    local = spec.removeprefix("timm:")
    monkeypatch.setattr(timm, "create_model", lambda name, **keys: asked.append(name) or create(local, **keys))
    assert Recipe("hf:timm/some.net").build().classes.names[0] == "ant" and asked == ["hf-hub:timm/some.net"]


def test_own_weights_give_the_number_of_classes_and_imagenets_keep_their_names(photo):
    for count in (4, 1000):
        net = timm.create_model("test_resnet", num_classes=count)
        torch.save(net.state_dict(), "own.pth")
        card = sorespot.init("timm:test_resnet", weights="own.pth", out=f"{count}.toml").card
        assert_same(subject := Recipe(f"{count}.toml").build(), net, transform_of(net), photo)
        assert ("num_classes = 4" in card) == (count == 4)
    assert subject.classes.names[1].startswith("goldfish")


def test_a_head_without_weights_is_refused():
    with pytest.raises(sorespot.InputError, match="no weights for 7 classes"):
        sorespot.check(published()[1], card={"arguments": {"num_classes": 7}})


@pytest.mark.parametrize("keys", [{"arguments": {"num_classes": 0}}, {"task": "verification"}])
def test_a_model_without_its_head_is_an_embedding_model(keys):
    net, spec = published()
    subject = Recipe(spec, keys).build()
    x = subject.embedder.medium.probes(2)
    wanted = net.eval().forward_head(net.forward_features(subject.embedder.medium.normalise(x)), pre_logits=True)
    assert subject.task.gives_embeddings and torch.allclose(
        subject.embedder.logits(x), torch.nn.functional.normalize(wanted), atol=1e-5
    )


def test_an_unknown_name_is_refused_and_timms_own_factory_is_still_one():
    with pytest.raises(sorespot.InputError, match="list_pretrained"):
        sorespot.check("timm:no_such_net")
    keys = {"arguments": {"model_name": "test_resnet"}, "image": {"size": 32}}
    assert Recipe("timm:create_model", keys).build().card.image.mean == (0,)


def test_a_repaired_card_loads_again():
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), "own.pth")
    y = np.arange(200) % 2
    x = (np.random.default_rng(0).integers(0, 60, (200, 40, 40, 3)) + 190 * y[:, None, None, None]).astype(np.uint8)
    common = {"weights": "own.pth", "size": 32}
    picks = sorespot.select("timm:test_resnet", x[:100], budget=80, method="random", out="picks", **common)
    answers = {row: str(y[int(row)]) for row in picks.ids}
    mended = sorespot.repair(
        "timm:test_resnet", (x[100:], y[100:]), from_=picks, labels=answers, pool=x[:100], max_drop=100, effort=0.1,
        out="repair", **common,
    )  # fmt: skip
    again = Recipe("repair/model.toml").build()
    before = Recipe("timm:test_resnet", {"weights": "own.pth", "image": {"size": 32}}).build()
    assert again.card.image.model_dump() == before.card.image.model_dump()
    probes = again.medium.probes(2)
    assert torch.allclose(again.logits(probes), mended.model(again.medium.normalise(probes)), atol=1e-3)


def test_torchvisions_preset_gives_the_pixels_and_classes(photo, monkeypatch):
    preset, net = models.SqueezeNet1_1_Weights.IMAGENET1K_V1, models.squeezenet1_1()
    monkeypatch.setitem(os.environ, "TORCH_HOME", str(Path.cwd()))
    Path("hub/checkpoints").mkdir(parents=True)
    torch.save(net.state_dict(), f"hub/checkpoints/{preset.url.rpartition('/')[2]}")
    spec, keys = "torchvision.models:squeezenet1_1", {"arguments": {"weights": "IMAGENET1K_V1"}}
    assert_same(subject := Recipe(spec, keys).build(), net, preset.transforms(), photo)
    assert subject.classes.names[1] == "goldfish"
    assert not sorespot.check(spec, card=keys, size=64).summary["warnings"]
    own = Recipe(spec, keys | {"image": {"size": 64, "mean": 0.5}}).build().card
    assert own.image.resize is None and own.classes is None


def test_a_fine_tuned_torchvision_model_needs_only_its_weights():
    net = models.squeezenet1_1(num_classes=3).eval()
    save_file(net.state_dict(), "own.safetensors")
    sorespot.init("torchvision.models:squeezenet1_1", weights="own.safetensors", size=64, out="model.toml")
    x = torch.rand(2, 3, 64, 64)
    assert torch.allclose(Recipe("model.toml").build().logits(x), net(x), atol=1e-4)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "vit_base_patch16_siglip_224"])
def test_timms_vit(name):
    net = timm.create_model(name, **TINY)
    assert net.blocks[0].attn.fused_attn
    check_transformer(net, net.head)


def test_torchvisions_vit():
    net = models.VisionTransformer(32, 8, num_layers=2, num_heads=2, hidden_dim=16, mlp_dim=32, num_classes=5)
    check_transformer(net, net.heads.head)


def test_a_downloaded_folder_is_timms(photo):
    net, _ = published()
    for spec in ("published", "timm:published"):
        assert_same(Recipe(spec).build(), net, transform_of(net), photo)


@pytest.mark.parametrize("keys", [("state_dict", "state_dict_ema"), ("model", "model_ema")])
def test_a_checkpoint_gives_the_weights_that_timm_takes(photo, keys):
    torch.save({key: timm.create_model("test_resnet").state_dict() for key in keys}, "own.pth")
    net = timm.create_model("test_resnet", checkpoint_path="own.pth")
    for weight in (state := torch.load("own.pth"))[keys[0]].values():
        weight += 1
    torch.save(state, "own.pth")
    assert_same(Recipe("timm:test_resnet", {"weights": "own.pth"}).build(), net, transform_of(net), photo)


def test_own_weights_lose_their_head_for_verification():
    net, _ = published()
    keys = {"task": "verification", "weights": "published/model.safetensors"}
    subject = Recipe("timm:test_resnet", keys).build().embedder
    x = subject.medium.probes(2)
    wanted = net.forward_head(net.forward_features(subject.medium.normalise(x)), pre_logits=True)
    assert torch.allclose(subject.logits(x), torch.nn.functional.normalize(wanted), atol=1e-5)


@pytest.mark.parametrize(("name", "aux_logits"), [("googlenet", False), ("inception_v3", True)])
def test_a_fine_tuned_inception_rescales_its_input(name, aux_logits):
    """As torchvision builds it for its own weights, with only the last layer replaced."""
    net = getattr(models, name)(transform_input=True, aux_logits=aux_logits, init_weights=False)
    net.fc = torch.nn.Linear(net.fc.in_features, 3)
    for norm in (part for part in net.modules() if isinstance(part, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    net(torch.randn(2, 3, 299, 299))
    torch.save(net.eval().state_dict(), "own.pth")
    image = {"size": 96, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    made = sorespot.init(f"torchvision.models:{name}", weights="own.pth", out="model.toml", **image)
    subject = Recipe("model.toml").build()
    x = subject.medium.probes(2)
    assert torch.allclose(subject.logits(x), net(subject.medium.normalise(x)), atol=1e-2, rtol=1e-2)
    assert "transform_input = true  # guessed" in made.card
