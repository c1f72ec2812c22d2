import csv
import sys

import numpy as np
import pytest
import torch

import sorespot
from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.errors import InputError
from sorespot.core.slices import Phrases, describe
from sorespot.core.slices.by_phrases import in_words
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.strata import Errors
from sorespot.features.scan import scan
from tests.readers import Scripted

SIZE = 600
ROWS = np.arange(SIZE)
Y = ROWS % 4
ALONE = Clusters.independent(SIZE)
PLANTED = ROWS % 7 == 0
WORDS = ["fog", "underwater", "thumb"]


def reader():
    """It reads one word from each of the first pixels."""
    return Scripted(WORDS, lambda x: x[:, 0, 0, : len(WORDS)])


def marked(x, seed=0, **shown):
    """Faint noise for every word, and a plain sign in some rows."""
    x = x.copy()
    x[:, 0, : len(WORDS)] = np.random.default_rng(seed).integers(8, size=(len(x), len(WORDS)))
    for word, rows in shown.items():
        x[rows, 0, WORDS.index(word)] += 40
    return x


@pytest.fixture
def world(digits):
    def of(most=1000, **shown):
        source = open_data(marked(np.full((SIZE, 28, 28), 9, np.uint8), **shown), digits.subject.medium)
        return source, Phrases.among([reader()], source.medium, 0, effort=most / 1000)

    return of


def errors(planted, seed=0):
    return np.random.default_rng(seed).random(len(planted)) < np.where(planted, 0.6, 0.05)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_group_is_named_for_what_it_shows_from_a_few_of_its_inputs(world):
    source, phrases = world(fog=PLANTED)
    assert describe(phrases, phrases.look_at(source, ROWS), PLANTED, Y, ALONE) == "in fog"
    assert phrases.reader.shown == 80


def test_a_class_or_a_few_scenes_give_no_name(world):
    source, phrases = world(underwater=Y == 1, fog=ROWS < 90)
    look = phrases.look_at(source, ROWS)
    mostly_one_class = (Y == 1) & (ROWS > 400)
    assert describe(phrases, look, mostly_one_class, 0 * Y, ALONE) == "underwater"
    assert describe(phrases, look, mostly_one_class, Y, ALONE) == ""
    assert describe(phrases, look, ROWS < 90, Y, ALONE) == "in fog"
    assert describe(phrases, look, ROWS < 90, Y, Clusters(ROWS // 30)) == ""


def test_random_groups_are_seldom_named_even_where_a_phrase_fits_every_input(world):
    source, phrases = world(fog=ROWS)
    look = phrases.look_at(source, ROWS)
    groups = np.random.default_rng(0).random((60, SIZE)) < 0.1
    assert sum(bool(describe(phrases, look, inside, Y, ALONE)) for inside in groups) <= 3


def test_a_phrase_finds_a_slice_in_a_bounded_sample_whose_rate_is_not_inflated(world):
    source, phrases = world(400, fog=PLANTED)
    wrong = errors(PLANTED)
    with notices.listening(True) as noticed:
        (found,) = in_words([], phrases, source, ROWS, Errors(wrong, Y, ALONE), 0.04)
    assert (found.source, found.description) == ("words", "in fog")
    assert PLANTED[found.rows].mean() > 0.9
    assert found.error == pytest.approx(wrong[PLANTED].mean(), abs=0.07)
    assert phrases.reader.shown <= 400 + 80
    assert "of 600" in noticed.not_checked["slices by phrases"]


def test_a_phrase_for_a_weak_class_or_for_wrong_labels_is_no_slice(world):
    source, phrases = world(underwater=Y == 1)
    mislabelled = (Y == 1) & (ROWS % 3 == 0)
    for wrong, labels in (errors(Y == 1), Y), (mislabelled, np.where(mislabelled, 2, Y)):
        assert in_words([], phrases, source, ROWS, Errors(wrong, labels, ALONE), 0.04) == []


def test_evaluate_tries_the_users_phrases_and_says_which_found_nothing(digits, tmp_path):
    x, y = (part[:SIZE] for part in digits.train)
    wrong = errors(PLANTED)
    data = marked(x, thumb=PLANTED), np.where(wrong, (y + 1 + ROWS % 9) % 10, y)
    asked = ["under a thumb", "seen underwater"]
    result = sorespot.evaluate(digits.subject, data, encoder=reader(), attribute=asked, out=tmp_path / "run")
    first = table(tmp_path / "run/slices.csv")[0]
    assert (first["source"], first["description"]) == ("words", "under a thumb")
    assert PLANTED[list(map(int, result.slices[first["name"]]))].mean() > 0.9
    assert 'confirmed for "seen underwater".' in str(result)


def test_a_slice_of_a_column_keeps_its_name_and_gains_a_description_in_diff(digits, tmp_path):
    x, y = (part[:SIZE] for part in digits.train)
    site = np.where(PLANTED, "north", "south")
    np.savez(tmp_path / "data.npz", x=marked(x, fog=PLANTED), y=y)
    lines = [f"{row},{y[row]},{site[row]}" for row in ROWS]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label,site", *lines]))

    class Fogged(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = digits.net

        def forward(self, x):
            logits = self.net(x)
            return torch.where(x[:, 0, 0, :1] > 0.1, logits.roll(1, 1), logits)

    sorespot.diff(
        digits.card,
        Fogged(),
        tmp_path / "data.npz",
        labels=tmp_path / "labels.csv",
        encoder=reader(),
        out=tmp_path / "run",
    )
    (found,) = table(tmp_path / "run/slices.csv")
    assert (found["name"], found["description"]) == ("site = north", "in fog")


def test_drift_describes_a_group_and_select_a_suspected_slice(digits, tmp_path, monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)
    x = digits.train[0][:SIZE].copy()
    x[PLANTED] //= 8
    pool = marked(x, fog=PLANTED)
    reference = marked(digits.reference[0][:300], seed=1)
    groups = sorespot.drift(digits.subject, pool, reference=reference, encoder=[digits.card, reader()]).summary[
        "groups"
    ]
    assert groups[0]["description"] == "in fog"
    sorespot.select(digits.card, pool, budget=80, encoder=reader(), out=tmp_path / "run")
    assert table(tmp_path / "run/suspected-slices.csv")[0]["description"] == "in fog"


def test_scan_hands_the_encoder_to_its_steps(digits, monkeypatch):
    given = {}

    def step(name):
        def refuse(*_, encoder=None, **__):
            given[name] = encoder
            raise InputError("not now")

        return refuse

    for name in ("check", "evaluate", "drift", "select", "estimate", "explain", "generate", "diagnose"):
        monkeypatch.setattr(sys.modules["sorespot.features.scan"], name, step(name))
    with pytest.raises(InputError, match="not now"):
        scan(digits.subject, digits.reference, pool=digits.pool[0], encoder="auto")
    assert {name for name, encoder in given.items() if encoder == "auto"} >= {"evaluate", "drift", "select", "estimate"}


def test_an_encoder_that_reads_no_texts_is_told_and_cannot_serve_an_attribute(digits):
    data = digits.reference[0][:50], digits.reference[1][:50]
    told = sorespot.evaluate(digits.card, data, task="multi-label", allow_chance=True, encoder=digits.card).summary[
        "not_checked"
    ]
    assert "reads texts" in told[f"--encoder {digits.card} in `evaluate`"]
    for encoder in (None, digits.card):
        with pytest.raises(InputError, match="`attribute` needs an encoder that reads texts"):
            sorespot.evaluate(digits.subject, data, encoder=encoder, attribute="at night")
    with pytest.raises(InputError, match="`attribute` is a phrase"):
        sorespot.evaluate(digits.subject, data, encoder=reader(), attribute=" ")
