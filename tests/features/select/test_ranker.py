import numpy as np
import pytest
import torch
from helpers import fill_in, predictions, rows_of

import sorespot
from sorespot.core.data.classes import Classes
from sorespot.features.select import with_mutants
from sorespot.features.select.stacking import stacked
from sorespot.tasks.classification.head import ClassHead


def faults(digits, result):
    rows = list(map(int, result.ids))
    return int((predictions(digits.net, digits.pool[0][rows]) != digits.pool[1][rows]).sum())


@pytest.mark.parametrize("size", [600, pytest.param(100, marks=pytest.mark.slow), 0])
def test_auto_beats_gini_on_a_shifted_pool(digits, size):
    reference = tuple(values[:size] for values in digits.reference) if size else None
    result = sorespot.select(digits.card, digits.pool[0], budget=40, reference=reference)
    assert (
        faults(digits, result)
        >= faults(digits, sorespot.select(digits.card, digits.pool[0], budget=40, method="gini")) + 3
    )
    assert all(0 <= score <= 1 for score in result.scores)
    assert (
        np.mean([guess == str(digits.pool[1][int(sample)]) for sample, guess in zip(result.ids, result.suspected)])
        > 0.5
    )


def test_a_later_round_skips_answers_and_reads_the_cache(digits, tmp_path, monkeypatch):
    options = {"budget": 30, "reference": digits.reference}
    first = sorespot.select(digits.card, digits.pool[0], out="first", **options)
    fill_in(tmp_path / "first/selection.csv", lambda sample: digits.pool[1][int(sample)])
    monkeypatch.setattr(with_mutants, "_measured", lambda *_: pytest.fail("it looked again"))
    second = sorespot.select(digits.card, digits.pool[0], labels="first/selection.csv", out="second", **options)
    assert len(set(first.ids + second.ids)) == 60
    assert sorespot.replay(digits.card, "second/labelled.csv").summary["failed"] == faults(digits, first)
    assert len(rows_of(tmp_path / "second/labelled.csv")) == 30


def test_an_answer_speaks_for_its_neighbours():
    level = torch.full((20, 2), 0.5).log()
    signals = with_mutants.MutantSignals(
        head=ClassHead(Classes("ab")),
        log_p=level,
        log_q=level,
        pool_size=20,
        close=torch.arange(20),
        hidden=torch.eye(2).repeat_interleave(10, 0),
        trust=1,
    )
    y = torch.full((20,), -1)
    y[:3] = 1
    y[10:13] = 0
    second = stacked([(signals, 1)], (), y).logits.softmax(1)[:, 1]
    assert second[5] > 0.7 and second[15] < 0.3


@pytest.mark.slow
def test_a_burst_of_frames_does_not_use_up_the_budget(digits):
    worst = int(sorespot.select(digits.card, digits.pool[0], budget=1, reference=digits.reference).ids[0])
    burst = (digits.pool[0][worst] + np.random.default_rng(0).normal(0, 4, (60, 28, 28))).clip(0, 255).astype(np.uint8)
    result = sorespot.select(
        digits.card, np.concatenate([digits.pool[0], burst]), budget=80, reference=digits.reference
    )
    assert sum(int(sample) >= 400 or int(sample) == worst for sample in result.ids) == 1


@pytest.mark.parametrize("size", [1, 2, 12])
def test_tiny_pools(digits, size):
    assert len(sorespot.select(digits.card, digits.pool[0][:size], budget=5).ids) == min(size, 5)
