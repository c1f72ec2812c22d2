import csv
import io

import numpy as np
import pytest

from sorespot.core.data import open_data
from sorespot.core.passes import Runner
from sorespot.core.runs.slice_report import slice_files, slice_sections
from sorespot.core.slices import find_slices

SIZE = 1200
ROWS = np.arange(SIZE)
PLANTED = ROWS % 12 == 0


def errors(planted=PLANTED, seed=0):
    return np.random.default_rng(seed).random(len(planted)) < np.where(planted, 0.5, 0.05)


def search(digits, x, wrong, **metadata):
    source = open_data(x, digits.subject.medium)
    source.metadata = lambda: {heading: list(map(str, values)) for heading, values in metadata.items()}
    return source, find_slices(Runner(digits.subject, cached=True), source, ROWS, wrong, digits.train[1][:SIZE])


@pytest.fixture
def x(digits):
    return digits.train[0][:SIZE].copy()


def test_dim_digits_are_found_named_and_written(digits, x):
    x[PLANTED] //= 4
    source, slices = search(digits, x, wrong := errors())
    (found,) = slices
    assert found.source == "property" and ("dark" in found.name or "low contrast" in found.name)
    assert PLANTED[found.rows].mean() > 0.9 and len(found.rows) > 80 and found.neurons
    assert found.expected < found.low < found.error == wrong[found.rows].mean() < found.high
    table, members = (list(csv.DictReader(io.StringIO(text.decode()))) for _, text in slice_files(source, slices))
    assert list(table[0])[:7] == ["rank", "name", "source", "size", "error", "low", "high"]
    assert [(row["rank"], int(row["id"])) for row in members] == [("1", row) for row in found.rows]
    assert all(wrong[int(tile.caption)] for tile in slice_sections(source, slices, str)[1].tiles())
