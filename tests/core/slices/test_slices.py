import csv
import io
from itertools import combinations

import numpy as np
import pytest

import sorespot
from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.passes import Runner
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.slice_report import slice_files, slice_sections
from sorespot.core.slices import find_slices
from sorespot.core.slices.candidates import Candidate
from sorespot.core.slices.confirming import confirmed
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.strata import Errors

SIZE = 1200
ROWS = np.arange(SIZE)
PLANTED = ROWS % 12 == 0


def errors(planted=PLANTED, seed=0):
    return np.random.default_rng(seed).random(len(planted)) < np.where(planted, 0.5, 0.05)


def search(digits, x, wrong, **metadata):
    source = open_data(x, digits.subject.medium)
    source.metadata = lambda: {heading: list(map(str, values)) for heading, values in metadata.items()}
    return source, find_slices(
        Runner(digits.subject, cached=True), source, ROWS, wrong, digits.train[1][:SIZE], Clusters(ROWS)
    )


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
    members, others = found.contrasts.T
    y = digits.train[1]
    assert PLANTED[members].all() and wrong[members].all() and len(set(y[members])) > 4
    assert not (PLANTED | wrong)[others].any() and (y[members] == y[others]).all()
    tiles = list(slice_sections(source, slices, str)[1].tiles())
    assert [int(tile.id) for tile in tiles] == members.tolist()
    assert [view for _, view in tiles[0].views] == list(previews(source, found.contrasts[0]))


def test_a_mark_without_a_name_is_found_by_neurons_and_followed_beyond_the_sample(digits, x, monkeypatch):
    x[PLANTED, :4, :4] = 255
    monkeypatch.setattr("sorespot.core.slices.SAMPLE_ROWS", SIZE * 2 // 3)
    with notices.listening(True) as noticed:
        found = search(digits, x, errors())[1][0]
    assert found.source == "neurons" and "800 of 1,200" in noticed.not_checked["slices"]
    assert PLANTED[found.rows].mean() > 0.9 and PLANTED[found.rows].sum() > 0.9 * PLANTED.sum()


@pytest.mark.parametrize("sampled", [SIZE, SIZE // 2])
@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"site": np.where(PLANTED, "north", ROWS % 5), "photo": ROWS}, "site = north"),
        ({"site": np.where(PLANTED, "", ROWS % 5)}, "no site"),
        ({"age": np.where(ROWS % 50 == 1, "n/a", 20 + ROWS % 37 + 50 * PLANTED)}, "age above 60"),
        ({"lens": ROWS % 3, "site": ROWS % 4}, "lens = 0 and site = 0"),
    ],
)
def test_columns_name_a_slice(digits, x, columns, name, sampled, monkeypatch):
    monkeypatch.setattr("sorespot.core.slices.SAMPLE_ROWS", sampled)
    monkeypatch.setattr("sorespot.core.slices.by_neurons", lambda *_: [])
    (found,) = search(digits, x, errors(), **columns)[1]
    assert (found.name, found.source, found.rows.tolist()) == (name, "metadata", ROWS[PLANTED].tolist())


def test_a_weak_class_is_no_slice(digits, x):
    is_one = digits.train[1][:SIZE] == 1
    assert search(digits, x, errors(is_one), thin=is_one)[1] == []


def test_too_few_errors_are_told_and_both_files_are_still_written(digits, x):
    with notices.listening(True) as noticed:
        source, slices = search(digits, x, ROWS < 3)
    assert "too few" in noticed.not_checked["slices"]
    assert [text.count(b"\n") for _, text in slice_files(source, slices)] == [1, 1]


def test_the_p_value_is_the_share_of_all_placements_of_the_errors():
    strata, group = np.repeat([0, 1], [5, 6]), np.isin(np.arange(11), [0, 1, 5, 6, 7])
    placements = [[*a, *b] for a in combinations(range(5), 2) for b in combinations(range(5, 11), 3)]
    hits = np.array([group[places].sum() for places in placements])
    for places, seen in zip(placements[::7], hits[::7]):
        assert Errors(np.isin(np.arange(11), places), strata, Clusters.independent(11)).p_value(group) == pytest.approx(
            (hits >= seen).mean()
        )


def test_many_tries_on_random_errors_seldom_confirm_one():
    rng, strata, alarms = np.random.default_rng(0), np.arange(400) // 100, 0
    groups = [Candidate("", "metadata", rng.random(400) < 0.15, None, 1.8) for _ in range(100)]
    for _ in range(100):
        wrong = rng.random(400) < np.array([0.05, 0.1, 0.3, 0.6])[strata]
        alarms += bool(confirmed(groups, Errors(wrong, strata, Clusters.independent(400)), np.arange(400) % 2, strata))
    assert alarms <= 5


def test_select_suspects_a_slice_without_the_pools_labels(digits, x, tmp_path, monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    x[PLANTED] //= 8
    runs = []
    for number, y in enumerate([digits.train[1][:SIZE], PLANTED.astype(int)]):
        picks = sorespot.select(digits.card, (x, y), budget=100, out=(out := tmp_path / str(number)))
        runs.append(list(csv.DictReader((out / "suspected-slices.csv").read_text().splitlines())))
    first = [row["id"] for row in runs[0] if row["rank"] == "1"]
    assert runs[0] == runs[1] and set(first) == {sample for sample in picks.ids if PLANTED[int(sample)]}
    assert picks.summary["suspected_slices"] and "Suspected slice 1: " in (out / "report.html").read_text()
