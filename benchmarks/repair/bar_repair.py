"""Repairing a ResNet-18 from 100 answers on BAR, whose test photos show six actions in unusual places.

Run it as `python -m benchmarks.repair.bar_repair SHARED BAR`, where BAR is a clone of github.com/alinlab/BAR.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from runpy import run_path

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

import sorespot
from benchmarks.support.common import WORK, kept, percent, publish
from sorespot.core.data import open_data
from sorespot.core.model import Recipe
from sorespot.core.passes import Runner

CLASSES = ["climbing", "diving", "fishing", "pole vaulting", "racing", "throwing"]
SEEDS, EPOCHS, BATCH = 3, 3, 32
TRAIN, DATA, POOL = 600, 400, 400
CARD = """model = "{network}:ResNet18"
weights = "model.safetensors"
classes = {classes}
[arguments]
classes = 6
[image]
channels = 3
size = [224, 224]
resize = 224
mean = [0.485, 0.456, 0.406]
std = [0.229, 0.224, 0.225]
"""
ROUNDS = {
    "audited": {"budget": 100, "audit": 50},
    "picks": {"budget": 100},
    "random": {"budget": 100, "method": "random"},
}
CASES = {
    "100 picks, and an audit of 50": {"asked": "audited"},
    "the same, with `--train`": {"asked": "audited", "with_train": True},
    "100 picks": {"asked": "picks"},
    "100 at random": {"asked": "random"},
    "picks and audit, all off by one class": {"asked": "audited", "shift": 1},
    "100 at random, all off by one class": {"asked": "random", "shift": 1},
}


def class_of(photo):
    return Path(photo).name.rpartition("_")[0]


def lay_out(bar, folder, seed):
    """Folders of links. `aside` has the test photos that no step sees."""
    generator = np.random.default_rng(seed)
    usual, unusual = (generator.permutation(sorted((bar / part).glob("*.jpg"))) for part in ("train", "test"))
    parts = {
        "train": usual[:TRAIN],
        "data": usual[TRAIN : TRAIN + DATA],
        "pool": unusual[:POOL],
        "aside": unusual[POOL:],
    }
    for name, photos in parts.items():
        for photo in photos:
            link = folder / name / ("" if name == "pool" else class_of(photo)) / photo.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(photo)


def train_last_stage(net, features, y):
    optimiser = torch.optim.AdamW([*net.layer4.parameters(), *net.fc.parameters()])
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(y)).split(BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=len(batches))
    net.layer4.train()
    for rows in batches:
        optimiser.zero_grad()
        F.cross_entropy(net.fc(net.layer4(features[rows]).mean((2, 3))), y[rows]).backward()
        optimiser.step()
        schedule.step()


def project(shared, bar, seed):
    """The folder of one seed, with its photos and its trained model."""
    folder = WORK / "bar-repair" / str(seed)
    if (folder / "model.safetensors").exists():
        return folder
    lay_out(bar, folder, seed)
    network = shared / "subjects/pretrained.py"
    (folder / "model.toml").write_text(CARD.format(network=network, classes=CLASSES))
    torch.manual_seed(seed)
    net = run_path(network)["ResNet18"](1000).eval()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    net.fc = torch.nn.Linear(512, len(CLASSES))
    image = {"channels": 3, "size": [224, 224], "resize": 224}
    subject = Recipe(net, {"image": image, "classes": CLASSES}, "cpu").build()
    photos = open_data(folder / "train", subject.medium)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        batches = photos.read(np.arange(len(photos))).x.split(BATCH)
        features = torch.cat([net.trunk((batch - mean) / std) for batch in batches])
    train_last_stage(net.requires_grad_(), features, torch.from_numpy(photos.labels(subject.classes)))
    save_file({key: value.contiguous() for key, value in net.state_dict().items()}, folder / "model.safetensors")
    return folder


def accuracy_aside(folder, card):
    subject = Recipe(card, device="cpu").build()
    photos = open_data(folder / "aside", subject.medium)
    logits = Runner(subject, cached=True).read(photos, np.arange(len(photos))).logits
    return float(np.mean(logits.argmax(1).numpy() == photos.labels(subject.classes)))


def repaired(shared, bar, seed, asked, with_train=False, shift=0):
    folder = project(shared, bar, seed)
    card, data = folder / "model.toml", folder / "data"
    options = {"seed": seed, "quiet": True, "overwrite": True}
    out = folder / asked / "round"  # side by side, one round's audit would be kept out of the others
    picks = sorespot.select(card, folder / "pool", reference=data, out=out, **ROUNDS[asked], **options)
    answers = {
        photo: CLASSES[(CLASSES.index(class_of(photo)) + shift) % len(CLASSES)]
        for photo in (*picks.ids, *picks.audit_ids)
    }
    train = folder / "train" if with_train else None
    started = time.process_time()
    result = sorespot.repair(card, data, from_=picks, labels=answers, train=train, out=folder / "new", **options)
    seconds = time.process_time() - started
    return {
        "before": accuracy_aside(folder, card),
        "after": accuracy_aside(folder, folder / "new/model.toml" if result.model else card),
        "fall": result.before.get("accuracy", 0) - result.after.get("accuracy", 0),
        "status": result.summary["status"],
        "seconds": seconds,
        "report": str(result),
    }


def answers(shared, bar):
    rows = []
    for number, (title, case) in enumerate(CASES.items()):
        runs = [
            kept(f"bar-repair-{number}-{seed}", partial(repaired, shared, bar, seed, **case)) for seed in range(SEEDS)
        ]
        rows.append(
            [
                title,
                *(percent(np.mean([run[side] for run in runs])) for side in ("before", "after")),
                ", ".join(percent(run["after"] - run["before"]) for run in runs),
                ", ".join(percent(run["fall"]) for run in runs),
                ", ".join(run["status"] for run in runs),
            ]
        )
    header = ["Answers", "Set aside, before", "After", "Gain (each seed)", "Fall on held-out DATA", "`status`"]
    publish("bar-repair", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("shared", type=Path, help="the folder with subjects/")
    parser.add_argument("bar", type=Path, help="the folder with BAR's train/ and test/")
    arguments = parser.parse_args()
    answers(arguments.shared.resolve(), arguments.bar.resolve())
