import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from networks import Around

import sorespot
from sorespot.data import open_data
from sorespot.model import Recipe
from sorespot.passes import Runner, each_batch, joined, runner
from sorespot.passes.cluster import on_cluster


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


@pytest.mark.filterwarnings("ignore")
def test_ray_gives_the_same_results_even_if_a_worker_dies(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "MOST_CHUNK_ROWS", 100)
    marker, recipe, pool = tmp_path / "died", Recipe(digits.card), digits.folder / "pool.npz"

    def logits_or_death(subject, x, keys):
        if len(x) == 40 and not marker.exists():
            Path(marker).touch()
            os._exit(1)
        return {"logits": subject.logits(x)}

    def selections(**options):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{len(options)}"))
        picked = sorespot.select(digits.card, pool, budget=50, **options)
        return picked.ids, sorespot.generate(digits.card, pool, eps=0.1, limit=30, **options).x.tolist()

    alone, source = Runner(recipe.build()), open_data(pool, digits.subject.medium)
    with on_cluster(alone, recipe, "local") as cluster:
        assert [node["NodeManagerAddress"] for node in cluster.workers.ray.nodes()] == [
            "127.0.0.1"
        ] and cluster.workers.workers >= 2
        records = joined(list(cluster.chunks(source, each_batch(logits_or_death, 0), "test", np.arange(340), 100)))
        (ids, tests), (expected_ids, expected_tests) = selections(ray="local"), selections()
    assert marker.exists()
    assert np.allclose(records["logits"], digits.subject.logits(source.read(np.arange(340)).x), atol=1e-4)
    assert set(ids) == set(expected_ids) and len(tests) == len(expected_tests)
