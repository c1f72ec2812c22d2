import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from networks import Around

import sorespot
from sorespot.generation import steering
from sorespot.generation.methods import SEARCHES
from sorespot.model import Recipe, Subject
from sorespot.passes import Runner, runner
from sorespot.passes.cluster import on_cluster

# Python runs this in every process that Ray starts.
LOOPBACK_ONLY = """
import socket, sys

OWN = (None, "127.0.0.1", "::1", "localhost", socket.gethostname())

def guard(event, arguments):
    host = None
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in OWN:
        with open(__file__ + ".refused", "a") as log:
            print(host, file=log)
        raise ConnectionRefusedError(host)

sys.addaudithook(guard)
"""


def test_a_killed_pass_resumes_with_the_same_result(digits, monkeypatch):
    monkeypatch.setattr(runner, "MOST_CHUNK_ROWS", 100)
    pool, seen, fatal = digits.pool[0] / 255, [], [3]
    pool[5] = np.nan

    def watched(x):
        seen.extend([len(x)] * (len(x) > 50))
        if len(seen) in fatal:
            raise KeyboardInterrupt
        return x

    select = partial(sorespot.select, pool=pool, method="gini")
    with pytest.raises(KeyboardInterrupt):
        select(Around(digits.net, before=watched))
    fatal.clear()
    resumed = select(Around(digits.net, before=watched))
    assert seen == [99, 100, 100, 100, 100]
    assert resumed.ids == select(digits.net).ids and [entry["id"] for entry in resumed.summary["skipped"]] == ["5"]
    assert select(Around(digits.net, lambda z: z.flip(1) / 9)).predicted != resumed.predicted, (
        "other code, same weights"
    )


def test_a_killed_search_resumes_with_the_same_result(digits, monkeypatch):
    seeds, searched = tuple(values[:60] for values in digits.reference), []
    monkeypatch.setattr(Subject, "passes_in", lambda *_: 20)

    def search(hunt):
        searched.append(len(hunt.y))
        if len(searched) == 2:
            raise KeyboardInterrupt
        steering.race(hunt)

    monkeypatch.setitem(SEARCHES, "race", search)
    with pytest.raises(KeyboardInterrupt):
        sorespot.generate(digits.card, seeds, eps=0.11)
    resumed = sorespot.generate(digits.card, seeds, eps=0.11)
    assert len(searched) == 4, "only the killed chunk is searched twice"
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("empty").absolute()))
    assert len(resumed.x) and np.array_equal(resumed.x, sorespot.generate(digits.card, seeds, eps=0.11).x)


@pytest.mark.filterwarnings("ignore")
def test_ray_stays_on_loopback_and_gives_the_same_results_even_if_a_worker_dies(digits, tmp_path, monkeypatch):
    recipe, pool, grave = Recipe(digits.card), digits.folder / "pool.npz", tmp_path / "died"
    mortal = {"model": f"{digits.folder}/networks.py:Mortal", "arguments": {"home": os.getpid(), "grave": str(grave)}}
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def results(**options):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{len(options)}"))
        picked = sorespot.select(digits.card, pool, budget=50, card=mortal, **options)
        tests = sorespot.generate(digits.card, pool, eps=0.1, limit=30, **options)
        return set(picked.ids), list(zip(tests.seed_ids, tests.predicted))

    with on_cluster(Runner(recipe.build()), recipe, "local") as cluster:
        assert [node["NodeManagerAddress"] for node in cluster.workers.ray.nodes()] == ["127.0.0.1"]
        assert cluster.workers.workers >= 2
        assert results(ray="local") == results()
    assert grave.exists()
    assert [log.read_text() for log in tmp_path.glob("*.refused")] == []
