"""The front end against other implementations, and in front of each format of model."""

import kaldi_native_fbank as knf
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers import audio_utils

import sorespot
from sorespot.core.card import validated
from sorespot.core.medium import medium_of
from sorespot.core.model import Recipe

pytestmark = pytest.mark.filterwarnings("ignore")
CLIP = 0.1 * torch.randn(8000, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.2, 1, 8000) + 0.02
AUDIO = {"sample_rate": 16000, "seconds": 0.5}


def ours(clip, rate=16000, **features):
    medium = medium_of(validated({"audio": {"sample_rate": rate, "seconds": 8000 / rate}, "features": features}, ""))
    return medium.normalise(F.pad(clip, (0, 8000 - len(clip)))[None])[0].numpy()


def kaldi(clip, rate=16000, bands=80, window="hamming"):
    options = knf.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither, options.frame_opts.window_type = rate, 0, window
    options.mel_opts.num_bins = bands
    bank = knf.OnlineFbank(options)
    bank.accept_waveform(rate, (32768 * clip).tolist())
    bank.input_finished()
    return np.stack([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])


@pytest.mark.parametrize(
    ("rate", "bands", "window"),
    [(16000, 80, "hamming"), (8000, 23, "povey"), (22050, 40, "blackman"), (16000, 64, "rectangular")],
)
def test_the_filter_bank_is_kaldis(rate, bands, window):
    found = ours(CLIP, rate, kind="kaldi-fbank", bands=bands, window=window, remove_mean=False)
    assert np.abs(found - kaldi(CLIP, rate, bands, window)).max() < 1e-3


def test_by_default_a_short_clip_is_wespeakers_and_repeats():
    own = kaldi(CLIP[:3000])
    assert np.abs(ours(CLIP[:3000], kind="kaldi-fbank") - np.resize(own - own.mean(0), (48, 80))).max() < 1e-3


@pytest.mark.parametrize(("scale", "norm", "edges"), [("slaney", "slaney", "zeros"), ("htk", None, "reflect")])
@pytest.mark.parametrize("power", [1, 2])
def test_mel_is_librosas_or_torchaudios(scale, norm, edges, power):
    filters = audio_utils.mel_filter_bank(257, 40, 50, 7600, 16000, norm, scale)
    window = audio_utils.window_function(400, "hann", frame_length=512)
    mode = "constant" if edges == "zeros" else edges
    wanted = audio_utils.spectrogram(
        CLIP.numpy(), window, 512, 160, power=power, pad_mode=mode, mel_filters=filters, log_mel="dB", db_range=15
    )
    keys = {"bands": 40, "fft": 512, "low_hz": 50, "high_hz": -400, "log": "dB", "top_db": 15, "power": power}
    assert np.abs(ours(CLIP, mel_scale=scale, edges=edges, layout="bands-first", **keys) - wanted).max() < 1e-3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"audio": AUDIO, "features": {"window_ms": 0.025, "hop_ms": 0.01}}, "milliseconds"),
        ({"audio": AUDIO, "features": {"fft": 256}}, "400 samples"),
        ({"audio": AUDIO, "features": {"high_hz": 9000}}, "half the rate"),
        ({"audio": AUDIO, "features": {"band": 40}}, "bands"),
        ({"audio": AUDIO | {"bands": 40}}, r"under \[features\]"),
        ({"features": {"kind": "mel"}}, r"Add \[audio\]"),
    ],
)
def test_mistakes_in_the_table_are_named(keys, cause):
    with pytest.raises(sorespot.InputError, match=cause):
        validated(keys, "card")


class Frames(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.out = nn.Linear(80, 12), nn.Linear(12, 6)

    def forward(self, x):
        return self.out(self.mix(x).relu().mean(1))


@pytest.mark.parametrize("form", ["module", "net.pt2", "net.onnx"])
def test_every_format_takes_waveforms_and_shows_only_its_own_layers(form):
    net, example, frames = Frames().eval(), (torch.zeros(2, 30, 80),), {0: "batch", 1: "frames"}
    if form == "net.pt2":
        free = {axis: torch.export.Dim(name) for axis, name in frames.items()}
        torch.export.save(torch.export.export(net, example, dynamic_shapes=(free,)), form)
    if form == "net.onnx":
        torch.onnx.export(net, example, form, input_names=["feats"], dynamic_axes={"feats": frames}, dynamo=False)
    keys = {"task": "verification", "audio": AUDIO, "features": {"kind": "kaldi-fbank"}}
    subject = Recipe(net if form == "module" else form, keys).build()
    bank = torch.tensor(kaldi(CLIP))
    assert torch.allclose(subject.embedder.logits(CLIP[None]), F.normalize(net((bank - bank.mean(0))[None])), atol=1e-4)
    assert {layer.shape for layer in subject.encoder.layers} == {(12, 48)}
    assert subject.encoder.can("gradients") == (form != "net.onnx")


def test_the_gradient_is_the_slope_and_the_fingerprint_covers_the_table():
    net = Frames()

    def built(**features):
        return Recipe(net, {"audio": AUDIO, "features": features}).build()

    subject, x = built(kind="kaldi-fbank", unit_variance=True), F.pad(CLIP[:6000], (0, 2000))[None]
    slope = subject.gradient(x, lambda logits, _: logits[:, 0])[1] * (x != 0)
    step = 1e-4 * slope / slope.norm()
    rise = (subject.logits(x + step) - subject.logits(x - step))[0, 0]
    assert float(rise) == pytest.approx(2e-4 * float(slope.norm()), rel=0.05)
    assert built().fingerprint == built(kind="mel", bands=80).fingerprint != built(log=False).fingerprint


@pytest.mark.parametrize("length", [8000, 5037, 5100])
def test_kaldis_frames_without_snipped_edges(length):
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges, options.mel_opts.num_bins = 0, False, 40
    bank = knf.OnlineFbank(options)
    bank.accept_waveform(16000, (32768 * CLIP[:length]).tolist())
    bank.input_finished()
    theirs = np.stack([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])
    keys = {"kind": "kaldi-fbank", "window": "povey", "bands": 40, "remove_mean": False, "padding": "zeros"}
    found = ours(CLIP[:length], edges="kaldi", **keys)
    assert np.abs(found[: len(theirs)] - theirs).max() < 2e-3 and not found[len(theirs) :].any()


def test_speechbrains_triangles_are_symmetric_in_hertz():
    """Each is as wide on both sides as the gap to the centre below it."""
    centres = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 42) / 2595) - 1)
    filters = (1 - np.abs(np.linspace(0, 8000, 201)[:, None] - centres[1:-1]) / np.diff(centres)[:-1]).clip(0)
    power = torch.stft(CLIP, 400, 160, window=torch.hamming_window(400), pad_mode="constant", return_complex=True)
    found = ours(CLIP, mel_scale="speechbrain", window="hamming", bands=40, log=False)
    assert np.allclose(found, power.abs().square().T.numpy() @ filters, rtol=1e-3)
