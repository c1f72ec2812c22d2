from functools import partial
from pathlib import Path

import numpy as np
import pytest
from networks import Around

import sorespot
from sorespot.core.model.budget import Budget
from sorespot.core.model.torch_encoder import TorchEncoder
from sorespot.core.passes import table
from sorespot.core.search import steering
from sorespot.core.search.methods import SEARCHES


def test_a_killed_pass_resumes_with_the_same_result(digits, monkeypatch):
    monkeypatch.setattr(table, "MOST_BLOCK_ROWS", 100)
    pool, seen, fatal = digits.pool[0] / 255, [], [3]
    pool[5] = np.nan

    def watched(encoder, x, *more, run=TorchEncoder._run, **named):
        seen.extend([len(x)] * (len(x) > 50))
        if len(seen) in fatal:
            raise KeyboardInterrupt
        return run(encoder, x, *more, **named)

    select = partial(sorespot.select, pool=pool, method="gini")
    monkeypatch.setattr(TorchEncoder, "_run", watched)
    with pytest.raises(KeyboardInterrupt):
        select(Around(digits.net))
    fatal.clear()
    resumed = select(Around(digits.net))
    assert seen == [99, 100, 100, 100, 100]
    assert resumed.ids == select(digits.net).ids and [entry["id"] for entry in resumed.summary["skipped"]] == ["5"]
    assert select(Around(digits.net, lambda z: z.flip(1) / 9)).predicted != resumed.predicted, (
        "other code, same weights"
    )


def test_a_killed_search_resumes_with_the_same_result(digits, monkeypatch):
    seeds, searched = tuple(values[:60] for values in digits.reference), []
    monkeypatch.setattr(Budget, "passes", lambda *_: 20)

    def search(state):
        searched.append(len(state.y))
        if len(searched) == 2:
            raise KeyboardInterrupt
        steering.race(state)

    monkeypatch.setitem(SEARCHES, "race", search)
    with pytest.raises(KeyboardInterrupt):
        sorespot.generate(digits.card, seeds, eps=0.11)
    resumed = sorespot.generate(digits.card, seeds, eps=0.11)
    assert len(searched) == 4, "only the killed chunk is searched twice"
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("empty").absolute()))
    assert len(resumed.x) and np.array_equal(resumed.x, sorespot.generate(digits.card, seeds, eps=0.11).x)
