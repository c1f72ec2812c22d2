import pytest
from hypothesis import given
from hypothesis import strategies as st

from sorespot import InputError
from sorespot.core.card import read_keys, validated
from sorespot.core.runs.cards import card_bytes

CLEAN = 'model = "n.py:N"\nclasses = ["0", "1"]\n[image]\nchannels = 1\nsize = [28, 28]\nmean = [0.5]\n'


def read(folder, text):
    (folder / "card.toml").write_bytes(text.encode())
    return validated(read_keys(folder / "card.toml"), "card.toml")


@pytest.mark.parametrize(
    "change",
    [("\n", "\r\n"), ("model", "\ufeffModel"), ("[image]", "[Image]"), ("[28, 28]", "28"), ("[28, 28]", '"28x28"'),
     ("[0.5]", "0.5"), ('["0", "1"]', "[0, 1]"), ("channels = 1", 'CHANNELS = "1"')],
)  # fmt: skip
def test_ordinary_variations_read_the_same(tmp_path, change):
    assert read(tmp_path, CLEAN.replace(*change)) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("size", "sise"), 'Did you mean "size"'),
        (("mean = [0.5]", 'weights = "w.pt"'), "belongs at the top"),
        (("[0.5]", "[127.5]"), "scale = 255"),
        (("[0.5]", "[0.5, 0.5]"), "one for each of the 1 channels"),
        (('"1"]', '"0"]'), "repeated"),
        (('"n.py:N"', "“n.py:N”"), "straight quotes"),
        (("[28, 28]", "[28, 99999]"), "8192"),
    ],
)
def test_mistakes_are_named(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"card.toml.*{cause}"):
        read(tmp_path, CLEAN.replace(*change))


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=2, unique=True))
def test_a_written_card_reads_back(tmp_path_factory, names):
    card = validated({"model": "m:f", "classes": names, "image": {"size": 3}, "mutations": {"blur": False}}, "card")
    assert read(tmp_path_factory.getbasetemp(), card_bytes(card).decode()) == card


@pytest.mark.parametrize(
    ("task", "threshold", "cause"),
    [("classification", -0.2, "probability"), ("verification", 64, "cosine"), ("verification", [0.5], "one number")],
)
def test_a_threshold_suits_its_task(task, threshold, cause):
    with pytest.raises(InputError, match=cause):
        validated({"task": task, "threshold": threshold, "image": {"size": 8}}, "card")


def test_classification_is_the_default_task(tmp_path):
    assert read(tmp_path, f'task = "classification"\n{CLEAN}').model_dump() == read(tmp_path, CLEAN).model_dump()


def test_a_stated_default_is_written(tmp_path):
    card = validated({"model": "hf:org/bicubic", "image": {"size": 8, "interpolation": "bilinear"}}, "card")
    assert 'interpolation = "bilinear"' in card_bytes(card).decode()
