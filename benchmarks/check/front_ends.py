"""The voice encoder's error rates in each of its forms, and the Kaldi filter bank, against independent computations."""

import runpy
import tempfile
from pathlib import Path

import kaldi_native_fbank as knf
import numpy as np
import soundfile
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_curve

import sorespot
from benchmarks.support.common import main, publish
from sorespot.core.card import validated
from sorespot.core.medium import medium_of

AUDIO = {"sample_rate": 16000, "seconds": 1.6}
MEL = {"kind": "mel", "bands": 40, "window_ms": 25, "hop_ms": 10, "log": False, "layout": "time-first"}


def network(shared, name):
    net = runpy.run_path(shared / "subjects" / "pretrained.py")[name]().eval()
    net.load_state_dict(load_file(shared / "subjects" / "voice-encoder.safetensors"))
    return net


def clips(files):
    return torch.stack([torch.from_numpy(soundfile.read(file, dtype="float32")[0][:25600]) for file in files])


@torch.no_grad()
def without_sorespot(net, listed):
    trials = [line.split() for line in listed.read_text().splitlines()]
    names = sorted({name for _, *pair in trials for name in pair})
    embeddings = torch.cat([net(batch) for batch in clips(listed.parent / name for name in names).split(64)])
    of = dict(zip(names, embeddings))
    scores = [float(torch.cosine_similarity(of[a], of[b], 0)) for _, a, b in trials]
    accepts, hits, thresholds = roc_curve([answer == "1" for answer, *_ in trials], scores, drop_intermediate=False)
    gaps = accepts - (1 - hits)
    costs = (0.01 * (1 - hits) + 0.99 * accepts) / 0.01
    return {"eer": np.interp(0, gaps, accepts), "threshold": thresholds[np.abs(gaps).argmin()], "min_dcf": costs.min()}


def error_rates(shared):
    subjects, voices = shared / "subjects", shared / "data" / "voices"
    card = {"task": "verification", "audio": AUDIO, "features": MEL}

    def evaluated(model, **options):
        data, trials = voices / "pool-labels.csv", voices / "trials.txt"
        return sorespot.evaluate(model, data, trials=trials, quiet=True, **options).summary

    with tempfile.TemporaryDirectory() as folder:
        file, axes = Path(folder) / "encoder.onnx", {"mels": {0: "batch", 1: "frames"}}
        example = (torch.zeros(1, 161, 40),)
        torch.onnx.export(
            network(shared, "MelEncoder"), example, file, input_names=["mels"], dynamic_axes=axes, dynamo=False
        )
        results = {
            "plain torch and scikit-learn": without_sorespot(network(shared, "VoiceEncoder"), voices / "trials.txt"),
            "the encoder with its own front end": evaluated(subjects / "voice-encoder.toml"),
            "without it, and `[features]`": evaluated(network(shared, "MelEncoder"), card=card),
            "the ONNX export of that": evaluated(file, card=card),
        }
    rows = [[name, f"{r['eer']:.2%}", f"{r['threshold']:.3f}", f"{r['min_dcf']:.3f}"] for name, r in results.items()]
    publish("front-end-error-rates", ["Computed by", "EER", "At a cosine of", "minDCF"], rows)


def filter_bank(shared):
    x, rows = clips(sorted((shared / "data" / "voices" / "pool").iterdir())[:200]), []
    for window in ("hamming", "povey"):
        options = knf.FbankOptions()
        options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, window, 80
        theirs = []
        for clip in x:
            bank = knf.OnlineFbank(options)
            bank.accept_waveform(16000, (32768 * clip).tolist())
            bank.input_finished()
            theirs.append([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])
        features = {"kind": "kaldi-fbank", "window": window, "remove_mean": False}
        ours = medium_of(validated({"audio": AUDIO, "features": features}, "card")).normalise(x)
        gaps = np.abs(ours.numpy() - np.array(theirs))
        rows.append([window, f"{gaps.mean():.1e}", f"{gaps.max():.1e}", f"{(gaps > 1e-3).sum():,} of {gaps.size:,}"])
    publish("filter-bank", ["Window", "Mean gap", "Largest gap", "Gaps over 0.001"], rows)


if __name__ == "__main__":
    main(error_rates, filter_bank)
