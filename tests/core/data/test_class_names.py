"""A data set's own list of class names, against the model's."""

import datasets
import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader, Subset

from sorespot import InputError
from sorespot.core.card import validated
from sorespot.core.data import open_data
from sorespot.core.data.classes import Classes
from sorespot.core.medium import medium_of

MEDIUM = medium_of(validated({"image": {"size": 2}}, "card"))
PETS, NUMBERED = ["cat", "dog", "fox"], ["0", "1", "2"]


def hugging_face(**columns):
    features = {column: datasets.ClassLabel(names=names) for column, names in columns.items()}
    rows = {"image": [Image.new("L", (2, 2))] * 3} | {
        column: np.arange(3) % len(names) for column, names in columns.items()
    }
    return datasets.Dataset.from_dict(rows, datasets.Features(image=datasets.Image(), **features))


def parquet(**columns):
    hugging_face(**columns).to_parquet("data.parquet")
    return "data.parquet"


def streamed(**columns):
    return hugging_face(**columns).to_iterable_dataset()


class Folders:
    """As torchvision's ImageFolder."""

    def __init__(self, label):
        self.classes, self.class_to_idx = label, {name: number for number, name in enumerate(label)}

    def __len__(self):
        return 3

    def __getitem__(self, row):
        return np.zeros((2, 2), np.uint8), row


def wrapped(label):
    return DataLoader(Subset(Folders(label), range(3)), 2, sampler=range(3))


def labels(data, model):
    return open_data(data, MEDIUM).labels(Classes(model)).tolist()


@pytest.mark.parametrize("form", [hugging_face, parquet, streamed, Folders, wrapped])
def test_names_decide_and_positions_never_contradict_them_in_silence(form, caplog):
    assert labels(form(label=["Fox", "cat", "dog", "unused"]), PETS) == [2, 0, 1]
    assert labels(form(label=["fox", "cat", "dog"]), NUMBERED) == [0, 1, 2]
    assert labels(form(label=NUMBERED), PETS) == [0, 1, 2]
    assert not caplog.text
    with pytest.raises(InputError, match=r'"dogs" is not one of .* Did you mean "dog"'):
        labels(form(label=["fox", "cat", "dogs"]), PETS)
    assert labels(form(label=["cat", "hound", "fox"]), PETS) == [0, 1, 2]
    assert "(hound) are not the model's" in caplog.text
    assert labels(form(label=["1", "2", "3"]), NUMBERED) == [0, 1, 2]
    assert "positions are used" in caplog.text


def test_numbers_as_names(caplog):
    assert labels(parquet(label=["2", "1", "0", "unused"]), NUMBERED) == [2, 1, 0]
    assert labels(Folders(["0", "10", "2"]), map(str, range(11))) == [0, 1, 2]
    assert "positions are used" in caplog.text


@pytest.mark.parametrize("form", [hugging_face, parquet, streamed])
def test_a_class_column_of_another_name_is_found_by_its_classes(form, caplog):
    assert labels(form(sex=["f", "m"], size=["s", "m", "l"], species=["fox", "cat", "dog"]), PETS) == [2, 0, 1]
    assert labels(form(sex=["f", "m"], species=PETS), NUMBERED) == [0, 1, 2]
    assert not caplog.text
    assert labels(form(size=["s", "m", "l"], species=PETS), NUMBERED) == [-1] * 3
    assert "(size, species)" in caplog.text
