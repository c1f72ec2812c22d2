"""Lists of trials in their public forms, and clips that hold no speech. A speaker here is a pitch."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import torch.nn.functional as F
from helpers import rows_of
from sklearn.metrics import roc_curve

import sorespot
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.tasks.verification.trial_lists import read_trials

RATE, SPEAKERS, EACH = 2000, 12, 4
WHO = np.arange(SPEAKERS * EACH) // EACH
WAVES = 0.1 * np.sin(np.arange(RATE) * (0.3 + 0.2 * WHO[:, None]))
WAVES = (WAVES + np.random.default_rng(0).normal(0, 0.25, WAVES.shape)).clip(-1, 1).astype(np.float32)
PAIRS = [
    (int(WHO[a] == WHO[b]), a, b) for a, b in combinations(range(len(WHO)), 2) if WHO[a] == WHO[b] or (a + b) % 5 == 0
]


class Spectrum(torch.nn.Module):
    def forward(self, x):
        bands = F.avg_pool1d(torch.fft.rfft(x).abs()[:, None], 20)[:, 0]
        return bands - bands.mean(1, keepdim=True) + 1e-6


def model(**audio):
    card = {"task": "verification", "threshold": 0.3, "audio": {"sample_rate": RATE, "seconds": 1} | audio}
    return Recipe(Spectrum(), card, "cpu").build()


def saved(name="clips/id{who}/video/{row:05}.flac", waves=WAVES):
    names = [name.format(who=WHO[row], row=row) for row in range(len(WHO))]
    for path, wave in zip(names, waves):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, wave, RATE)
    return [path.removeprefix("clips/") for path in names]


def read(lines, clips="clips"):
    Path("list.txt").write_text("\n".join(lines))
    trials = read_trials("list.txt", open_data(clips, model().embedder.medium))[0]
    rows = [int(Path(name).stem[-4:]) for name in trials.clips.ids]
    return [(answer, rows[a], rows[b]) for answer, (a, b) in zip(trials.labels().tolist(), trials.pairs.tolist())]


def kaldi(name):
    return name.removesuffix(".flac").replace("/", "-")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ([], lambda n, y, a, b: f"{kaldi(a)} {kaldi(b)} {'target' if y else 'nontarget'}"),
        (
            ["modelid\tsegmentid\tside\ttargettype"],
            lambda n, y, a, b: f"{a[-10:-5]}\t{b[-10:-5]}\ta\t{'non' * (1 - y)}target",
        ),
        ([], lambda n, y, a, b: f"{2 * y - 1} {a} {b}"),
        (["a;b;Same?"], lambda n, y, a, b: f"{a};{b};{'Yes' if y else 'No'}"),
        ([",label,enrol,test"], lambda n, y, a, b: f"{n},{y},{a},{b}"),
        (["test,enrol,label"], lambda n, y, a, b: f"{b},{a},{y:.3e}"),
        ([",0,1,2"], lambda n, y, a, b: f"{3 * n},{a},{b},{y}"),
        ([], lambda n, y, a, b: f"{y} {a} {b}".replace(".flac", ".wav")),
    ],
)
def test_each_public_form_gives_the_same_trials(header, line):
    names = saved()
    assert read([*header, *(line(n, y, names[a], names[b]) for n, (y, a, b) in enumerate(PAIRS))]) == PAIRS


def test_lfws_pairs():
    saved("clips/P_{who}/P_{who}_{row:04}.wav")
    lines = [f"P_{WHO[a]}\t{a}\t{b}" if y else f"P_{WHO[a]}\t{a}\tP_{WHO[b]}\t{b}" for y, a, b in PAIRS]
    assert read(["10\t300", *lines]) == PAIRS


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["1 {0} {1}", "0 {1} {0}"], "two answers"),
        (["gone.wav lost.wav", "{0} {1}"], 'line 1: "gone.wav" is not in'),
        (["id7/video/00099 id7/video/00098", "{0} {1}"], 'line 1: "id7/video/00099" is not in'),
        (["1 {0} {1}", "0 {0} {9}", "-1 {1} {9}"], "answers 0 and -1"),
        (["1 {0} {1}", "1 {0} {2}", "2 {1} {9}"], 'line 3: "2" is not an answer'),
        (["1 id0 {0}", "1 id0 {1}", "1 id0 {2}", "1 id0 {3}"], "none is left to enrol"),
    ],
)
def test_a_doubtful_list_names_its_cause(lines, cause):
    names = saved()
    with pytest.raises(sorespot.InputError, match=cause):
        read([line.format(*names) for line in lines])


def test_a_clip_against_itself_is_left_out_and_named():
    result = sorespot.evaluate(model(), WAVES, trials=[*PAIRS, (1, 5, 5)])
    assert result.summary["inputs"] == len(PAIRS) and "against itself" in result.summary["warnings"][0]


@pytest.mark.parametrize("data", [WAVES, (WAVES, WHO)])
def test_reversed_answers_are_refused_unless_they_are_words(data):
    with pytest.raises(sorespot.InputError, match="0 seems to mean the same"):
        sorespot.evaluate(model(), data, trials=[(1 - y, a, b) for y, a, b in PAIRS])
    assert (
        sorespot.evaluate(model(), data, trials=[(a, b, "non" * y + "target") for y, a, b in PAIRS]).summary["eer"]
        > 0.8
    )


def test_folders_of_enrolled_and_tested_clips_are_no_speakers():
    for folder in ("first", "second"):
        saved(f"clips/{folder}/{{row}}.wav", WAVES if folder == "first" else np.roll(WAVES, 1, 0))
    trials = [(int(WHO[a] == WHO[b - 1]), f"first/{a}", f"second/{b}") for a in range(0, 48, 4) for b in range(48)]
    summary = sorespot.evaluate(model(), "clips", trials=trials).summary
    assert summary["speakers"] == SPEAKERS and summary["eer_high"] > summary["eer_low"]


def test_speakers_may_come_from_a_table():
    pd.DataFrame({"file": saved("clips/{row}.wav"), "speaker": WHO}).to_csv("who.csv", index=False)
    summary = sorespot.evaluate(model(), "clips", labels="who.csv").summary
    assert summary["speakers"] == SPEAKERS and summary["eer"] < 0.1 and "trials" not in summary["not_checked"]
    assert sorespot.diff(model(), model(crop="center"), "clips", labels="who.csv").summary["old"]["accuracy"] > 0.8


@pytest.mark.parametrize("form", ["commas", "speaker", "lists"])
def test_an_enrolled_speaker_is_the_mean_of_their_clips(form):
    names = saved()
    enrolled = {"commas": ",".join, "speaker": lambda own: own[0].partition("/")[0], "lists": list}[form]
    trials = [(int(a == b), enrolled(names[4 * a : 4 * a + 3]), names[4 * b + 3]) for a in range(12) for b in range(12)]
    sorespot.evaluate(model(), "clips", trials=trials, out="run")
    points = F.normalize(Spectrum()(torch.from_numpy(WAVES))).view(12, 4, -1)
    wanted = (F.normalize(points[:, :3].mean(1)) @ points[:, 3].T).flatten()
    assert [float(row["score"]) for row in rows_of("run/predictions.csv")] == pytest.approx(wanted.tolist(), abs=1e-3)
    assert sorespot.diff(model(), model(crop="center"), "clips", trials=trials).change == 0
    assert len(sorespot.select(model(), "clips", trials=trials, budget=5, out="picks").ids) == 5
    with pytest.raises(sorespot.InputError, match="generate needs one clip on each side"):
        sorespot.generate(model(), "clips", trials=trials)


@pytest.mark.parametrize("prior", [0.05, 0.5])
def test_min_dcf_at_another_prior(prior):
    summary = sorespot.evaluate(model(), WAVES, trials=PAIRS, target_prior=prior, out="run").summary
    alarms, hits, _ = roc_curve([y for y, _, _ in PAIRS], [float(r["score"]) for r in rows_of("run/predictions.csv")])
    assert 0 < summary["min_dcf"] == pytest.approx((prior * (1 - hits) + (1 - prior) * alarms).min() / prior)


@pytest.mark.parametrize("empty", [np.zeros(RATE), np.full(RATE, 0.1), WAVES[0, :12], WAVES[0, :400], np.zeros(0)])
def test_a_clip_without_speech_is_named_and_in_no_measure(empty):
    names = saved(waves=[empty if row in (0, 9) else wave for row, wave in enumerate(WAVES)], name="clips/{row}.wav")
    trials = [(y, names[a], names[b]) for y, a, b in PAIRS]
    rest = [trial for trial in trials if not {"0.wav", "9.wav"} & set(trial)]
    found, wanted = (sorespot.evaluate(model(), "clips", trials=listed).summary for listed in (trials, rest))
    assert (found["eer"], found["inputs"]) == (wanted["eer"], len(rest))
    assert len(found["skipped"]) == len(trials) - len(rest) and "nothing to judge" in found["not_checked"]["inputs"]
    assert sorespot.diff(model(), model(crop="center"), "clips", trials=trials).summary["inputs"] == len(rest)


def test_a_model_with_a_class_for_silence_is_given_it():
    card = {"audio": {"sample_rate": RATE, "seconds": 1}, "classes": ["yes", "_silence_"]}
    result = sorespot.evaluate(torch.nn.Linear(RATE, 2), (np.zeros((3, RATE)), [1, 1, 1]), card=card)
    assert result.summary["inputs"] == 3 and not result.summary["skipped"]


@pytest.mark.parametrize("crop", ["start", "center"])
def test_speech_is_found_in_a_cancelling_or_mostly_silent_clip(crop):
    medium, wave = model(crop=crop).embedder.medium, WAVES[0]
    for content in (np.stack([wave, -wave], 1), np.concatenate([np.zeros(4 * RATE), wave])):
        soundfile.write("clip.wav", content, RATE, "FLOAT")
        assert np.allclose(medium.decode(Path("clip.wav")).x[0], wave, atol=1e-4)
        assert np.allclose(medium.from_array(content.T[None].astype(np.float32)).x[0], wave, atol=1e-4)
