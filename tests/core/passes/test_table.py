from collections import Counter
from itertools import pairwise
from queue import Queue

import numpy as np
import pytest
import torch
from helpers import tensor
from networks import Around

import sorespot
from sorespot.core import notices
from sorespot.core.data import open_data
from sorespot.core.model.budget import Budget
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.passes import Runner, table


def test_select_estimate_and_replay_run_each_input_once(digits, monkeypatch):
    x, y = (values[100:200] for values in digits.pool)
    reference, passes = tuple(values[:50] for values in digits.reference), Counter()

    def counted(encoder, batch, *more, run=TorchEncoder._run, **named):
        passes.update(row.numpy().tobytes() for row in batch.detach())
        return run(encoder, batch, *more, **named)

    monkeypatch.setattr(TorchEncoder, "_run", counted)
    net = Around(digits.net)
    # Other changes may leave a digit as it is, and would be counted as the digit.
    card = {"mutations": dict.fromkeys(digits.subject.medium.changes.keys() - {"rotate", "noise"}, False)}
    picks = sorespot.select(net, (x, y), reference=reference, audit=20, out="run", card=card)
    answers = {sample: y[int(sample)] for sample in picks.audit_ids}
    sorespot.estimate(net, (x, y), reference=reference, from_=picks, labels=answers, card=card)
    sorespot.replay(net, (x, y), card=card)
    again = {
        str(at)
        for at, row in enumerate(tensor(np.concatenate([x, reference[0]])))
        if passes[row.numpy().tobytes()] != 1
    }
    assert again <= set(picks.ids)  # for their heat maps


@pytest.mark.parametrize("seed", range(3))
def test_any_rows_in_any_turn_give_the_models_own_outputs(digits, monkeypatch, tmp_path, seed):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(table, "MOST_BLOCK_ROWS", 64)
    runner, generator = Runner(digits.subject, cached=True), np.random.default_rng(seed)
    for column in generator.choice(["logits", "embedding", "neurons"], 8).tolist():
        rows = np.sort(generator.choice(400, generator.integers(1, 200), replace=False))
        seen = runner.read(open_data(digits.pool, digits.subject.medium), rows, column)
        assert torch.allclose(seen.logits, digits.net(tensor(digits.pool[0][rows])), atol=1e-4)
        assert column != "embedding" or torch.allclose(digits.net.fc2(seen.values), seen.logits, atol=1e-4)


def test_the_budget_records_each_cut():
    budget = Budget(input_values=2**18, pass_values=10, values_a_second=1000)
    with notices.listening(quiet=True) as noticed:
        assert budget.inputs("whole", 50, 1) == 50 and budget.allows("cheap", 100, 1, effort=1)
        assert budget.inputs("slow", 50, 1, each=4) == 25 and budget.inputs("large", 50, megabytes=30) == 30
        assert not budget.allows("dear", 250, 1, effort=1)
    assert list(noticed.not_checked) == ["slow", "large", "dear"] and "--effort 3" in noticed.not_checked["dear"]


def test_the_next_batch_is_decoded_while_the_model_runs(digits):
    source, decoded = open_data(digits.pool[0], digits.subject.medium), Queue()
    read = source.read
    source.read = lambda rows: decoded.put(len(rows)) or read(rows)
    batches = source.batches(np.arange(50), 16, first=4)
    assert len(next(batches).rows) == 4 and [decoded.get(timeout=60) for _ in range(2)] == [4, 8]
    assert [batch.rows.tolist() for batch in batches] == [list(range(*ends)) for ends in pairwise((4, 12, 28, 44, 50))]
