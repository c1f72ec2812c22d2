import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import subject_for
from PIL import Image
from torch import nn

from sorespot.core.data import open_data, workers
from sorespot.core.passes import Runner
from sorespot.tasks.verification.enrolments import Enrolments


@pytest.fixture(autouse=True)
def threaded(monkeypatch):
    monkeypatch.setattr(workers, "_SLOW_VALUES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.fixture
def subject():
    return subject_for(nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.ReLU(), nn.Linear(8, 3)))


def pictures(count=30):
    """Picture n is grey at level n, and 40 + n pixels wide."""
    for n in range(count):
        Image.new("L", (40 + n, 30), n).save(f"{n:02}.png")
    return sorted(Path().glob("*.png"))


def test_work_keeps_its_order_and_stays_only_a_little_ahead():
    taken = []
    results = workers.ahead(lambda n: n * n, (taken.append(n) or n for n in range(100)), 3)
    assert next(results) == 0 and len(taken) == 6
    assert list(results) == [n * n for n in range(1, 100)]


def test_a_data_set_is_asked_in_order_by_one_thread_and_a_broken_file_is_skipped(subject):
    files, asked = pictures(), []
    files[7].write_bytes(b"broken")

    class Pictures(list):
        def __getitem__(self, row):
            asked.append((row, threading.get_ident()))
            return super().__getitem__(row)

    source = open_data(Pictures(file.read_bytes() for file in files), subject.medium)
    asked.clear()
    batch = source.read(np.arange(30))
    assert asked == [(row, threading.get_ident()) for row in range(30)] and list(source.skipped) == [7]
    assert (batch.x[:, 0, 0, 0] * 255).round().tolist() == batch.rows.tolist() == [*range(7), *range(8, 30)]
    assert batch.sizes.tolist() == [[40 + row, 30] for row in batch.rows]


def test_a_profile_has_each_files_shape_from_opening_it_once(subject, monkeypatch):
    pictures()
    source, opened, plain_open = open_data(".", subject.medium), [], Path.open
    monkeypatch.setattr(Path, "open", lambda file, *mode: opened.append(file.name) or plain_open(file, *mode))
    profiles = Runner(subject).read(source, np.arange(30), "profile").values
    assert sorted(opened) == list(source.ids)
    assert profiles[:, -2:].numpy() == pytest.approx(np.c_[np.full(30, 30), np.arange(40, 70) / 30])


def test_a_data_set_may_hand_out_one_array_again_and_again(subject):
    pixels = np.zeros((28, 28), np.uint8)

    class Refilled(list):
        def __getitem__(self, row):
            pixels[:] = row
            return pixels

    batch = open_data(Refilled([pixels] * 200), subject.medium).read(np.arange(200))
    assert (batch.x[:, 0, 0, 0] * 255).round().tolist() == list(range(200))


@pytest.mark.parametrize("form", [np.array, list], ids=["one array", "an array each"])
def test_inputs_that_are_not_finite_are_skipped(subject, form):
    x = np.full((6, 28, 28), 0.5, np.float32)
    x[1, 3, 3], x[4, 27, 0] = np.nan, np.inf
    source = open_data(form(x), subject.medium)
    assert source.read(np.arange(1, 6)).rows.tolist() == [2, 3, 5]
    assert source.skipped == dict.fromkeys([1, 4], "holds NaN or infinite values.")


def test_enrolled_pictures_keep_their_files_shape(subject):
    pictures(4)
    enrolments = Enrolments(open_data(".", subject.medium), {"someone": [2, 3]})
    assert enrolments.read(np.array([0, 3, 4])).sizes.tolist() == [[40, 30], [43, 30], [42, 30]]
