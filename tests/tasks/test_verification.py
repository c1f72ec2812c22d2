"""An embedding model through every command. Its "speakers" are patterns, and each input is one of them with noise."""

import copy
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
from helpers import rows_of, subject_for
from PIL import Image
from sklearn.metrics import roc_curve
from torch import nn

import sorespot
from sorespot.core.data import open_data
from sorespot.core.encoders import Pretrained
from sorespot.tasks.verification.trials import speakers_of

TASK = {"task": "verification"}


class Counting(nn.Sequential):
    seen = 0

    def forward(self, x):
        self.seen += len(x)
        return super().forward(x)


@pytest.fixture(scope="module")
def faces():
    torch.manual_seed(0)
    generator, y = np.random.default_rng(0), np.arange(240) // 6
    x = (128 + 30 * generator.normal(size=(40, 8, 8))[y] + 28 * generator.normal(size=(240, 8, 8))).clip(0, 255)
    x, net = x.astype(np.uint8), Counting(nn.Flatten(), nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 48, bias=False))
    net[1].bias.data = -net[1].weight.data.sum(1) / 2

    def cosines(first, second):
        return F.cosine_similarity(*(net(torch.as_tensor(v)[:, None] / 255) for v in (first, second))).detach().numpy()

    a, b = np.triu_indices(240, 1)
    kept = generator.permutation(np.flatnonzero((y[a] == y[b]) | (generator.random(len(a)) < 0.03)))
    a, b, same = a[kept], b[kept], y[a[kept]] == y[b[kept]]
    trials, scores = list(zip(same.astype(int), a, b)), cosines(x[a], x[b])
    card = TASK | {"threshold": 0.3}
    return SimpleNamespace(net=net, x=x, y=y, trials=trials, same=same, scores=scores, cosines=cosines, card=card)


def test_a_scan_reports_misfiled_speakers(faces):
    y = np.where(np.arange(240) % 30 == 0, (faces.y + 7) % 40, faces.y)
    result = sorespot.scan(faces.net, (faces.x, y), card=faces.card, effort=0.01)
    assert [finding["kind"] for finding in result.summary["findings"]] == ["label-noise"]


def test_the_measures_equal_an_independent_computation(faces, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # passes are counted
    data = {"x": faces.x, "y": faces.y, "side": np.where(faces.y < 20, "left", "right")}
    faces.net.seen = 0
    result = sorespot.evaluate(faces.net, data, card=TASK, trials=faces.trials, far="2%", by="side", out="run")
    assert 240 <= faces.net.seen < 300  # once each, and some probes
    accepts, hits, thresholds = roc_curve(faces.same, faces.scores, drop_intermediate=False)
    at, summary = np.abs(1 - hits - accepts).argmin(), result.summary
    assert summary["eer"] == pytest.approx((accepts[at] + 1 - hits[at]) / 2, abs=1e-3)
    assert summary["eer_low"] < summary["eer"] < summary["eer_high"]
    assert thresholds[at + 1] < summary["threshold"] == summary["threshold_in_use"] < thresholds[at]
    assert summary["min_dcf"] == pytest.approx((0.01 * (1 - hits) + 0.99 * accepts).min() / 0.01)
    assert result.accuracy == ((faces.scores > summary["threshold"]) == faces.same).mean()
    (chosen,) = (c for c in summary["thresholds"] if c["for"].endswith(" 2%"))
    assert (faces.scores[faces.same] > chosen["threshold"]).mean() == hits[accepts <= 0.02].max()
    assert summary["impostors"]["closest"] > 2 * summary["impostors"]["at_random"]
    rows = rows_of("run/predictions.csv")
    assert [row["id"] for row in rows] == [f"{a} {b}" for _, a, b in faces.trials]
    assert [float(row["score"]) for row in rows] == pytest.approx(faces.scores, abs=1e-5)
    assert {row["value"] for row in rows_of("run/groups.csv")} == {"left", "right", "left / right"}


@pytest.fixture
def folder(faces):
    for row in range(12):
        Path(f"data/p {faces.y[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(faces.x[row]).save(f"data/p {faces.y[row]}/{row}.png")


@pytest.mark.parametrize(
    "text",
    [
        "1 p 0/0.png p 0/1.png\n0 p 0/0.png p 1/7.png\n",
        "My trials\r\n\r\np 0/0\tp 0/1\tTarget\r\np 0/0\tp 1/7\tnontarget",
        'label;enrol;test\n1;"P 0\\0.PNG";./p 0/1.png\n;;\n0;p 0/0.png;p 1/7.png\n0;p 0/0.png;p 1/7.png',
        "1,p 0/0.png,p 0/1.png,checked\n0,p 0/0.png,p 1/7.png,odd",
        "data/p 0/0.png,data/p 0/1.png\ndata/p 0/0.png,data/p 1/7.png",
    ],
)
def test_lists_as_people_save_them(faces, folder, text):
    Path("trials.txt").write_text(text)
    sorespot.replay(faces.net, "data", card=faces.card, trials="trials.txt", out="run")
    expected = [("p 0/0.png p 0/1.png", "same"), ("p 0/0.png p 1/7.png", "different")]
    assert [(row["id"], row["label"]) for row in rows_of("run/results.csv")] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 1\n0 0 999", 'line 2: "999" is not in|line 2: not a trial'),
        ("1 5 777\n0 0 7", "line 1"),
        ("1 2 3\n0 2 3", "two answers"),
        ("#DIV/0!,0,1\n0,0,7", "line 1"),
        ("", "no trials"),
    ],
)
def test_a_bad_list_is_refused(faces, text, cause):
    Path("trials.txt").write_text(text)
    with pytest.raises(sorespot.InputError, match=cause):
        sorespot.evaluate(faces.net, faces.x, card=TASK, trials="trials.txt")


def test_drawn_trials_and_an_unreadable_input(faces, folder):
    Path("data/p 1/8.png").write_text("broken")
    result = sorespot.evaluate(faces.net, "data", card=TASK, out="run")
    rows = rows_of("run/predictions.csv")
    assert all((row["id"].count("p 0") != 1) == (row["label"] == "same") for row in rows)
    assert sum(row["label"] == "same" for row in rows) == 15 + 15
    assert all((row["predicted"] == "") == ("8.png" in row["id"]) for row in rows)
    assert result.summary["skipped"] and all("8.png" in entry["reason"] for entry in result.summary["skipped"])


def test_select_and_estimate(faces):
    with pytest.raises(sorespot.InputError, match="has no threshold"):
        sorespot.select(faces.net, (faces.x, faces.y), card=TASK, trials=faces.trials)
    truth = {f"{a} {b}": "same" if same else "different" for same, a, b in faces.trials}
    wrong = dict(zip(truth, (faces.scores > 0.3) != faces.same))
    options = {"card": faces.card, "trials": [trial[1:] for trial in faces.trials]}
    picks = sorespot.select(faces.net, faces.x, **options, budget=30, audit=100, out="picks")
    nearest = sorespot.select(faces.net, faces.x, **options, budget=30, method="margin")
    assert set(nearest.ids) == {list(truth)[at] for at in np.abs(faces.scores - 0.3).argsort()[:30]}
    assert sum(map(wrong.get, picks.ids)) > sum(map(wrong.get, nearest.ids)) + 5
    told = sorespot.select(faces.net, (faces.x, faces.y), card=faces.card, trials=faces.trials, budget=30, audit=100)
    assert told.ids == picks.ids
    answers = {sample: truth[sample] for sample in picks.audit_ids}
    estimate = sorespot.estimate(faces.net, faces.x, **options, from_=picks, labels=answers)
    assert estimate.low < 1 - np.mean(list(wrong.values())) < estimate.high
    sorespot.select(faces.net, faces.x, **options, budget=1, labels=answers, out="again")
    assert set(sorespot.replay(faces.net, "again/labelled.csv", card=faces.card).failed) == set(
        filter(wrong.get, answers)
    )


class Noise(Pretrained):
    key = None

    def _embed(self, medium, x, lengths):
        return torch.randn(len(x), 64)


def test_the_reference_and_the_answers_set_the_weight_of_an_encoder(faces):
    """The model sees a quarter of each picture, and the good encoder all of it."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 16))
    net[1].weight.data = torch.eye(16, 64)
    net[1].bias.data.fill_(-0.5)
    points = F.normalize(net(torch.tensor(faces.x) / 255)).detach()
    trials = [trial for trial in faces.trials if min(trial[1:]) >= 90]
    truth = {f"{a} {b}": "same" if same else "different" for same, a, b in trials}
    wrong = {f"{a} {b}" for same, a, b in trials if (points[a] @ points[b] > 0.3) != same}
    model = subject_for(net, 8, **faces.card)

    def errors_found(encoder, **evidence):
        picks = sorespot.select(model, faces.x, trials=[t[1:] for t in trials], budget=80, encoder=encoder, **evidence)
        return len(wrong.intersection(picks.ids))

    for evidence in ({"reference": (faces.x[:90], faces.y[:90])}, {"labels": dict(list(truth.items())[:200])}):
        alone = errors_found(None, **evidence)
        assert errors_found(nn.Flatten(), **evidence) > alone + 10
        assert errors_found(Noise("noise"), **evidence) >= alone - 3


def test_a_second_opinion_judges_a_trial_by_its_own_cosine(faces):
    """The model as its own encoder is fooled by the same tests."""
    options = {"card": faces.card, "limit": 20, "eps": 0.3}
    itself, noise = (
        sorespot.generate(faces.net, (faces.x, faces.y), encoder=e, **options) for e in (faces.net, Noise(""))
    )
    assert len(itself.unrecognised) > 0.6 * len(itself.ids) > 0 and noise.summary["second_opinion"] is None


@pytest.mark.parametrize("options", [{"eps": 0.1}, {"eps": 0.3, "method": "deepsensor"}, {"natural": True}])
def test_generated_tests_fail_from_their_files_alone(faces, options):
    tests = sorespot.generate(faces.net, (faces.x, faces.y), card=TASK, limit=20, out="suite", **options)
    summary, rows = tests.summary, rows_of("suite/tests.csv")
    assert max(summary["same_seeds"], summary["different_seeds"]) <= 10
    assert summary["false_accepts"] + summary["false_rejects"] == len(rows) > 0
    changed, against = (np.stack([Image.open(f"suite/{row[key]}") for row in rows]) for key in ("path", "against_path"))
    assert np.array_equal(against, faces.x[[int(row["against"]) for row in rows]])
    assert np.abs(changed - faces.x[list(map(int, tests.seed_ids))].astype(int)).max() <= 255 * options.get("eps", 1)
    accepted = faces.cosines(changed, against) > summary["threshold_in_use"]
    assert accepted.tolist() == [row["predicted"] == "same" for row in rows]
    assert accepted.tolist() == [faces.y[int(row["seed_id"])] != faces.y[int(row["against"])] for row in rows]
    for suite in ("suite", "suite/tests.npz"):
        assert sorespot.replay(faces.net, suite, card=TASK).failed == tests.ids


def test_diagnose_finds_misfiled_inputs(faces):
    y = faces.y.copy()
    y[::30] = (y[::30] + 7) % 40
    result = sorespot.diagnose(faces.net, (faces.x, y), card=TASK, out="run")
    assert [finding.kind for finding in result.findings] == ["label-noise"]
    assert sum(int(sample) % 30 == 0 for sample in result.suspects[:8]) >= 7
    assert "backdoor" in result.summary["not_checked"]
    assert not sorespot.diagnose(faces.net, (faces.x, faces.y), card=TASK).findings


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.out = nn.GRU(41, 12, batch_first=True), nn.Linear(12, 8)

    def forward(self, wave):
        embedding = self.out(self.gru(torch.fft.rfft(wave.unfold(1, 80, 80)[:, :10]).abs())[1][-1])
        return embedding - self.out.bias


def test_a_recurrent_voice_model(voices):
    net, data = Listener(), voices.folder / "reference"
    options = {"card": TASK | {"threshold": 0.97}, "sample_rate": 4000, "seconds": 0.5}
    tests = sorespot.generate(net, data, **options, limit=10, snr=15, out="suite")
    assert tests.ids
    for row in rows_of("suite/tests.csv"):
        seed, test = (soundfile.read(path)[0] for path in (data / row["seed_id"], f"suite/{row['path']}"))
        assert 10 * np.log10(np.square(seed).sum() / np.square(test - seed).sum()) >= 15
    excitable = sorespot.neurons(net, data, **options, kind="excitable", limit=4).rows
    assert "gru" in excitable[0].layer and excitable[0].score > 0
    sorespot.select(net, voices.folder / "pool", **options, budget=2, out="picks")
    page = json.loads(Path("picks/label/selection-001.html").read_text().split('id="page">')[1].split("</script>")[0])
    first, second = (view["sound"] for view in page["items"][0]["views"])
    assert page["classes"] == ["different", "same"] and first != second and min(len(first), len(second)) > 1000


def test_diff(faces):
    new = copy.deepcopy(faces.net)
    new[3].weight.data[8:] = 0
    result = sorespot.diff(faces.net, new, faces.x, card=faces.card, trials=faces.trials, out="run")
    after = sorespot.evaluate(new, faces.x, card=faces.card, trials=faces.trials).accuracy
    assert result.change == pytest.approx(after - ((faces.scores > 0.3) == faces.same).mean())
    assert (result.verdict, next(iter(result.layers))) == ("worse", "3")
    asked = sorespot.diff(faces.net, new, faces.x, card=faces.card, trials=[trial[1:] for trial in faces.trials])
    assert set(asked.to_label) == {*result.fixed, *result.regressed}


def test_speakers_are_numbered_as_they_come(faces):
    """Trials are drawn by those numbers, and every process must draw the same."""
    for name in "abcdefgh":
        Path(name).mkdir()
        Image.fromarray(faces.x[0]).save(f"{name}/0.png")
    assert speakers_of(open_data(".", subject_for(faces.net, 8, **TASK).embedder.medium))[1] == list("abcdefgh")


def test_the_one_changed_layer_of_an_embedding_model_gets_all_the_blame(faces):
    new = copy.deepcopy(faces.net)
    new[3].weight.data = new[3].weight.data.roll(1, 0) * torch.linspace(0, 1, 48)[:, None] ** 4
    result = sorespot.diff(faces.net, new, (faces.x, faces.y), card=faces.card, trials=faces.trials)
    assert result.layers == pytest.approx({"3": 1, "1": 0}, abs=1e-3)
