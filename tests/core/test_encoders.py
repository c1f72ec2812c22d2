"""Encoders that read names, against transformers' own logits; and what they keep."""

import logging

import numpy as np
import pytest
import torch
from helpers import subject_for
from readers import saved_towers
from torch import nn

import sorespot
from sorespot.core.data import open_data
from sorespot.core.encoders import Reader, encoders_of, hub
from sorespot.core.model import Recipe
from sorespot.core.model.hub_files import HubFiles, announce_download
from sorespot.core.model.pretrained import encoder_specs
from sorespot.core.model.towers import prompt_for

NAMES = ["cat", "owl", "sea_lion"]
PROMPTS = ["a photo of a cat.", "a photo of an owl.", "a photo of a sea lion."]
PHOTOS = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)


@pytest.fixture(scope="module")
def medium():
    return subject_for(nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), 16, 3).medium


@pytest.fixture(scope="module", params=["CLIP", "Siglip"])
def towers(request, tmp_path_factory):
    """Its folder, and its own logits for the photos and the prompts."""
    folder = tmp_path_factory.mktemp("towers")
    network, tokenizer = saved_towers(request.param, folder, ["cat", "owl", "sea", "lion"])
    tokens = tokenizer(PROMPTS, padding="max_length", max_length=12, return_tensors="pt")
    pixels = torch.from_numpy(PHOTOS).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        return folder, network(input_ids=tokens["input_ids"], pixel_values=pixels).logits_per_image


def test_a_reader_gives_the_logits_of_transformers(towers, medium, monkeypatch):
    monkeypatch.setattr(hub, "has_bf16", lambda device: False)
    folder, expected = towers
    (reader,) = encoders_of([folder], medium, "cpu")
    assert isinstance(reader, Reader)
    logits = reader.embedded(open_data(PHOTOS, medium), np.arange(40)).values @ reader.read_classes(NAMES).T
    assert torch.allclose(logits.log_softmax(1), expected.log_softmax(1), atol=1e-3)


def test_what_it_has_seen_and_read_needs_no_network_again(towers, medium, monkeypatch):
    def work():
        (reader,) = encoders_of([towers[0]], medium, "cpu")
        source = open_data(PHOTOS, medium)
        reader.embedded(source, np.arange(10, 30))
        return reader.embedded(source, np.array([35, 2, 12])), reader.read(PROMPTS[::-1])

    pictures, texts = work()
    monkeypatch.setattr(hub, "hub_encoder", None)
    again, same = work()
    assert again.rows.tolist() == [2, 12, 35]
    assert torch.equal(again.values, pictures.values)
    assert torch.equal(same, texts)


def test_with_classes_it_is_a_zero_shot_model(towers):
    folder, expected = towers
    keys = {"classes": ["c1", "c2", "c3"], "names": dict(zip(["c1", "c2", "c3"], NAMES))}
    subject = Recipe(folder, keys, "cpu").build()
    assert torch.allclose(subject.logits(torch.from_numpy(PHOTOS).permute(0, 3, 1, 2) / 255), expected, atol=1e-3)
    result = sorespot.evaluate(folder, (PHOTOS, expected.argmax(1).numpy()), classes=NAMES, allow_chance=True)
    assert result.accuracy == 1
    assert Recipe(folder, {}, "cpu").build().task.name == "verification"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Granny-Smith", "a granny smith"),
        ("tabby, tabby cat", "a tabby"),
        ("crane (134)", "a crane"),
        ("iceCream", "an ice cream"),
    ],
)
def test_a_name_is_read_as_words(name, words):
    assert prompt_for(name) == f"a photo of {words}."


def test_auto_names_each_encoder_once_and_says_what_it_downloads(medium, tmp_path, caplog):
    specs = encoder_specs(["Auto", "hf:facebook/dinov2-small", "own.toml"], medium)
    assert specs == [*medium.encoders, *({"hf:facebook/dinov2-small"} - medium.encoders.keys()), "own.toml"]
    files = HubFiles(specs[0].removeprefix("hf:"), tmp_path, {})
    with caplog.at_level(logging.WARNING):
        announce_download(files, medium)
        (tmp_path / "model.safetensors").touch()
        announce_download(files, medium)
    assert len(caplog.messages) == 1
    assert files.name in caplog.text and "GB" in caplog.text
