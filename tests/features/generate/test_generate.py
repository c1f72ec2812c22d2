import json
import signal
from itertools import count

import numpy as np
import pytest
import soundfile
import torch
from helpers import keys, predictions, rows_of, subject_for, tensor
from networks import Around
from PIL import Image
from torch import nn

import sorespot
from sorespot.core.search import natural, steering
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.features.generate import campaign


@pytest.mark.parametrize(
    ("method", "options", "order", "radius"),
    [
        ("auto", {"eps": 0.1}, np.inf, 25),
        ("pgd", {"eps": "25/255"}, np.inf, 25),
        ("auto", {"eps": 1.5, "norm": "l2"}, 2, 382.5),
        ("deepsensor", {"eps": 0.5}, np.inf, 127),
        ("random", {"eps": 0.5}, np.inf, 127),
        ("auto", {"natural": True}, np.inf, 255),
    ],
)
def test_every_saved_image_is_in_bounds_and_still_fails(digits, tmp_path, method, options, order, radius):
    summary = sorespot.generate(digits.card, digits.pool, method=method, limit=20, out="run", **options).summary
    rows, saved = rows_of(tmp_path / "run/tests.csv"), np.load("run/tests.npz")
    images = np.stack([Image.open(tmp_path / "run" / row["path"]) for row in rows])
    seeds = saved["seed_id"].astype(int)
    assert np.array_equal(images, saved["x"]) and np.array_equal(saved["y"], digits.pool[1][seeds])
    assert predictions(digits.net, images).tolist() == [int(row["predicted"]) for row in rows]
    assert all(row["predicted"] != row["label"] and int(row["excitable"]) >= 0 for row in rows)
    assert np.linalg.norm((images.astype(int) - digits.pool[0][seeds]).reshape(len(rows), -1), order, 1).max() <= radius
    assert (
        summary["seeds"]
        == (predictions(digits.net, digits.pool[0][:20]) == digits.pool[1][:20]).sum()
        == 20 - summary["misclassified_seeds"]
    )
    assert summary["failures"] == len({(row["seed_id"], row["predicted"]) for row in rows}) == len(rows)


@pytest.mark.parametrize("options", [{"snr": 15}, {"eps": 0.03}, {"natural": True}])
def test_every_saved_clip_keeps_its_length_and_still_fails(voices, tmp_path, options):
    sorespot.generate(voices.card, voices.folder / "reference", limit=18, out="run", **options)
    rows = rows_of(tmp_path / "run/tests.csv")
    assert len({row["label"] for row in rows}) > 1
    for row in rows:
        test, seed = (
            soundfile.read(p, dtype="float32")[0]
            for p in (f"run/{row['path']}", voices.folder / "reference" / row["seed_id"])
        )
        assert len(test) == len(seed)
        assert (
            voices.names[voices.net(torch.tensor(np.pad(test, (0, 2000 - len(test))))[None]).argmax()]
            == row["predicted"]
            != row["label"]
        )
        assert 20 * np.log10(np.linalg.norm(seed) / np.linalg.norm(test - seed)) >= options.get("snr", -99)
        assert np.abs(test - seed).max() <= options.get("eps", 2)


def test_the_race_finds_exactly_what_a_linear_model_allows():
    net, x = nn.Sequential(nn.Flatten(), nn.Linear(36, 2)), torch.randint(60, 190, (80, 1, 6, 6)) / 255
    net[1].bias.data -= net(x).mean(0).detach()
    subject = subject_for(net, 6)
    state = SearchState(subject, x, subject.predict(x), keys(80), Bound("linf", 8 / 255))
    steering.race(state)
    breakable = subject.logits(x).diff().abs()[:, 0] + 1e-3 < 8 / 255 * net[1].weight.diff(dim=0).abs().sum()
    assert 0 < breakable.sum() < 80 and torch.equal(state.found.any(1), breakable)


def test_a_thousand_classes_cost_no_more_than_ten():
    result = sorespot.generate(nn.Sequential(nn.Flatten(), nn.Linear(36, 1000)), torch.rand(4, 1, 6, 6), eps=0.1)
    assert result.summary["failures"] > 4 and result.summary["evaluations"] <= 4 * steering.RIVALS * steering.RACE_STEPS


@pytest.mark.slow
def test_guided_searches_beat_chance_and_batches_do_not_matter(digits):
    def search(method, **options):
        return sorespot.generate(digits.card, digits.reference, method=method, limit=40, **options)

    broken = {
        method: search(method, natural=True, steps=4).summary["failures"] for method in ("auto", "deepsensor", "random")
    }
    assert broken["auto"] > broken["deepsensor"] > broken["random"]
    assert search("auto", eps=0.1).summary["failures"] > search("pgd", eps=0.1).summary["failures"]
    assert np.array_equal(
        search("random", natural=True, steps=2, batch_size=33).x, search("random", natural=True, steps=2).x
    )


def test_shrinking_leaves_a_milder_failure_in_words(digits):
    x = tensor(digits.reference[0][:20])
    state = SearchState(digits.subject, x, digits.subject.predict(x), keys(20), Bound("natural"))
    natural.climb(state)
    found = dict(state.finds)
    natural.shrink(state)
    assert all((state.finds[pair].position.abs() <= find.position.abs() + 1e-6).all() for pair, find in found.items())
    assert sum(f.position.abs().sum() for f in state.finds.values()) < 0.8 * sum(
        f.position.abs().sum() for f in found.values()
    )
    assert state.space.describe(torch.tensor([0, 0, -0.7, 0, 0, -0.4])) == "rotated 7° clockwise, 12% darker"


def test_masked_gradients_fall_back_on_the_swarm(digits):
    misleading = Around(digits.net, before=lambda x: 2 * x.detach() - x)
    summary = sorespot.generate(misleading, digits.pool[0][:8], eps=0.1).summary
    assert summary["search"] == "swarm" and "masked" in summary["warnings"][0] and summary["unlabelled_seeds"] == 8


def test_the_neurons_of_a_group_are_real_causes(digits):
    groups = sorespot.generate(digits.card, digits.reference, eps=0.1, limit=200).summary["causes"]
    checks = [group["undone"] for group in groups if group["undone"]]
    undone = {key: sum(check[key] * check["tests"] for check in checks) for key in ("excitable", "random")}
    assert len(groups) > 1 and undone["excitable"] > 1.5 * undone["random"]


def test_ctrl_c_keeps_what_was_found(digits, cli, monkeypatch, tmp_path):
    offer, calls = SearchState.offer, count()

    def interrupted(*arguments):
        offer(*arguments)
        if next(calls) == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(SearchState, "offer", interrupted)
    arguments = (
        "generate",
        digits.card,
        digits.folder / "reference.npz",
        "--eps",
        "31/255",
        "--limit",
        "150",
        "--json",
    )
    partial = json.loads(cli(*arguments, "--out", "run", status=130).stdout)
    whole = json.loads(cli(*arguments).stdout)
    assert (partial["status"], whole["status"]) == ("partial", "complete")
    assert 0 < len(rows_of(tmp_path / "run/tests.csv")) == partial["failures"] < whole["failures"]


def test_a_time_limit_and_an_empty_result(digits):
    assert sorespot.generate(digits.card, digits.pool, time_limit=1e-9, out="late").summary["status"] == "partial"
    x = digits.pool[0][:5]
    wrong = sorespot.generate(digits.card, (x, (predictions(digits.net, x) + 1) % 10), out="none").summary
    assert (wrong["seeds"], wrong["failures"], wrong["status"]) == (0, 0, "complete")


def test_finished_chunks_are_not_searched_again(digits, monkeypatch):
    def generate(**options):
        return sorespot.generate(digits.card, digits.fresh, eps="9/255", limit=600, **options)

    search, calls = campaign._search_chunk, []

    def dying(*arguments):
        calls.append(arguments[-1][0])
        if len(calls) == 2:
            raise SystemExit
        return search(*arguments)

    monkeypatch.setattr(campaign, "_search_chunk", dying)
    with pytest.raises(SystemExit):
        generate()
    resumed = generate()
    assert calls.count(calls[0]) == 1 and calls.count(calls[1]) == 2
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/nowhere")
    assert np.array_equal(resumed.x, generate().x)


def test_only_labelled_seeds_are_called_correct(digits, tmp_path):
    x, y = digits.pool
    for name, seeds in {"labelled": (x, y), "bare": x}.items():
        sorespot.generate(digits.card, seeds, eps=0.2, limit=4, out=name)
        assert ("correctly classified" in (tmp_path / name / "report.html").read_text()) == (name == "labelled")
