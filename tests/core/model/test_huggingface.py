"""Each model is compared with what transformers itself makes of the same file."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from transformer_checks import check_transformer

import sorespot
from sorespot.core import notices
from sorespot.core.model import Recipe
from sorespot.core.model.huggingface import processor_key
from sorespot.tasks.verification.model import embedder_of

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 8), "conv_kernel": (10, 8), "num_conv_pos_embedding_groups": 2}
SQUARE, SHORTER = {"height": 56, "width": 56}, {"shortest_edge": 56}


def image_model(folder, settings, kind=transformers.ResNetForImageClassification, nested=False, **config):
    kind(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], **config)).save_pretrained(folder)
    file, content = ("processor", {"image_processor": settings}) if nested else ("preprocessor", settings)
    (folder / f"{file}_config.json").write_text(json.dumps(content))
    return str(folder)


def processor(name, **settings):
    return {"image_processor_type": f"{name}ImageProcessor", **settings}


@pytest.mark.parametrize(
    ("settings", "nested"),
    [
        (processor("EfficientNet", size=SQUARE, rescale_offset=True, image_std=[0.4, 0.5, 0.6]), False),
        (processor("Levit", size=SHORTER, crop_size=SQUARE), False),
        (processor("PoolFormer", size=SQUARE, crop_size=SQUARE, crop_pct=0.875), False),
        (processor("MobileViT", size={"shortest_edge": 64}, crop_size=SQUARE), False),
        (processor("ConvNext", size=SHORTER), False),
        (processor("Pvt", size=SQUARE, resample=3), False),
        (processor("Siglip", size=SQUARE, image_mean=[0.5] * 3, image_std=[0.5] * 3), False),
        (processor("ViT", size=SQUARE), True),
    ],
)
def test_pixels_are_the_processors(tmp_path, settings, nested):
    folder = image_model(tmp_path / "net", settings, nested=nested)
    photo = Image.fromarray(np.random.default_rng(1).integers(0, 256, (40, 60, 3), np.uint8)).resize((150, 100))
    photo.save("photo.png")
    theirs = transformers.AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="pt").pixel_values
    medium = Recipe(folder).build().medium
    ours = medium.normalise(medium.decode(tmp_path / "photo.png").x)
    assert ours.shape == theirs.shape and (ours - theirs).abs().mean() < 0.005 * theirs.std()
    assert "preprocessing" not in sorespot.check(folder).summary["not_checked"]


@pytest.mark.parametrize(
    "settings",
    [processor("Donut", size={"height": 64, "width": 48}), processor("Perceiver", size=SQUARE, crop_size=64)],
)
def test_a_processor_that_no_card_reproduces_is_named(tmp_path, settings):
    reason = sorespot.check(image_model(tmp_path / "net", settings)).summary["not_checked"]["preprocessing"]
    assert f"no card reproduces {settings['image_processor_type']}" in reason


def test_keys_that_were_right_stay_as_fingerprints_hold_them(tmp_path):
    stats = {"image_mean": [0.48145466] * 3, "image_std": [0.26862954] * 3}
    folder = image_model(tmp_path / "net", processor("DeiT", size=SQUARE, crop_size=SQUARE, resample=3, **stats))
    assert Recipe(folder).build().card.image.model_dump(exclude_defaults=True) == {
        "size": (56, 56), "resize": (56, 56), "interpolation": "bicubic", "crop_rounding": "down",
        "mean": (0.48145466,) * 3, "std": (0.26862954,) * 3,
    }  # fmt: skip


def test_the_task_follows_the_config_and_one_logit_is_two_classes(tmp_path):
    def built(**config):
        return Recipe(image_model(tmp_path / "net", processor("ViT", size=SQUARE), **config)).build()

    assert built(num_labels=3, problem_type="multi_label_classification").card.task == "multi-label"
    with pytest.raises(sorespot.InputError, match="regression"):
        built(num_labels=1, problem_type="regression")
    assert built(num_labels=1).classes.names == ("0", "1")
    transformers.WavLMModel(transformers.WavLMConfig(**WAVES, **SMALL)).save_pretrained("frames")
    with pytest.raises(sorespot.InputError, match="no embedding of a whole clip"):
        sorespot.check("frames")


PATCHES = SMALL | {"image_size": 56, "patch_size": 14}
TOWERS = {"vision_config": PATCHES, "text_config": SMALL | {"vocab_size": 8}, "projection_dim": 6}


@pytest.mark.parametrize(
    ("make", "embed", "keys"),
    [
        (lambda t: t.Dinov2Model(t.Dinov2Config(**PATCHES)), lambda net, x: net(x).pooler_output, {}),
        (lambda t: t.ViTModel(t.ViTConfig(**PATCHES), False), lambda net, x: net(x).last_hidden_state[:, 0], {}),
        (
            lambda t: t.CLIPModel(t.CLIPConfig(**TOWERS)),
            lambda net, x: net(torch.zeros(1, 2).long(), x).image_embeds,
            {},
        ),
        (
            lambda t: t.ResNetForImageClassification(t.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])),
            lambda net, x: net.resnet(x).pooler_output.flatten(1),
            {"task": "verification"},
        ),
    ],
)
def test_an_image_encoder_gives_the_librarys_embedding(make, embed, keys):
    net, prepare = make(transformers).eval(), processor("ViT", size=SQUARE)
    net.save_pretrained("net")
    Path("net/preprocessor_config.json").write_text(json.dumps(prepare))
    subject, x = Recipe("net", keys).build(), torch.rand(2, 3, 56, 56)
    assert subject.task.gives_embeddings and subject.encoder.can("gradients")
    assert torch.allclose(subject.embedder.logits(x), F.normalize(embed(net, 2 * x - 1)), atol=1e-5)


XVECTOR = {"tdnn_dim": (8, 8), "tdnn_kernel": (3, 3), "tdnn_dilation": (1, 3), "xvector_output_dim": 12}
WHISPER = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 8, "init_std": 0.3}
WIDE = SMALL | {"initializer_range": 0.3}


@pytest.mark.parametrize(
    ("model", "config", "extractor", "settings"),
    [
        ("WavLMForXVector", WIDE | WAVES | XVECTOR, "Wav2Vec2", {}),
        ("Wav2Vec2BertForXVector", WIDE | XVECTOR, "SeamlessM4T", {}),
        ("ASTForAudioClassification", WIDE | {"max_length": 100}, "AST", {"max_length": 100}),
        ("WhisperForAudioClassification", WHISPER | {"max_source_positions": 50}, "Whisper", {"chunk_length": 1}),
    ],
)
def test_x_vectors_and_spectrogram_models_answer_as_in_the_library(model, config, extractor, settings):
    net = (kind := getattr(transformers, model))(kind.config_class(**config)).eval()
    extractor = getattr(transformers, f"{extractor}FeatureExtractor")(**settings)
    for part in (net, extractor):
        part.save_pretrained("net")
    clips = [0.2 * torch.randn(length).cumsum(0).sin() for length in (7000, 11_200, 16_000)]
    theirs = [net(**extractor(clip.numpy(), sampling_rate=16000, return_tensors="pt")) for clip in clips]
    embeds = "XVector" in model
    with notices.listening(True) as noticed:
        subject = Recipe("net", {"audio": {"seconds": 1}} if embeds else {}).build()
    wanted = torch.cat([F.normalize(output.embeddings) if embeds else output.logits for output in theirs])
    x = torch.stack([F.pad(clip, (0, subject.medium.shape[-1] - len(clip))) for clip in clips])
    assert torch.allclose(embedder_of(subject).logits(x), wanted, atol=2e-3)
    assert subject.task.gives_embeddings == embeds and subject.encoder.can("gradients") and not noticed.not_checked


def test_progress_bars_are_left_as_found(tmp_path):
    folder, logging = image_model(tmp_path / "net", processor("ViT", size=SQUARE)), transformers.utils.logging
    for switch, enabled in ((logging.disable_progress_bar, False), (logging.enable_progress_bar, True)):
        switch()
        Recipe(folder).build()
        assert logging.is_progress_bar_enabled() == enabled


def audio_model(family, **config):
    config = getattr(transformers, f"{family}Config")(initializer_range=0.3, **WAVES, **SMALL, **config)
    net = getattr(transformers, f"{family}ForSequenceClassification")(config).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=4000)
    for part in (net, extractor):
        part.save_pretrained("net")
    return net, extractor


@pytest.mark.parametrize(("family", "norm"), [("Wav2Vec2", "layer"), ("Wav2Vec2", "group"), ("WavLM", "group")])
def test_a_short_clip_is_answered_as_it_is_unpadded(family, norm):
    net, extractor = audio_model(family, feat_extract_norm=norm, conv_bias=True)
    clips = [torch.rand(length) - 0.3 for length in (300, 1111, 2000)]
    expected = torch.cat(
        [net(extractor(clip.numpy(), sampling_rate=4000, return_tensors="pt").input_values).logits for clip in clips]
    )
    subject = Recipe("net", {"audio": {"seconds": 0.5}}).build()
    x = torch.stack([F.pad(clip, (0, 2000 - len(clip))) for clip in clips])
    assert torch.allclose(subject.logits(x), expected, atol=1e-3)
    assert torch.allclose(
        copy.deepcopy(subject.encoder.module)(subject.medium.normalise(x)).logits, expected, atol=1e-3
    )
    layer = subject.encoder.key_layers[-1]
    assert torch.allclose(subject.logits_given(x, layer, subject.trace(x, [layer]).values[0]), expected, atol=1e-3)
    assert subject.encoder.module.state_dict().keys() == net.state_dict().keys() and subject.encoder.can("gradients")
    assert subject.logits(torch.zeros(1, 2000)).isfinite().all()
    assert "preprocessing" not in sorespot.check("net", seconds=0.5).summary["not_checked"]


def test_padding_that_cannot_be_masked_is_named():
    audio_model("Data2VecAudio")
    assert "cannot mask" in sorespot.check("net", seconds=0.5).summary["not_checked"]["preprocessing"]


def test_a_vit_with_fused_attention():
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=5, attn_implementation="sdpa", **SMALL)
    net = transformers.ViTForImageClassification(config)
    check_transformer(net, net.classifier)


@pytest.mark.parametrize("kind", ["ViT", "IJepa", "ViTMAE"])
def test_an_encoder_saved_in_bf16_gives_the_whole_pictures_embedding_in_fp32(kind):
    config = getattr(transformers, f"{kind}Config")(image_size=16, patch_size=4, **SMALL)
    net = getattr(transformers, f"{kind}Model")(config).bfloat16().eval()
    net.save_pretrained("net")
    Path("net/preprocessor_config.json").write_text(json.dumps(processor("ViT", size={"height": 16, "width": 16})))
    subject, net.config.mask_ratio = Recipe("net").build().embedder, 0.0
    output = net.float()(subject.medium.normalise(x := subject.medium.probes(3)))
    states = output.last_hidden_state
    wanted = {"ViT": output.get("pooler_output"), "IJepa": states.mean(1), "ViTMAE": states[:, 0]}[kind]
    assert torch.allclose(subject.logits(x), F.normalize(wanted), atol=1e-5) and not subject.encoder.random_outputs


@pytest.mark.parametrize("setting", [{"do_normalize": False}, {"do_pad": False}, {"pad_size": SQUARE}, {"resample": 0}])
def test_every_setting_of_a_processor_is_in_its_key(tmp_path, setting):
    def key(**settings):
        folder = image_model(tmp_path / "net", processor("Detr", size=SQUARE, **settings))
        return processor_key(transformers.AutoImageProcessor.from_pretrained(folder))

    assert key() == key() != key(**setting)
